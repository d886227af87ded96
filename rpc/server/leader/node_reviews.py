"""Ending disconnect windows and advancing drains, each when it is due."""

from fsm.alarm import Alarm
from fsm.records.base import SECOND
from fsm.store import Change
from rpc.server.log import Log
from scheduler.nodes import review
from scheduler.nodes.deadlines import Deadlines

# Windows and drain deadlines go by cluster time, which can step.
_MAX_SLEEP_S = 5.0


class NodeReviews:
    def __init__(self, log: Log, term: int) -> None:
        self._log, self._term = log, term
        self._due, self._alarm = Deadlines(), Alarm()
        for node_id in sorted(log.store.nodes):
            self._look_again(node_id)

    def changed(self, changes: list[Change]) -> None:
        store = self._log.store
        for table, key, old, new in changes:
            if table is store.nodes:
                self._look_again(key)
            elif table is store.allocs:
                self._look_again((new or old).node_id)

    async def run(self) -> None:
        while True:
            for node_id in self._due.due(self._log.now_ns(), limit=50):
                self._due.discard(node_id)
                if node := self._log.store.nodes.get(node_id):
                    step = review.review(self._log.store, node, self._log.now_ns())
                    if not isinstance(step, int):
                        await self._log.write(step, self._term)
                        self._look_again(node_id)
                    elif step:
                        self._due.set(node_id, step)
            await self._alarm.sleep(min((self._due.soonest() - self._log.now_ns()) / SECOND, _MAX_SLEEP_S))

    def _look_again(self, node_id: str) -> None:
        if (node := self._log.store.nodes.get(node_id)) and review.needs_review(node):
            self._due.set(node_id, 0)
            self._alarm.ring()
