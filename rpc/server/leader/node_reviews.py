"""Ending disconnect windows and advancing drains, each when it is due."""

from fsm.commands import Command
from fsm.records.base import SECOND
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
        self._look_again(sorted(log.store.nodes))

    def changed(self, changes: list[Change]) -> None:
        store, node_ids = self._log.store, []
        for table, key, old, new in changes if store.away_or_draining_nodes else ():
            if table is store.nodes:
                node_ids.append(key)
            elif table is store.allocs:
                node_ids.append((new or old).node_id)
                # Its health may end the wait for a copy that it replaced.
                if new and len(copies := store.allocs_by_slot[new.slot]) > 1 and new.healthy:
                    node_ids += sorted(other.node_id for other in copies.values())
                # A drain may be waiting for it to fetch a disk.
                if new and new.disk_sources:
                    node_ids += (source.node_id for source in new.disk_sources)
            elif table is store.slots and old and (holder := store.allocs.get(old.holder)):
                node_ids += holder.node_id, *(source.node_id for source in holder.disk_sources)
        self._look_again(node_ids)

    async def run(self) -> None:
        await self._queue.run()

    def _look_again(self, node_ids: list[str]) -> None:
        store, now_ns = self._log.store, 0
        for node_id in dict.fromkeys(filter(store.away_or_draining_nodes.__contains__, node_ids)):
            if (more := len(store.allocs_by_node[node_id]) - _FEW_ALLOCS) > 0:
                now_ns = now_ns or self._log.now_ns()
                self._queue.add(node_id, now_ns + min(more * _WAIT_PER_ALLOC_S, _LONGEST_WAIT_S) * SECOND)
            else:
                self._queue.add(node_id)

    def _review(self, node_id: str) -> Command | int:
        node = self._log.store.nodes.get(node_id)
        return review.review(self._log.store, node, self._log.now_ns()) if node else 0
