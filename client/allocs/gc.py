"""Removing the records and folders of allocations that have ended."""

import logging

from client.allocs.local_alloc import LocalAlloc
from client.allocs.manager import Allocs
from client.context import NodeContext
from client.errors import NodeError
from jobspec.config import ClientConfig

log = logging.getLogger(__name__)

_DISK_CHECK_S = 60.0


class Collector:
    """Those that the servers have collected go at once; others, oldest first, when there are too many."""

    def __init__(self, node: NodeContext, allocs: Allocs, config: ClientConfig) -> None:
        self._node, self._allocs, self._config = node, allocs, config

    async def run(self) -> None:
        while True:
            candidates = self._candidates()
            if local := self._choose(candidates):
                try:
                    await self._allocs.collect(local.id)
                except NodeError as error:
                    log.warning("%s", error)
            else:
                await self._node.changed.until_changed(self._inputs, _DISK_CHECK_S if candidates else None)

    async def collect_now(self, alloc_id: str = "") -> None:
        """One allocation, or all that can go."""
        if alloc_id:
            local = self._allocs.runner(alloc_id).local
            if local not in self._allocs.collectable(named=alloc_id):
                why = "the servers have not yet recorded its end" if local.ended else "it has not ended"
                if local.record.retired:
                    why = "its sticky disk is kept for a successor, until the job is purged"
                raise NodeError(f"allocation {alloc_id[:8]} cannot be collected: {why}")
            await self._allocs.collect(alloc_id)
            return
        while candidates := self._candidates():
            await self._allocs.collect(candidates[0].id)

    def _candidates(self) -> list[LocalAlloc]:
        return sorted(self._allocs.collectable(), key=_end_ns)

    def _inputs(self) -> object:
        allocs = self._allocs
        return len(allocs.runners), [
            (local.id, allocs.is_forgotten(local.id)) for local in allocs.collectable()
        ]

    def _choose(self, candidates: list[LocalAlloc]) -> LocalAlloc | None:
        for local in candidates:
            if self._allocs.is_forgotten(local.id) or local.record.folder_dropped:
                return local
        with_folders = (not local.record.folder_dropped for local in self._allocs.locals())
        if candidates and sum(with_folders) > self._config.gc_max_allocs:
            return candidates[0]
        if candidates and self._node.host.folders.used_percent() > self._config.gc_disk_usage_threshold:
            return candidates[0]
        return None


def _end_ns(local: LocalAlloc) -> int:
    return max((task.finished_ns for task in local.observed.tasks.values()), default=0)
