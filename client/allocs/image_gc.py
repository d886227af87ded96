"""Removing the images that the node pulled, once nothing needs them.

Only the servers know which versions a job may go back to, so a node that is cut off removes none.
"""

import logging
from collections.abc import Callable
from urllib.parse import urlencode

import orjson

from client.allocs.manager import Allocs
from client.context import NodeContext
from client.interfaces.host import Images, ImageUse
from fsm.world import Channel, ChannelClosedError
from rpc.http.errors import ApiError
from rpc.link import tunnel

log = logging.getLogger(__name__)

_ASK_S = 30.0
# How long the servers' word that an image is needed holds. It is long, since a link may be metered.
_NEEDED_S = 6 * 3600.0
_RETRY_S = 600.0


class ImageCollector:
    def __init__(
        self, node: NodeContext, allocs: Allocs, images: Images, open_stream: Callable[[], Channel]
    ) -> None:
        self._node, self._allocs, self._images, self._open_stream = node, allocs, images, open_stream

    async def run(self) -> None:
        while True:
            recent = await self._uses_during_the_delay()
            inputs = self._inputs()
            try:
                await self._collect(recent)
                wait_s = _NEEDED_S if recent == self._in_use() else 0.0
            except (ChannelClosedError, tunnel.TunnelError, ApiError, ValueError) as error:
                log.debug("the servers have not said which images are needed: %s", error)
                wait_s = _RETRY_S
            if inputs == self._inputs():
                await self._node.changed.until_changed(self._inputs, wait_s)

    async def _uses_during_the_delay(self) -> set[ImageUse]:
        """Disk pressure cuts it short."""
        clock, uses = self._node.world.clock, self._in_use()
        end_s = clock.monotonic() + self._images.delay_s
        while clock.monotonic() < end_s and not self._node.info.disk_pressure:
            await self._node.changed.until_changed(self._inputs, end_s - clock.monotonic())
            uses |= self._in_use()
        return uses

    def _inputs(self) -> object:
        return self._in_use(), self._node.info.disk_pressure

    def _in_use(self) -> set[ImageUse]:
        return {
            ImageUse(local.alloc.job_id, task.config["image"])
            for local in (*self._allocs.locals(), *self._allocs.fallbacks)
            if local.may_run_again
            for task in local.group.tasks
            if "image" in task.config
        }

    async def _collect(self, recent: set[ImageUse]) -> None:
        for image_id, uses in self._images.pulled().items():
            if not recent.isdisjoint(uses) or await self._needed(uses):
                continue
            # An allocation may have come meanwhile.
            if self._images.pulled().get(image_id) == uses and self._in_use().isdisjoint(uses):
                await self._images.remove(image_id)

    async def _needed(self, uses: tuple[ImageUse, ...]) -> bool:
        for use in uses:
            target = f"/v1/image-use?{urlencode({'job': use.job_id, 'image': use.image})}"
            body, _ = await tunnel.fetch(self._open_stream(), target, _ASK_S)
            if orjson.loads(body)["Needed"]:
                return True
        return False
