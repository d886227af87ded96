"""When the node's disk runs short, it frees what it can, and says so if that is not enough."""

import contextlib
import logging
from collections.abc import Callable

from client import journal
from client.allocs.gc import Collector
from client.context import NodeContext
from client.errors import NodeError
from client.state.store import NodeStore

log = logging.getLogger(__name__)

_CHECK_S = 5.0


class DiskPressure:
    def __init__(self, node: NodeContext, store: NodeStore, collector: Collector) -> None:
        self._node, self._store, self._collector = node, store, collector
        # Why the node takes no new work, or "".
        self.reason = ""

    async def run(self, changed: Callable[[], None]) -> None:
        while True:
            reason = await self._free_until_well() or self._store.failure
            if reason != self.reason:
                self.reason = reason
                text = f"No new work is taken: {reason}" if reason else "The disk is well again"
                log.log(logging.WARNING if reason else logging.INFO, "%s", text)
                journal.note(self._node, "disk", text)
                changed()
            await self._node.changed.until_changed(lambda: self._store.failure, _CHECK_S)

    async def _free_until_well(self) -> str:
        """What costs least to lose goes first. Returns the trouble that is left."""
        storage = self._node.host.storage
        for free in (self._collector.collect_now, storage.drop_downloads, storage.drop_old_logs):
            if not await storage.is_low():
                break
            with contextlib.suppress(NodeError, OSError):
                await free()
        return await storage.trouble()
