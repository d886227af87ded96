"""Snapshot files: taken, received and read one chunk to a turn of the loop."""

import asyncio
import functools
import zlib
from collections.abc import Iterator

from fsm.raft import frames
from fsm.raft.api import Loader
from fsm.raft.disk_errors import reading, writing
from fsm.raft.messages import SnapshotHead, SnapshotPart
from fsm.world import Disk

_PREFIX = "raft-snapshot-"
_DRAFT = "raft-draft"
_KIND = b"moorage state"
_WRITE_BYTES = 1 << 20


def file_name(index: int) -> str:
    return f"{_PREFIX}{index:016d}"


class Draft:
    """A snapshot on its way to the disk. It gets its name only when it is whole and durable."""

    def __init__(self, disk: Disk, head: SnapshotHead) -> None:
        self.head = head
        self.size_bytes = 0
        self._disk = disk
        self._buffer = bytearray(frames.preamble(_KIND) + frames.pack(head))

    async def add(self, chunk: bytes) -> None:
        if chunk:
            self._buffer += frames.frame(chunk)
        if len(self._buffer) >= _WRITE_BYTES:
            await self._flush()
        else:
            await asyncio.sleep(0)

    async def finish(self) -> None:
        self._buffer += frames.END
        await self._flush()
        with writing(self._disk, _DRAFT):
            await self._disk.rename(_DRAFT, file_name(self.head.index))

    async def _flush(self) -> None:
        data, self._buffer = bytes(self._buffer), bytearray()
        with writing(self._disk, _DRAFT):
            if self.size_bytes:
                await self._disk.append(_DRAFT, data)
            else:
                await self._disk.replace(_DRAFT, [data])
        self.size_bytes += len(data)


class Arrival:
    """A snapshot that a leader is sending."""

    def __init__(self, disk: Disk, first: SnapshotPart, loader: Loader) -> None:
        self.draft, self.loader = Draft(disk, first.head), loader
        self._origin = (first.term, first.stream, first.head)
        self._parts = 0

    def continues_with(self, part: SnapshotPart) -> bool:
        in_order = (part.term, part.stream, part.head) == self._origin and part.number == self._parts
        return in_order and zlib.crc32(part.chunk) == part.checksum

    async def add(self, part: SnapshotPart) -> None:
        self._parts += 1
        if part.chunk:
            self.loader.feed(part.chunk)
            await self.draft.add(part.chunk)
        else:
            await self.draft.finish()


def newest(disk: Disk) -> SnapshotHead | None:
    names = [name for name in disk.names() if name.startswith(_PREFIX)]
    if not names:
        return None
    with reading(disk, names[-1]):
        return _read_head(disk, names[-1])[0]


def chunks(disk: Disk, head: SnapshotHead) -> Iterator[bytes]:
    name = file_name(head.index)
    with reading(disk, name):
        yield from frames.bodies_to_end(functools.partial(disk.read, name), _read_head(disk, name)[1])


async def remove_all_but(disk: Disk, head: SnapshotHead) -> None:
    for name in disk.names():
        if name.startswith(_PREFIX) and name != file_name(head.index):
            with writing(disk, name):
                await disk.remove(name)


def _read_head(disk: Disk, name: str) -> tuple[SnapshotHead, int]:
    read = functools.partial(disk.read, name)
    frames.check_preamble(read, _KIND)
    body, offset = frames.read_frame(read, frames.FIRST_FRAME)
    return frames.unpack(body, SnapshotHead), offset
