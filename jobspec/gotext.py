"""Text as Go writes it, for the functions that HCL and templates have in common."""

import re
from decimal import Decimal
from typing import Any

import orjson

_WORD_START = re.compile(r"(?<![\w])\w")
_HTML = {ord(char): f"\\u{ord(char):04x}" for char in "<>&\u2028\u2029"}
_CONTROLS = dict(zip('\a\b\f\n\r\t\v\\"', 'abfnrtv\\"', strict=True))


def title(text: str) -> str:
    return _WORD_START.sub(lambda match: upper(match[0]), text)


def upper(text: str) -> str:
    """Letter for letter: unlike Python, Go leaves ß alone."""
    return text.upper() if text.isascii() else "".join(c if len(c.upper()) > 1 else c.upper() for c in text)


def json_text(value: Any, indented: bool = False, escapes_html: bool = True) -> str:
    options = orjson.OPT_SORT_KEYS | (orjson.OPT_INDENT_2 if indented else 0)
    try:
        return orjson.dumps(value, option=options).decode().translate(_HTML if escapes_html else {})
    except orjson.JSONEncodeError as error:
        raise ValueError(str(error)) from None


def quoted(text: str) -> str:
    escaped = (
        "\\" + _CONTROLS[char] if char in _CONTROLS else char if char.isprintable() else ascii(char)[1:-1]
        for char in text
    )
    return '"' + "".join(escaped) + '"'


def general(digits: str) -> str:
    """Go's %g of a decimal number: plain where its exponent is small, and scientific otherwise."""
    sign, figures, exponent = Decimal(digits).as_tuple()
    assert isinstance(exponent, int)
    power, significant = len(figures) + exponent - 1, "".join(map(str, figures)).rstrip("0")
    if not significant:
        return "0"
    if -4 <= power < 6:
        plain = f"{Decimal(digits):f}"
        return plain.rstrip("0").rstrip(".") if "." in plain else plain
    return f"{'-' * sign}{significant[0]}{'.' * (len(significant) > 1)}{significant[1:]}e{power:+03d}"


def pad(text: str, flags: str, width: int, is_number: bool) -> str:
    """Apply a format verb's flags and width."""
    if is_number and not text.startswith("-"):
        text = ("+" if "+" in flags else " " if " " in flags else "") + text
    if "-" in flags:
        return text.ljust(width)
    if "0" in flags:
        return text.zfill(width) if is_number else text.rjust(width, "0")
    return text.rjust(width)
