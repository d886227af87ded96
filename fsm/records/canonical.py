"""One encoding for equal values, whichever release holds them and however they were built.

The stored encoding is not that: it leaves out a default only if it is the very same object.
"""

from typing import Any

import msgspec

from fsm.records.levels import defaults

_encode = msgspec.msgpack.Encoder(order="sorted").encode
_CONTAINERS = (msgspec.Struct, tuple, list, dict)


def canonical(value: object) -> bytes:
    return _encode(_plain(value))


def _plain(value: Any) -> Any:
    if isinstance(value, msgspec.Struct):
        fields = zip(
            value.__struct_encode_fields__,
            defaults(type(value)).values(),
            msgspec.structs.astuple(value),
            strict=True,
        )
        return {
            name: _plain(inner) if isinstance(inner, _CONTAINERS) else inner
            for name, default, inner in fields
            if inner != default
        }
    if isinstance(value, dict):
        return {key: _plain(inner) for key, inner in value.items()}
    return [_plain(inner) for inner in value] if isinstance(value, tuple | list) else value
