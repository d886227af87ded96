"""A simulated `Disk`: changes take time, and one that is cut short is lost, torn or complete."""

import asyncio
import errno
import os
import random
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from chaos.sim.loop import SimLoop, current_process


@dataclass
class _Change:
    apply: Callable[[], None]
    done: asyncio.Future[None]
    # Leaves a part of the change behind, for those that are not all or nothing.
    tear: Callable[[], None] | None = None


class SimDisk:
    def __init__(self, loop: SimLoop, owner: str, chance: random.Random) -> None:
        self._loop, self._owner, self._chance = loop, owner, chance
        self._queue: deque[_Change] = deque()
        self.files: dict[str, bytearray] = {}
        self.latency_s = 0.002
        # While set, every write fails.
        self.full = False
        self.torn_writes = 0

    def describe(self, name: str) -> str:
        return f"{self._owner}:{name}"

    def names(self) -> list[str]:
        return sorted(self.files)

    def read(self, name: str, offset: int = 0, size: int = -1) -> bytes:
        return bytes(self._file(name)[offset : None if size < 0 else offset + size])

    async def append(self, name: str, data: bytes) -> None:
        def write(length: int) -> None:
            self._check_room()
            self.files.setdefault(name, bytearray()).extend(data[:length])

        await self._in_order(lambda: write(len(data)), lambda: write(self._chance.randint(0, len(data))))

    async def replace(self, name: str, chunks: Iterable[bytes]) -> None:
        await self.write(lambda: self.files.update({name: bytearray().join(chunks)}))

    async def rename(self, name: str, new_name: str) -> None:
        def move() -> None:
            content = self._file(name)
            del self.files[name]
            self.files[new_name] = content

        await self._in_order(move)

    async def remove(self, name: str) -> None:
        def unlink() -> None:
            self.files.pop(name, None)

        await self._in_order(unlink)

    async def write(self, apply: Callable[[], None]) -> None:
        """Any other change that is all or nothing, such as a database's transaction."""

        def write() -> None:
            self._check_room()
            apply()

        await self._in_order(write)

    def interrupt(self) -> None:
        """The writer is gone. The change under way may have happened; those behind it have not."""
        if self._queue and not self.full:
            change, fate = self._queue[0], self._chance.random()
            if fate < 1 / 3:
                self._try(change.apply)
            elif fate < 2 / 3 and change.tear:
                self.torn_writes += 1
                change.tear()
        self._queue.clear()

    def _file(self, name: str) -> bytearray:
        if name not in self.files:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), self.describe(name))
        return self.files[name]

    def _check_room(self) -> None:
        if self.full:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    async def _in_order(self, apply: Callable[[], None], tear: Callable[[], None] | None = None) -> None:
        change = _Change(apply, self._loop.create_future(), tear)
        self._queue.append(change)
        if len(self._queue) == 1:
            self._begin(change)
        await change.done

    def _begin(self, change: _Change) -> None:
        delay_s = self.latency_s * (0.5 + self._chance.expovariate(2.0))
        if process := current_process():
            process.call_later(delay_s, self._finish, change)
        else:
            self._loop.after(delay_s, self._finish, change)

    def _finish(self, change: _Change) -> None:
        if not self._queue or self._queue[0] is not change:
            return
        error = self._try(self._queue.popleft().apply)
        if not change.done.cancelled():
            if error:
                change.done.set_exception(error)
            else:
                change.done.set_result(None)
        # As with a thread pool, cancelling withdraws a change only if it has not begun.
        while self._queue and self._queue[0].done.cancelled():
            self._queue.popleft()
        if self._queue:
            self._begin(self._queue[0])

    @staticmethod
    def _try(apply: Callable[[], None]) -> Exception | None:
        try:
            apply()
        except Exception as error:
            return error
        return None
