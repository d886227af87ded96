"""The container images that a simulated node has pulled."""

import asyncio
from collections.abc import Mapping

from chaos.history.events import History, ImagePulled, ImageRemoved
from chaos.history.marks import RELEASE
from client.interfaces.host import ImageUse, TaskHandle

_WORK_S = 0.05


class SimImages:
    """An `Images`. An image's id is the release that it is for."""

    delay_s = 5.0

    def __init__(self, history: History, node: str) -> None:
        self._history, self._node = history, node
        self._uses: dict[str, tuple[ImageUse, ...]] = {}

    async def pull(self, task: TaskHandle) -> None:
        if (release := task.task.env[RELEASE]) not in self._uses:
            await asyncio.sleep(_WORK_S)
            self._uses[release] = (ImageUse(task.job.id, task.task.config["image"]),)
            self._history.add(ImagePulled(self._history.now(), self._node, release))

    def pulled(self) -> Mapping[str, tuple[ImageUse, ...]]:
        return dict(self._uses)

    async def remove(self, image_id: str) -> None:
        del self._uses[image_id]
        self._history.add(ImageRemoved(self._history.now(), self._node, image_id))
        await asyncio.sleep(_WORK_S)
