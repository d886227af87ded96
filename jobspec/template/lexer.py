"""A template's text, cut into plain text and the tokens of its actions."""

import codecs
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from jobspec.errors import quote
from jobspec.source import Source

MAX_TOKENS = 20_000

_SPACES = " \t\r\n"
_SPACE = re.compile(r"[ \t\r\n]*")
_TOKEN = re.compile(
    r"""(?P<string>"(?>(?:[^"\\\n]+|\\.)*)")|(?P<raw>`[^`]*`)|(?P<char>'(?:[^'\\\n]|\\[^\n][0-9a-fA-F]*)')"""
    r"|(?P<number>[+-]?\.?[0-9](?:[eE][+-]|[\w.])*)|(?P<field>\.[^\W\d]\w*)|(?P<variable>\$\w*)"
    r"|(?P<word>[^\W\d]\w*)|(?P<mark>:=|[=|(),.])"
)
_ESCAPE = re.compile(
    r"\\(?:(x[0-9a-fA-F]{2}|[0-3][0-7]{2}|[abfnrtv\\'\"])|(u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8})|)"
)
_WORDS = {"true": True, "false": False, "nil": None}


class Token(NamedTuple):
    """A mark, such as `|`, is its own kind. Every action ends with a token of the kind "close"."""

    at: int
    kind: str
    value: Any
    after_space: bool = True


def tokenize(source: Source, left: str, right: str) -> list[Token]:
    tokens = []
    for token in _tokens(source, left, right):
        tokens.append(token)
        if len(tokens) > MAX_TOKENS:
            raise source.error(token.at, f"the template has more than the limit of {MAX_TOKENS:,} tokens")
    return tokens


def _tokens(source: Source, left: str, right: str) -> Iterator[Token]:
    text, position, trims_after = source.text, 0, False
    closing = re.compile(rf"(?P<trim>[ \t\r\n]++-)?[ \t\r\n]*+{re.escape(right)}")
    while position < len(text):
        opening = found if (found := text.find(left, position)) >= 0 else len(text)
        inside = opening + len(left)
        trims_before = text[inside : inside + 1] == "-" and text[inside + 1 : inside + 2] in tuple(_SPACES)
        plain = text[position:opening].lstrip(_SPACES if trims_after else "")
        yield Token(position, "text", plain.rstrip(_SPACES if trims_before else ""))
        if found < 0:
            break
        position = inside + 2 * trims_before
        if is_comment := text.startswith("/*", position):
            position = end + 2 if (end := text.find("*/", position + 2)) >= 0 else len(text)
        while not (close := closing.match(text, position)):
            if is_comment or not text[position : position + 1000].strip():
                raise source.error(opening, f"this {'comment' if is_comment else 'action'} is never closed")
            token, position = _token(source, position)
            yield token
        if not is_comment:
            yield Token(position, "close", right)
        position, trims_after = close.end(), bool(close["trim"])
    yield Token(len(text), "eof", "the end of the template")


def _token(source: Source, position: int) -> tuple[Token, int]:
    space = _SPACE.match(source.text, position)
    assert space
    at = space.end()
    if not (match := _TOKEN.match(source.text, at)):
        raise source.error(at, f"unexpected {quote(source.text[at : at + 1])} in an action")
    kind, text = match.lastgroup or "", match[0]
    if kind in ("field", "variable", "mark") or (kind == "word" and text not in _WORDS):
        return Token(at, text if kind == "mark" else kind, text, at > position), match.end()
    try:
        return Token(at, "constant", _constant(kind, text), at > position), match.end()
    except ValueError:
        raise source.error(at, f"{quote(text)} is not a valid {kind}") from None


def _constant(kind: str, text: str) -> Any:
    if kind == "word":
        return _WORDS[text]
    if kind == "raw":
        return text[1:-1]
    if kind == "number":
        is_octal = re.fullmatch(r"[+-]?0[0-7]+", text)
        is_float = "x" not in text.lower() and re.search(r"[.eE]", text)
        number = float(text) if is_float else int(text, 8 if is_octal else 0)
        if not abs(number) < (1e308 if is_float else 2**63):
            raise ValueError
        return number
    unquoted = _ESCAPE.sub(_unescape, text[1:-1]).encode().decode()
    if kind == "char" and len(unquoted) != 1:
        raise ValueError
    return ord(unquoted) if kind == "char" else unquoted


def _unescape(escape: re.Match[str]) -> str:
    if not escape[1] and not escape[2]:
        raise ValueError
    return codecs.decode(escape[0], "unicode_escape")
