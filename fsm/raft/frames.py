"""The layout of every Raft file: a kind and a version, then frames that each carry checksums."""

import struct
import zlib
from collections.abc import Callable, Iterator
from typing import TypeVar

import msgspec

VERSION = 1

_PREAMBLE = struct.Struct(">16sI")
_CHECKSUM = struct.Struct(">I")
# The length has a checksum of its own, or a flipped bit in it would pass for a file that ends early.
_LENGTH_AND_SUM = struct.Struct(">II")
_HEADER_BYTES = _LENGTH_AND_SUM.size + _CHECKSUM.size
FIRST_FRAME = _PREAMBLE.size + _CHECKSUM.size

# Takes an offset and a size, and returns fewer bytes at the end of the file.
Read = Callable[[int, int], bytes]
T = TypeVar("T")


class DamageError(Exception):
    """Its message completes "the file is damaged: ..."."""


class CutShortError(DamageError):
    pass


class NewerFormatError(Exception):
    pass


def _checked(data: bytes) -> bytes:
    return data + _CHECKSUM.pack(zlib.crc32(data))


def preamble(kind: bytes, version: int = VERSION) -> bytes:
    return _checked(_PREAMBLE.pack(kind, version))


def frame(body: bytes) -> bytes:
    return _checked(_LENGTH_AND_SUM.pack(len(body), zlib.crc32(body))) + body


def pack(record: msgspec.Struct) -> bytes:
    return frame(msgspec.msgpack.encode(record))


def unpack(body: bytes, shape: type[T]) -> T:
    try:
        return msgspec.msgpack.decode(body, type=shape)
    except ValueError as error:
        raise DamageError(f"a record cannot be read ({error})") from None


def reader(data: bytes | bytearray) -> Read:
    return lambda offset, size: bytes(data[offset : offset + size])


def check_preamble(read: Read, kind: bytes) -> None:
    data = read(0, FIRST_FRAME)
    if len(data) < FIRST_FRAME or data != _checked(data[: _PREAMBLE.size]):
        raise DamageError(f"it does not begin as a {kind.decode()} file does")
    found, version = _PREAMBLE.unpack_from(data)
    if found.rstrip(b"\0") != kind:
        raise DamageError(f"it is not a {kind.decode()} file")
    if version > VERSION:
        raise NewerFormatError(f"has format version {version}, and this release reads up to {VERSION}")


def read_frame(read: Read, offset: int) -> tuple[bytes, int]:
    """The body of the frame at this offset, and the offset of the next."""
    header = read(offset, _HEADER_BYTES)
    if len(header) < _HEADER_BYTES:
        raise CutShortError(f"it is cut short at byte {offset + len(header)}")
    if header != _checked(header[: _LENGTH_AND_SUM.size]):
        raise DamageError(f"a checksum fails at byte {offset}")
    length, checksum = _LENGTH_AND_SUM.unpack_from(header)
    body = read(offset + _HEADER_BYTES, length)
    if len(body) < length:
        raise CutShortError(f"it is cut short at byte {offset + _HEADER_BYTES + len(body)}")
    if zlib.crc32(body) != checksum:
        raise DamageError(f"a checksum fails in the record at byte {offset}")
    return body, offset + _HEADER_BYTES + length


# In a file that is written once, an empty frame marks the end.
END = frame(b"")


def bodies_to_end(read: Read, offset: int) -> Iterator[bytes]:
    while True:
        body, offset = read_frame(read, offset)
        if not body:
            break
        yield body
    if read(offset, 1):
        raise DamageError(f"it goes on past its end, at byte {offset}")
