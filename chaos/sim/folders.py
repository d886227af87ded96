"""Allocations' folders, simulated. All that a disk holds is the list of the allocations that ran on it."""

import asyncio
import hashlib
from collections.abc import AsyncGenerator, Sequence

from chaos.sim.disk import SimDisk
from client.interfaces.host import DamagedDiskError
from fsm.records.job import Task

_WORK_S = 0.002
# A packed disk is slow enough to be cut in the middle.
_CHUNK_BYTES, _CHUNK_S = 16, 0.2


class SimFolders:
    def __init__(self, disk: SimDisk) -> None:
        self._disk = disk
        self._disks: dict[str, tuple[str, ...]] = {}
        self._received: dict[str, dict[str, bytes]] = {}

    def write(self, alloc_id: str) -> tuple[str, ...] | None:
        """Returns what was there, the first time."""
        if alloc_id in (found := self._disks.get(alloc_id, ())):
            return None
        self._disks[alloc_id] = (*found, alloc_id)
        return found

    def path(self, alloc_id: str) -> str:
        return f"/alloc/{alloc_id}"

    async def create(self, alloc_id: str, tasks: Sequence[Task]) -> None:
        await asyncio.sleep(_WORK_S)

    async def inherit(self, alloc_id: str, previous_id: str, tasks: Sequence[Task]) -> None:
        if previous_id in self._disks:
            self._disks[alloc_id] = self._disks.pop(previous_id)
        await asyncio.sleep(_WORK_S)

    async def copy_downloads(self, alloc_id: str, source_id: str, tasks: Sequence[Task]) -> None:
        await asyncio.sleep(_WORK_S)

    async def clear_tasks(self, alloc_id: str, *, keep_local: bool) -> None:
        await asyncio.sleep(_WORK_S)

    async def pack(self, alloc_id: str, tasks: Sequence[Task]) -> tuple[int, AsyncGenerator[bytes, None]]:
        data = " ".join(self._disks.get(alloc_id, ())).encode()

        async def chunks() -> AsyncGenerator[bytes, None]:
            for start in range(0, len(data), _CHUNK_BYTES):
                await asyncio.sleep(_CHUNK_S)
                yield data[start : start + _CHUNK_BYTES]

        return len(data), chunks()

    async def received_bytes(self, alloc_id: str, source_id: str) -> int:
        return len(self._received.setdefault(alloc_id, {}).setdefault(source_id, b""))

    async def receive(self, alloc_id: str, source_id: str, data: bytes) -> None:
        self._received[alloc_id][source_id] += data

    async def unpack(self, alloc_id: str, source_id: str, sha256: bytes) -> str:
        data = self._received[alloc_id].pop(source_id)
        if hashlib.sha256(data).digest() != sha256:
            raise DamagedDiskError("its checksum is wrong")
        self._disks[name := f"{alloc_id}.incoming"] = tuple(data.decode().split())
        return name

    async def remove(self, alloc_id: str) -> None:
        self._disks.pop(alloc_id, None)
        await asyncio.sleep(_WORK_S)

    def used_percent(self) -> float:
        return 100.0 if self._disk.full else 0.0
