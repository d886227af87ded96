"""What is put in a task's folder before it starts: artifacts, a dispatch's payload, then templates."""

import asyncio
import base64
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from client.cipher import CLEAR, Cipher
from client.hooks.sandbox import Sandbox
from client.hooks.uplink import Uplink
from client.interfaces.host import TaskHandle, TaskHook

if TYPE_CHECKING:
    from client.hooks.downloads import Downloads
    from client.hooks.git import Clones
    from client.hooks.templates import Templates


class TaskFiles(TaskHook):
    """It loads each part only for a task that uses it, to keep idle nodes small."""

    def __init__(self, cache_folder: Path, uplink: Uplink, cipher: Cipher = CLEAR) -> None:
        self._cache_folder, self._uplink, self._cipher = cache_folder, uplink, cipher

    def restore(self, task: TaskHandle) -> None:
        if task.task.templates:
            self._templates(task).restore()

    async def waiting(self, task: TaskHandle) -> None:
        if task.task.templates:
            await self._templates(task).look_ahead()

    async def fetch(self, task: TaskHandle) -> None:
        if task.task.artifacts:
            from client.hooks.artifacts import place_artifacts

            await place_artifacts(task, self._downloads, self._clones)

    async def prestart(self, task: TaskHandle) -> None:
        if (wanted := task.task.dispatch_payload) and task.job.payload:
            sandbox, payload = Sandbox(task.alloc_folder, task.task.name), base64.b64decode(task.job.payload)
            await asyncio.to_thread(sandbox.write, sandbox.locate(f"local/{wanted.file}"), [payload], 0o644)
        if task.task.templates:
            await self._templates(task).render_all()

    async def running(self, task: TaskHandle) -> None:
        if task.task.templates:
            await self._templates(task).follow()

    async def drop_downloads(self) -> None:
        if self._cache_folder.exists():
            await self._downloads.clear()

    @cached_property
    def _downloads(self) -> "Downloads":
        from client.hooks.downloads import Downloads

        return Downloads(self._cache_folder, self._uplink)

    @cached_property
    def _clones(self) -> "Clones":
        from client.hooks.git import Clones

        return Clones(self._cache_folder.with_name("clones"))

    def _templates(self, task: TaskHandle) -> "Templates":
        from client.hooks.template_files import LocalTemplateFiles
        from client.hooks.templates import Templates

        return Templates(task, LocalTemplateFiles(task.alloc_folder, task.task.name, self._cipher))
