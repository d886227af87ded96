"""Files of one record each, replaced whole. Secrets go here, since a database keeps old pages around."""

import struct
import zlib
from typing import TypeVar

import msgspec

from client.cipher import CLEAR, Cipher
from client.errors import NodeError
from client.state.durable import Durable, keep_saving
from client.wakeup import Wakeup
from fsm.records.base import Record
from fsm.world import Disk

FORMAT = 1
_MAGIC = b"moorage-node"
# The magic, the format and the body's checksum.
_HEADER = struct.Struct(f"!{len(_MAGIC)}sHI")

_R = TypeVar("_R", bound=Record)


class DamagedFileError(NodeError):
    pass


def pack(body: bytes, file_format: int = FORMAT) -> bytes:
    return _HEADER.pack(_MAGIC, file_format, zlib.crc32(body)) + body


def read(disk: Disk, name: str, newest_format: int) -> tuple[int, bytes] | None:
    """Its format and body, or None if there is no such file. Raises DamagedFileError or NodeError."""
    try:
        data = disk.read(name)
        magic, file_format, checksum = _HEADER.unpack_from(data)
    except FileNotFoundError:
        return None
    except PermissionError as error:
        raise NodeError(f"cannot read {disk.describe(name)}: {error.strerror}") from None
    except (OSError, struct.error) as error:
        raise _damaged(disk, name, "it is cut short" if isinstance(error, struct.error) else error) from None
    if magic == _MAGIC and file_format > newest_format:
        raise NodeError(f"{disk.describe(name)} was written by a newer release of moorage")
    if magic != _MAGIC or checksum != zlib.crc32(body := data[_HEADER.size :]):
        raise _damaged(disk, name, "its checksum is wrong")
    return file_format, body


def load(disk: Disk, name: str, kind: type[_R], cipher: Cipher = CLEAR) -> _R | None:
    """None if there is no such file. Raises DamagedFileError, or NodeError for a newer format."""
    found = read(disk, name, FORMAT)
    try:
        return found and msgspec.msgpack.decode(cipher.decrypt(found[1]), type=kind)
    except ValueError as error:
        raise _damaged(disk, name, error) from None


def needs_encrypting(disk: Disk, name: str, cipher: Cipher) -> bool:
    """For a file that `load` has read."""
    found = read(disk, name, FORMAT)
    return found is not None and cipher.finds_in_clear(found[1])


def _damaged(disk: Disk, name: str, reason: object) -> DamagedFileError:
    return DamagedFileError(f"{disk.describe(name)} is damaged: {reason}")


class DurableFile(Durable[_R]):
    def __init__(
        self, disk: Disk, name: str, now: _R, saved: _R | None, changed: Wakeup, cipher: Cipher = CLEAR
    ) -> None:
        super().__init__(disk.describe(name), now, saved, changed)
        self._disk, self._name, self._cipher = disk, name, cipher

    async def save(self) -> None:
        """Once, now. Raises OSError."""
        done = self.begin_save()
        await self._disk.replace(self._name, [pack(self._cipher.encrypt(msgspec.msgpack.encode(self.now)))])
        done()

    async def keep_saved(self) -> None:
        await keep_saving(self._place, lambda: self.changed.until(lambda: self.unsaved), self.save)
