"""The workload's artifacts, which take their time, break off, or are not there."""

import asyncio
from collections.abc import Callable

from chaos.history.events import Downloaded, History
from chaos.history.view import DOWNLOAD_S, MISSING, RELEASE
from chaos.sim.host import SimHost
from client.interfaces.host import TaskError, TaskHandle, TaskHook

_STEP_S = 0.5
_STEP_BYTES = 4096
_BREAKS_PER_STEP = 0.02


class SimDownloads(TaskHook):
    def __init__(self, host: SimHost, history: History, is_calm: Callable[[], bool]) -> None:
        self._host, self._history, self._is_calm = host, history, is_calm
        # The node's cache: by job and release, the steps that have come.
        self._steps: dict[tuple[str, str], int] = {}

    async def fetch(self, task: TaskHandle) -> None:
        env = task.task.env
        if DOWNLOAD_S not in env:
            return
        key, steps = (task.job.id, env[RELEASE]), round(float(env[DOWNLOAD_S]) / _STEP_S)
        if MISSING in env and not self._is_calm():
            raise TaskError("the server answered with status 404", recoverable=True)
        while (done := self._steps.get(key, 0)) < steps:
            await asyncio.sleep(_STEP_S)
            if not self._is_calm() and self._host.chance.random() < _BREAKS_PER_STEP:
                raise TaskError("the connection broke", recoverable=True, transient=True)
            self._steps[key] = max(self._steps.get(key, 0), done + 1)
            task.downloaded("artifact", self._steps[key] * _STEP_BYTES, steps * _STEP_BYTES)
        self._history.add(
            Downloaded(self._history.now(), self._host.name, task.alloc.slot.name, env[RELEASE])
        )
