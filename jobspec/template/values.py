"""What a template's values are, and how Go would print them. A wrong value raises ValueError."""

import re
from datetime import datetime
from typing import Any

from jobspec import gotext
from jobspec.errors import quote, suggestion

Value = Any

MAX_TEXT_CHARACTERS = 4_000_000

_VERB = re.compile(r"%([-+ #0]*)([0-9]{0,6})(?:\.([0-9]{0,3}))?(?:\[([0-9]{1,3})\])?(.?)", re.DOTALL)


class Struct(dict[str, Value]):
    """Has exactly these fields, where a map gives nothing for a key that it lacks."""


class Item(str):
    """One item of a variable. It prints as its value, and also has `.Key` and `.Value`."""

    key = ""


class ListedPath(str):
    """A variable in a list. It prints as its path, and also has `.Path`."""


class Items(dict[str, Item]):
    """A variable."""

    def __init__(self, items: dict[str, str]) -> None:
        super().__init__((key, Item(value)) for key, value in sorted(items.items()))
        for key, item in self.items():
            item.key = key


def field(owner: Value, name: str, error_on_missing_key: bool) -> Value:
    if isinstance(owner, Item):
        owner = Struct(Key=owner.key, Value=str(owner))
    if isinstance(owner, ListedPath):
        owner = Struct(Path=str(owner))
    if isinstance(owner, datetime):
        owner = Struct(Unix=int(owner.timestamp()), Year=owner.year, Day=owner.day, UTC=owner)
    if isinstance(owner, Items) and name in ("Keys", "Values", "Tuples"):
        if name == "Tuples":
            return [Struct(K=key, V=str(item)) for key, item in owner.items()]
        return list(owner) if name == "Keys" else [str(item) for item in owner.values()]
    if isinstance(owner, dict) and name in owner:
        return owner[name]
    if owner is not None and not isinstance(owner, dict):
        raise ValueError(f"{kind(owner)} has no field {quote(name)}")
    if error_on_missing_key or isinstance(owner, Struct):
        raise ValueError(f"there is no {quote(name)} here{suggestion(name, owner or ())}")
    return Item() if isinstance(owner, Items) else None


def kind(value: Value) -> str:
    kinds = (
        (bool, "a bool"),
        (int, "a whole number"),
        (float, "a fraction"),
        (str, "a string"),
        (list, "a list"),
        (datetime, "a time"),
    )
    return next((name for python_type, name in kinds if isinstance(value, python_type)), None) or (
        "nil" if value is None else "a map"
    )


def as_bytes(text: str) -> bytes:
    """Go's strings hold any bytes. Those that are not UTF-8 are carried as lone surrogates."""
    return text.encode(errors="surrogateescape")


def check_size(characters: int) -> None:
    if characters > MAX_TEXT_CHARACTERS:
        raise ValueError(f"the text would pass the limit of {MAX_TEXT_CHARACTERS:,} characters")


def show(value: Value) -> str:
    """Go's %v."""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float):
        return gotext.general(repr(value))
    if isinstance(value, list):
        return f"[{' '.join(map(show, value))}]"
    if isinstance(value, Struct):
        return f"{{{' '.join(map(show, value.values()))}}}"
    if isinstance(value, dict):
        return f"map[{' '.join(f'{key}:{show(value[key])}' for key in sorted(value))}]"
    return "<nil>" if value is None else str(value)


def printf(pattern: str, *values: Value) -> str:
    position = size = 0

    def fill(verb: re.Match[str]) -> str:
        nonlocal position, size
        if verb[5] == "%":
            return "%"
        position = int(verb[4]) if verb[4] else position + 1
        if not 0 < position <= len(values):
            raise ValueError(f"there is no argument for {quote(verb[0])}")
        value = values[position - 1]
        text = _format(value, verb[5], None if verb[3] is None else int(verb[3] or 0))
        text = gotext.pad(text, verb[1], int(verb[2] or 0), is_number=type(value) in (int, float))
        size += len(text) + 100
        check_size(size)
        return text

    return _VERB.sub(fill, pattern)


def _format(value: Value, verb: str, precision: int | None) -> str:
    """Where Go would write a complaint such as %!d(string=a) into the file, this fails."""
    if verb == "v" or (verb == "t" and isinstance(value, bool)):
        return show(value)
    if verb == "s" and isinstance(value, str | list | dict):
        return show(value)[:precision]
    if isinstance(value, str) and verb in ("q", "x"):
        return gotext.quoted(value) if verb == "q" else value.encode().hex()
    if type(value) is int and verb in ("d", "b", "o", "x", "X"):
        return format(value, verb)
    if type(value) is float and verb in ("e", "f", "g"):
        if verb == "g" and precision is None:
            return show(value)
        return format(value, f".{6 if precision is None else precision}{verb}")
    raise ValueError(f"{quote('%' + verb)} cannot print {kind(value)}")
