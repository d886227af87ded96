"""The files that a task's templates read and write."""

import asyncio
import contextlib
import errno
from collections.abc import Callable
from typing import Protocol, TypeVar

from client.cipher import Cipher
from client.hooks.sandbox import Sandbox
from fsm.records.job import Template

T = TypeVar("T")


class TemplateFiles(Protocol):
    """Paths are as the job gives them. The simulator keeps all this in memory. May raise OSError."""

    def exists(self, path: str) -> bool: ...

    def read(self, path: str, most_bytes: int) -> bytes: ...

    def last_rendering(self, number: int | str) -> bytes:
        """Kept where the task cannot touch it."""

    def keep(self, number: int | str, data: bytes) -> None: ...

    def write(self, number: int, path: str, data: bytes, spec: Template) -> None:
        """Both the task's file and the kept rendering."""

    async def in_background(self, work: Callable[[], T]) -> T:
        """So that a heavy template cannot hold up the heartbeats that other tasks live by."""


class LocalTemplateFiles:
    def __init__(self, alloc_folder: str, task: str, cipher: Cipher) -> None:
        self._sandbox, self._cipher = Sandbox(alloc_folder, task), cipher

    def exists(self, path: str) -> bool:
        return self._sandbox.exists(self._sandbox.locate(path))

    def read(self, path: str, most_bytes: int) -> bytes:
        return self._sandbox.read(self._sandbox.locate(path), most_bytes)

    def last_rendering(self, number: int | str) -> bytes:
        stored = self._sandbox.read(self._sandbox.private(f"template-{number}"))
        if self._cipher.finds_in_clear(stored):
            with contextlib.suppress(OSError):
                self.keep(number, stored)
        try:
            return self._cipher.decrypt(stored)
        except ValueError as error:
            raise OSError(errno.EBADMSG, str(error)) from None

    def write(self, number: int, path: str, data: bytes, spec: Template) -> None:
        owner = (-1 if spec.uid is None else max(spec.uid, -1), -1 if spec.gid is None else max(spec.gid, -1))
        self._sandbox.write(self._sandbox.locate(path), [data], int(spec.perms, 8), owner)
        self.keep(number, data)

    def keep(self, number: int | str, data: bytes) -> None:
        self._sandbox.write(self._sandbox.private(f"template-{number}"), [self._cipher.encrypt(data)], 0o600)

    async def in_background(self, work: Callable[[], T]) -> T:
        return await asyncio.to_thread(work)
