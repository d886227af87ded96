"""Users' regular expressions. They have Go's syntax and, through RE2, match in linear time."""

import re
from functools import lru_cache
from typing import Any

from jobspec.errors import printable, quote

_GROUP = re.compile(r"\$(?:(\$)|\{(\w+)\}|(\w+))", re.ASCII)
_MAX_PATTERN_CHARACTERS = 4096
_MAX_PROGRAM_BYTES = 1 << 20
_MAX_REPLACEMENTS = 100_000


@lru_cache(maxsize=32)
def compile_pattern(pattern: str) -> Any:
    """Raises ValueError."""
    import re2

    if len(pattern) > _MAX_PATTERN_CHARACTERS:
        raise ValueError(f"a regular expression may have {_MAX_PATTERN_CHARACTERS} characters")
    options = re2.Options()
    options.log_errors, options.max_mem = False, _MAX_PROGRAM_BYTES
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        why = printable(error.args[0].decode(errors="replace")[:100])
        raise ValueError(f"{quote(pattern)} is not a valid regular expression: {why}") from None


def replace_all(pattern: str, text: str, replacement: str, limit: int) -> str:
    """`$1`, `${1}` and `${name}` in the replacement stand for groups. `limit` bounds the text added."""
    compiled = compile_pattern(pattern)
    references = replacement.count("$")
    pieces: list[str] = []
    size, end = 0, -1
    for number, match in enumerate(compiled.finditer(text)):
        if match.end() == end:
            continue  # Go skips an empty match that touches the one before.
        size += len(replacement) + references * len(match[0])
        if size > limit or number * (references + 1) > _MAX_REPLACEMENTS:
            raise ValueError("the result would be too large")
        pieces += text[max(end, 0) : match.start()], _expand(replacement, match, compiled)
        end = match.end()
    return "".join(pieces) + text[max(end, 0) :]


def _expand(replacement: str, match: Any, compiled: Any) -> str:
    def group(reference: re.Match[str]) -> str:
        name = reference[2] or reference[3]
        if name is None:
            return "$"
        number = int(name[:9]) if name.isdigit() else compiled.groupindex.get(name, -1)
        return (match[number] or "") if 0 <= number <= compiled.groups else ""

    return _GROUP.sub(group, replacement)
