"""Format levels: which release can read which fields, commands, frames and enum members.

Whatever is added to a stored or wire format is marked with `since`. A writer then asks `too_new` whether
its reader can do without the additions, and `downgrade` to leave them out.
"""

from collections.abc import Callable, Iterator
from enum import Enum
from functools import cache
from typing import Any, NamedTuple, TypeVar

import msgspec

# The highest level that this release reads and writes. Release 0.1.0 is level 1.
LEVEL = 2

_Type = TypeVar("_Type", bound=type)
_Value = TypeVar("_Value")


class Addition(NamedTuple):
    level: int = 1
    optional: bool = False
    instead: str = ""


_ORIGINAL = Addition()
# By class, and by the name of a field or member: "" for the class itself.
_ADDITIONS: dict[tuple[type, str], Addition] = {}


def since(level: int, *names: str, optional: bool = False, instead: str = "") -> Callable[[_Type], _Type]:
    """Marks the named fields or enum members, or else the whole class, as added at `level`.

    A new field's default must mean what its absence meant before. `optional` says that falling back to that
    default does no harm. `instead` names the older enum member that stands in for the new ones.
    """

    def mark(cls: _Type) -> _Type:
        for name in names or ("",):
            if name and not hasattr(cls, name):
                raise TypeError(f"{cls.__name__} has no {name}")
            _ADDITIONS[cls, name] = Addition(level, optional or bool(instead), instead)
        return cls

    return mark


@cache
def addition(cls: type, name: str = "") -> Addition:
    marks = (_ADDITIONS.get((base, name)) for base in cls.__mro__)
    return next(filter(None, marks), _ORIGINAL)


@cache
def defaults(cls: type[msgspec.Struct]) -> dict[str, Any]:
    """Of every field, with `msgspec.NODEFAULT` for a required one."""
    return {
        field.name: field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
        for field in msgspec.structs.fields(cls)
    }


def too_new(value: object, level: int) -> str:
    """The name of something in `value` that a reader at `level` lacks and cannot do without, or ""."""
    return "" if level >= LEVEL else next(_essential_additions(value, level), "")


def _essential_additions(value: object, level: int) -> Iterator[str]:
    if isinstance(value, Enum):
        added = addition(type(value), value.name)
        if added.level > level and not added.optional:
            yield str(value.value)
    elif isinstance(value, msgspec.Struct):
        if addition(type(value)).level > level:
            yield type(value).__name__
        for name, default in defaults(type(value)).items():
            added, inner = addition(type(value), name), getattr(value, name)
            if added.level <= level:
                yield from _essential_additions(inner, level)
            elif inner != default and not added.optional:
                yield name
    elif isinstance(value, dict | tuple | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _essential_additions(inner, level)


def downgrade(value: _Value, level: int) -> _Value:
    """`value` with each field newer than `level` at its default, and each newer enum member's stand-in."""
    return value if level >= LEVEL else _downgrade(value, level, level)


def with_stand_ins(value: _Value, level: int) -> _Value:
    """For a reader whose level is not yet known: it skips a field that it lacks, but not an enum member."""
    return value if level >= LEVEL else _downgrade(value, level, LEVEL)


def _downgrade(value: Any, level: int, field_level: int) -> Any:
    """Gives back the same object where nothing changes: only a default itself is left out when encoded."""
    if isinstance(value, Enum):
        added = addition(type(value), value.name)
        return type(value)[added.instead] if added.level > level and added.instead else value
    if isinstance(value, msgspec.Struct):
        changes = {}
        for name, default in defaults(type(value)).items():
            old = getattr(value, name)
            new = (
                default
                if addition(type(value), name).level > field_level
                else _downgrade(old, level, field_level)
            )
            if new is not old:
                changes[name] = new
        return msgspec.structs.replace(value, **changes) if changes else value
    if isinstance(value, dict | tuple | list):
        olds = list(value.values() if isinstance(value, dict) else value)
        news = [_downgrade(old, level, field_level) for old in olds]
        if any(new is not old for new, old in zip(news, olds, strict=True)):
            return dict(zip(value, news, strict=True)) if isinstance(value, dict) else type(value)(news)
    return value
