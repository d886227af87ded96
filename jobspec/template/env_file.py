"""The `KEY=value` lines of a template with `env = true`."""

import re

import orjson

from jobspec.errors import SpecError

_KEY = re.compile(r"(?:export\s+)?([A-Za-z_][A-Za-z0-9_./-]*)\s*=\s*")
_PIECE = re.compile(r""""((?>(?:[^"\\]|\\.)*))"|'([^']*)'|([^"'#]+)""")
_SPECIAL = re.compile(r'["\\\x01-\x1f]')
_NEEDS_QUOTES = re.compile(r"""["'#\n]|^\s|\s$""")


def parse_env(text: str) -> dict[str, str]:
    """Double quotes take JSON's escapes, single quotes none, and `#` outside both starts a comment."""
    variables = {}
    for number, line in enumerate(text.split("\n"), 1):
        if (line := line.strip()) and not line.startswith("#"):
            try:
                name, variables[name] = _assignment(line)
            except ValueError as error:
                # Never the line itself: it may hold a secret.
                raise SpecError(f"line {number} of the rendered environment {error}") from None
    return variables


def escape_inserted(line: str, text: str) -> str:
    """`text` as it must be written after `line`, the start of its line, to reach the task whole."""
    if not (key := _KEY.match(line := line.lstrip())):
        # It may be a key, or whole lines. In a comment it must not start another.
        return text.replace("\n", " ") if line.startswith("#") else text
    position = key.end()
    while piece := _PIECE.match(line, position):
        position = piece.end()
    quoted = f'"{_SPECIAL.sub(lambda found: orjson.dumps(found[0]).decode()[1:-1], text)}"'
    match line[position : position + 1]:
        case '"':
            return quoted[1:-1]
        case "'":
            return f"'{quoted}'" if "'" in text or "\n" in text else text
        case "#":
            return text.replace("\n", " ")
    return quoted if _NEEDS_QUOTES.search(text) else text


def _assignment(line: str) -> tuple[str, str]:
    if not (key := _KEY.match(line)):
        raise ValueError("is not KEY=value")
    value, position = "", key.end()
    while piece := _PIECE.match(line, position):
        position = piece.end()
        if piece[1] is not None:
            try:
                value += orjson.loads(piece[0].replace("\t", "\\t"))
            except orjson.JSONDecodeError:
                raise ValueError("has an unknown escape sequence") from None
        elif piece[2] is not None:
            value += piece[2]
        else:
            value += piece[3] if line[position : position + 1] in ("'", '"') else piece[3].rstrip()
    if line[position : position + 1] not in ("", "#") or "\0" in value:
        raise ValueError("has a NUL character" if "\0" in value else "has a quote that is never closed")
    return key[1], value
