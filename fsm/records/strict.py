"""Decoding that refuses what it does not understand. A replica that skipped a field would diverge."""

from typing import Any, Generic, TypeVar

import msgspec

_Record = TypeVar("_Record")
_encode = msgspec.msgpack.Encoder().encode


class StrictDecoder(Generic[_Record]):
    def __init__(self, record: type[_Record]) -> None:
        self._decode = msgspec.msgpack.Decoder(record).decode

    def decode(self, data: bytes | msgspec.Raw) -> _Record:
        """Raises ValueError."""
        record = self._decode(data)
        # What is skipped cannot be written again, so writing the same bytes clears nearly every record.
        if _encode(record) != bytes(data):
            _check(msgspec.msgpack.decode(data), record)
        return record


def _check(written: Any, read: Any) -> None:
    if isinstance(read, msgspec.Struct):
        fields = dict(zip(read.__struct_encode_fields__, msgspec.structs.astuple(read), strict=True))
        if isinstance(written, list):
            written = dict(zip(fields, written, strict=False)) | dict(enumerate(written[len(fields) :]))
        for name, inner in written.items():
            if name in fields:
                _check(inner, fields[name])
            elif name != read.__struct_config__.tag_field:
                raise ValueError(f"{type(read).__name__} has an unknown field {name!r}")
    elif isinstance(read, dict):
        for name, inner in written.items():
            _check(inner, read[name])
    elif isinstance(read, tuple | list):
        for pair in zip(written, read, strict=True):
            _check(*pair)
