"""One encoding for equal values, whichever release holds them and however they were built.

The stored encoding is not that: it leaves out a default only if it is the very same object.
"""

from functools import cache
from typing import Any

import msgspec
from msgspec.structs import astuple

from fsm.records.levels import defaults

_encode = msgspec.msgpack.Encoder(order="sorted").encode
_CONTAINERS = (msgspec.Struct, tuple, list, dict)


def canonical(value: object) -> bytes:
    return _encode(_plain(value))


def _plain(value: Any) -> Any:
    if isinstance(value, msgspec.Struct):
        names, unset = _fields(type(value))
        return {
            name: _plain(inner) if isinstance(inner, _CONTAINERS) else inner
            for name, default, inner in zip(names, unset, astuple(value), strict=True)
            if inner is not default and inner != default
        }
    if isinstance(value, dict):
        return {key: _plain(inner) for key, inner in value.items()}
    return [_plain(inner) for inner in value] if isinstance(value, tuple | list) else value


@cache
def _fields(record: type[msgspec.Struct]) -> tuple[tuple[str, ...], tuple[Any, ...]]:
    return record.__struct_encode_fields__, tuple(defaults(record).values())
