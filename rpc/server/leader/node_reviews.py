"""Ending disconnect windows and advancing drains, each when it is due."""

from fsm.commands import Command
from fsm.store import Change
from rpc.server.leader.work_queue import WorkQueue
from rpc.server.log import Log
from scheduler.nodes import review

# A review reads all of a node's allocations, so on a node with many, several changes share one.
_FEW_ALLOCS, _WAIT_PER_ALLOC_S, _LONGEST_WAIT_S = 20, 0.02, 2.0


class NodeReviews:
    def __init__(self, log: Log, term: int) -> None:
        self._log = log
        self._queue = WorkQueue(log, term, "the review of node", self._review)
        for node_id in sorted(log.store.nodes):
            self._look_again(node_id)

    def changed(self, changes: list[Change]) -> None:
        store = self._log.store
        for table, key, old, new in changes:
            if table is store.nodes:
                self._look_again(key)
            elif table is store.allocs:
                self._look_again((new or old).node_id)
                # Its health may end the wait for a copy that it replaced.
                if new and len(store.allocs_by_slot[new.slot]) > 1 and new.healthy:
                    for other in store.allocs_by_slot.sorted(new.slot):
                        self._look_again(other.node_id)
                # A drain may be waiting for it to fetch a disk.
                for source in new.disk_sources if new else ():
                    self._look_again(source.node_id)
            elif table is store.slots and old and (holder := store.allocs.get(old.holder)):
                for node_id in (holder.node_id, *(source.node_id for source in holder.disk_sources)):
                    self._look_again(node_id)

    async def run(self) -> None:
        await self._queue.run()

    def _look_again(self, node_id: str) -> None:
        if (node := self._log.store.nodes.get(node_id)) and review.needs_review(node):
            held = len(self._log.store.allocs_by_node[node_id])
            self._queue.add(node_id, min(max(0, held - _FEW_ALLOCS) * _WAIT_PER_ALLOC_S, _LONGEST_WAIT_S))

    def _review(self, node_id: str) -> Command | int:
        node = self._log.store.nodes.get(node_id)
        return review.review(self._log.store, node, self._log.now_ns()) if node else 0
