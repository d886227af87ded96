"""HCL1, the looser language of agent configs, and its JSON form. It has values but no expressions."""

import re
import textwrap
from typing import Any, NamedTuple

from jobspec.hcl.scanner import Scanner
from jobspec.source import Source

_KEY = re.compile(r"[^\W\d][\w.-]*")
_NUMBER = re.compile(r"-?(?:0[xX][0-9a-fA-F]{1,15}|[0-9]{1,19}(?:\.[0-9]{1,30})?(?:[eE][+-]?[0-9]{1,2})?)")
_STRING = re.compile(r'"(?>(?:[^"\\\n$]+|\\[^\n]|\$\{[^{}\n]*\}|\$)*)"')
_ESCAPE = re.compile(r"\$\{[^{}]*\}|(?:\\u[0-9a-fA-F]{4})+|\\.")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f", '"': '"', "\\": "\\", "/": "/"}
_HEREDOC = re.compile(r"<<(-?)(\w+)\n((?:[^\n]*\n)*?)[ \t]*\2(?=\n|\Z)")
_WORDS = {"true": True, "false": False, "null": None}


class Item(NamedTuple):
    """`a "b" { ... }` is read as `a = { b = { ... } }`. A value is a scalar, a list or `Items`."""

    at: int
    key: str
    value: Any


class Items(tuple[Item, ...]):
    """An object. A key may come more than once."""


def parse_legacy(source: Source) -> Items:
    scanner = Scanner(source)
    with scanner.nested(lines_matter=False):
        items = _object(scanner) if scanner.sees("{") else _items(scanner)
        if not scanner.at_end():
            raise scanner.unexpected("a key")
    return items


def to_plain(value: Any) -> Any:
    """With objects as dicts. Objects under one key are merged."""
    if not isinstance(value, Items):
        return [to_plain(item) for item in value] if isinstance(value, list) else value
    plain: dict[str, Any] = {}
    for _, key, item in value:
        earlier, later = plain.get(key), to_plain(item)
        plain[key] = earlier | later if isinstance(earlier, dict) and isinstance(later, dict) else later
    return plain


def _object(scanner: Scanner) -> Items:
    at = scanner.skip()
    scanner.expect("{")
    with scanner.nested():
        items = _items(scanner)
    if not scanner.take("}"):
        raise scanner.source.error(at, "this brace is never closed")
    return items


def _items(scanner: Scanner) -> Items:
    items = []
    while not scanner.at_end() and not scanner.sees("}"):
        items.append(_item(scanner, "a key"))
        scanner.take(",")
    return Items(items)


def _item(scanner: Scanner, wanted: str) -> Item:
    at = scanner.skip()
    if scanner.sees('"'):
        key = _string(scanner)
    elif not (key := scanner.take_match(_KEY)):
        raise scanner.unexpected(wanted)
    if scanner.take("=") or scanner.take(":") or scanner.sees("{"):
        return Item(at, key, _value(scanner))
    with scanner.nested():
        return Item(at, key, Items([_item(scanner, '"=" or "{"')]))


def _value(scanner: Scanner) -> Any:
    if scanner.sees('"'):
        return _string(scanner)
    if scanner.sees("{"):
        return _object(scanner)
    if scanner.take("["):
        return _list(scanner)
    if heredoc := _HEREDOC.match(scanner.text, scanner.position):
        scanner.advance(len(heredoc[0]))
        return textwrap.dedent(heredoc[3]) if heredoc[1] else heredoc[3]
    if digits := scanner.take_match(_NUMBER):
        if "x" in digits.lower():
            return int(digits, 16)
        return int(digits) if digits.lstrip("-").isdigit() else float(digits)
    if scanner.peek(_KEY) not in _WORDS:
        raise scanner.unexpected("a value (strings take double quotes)")
    return _WORDS[scanner.take_match(_KEY)]


def _list(scanner: Scanner) -> list[Any]:
    values = []
    with scanner.nested():
        while not scanner.sees("]"):
            values.append(_value(scanner))
            if not scanner.take(","):
                break
    scanner.expect("]", '"," or "]"')
    return values


def _string(scanner: Scanner) -> str:
    at = scanner.position
    if not (quoted := scanner.take_match(_STRING)):
        raise scanner.source.error(at, "this string is not closed on its line")

    def replace(match: re.Match[str]) -> str:
        if match[0].startswith("$"):
            return match[0]
        if len(match[0]) > 2:
            return bytes.fromhex(match[0].replace("\\u", "")).decode("utf-16-be", "replace")
        if match[0][1] not in _ESCAPES:
            message = "this is not an escape sequence; for a backslash itself, write two"
            raise scanner.source.error(at + 1 + match.start(), message)
        return _ESCAPES[match[0][1]]

    return _ESCAPE.sub(replace, quoted[1:-1])
