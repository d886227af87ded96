"""One encoding for equal values, whichever release holds them and however they were built.

The stored encoding is not that: it leaves out a default only if it is the very same object.
"""

from enum import Enum
from functools import cache
from typing import Any, get_args

import msgspec
from msgspec.structs import astuple

from fsm.records.levels import defaults

# Several times as quick, and the same unless a record holds a copy of one of its defaults.
nearly_canonical = msgspec.msgpack.Encoder(order="sorted").encode


def canonical(value: object) -> bytes:
    return nearly_canonical(_plain(value))


def _plain(value: Any) -> Any:
    if isinstance(value, msgspec.Struct):
        return {
            name: _plain(inner) if is_nested else inner
            for (name, default, is_nested), inner in zip(_fields(type(value)), astuple(value), strict=True)
            if inner is not default and inner != default
        }
    if isinstance(value, dict):
        return {key: _plain(inner) for key, inner in value.items()}
    return [_plain(inner) for inner in value] if isinstance(value, tuple | list) else value


@cache
def _fields(record: type[msgspec.Struct]) -> tuple[tuple[str, Any, bool], ...]:
    """Each one's name and default, and whether it may hold what the encoder cannot be left to."""
    unset = defaults(record)
    fields = msgspec.structs.fields(record)
    return tuple((each.encode_name, unset[each.name], _needs_care(each.type)) for each in fields)


def _needs_care(kind: Any) -> bool:
    if not (isinstance(kind, type) and issubclass(kind, msgspec.Struct)):
        return kind is Any or kind is object or any(map(_needs_care, get_args(kind)))
    config = kind.__struct_config__
    if config.array_like or config.tag is not None or not config.omit_defaults:
        return True
    return any(is_nested or not _has_no_copies(default) for _, default, is_nested in _fields(kind))


def _has_no_copies(default: Any) -> bool:
    """Or none that the encoder would fail to know for the default."""
    if default is msgspec.NODEFAULT or isinstance(default, bool | Enum):
        return True
    return not default and not isinstance(default, float)
