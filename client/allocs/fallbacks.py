"""The fallbacks of a node's allocations, each kept for as long as its allocation may run."""

import asyncio
import contextlib
from collections.abc import Iterator

from client.allocs.alloc_runner import AllocRunner
from client.allocs.local_alloc import LocalAlloc
from client.allocs.rollback import fallback_record
from client.context import NodeContext
from client.state.durable import Durable
from client.state.records import AllocRecord
from client.state.store import NodeStore
from fsm.records.job import JobVersion
from fsm.records.observation import Ending


class Fallbacks:
    def __init__(self, node: NodeContext, store: NodeStore, tasks: asyncio.TaskGroup) -> None:
        self._node, self._store, self._tasks = node, store, tasks
        self._kept: dict[str, LocalAlloc] = {}

    def __iter__(self) -> Iterator[LocalAlloc]:
        return iter(self._kept.values())

    def restore(self, durable: Durable[AllocRecord], owner: LocalAlloc | None) -> None:
        fallback = self._start(durable)
        if owner is None or owner.fallback or durable.now.ending or not owner.may_run_again:
            fallback.end(Ending.STOPPED)
        else:
            owner.fallback = fallback

    def keep(self, owner: LocalAlloc, version: JobVersion) -> None:
        kept = owner.fallback
        is_kept = kept and (kept.record.version.index == version.index or owner.record.rolls_back)
        if not is_kept and owner.may_run_again and owner.alloc.fallback:
            self.drop(owner)
            if (record := fallback_record(owner, version)).alloc.id not in self._kept:
                owner.fallback = self._start(self._store.add(record))

    def drop(self, owner: LocalAlloc) -> None:
        if owner.fallback:
            owner.fallback.end(Ending.STOPPED)
            owner.fallback = None

    def _start(self, durable: Durable[AllocRecord]) -> LocalAlloc:
        fallback = self._kept[durable.now.alloc.id] = LocalAlloc(self._node, durable)
        self._tasks.create_task(self._live(fallback))
        return fallback

    async def _live(self, fallback: LocalAlloc) -> None:
        await AllocRunner(fallback, tuple, lambda _: None).run()
        with contextlib.suppress(OSError):
            # If its folder cannot go now, the next agent finds the record and tries again.
            await self._node.host.folders.remove(fallback.id)
            self._store.remove(fallback.id)
        del self._kept[fallback.id]
