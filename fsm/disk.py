"""A real folder behind the `Disk` interface."""

import asyncio
import contextlib
import fcntl
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

_LOCK = ".lock"
_UNFINISHED = ".unfinished"


class DataFolderError(Exception):
    pass


class FolderDisk:
    """Private to its owner, and locked against a second agent until `close`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            made = [folder for folder in (path, *path.parents) if not folder.exists()]
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Or a power cut could take the new folder, with all that was fsynced in it.
            for folder in made:
                _sync(folder.parent)
            self._lock = os.open(path / _LOCK, os.O_WRONLY | os.O_CREAT, 0o600)
        except OSError as error:
            raise DataFolderError(f"cannot write to the data folder {path}: {error.strerror}") from None
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(self._lock)
            raise DataFolderError(f"the data folder {path} is locked by another agent") from None
        # A killed agent may have left writes unsynced, and this one must not act on them until they are safe.
        try:
            for name in self.names():
                _sync(path / name)
            _sync(path)
        except OSError as error:
            os.close(self._lock)
            raise DataFolderError(f"cannot use {error.filename or path}: {error.strerror}") from None
        # One thread keeps the changes in order.
        self._writer = ThreadPoolExecutor(1, thread_name_prefix="disk")
        # Kept open: after each system call the thread must win the interpreter back from a busy loop.
        self._appending: dict[str, int] = {}

    def close(self) -> None:
        self._writer.shutdown()
        for name in list(self._appending):
            self._let_go(name)
        os.close(self._lock)

    def describe(self, name: str) -> str:
        return str(self._path / name)

    def names(self) -> list[str]:
        return sorted(name for name in os.listdir(self._path) if name not in (_LOCK, _UNFINISHED))

    def read(self, name: str, offset: int = 0, size: int = -1) -> bytes:
        with open(self._path / name, "rb") as file:
            file.seek(offset)
            return file.read(size)

    async def append(self, name: str, data: bytes) -> None:
        def work() -> None:
            if name not in self._appending:
                self._appending[name] = self._open(name, os.O_APPEND)
                _sync(self._path)
            _write(self._appending[name], [data])

        await self._in_order(work)

    async def replace(self, name: str, chunks: Iterable[bytes]) -> None:
        def work() -> None:
            descriptor = self._open(_UNFINISHED, os.O_TRUNC)
            try:
                _write(descriptor, chunks)
            finally:
                os.close(descriptor)
            self._move(_UNFINISHED, name)

        await self._in_order(work)

    async def rename(self, name: str, new_name: str) -> None:
        await self._in_order(lambda: self._move(name, new_name))

    async def remove(self, name: str) -> None:
        def work() -> None:
            self._let_go(name)
            with contextlib.suppress(FileNotFoundError):
                (self._path / name).unlink()
                _sync(self._path)

        await self._in_order(work)

    async def _in_order(self, work: Callable[[], None]) -> None:
        await asyncio.get_running_loop().run_in_executor(self._writer, work)

    def _open(self, name: str, mode: int) -> int:
        return os.open(self._path / name, os.O_WRONLY | os.O_CREAT | mode, 0o600)

    def _let_go(self, name: str) -> None:
        if name in self._appending:
            os.close(self._appending.pop(name))

    def _move(self, name: str, new_name: str) -> None:
        self._let_go(name)
        self._let_go(new_name)
        os.replace(self._path / name, self._path / new_name)
        _sync(self._path)


def _write(descriptor: int, chunks: Iterable[bytes]) -> None:
    for chunk in chunks:
        rest = memoryview(chunk)
        while rest:
            rest = rest[os.write(descriptor, rest) :]
    os.fdatasync(descriptor)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
