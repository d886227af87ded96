"""The workload's artifacts, which take their time, break off, or are not there.

Until the run heals, a `source` that is

    patchy      stalls on some nodes, and their caches are slow to read and sometimes spoilt
    unpinned    may have changed, so every use asks it again, and it does not always answer
    forbidden   refuses for good
    unwritable  cannot be stored
"""

import asyncio
import errno
import os
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from functools import partial

from chaos.history.events import Downloaded, History
from chaos.history.marks import DOWNLOAD_S, MISSING, RELEASE
from chaos.history.rows import in_namespace
from chaos.schedules.jobs import SOURCE
from chaos.sim.host import SimHost
from client.interfaces.host import TaskError, TaskHandle, TaskHook
from client.interfaces.sharing import ARTIFACTS, Copy, Progress
from fsm.records.scopes import namespace_of

_STEP_S = 0.5
_STEP_BYTES = 4096
_BREAKS_PER_STEP = 0.02
_NO_ANSWER_S = 4.0


class SimDownloads(TaskHook):
    """It is also the node's `Cache`, in which an artifact's content is its key."""

    def __init__(self, host: SimHost, history: History, is_calm: Callable[[], bool]) -> None:
        self._host, self._history, self._is_calm = host, history, is_calm
        # By key: the steps that have come from the source, and those that are whole.
        self.steps: dict[str, int] = {}
        self.whole: dict[str, bytes] = {}
        self._sources: dict[str, str] = {}

    def is_troubled(self, key: str, source: str, share: float = 1.0) -> bool:
        return self._sources[key] == source and not self._is_calm() and self._host.chance.random() < share

    async def fetch(self, task: TaskHandle) -> None:
        env = task.task.env
        if DOWNLOAD_S not in env:
            return
        key, steps = (
            f"{task.job.parent_id or task.job.id} {env[RELEASE]}",
            round(float(env[DOWNLOAD_S]) / _STEP_S),
        )
        if MISSING in env and not self._is_calm():
            raise TaskError("the server answered with status 404", recoverable=True)
        source = self._sources[key] = env.get(SOURCE, "")
        if self.is_troubled(key, "forbidden"):
            raise TaskError("the server answered with status 403")
        if self.is_troubled(key, "unwritable"):
            raise OSError(errno.EROFS, os.strerror(errno.EROFS))
        if key not in self.whole or source == "unpinned":
            progress = partial(task.downloaded, "artifact")
            wanted = _Artifact(self, key, steps, progress, is_pinned=source != "unpinned")
            await (task.sharing.obtain(wanted) if task.sharing else wanted.fetch(wanted.advanced))
        name = in_namespace(namespace_of(task.job.id), task.alloc.slot.name)
        self._history.add(Downloaded(self._history.now(), self._host.name, name, env[RELEASE]))

    async def download(self, key: str, steps: int, advanced: Progress) -> bool:
        """False if the node's own copy has to do."""
        is_stalled = self.is_troubled(key, "patchy", 0.5)
        if key in self.whole and self.is_troubled(key, "unpinned", 0.5):
            await asyncio.sleep(_NO_ANSWER_S)
            return False
        while is_stalled and not self._is_calm():
            await asyncio.sleep(_STEP_S)
        while (done := self.steps.get(key, 0)) < steps and key not in self.whole:
            await asyncio.sleep(_STEP_S)
            if not self._is_calm() and self._host.chance.random() < _BREAKS_PER_STEP:
                raise TaskError("the connection broke", recoverable=True, transient=True)
            self.steps[key] = max(self.steps.get(key, 0), done + 1)
            advanced(self.steps[key] * _STEP_BYTES, steps * _STEP_BYTES, 0.0)
        self.whole[key] = key.encode()
        return True

    def keys(self) -> list[str]:
        return list(self.whole)

    async def describe(self, key: str) -> Copy | None:
        return Copy(key) if key in self.whole else None

    async def read(self, key: str) -> AsyncGenerator[bytes, None]:
        if self.is_troubled(key, "patchy"):
            await asyncio.sleep(4 * _STEP_S)
        yield b"spoilt" if self.is_troubled(key, "patchy", 0.3) else self.whole[key]


class _Artifact:
    """A `Wanted`."""

    kind, patience_s = ARTIFACTS, 20.0

    def __init__(
        self, downloads: SimDownloads, key: str, steps: int, advanced: Progress, *, is_pinned: bool
    ) -> None:
        self._is_pinned = is_pinned
        self._downloads, self.key, self._steps, self._advanced = downloads, key, steps, advanced

    def advanced(self, done_bytes: int, total_bytes: int, next_within_s: float) -> None:
        self._advanced(done_bytes, total_bytes, next_within_s)

    async def take(self, copy: Copy, pieces: AsyncIterator[bytes]) -> None:
        if (content := b"".join([piece async for piece in pieces])) != self.key.encode():
            raise ValueError("its checksum is wrong")
        self._downloads.whole[self.key] = content

    def is_settled(self, *, fresh: bool) -> bool:
        return self._is_pinned or fresh

    async def fetch(self, advanced: Progress) -> bool:
        return await self._downloads.download(self.key, self._steps, advanced)
