"""The supervisor's folder: what the next supervisor, or an agent left without one, needs to take over."""

import contextlib
import errno
import os
import zlib
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from client.interfaces.supervisor import Launch, Lease, Run, TaskKey
from client.supervisor import linux
from client.supervisor.linux import Process
from client.supervisor.tree import Tree
from fsm.records.base import Record

FORMAT = 1
_RUN = ".run"


class NewerFormatError(Exception):
    pass


class _Stored(Record, frozen=True):
    format: int
    boot_id: str


class Entry(_Stored, frozen=True):
    launch: Launch
    run: Run
    tree: Tree


class _Leases(_Stored, frozen=True):
    leases: dict[str, Lease]


class _Owner(_Stored, frozen=True):
    process: Process


_S = TypeVar("_S", bound=_Stored)


class StateDir:
    """Only exits are synced to disk. All else describes processes, which a power cut ends anyway."""

    def __init__(self, folder: str) -> None:
        self.folder = os.path.realpath(folder)
        self.boot_id = linux.boot_id()
        self.lock_path, self.log_path = f"{self.folder}/lock", f"{self.folder}/log"

    def socket_path(self, folder_fd: int) -> str:
        """By way of a descriptor, because a socket's path may have only 107 bytes."""
        return f"/proc/self/fd/{folder_fd}/socket"

    def mark(self, key: TaskKey) -> str:
        """Names a task's files, cgroup and processes. It differs between nodes that share a machine."""
        return (
            f"{key.alloc_id}-{zlib.crc32(key.task.encode()):08x}-{zlib.crc32(os.fsencode(self.folder)):08x}"
        )

    def fifo(self, mark: str, stream: str) -> str:
        return f"{self.folder}/{mark}.{stream}"

    def entries(self) -> dict[str, Entry | None]:
        """By mark; None where the file is damaged."""
        names = sorted(name for name in os.listdir(self.folder) if name.endswith(_RUN))
        return {name.removesuffix(_RUN): self._read(name, Entry) for name in names}

    def entry(self, key: TaskKey) -> Entry | None:
        return self._read(self.mark(key) + _RUN, Entry)

    def save(self, entry: Entry) -> None:
        """Without the command and its environment, which may hold secrets."""
        self._write(entry.tree.mark + _RUN, replace(entry, launch=replace(entry.launch, argv=(), env={})))

    def sync(self, mark: str) -> None:
        _sync(f"{self.folder}/{mark}{_RUN}", self.folder)

    def remove(self, mark: str) -> None:
        for path in (f"{self.folder}/{mark}{_RUN}", self.fifo(mark, "stdout"), self.fifo(mark, "stderr")):
            with contextlib.suppress(OSError):
                os.unlink(path)

    def leases(self) -> dict[str, Lease]:
        stored = self._read("leases", _Leases)
        return stored.leases if stored and stored.boot_id == self.boot_id else {}

    def save_leases(self, leases: dict[str, Lease]) -> None:
        self._write("leases", _Leases(FORMAT, self.boot_id, leases))

    def owner(self) -> Process | None:
        stored = self._read("owner", _Owner)
        return stored.process if stored and stored.boot_id == self.boot_id else None

    def save_owner(self, process: Process) -> None:
        self._write("owner", _Owner(FORMAT, self.boot_id, process))

    def _read(self, name: str, kind: type[_S]) -> _S | None:
        data = linux.read(f"{self.folder}/{name}")
        try:
            if msgspec.msgpack.decode(data, type=_Stored).format > FORMAT:
                raise NewerFormatError(f"{self.folder}/{name} was written by a newer release of moorage")
            return msgspec.msgpack.decode(data, type=kind)
        except ValueError:
            return None

    def _write(self, name: str, record: _Stored) -> None:
        path, data = f"{self.folder}/{name}", msgspec.msgpack.encode(record)
        try:
            with open(
                os.open(f"{path}.unfinished", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb"
            ) as file:
                file.write(data)
            os.replace(f"{path}.unfinished", path)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT) or not os.path.exists(path):
                raise
            _overwrite(path, data)


def _overwrite(path: str, data: bytes) -> None:
    """In the blocks that the file has already, so that restarts and renewals go on when the disk is full."""
    with open(path, "r+b", buffering=0) as file:
        os.posix_fallocate(file.fileno(), 0, len(data))
        file.write(data)
        file.truncate()


def _sync(*paths: str) -> None:
    for path in paths:
        with contextlib.suppress(OSError):
            fd = os.open(path, os.O_RDONLY)
            try:
                os.fsync(fd)
            finally:
                os.close(fd)
