"""Functions of strings."""

import re
import unicodedata

from jobspec import gotext
from jobspec.hcl.functions.encodings import jsonencode
from jobspec.hcl.functions.registry import MAX_RESULT_CHARACTERS, MAX_RESULT_ELEMENTS, check_size, function
from jobspec.hcl.numbers import format_number
from jobspec.hcl.values import List, Value, kind, to_flag, to_number, to_text
from jobspec.patterns import replace_all

_VERB = re.compile(r"%([-+ #0]*)([0-9]{0,6})(?:\.([0-9]{0,3}))?(?:\[([0-9]{1,6})\])?(.?)", re.DOTALL)


def _letters(text: str) -> list[str]:
    """Characters as a reader counts them: a mark or a joined emoji belongs to what it follows."""
    if text.isascii():
        return list(text)
    starts = [
        position
        for position, char in enumerate(text)
        if not position
        or not (
            unicodedata.category(char).startswith("M")
            or "\u200d" in text[position - 1 : position + 1]
            or "\U0001f3fb" <= char <= "\U0001f3ff"
        )
    ]
    return [text[start:end] for start, end in zip(starts, [*starts[1:], len(text)], strict=True)]


@function()
def chomp(text: str) -> str:
    return text.rstrip("\r\n")


@function()
def indent(spaces: int, text: str) -> str:
    check_size(spaces * (text.count("\n") + 1))
    return text.replace("\n", "\n" + " " * spaces)


@function()
def join(separator: str, first: list[str], *others: list[str]) -> str:
    items = [item for items in (first, *others) for item in items]
    check_size(len(separator) * len(items))
    return separator.join(items)


@function()
def lower(text: str) -> str:
    return text.lower()


@function(steps_a_character=0.25)
def upper(text: str) -> str:
    return gotext.upper(text)


@function(steps_a_character=0.25)
def title(text: str) -> str:
    return gotext.title(text)


@function()
def replace(text: str, old: str, new: str) -> str:
    check_size(text.count(old) * len(new))
    return text.replace(old, new)


@function(steps=200, steps_a_character=2)
def regex_replace(text: str, pattern: str, replacement: str) -> str:
    return replace_all(pattern, text, replacement, MAX_RESULT_CHARACTERS)


@function()
def split(separator: str, text: str) -> list[str]:
    check_size(text.count(separator), MAX_RESULT_ELEMENTS)
    return List(text.split(separator) if separator else text)


@function(steps_a_character=0.25)
def strlen(text: str) -> int:
    return len(_letters(text))


@function("reverse", steps_a_character=0.25)
@function(steps_a_character=0.25)
def strrev(text: str) -> str:
    return "".join(reversed(_letters(text)))


@function(steps_a_character=0.25)
def substr(text: str, offset: int, length: int) -> str:
    rest = _letters(text)[offset:]
    return "".join(rest if length < 0 else rest[:length])


@function(steps_a_character=0.25)
def trim(text: str, characters: str) -> str:
    return text.strip("".join(dict.fromkeys(characters)))


@function()
def trimprefix(text: str, prefix: str) -> str:
    return text.removeprefix(prefix)


@function()
def trimsuffix(text: str, suffix: str) -> str:
    return text.removesuffix(suffix)


@function()
def trimspace(text: str) -> str:
    return text.strip()


@function("format", steps_a_character=0.5)
def format_text(pattern: str, *values: Value) -> str:
    position = used = size = 0

    def fill(verb: re.Match[str]) -> str:
        nonlocal position, used, size
        if verb[0] == "%%":
            return "%"
        position = int(verb[4]) if verb[4] else position + 1
        if not 0 < position <= len(values):
            raise ValueError(f"there is no argument for {verb[0]}")
        used = max(used, position)
        text = _format_value(
            values[position - 1], verb[5], verb[1], None if verb[3] is None else int(verb[3] or 0)
        )
        text = gotext.pad(text, verb[1], int(verb[2] or 0), is_number=verb[5] in "bdoxXeEfgG")
        size += len(text) + 100
        check_size(size)
        return text

    text = _VERB.sub(fill, pattern)
    if used < len(values):
        raise ValueError(f"the format uses {used} of the {len(values)} arguments")
    return text


def _format_value(value: Value, verb: str, flags: str, precision: int | None) -> str:
    match verb:
        case "v" if "#" not in flags and kind(value) == "a number":
            return gotext.general(format_number(value))
        case "v":
            return value if isinstance(value, str) and "#" not in flags else jsonencode(value)
        case "t":
            return to_text(to_flag(value))
        case "s":
            return to_text(value)[:precision]
        case "q":
            return jsonencode(to_text(value)[:precision])
        case "d" | "b" | "o" | "x" | "X":
            if not isinstance(number := to_number(value), int):
                raise ValueError(f"%{verb} needs a whole number")
            prefix = {"b": "0b", "o": "0", "x": "0x", "X": "0X"}.get(verb, "") if "#" in flags else ""
            return "-" * (number < 0) + prefix + format(abs(number), verb).zfill(precision or 0)
        case "g" | "G" if precision is None:
            text = gotext.general(format_number(to_number(value)))
            return text.upper() if verb == "G" else text
        case "e" | "E" | "f" | "g" | "G":
            return format(float(to_number(value)), f".{6 if precision is None else precision}{verb}")
    raise ValueError(f"%{verb} is not a format verb")


@function()
def formatlist(pattern: str, *values: Value) -> list[str]:
    lengths = {len(value) for value in values if isinstance(value, list)} or {1}
    if len(lengths) > 1:
        raise ValueError("the lists must have one length")
    lines, size = [], 0
    for row in range(lengths.pop()):
        lines.append(
            format_text(pattern, *(each[row] if isinstance(each, list) else each for each in values))
        )
        size += len(lines[-1]) + len(pattern) + 20 * len(values)
        check_size(size)
    return List(lines)
