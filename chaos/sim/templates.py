"""The node's real templates, on files that are kept in memory."""

import asyncio
import errno
import os
from collections.abc import Callable
from typing import TypeVar

from chaos.history.events import History, Listed
from chaos.history.marks import READS_PEERS, READS_VARIABLE
from client.hooks.templates import Templates
from client.interfaces.host import TaskHandle, TaskHook
from fsm.records.job import Template

T = TypeVar("T")

_WORK_S = 0.002


def has_workload_template(task: TaskHandle) -> bool:
    return READS_PEERS in task.task.env or READS_VARIABLE in task.task.env


class _Files:
    """A `TemplateFiles`."""

    def __init__(self, written: Callable[[bytes], None]) -> None:
        self.written = written
        self._by_name: dict[str | int, bytes] = {}

    def exists(self, path: str) -> bool:
        return path in self._by_name

    def read(self, path: str, most_bytes: int) -> bytes:
        return self._get(path)[:most_bytes]

    def last_rendering(self, number: int | str) -> bytes:
        return self._get(number)

    def keep(self, number: int | str, data: bytes) -> None:
        self._by_name[number] = data

    def write(self, number: int, path: str, data: bytes, spec: Template) -> None:
        self._by_name[number] = self._by_name[path] = data
        self.written(data)

    async def in_background(self, work: Callable[[], T]) -> T:
        await asyncio.sleep(_WORK_S)
        return work()

    def _get(self, name: str | int) -> bytes:
        if name not in self._by_name:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
        return self._by_name[name]


class SimTemplates(TaskHook):
    """For the workload's own templates. Those of a user's job may read what the simulator does not have."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._files: dict[tuple[str, str], _Files] = {}

    async def waiting(self, task: TaskHandle) -> None:
        if has_workload_template(task):
            await self._templates(task).look_ahead()

    async def prestart(self, task: TaskHandle) -> None:
        if has_workload_template(task):
            await self._templates(task).render_all()

    async def running(self, task: TaskHandle) -> None:
        if has_workload_template(task):
            await self._templates(task).follow()

    def _templates(self, task: TaskHandle) -> Templates:
        history, alloc_id = self._history, task.alloc.id
        per_site = bool(task.node.site and (task.group.per_site or task.job.type == "system"))

        def written(data: bytes) -> None:
            if READS_PEERS in task.task.env:
                history.add(Listed(history.now(), alloc_id, tuple(data.decode().split()), per_site))

        files = self._files.setdefault((alloc_id, task.task.name), _Files(written))
        # The files outlast an agent, and the next one may have another site.
        files.written = written
        return Templates(task, files)
