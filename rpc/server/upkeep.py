"""The leader's slower duties: ending windows, advancing drains and collecting."""

import asyncio

from fsm.alarm import Alarm
from fsm.commands import Collect
from fsm.records.base import SECOND
from fsm.store import Change
from jobspec.config import ServerConfig
from rpc.server.log import Log
from scheduler import nodes
from scheduler.collection import Thresholds, garbage
from scheduler.deadlines import Deadlines

# Windows and drain deadlines go by cluster time, which can step.
_MAX_SLEEP_S = 5.0
_NOTHING = Collect()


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
                    step = nodes.review(self._log.store, node, self._log.now_ns())
                    if not isinstance(step, int):
                        await self._log.write(step, self._term)
                        self._look_again(node_id)
                    elif step:
                        self._due.set(node_id, step)
            await self._alarm.sleep(min((self._due.soonest() - self._log.now_ns()) / SECOND, _MAX_SLEEP_S))

    def _look_again(self, node_id: str) -> None:
        if (node := self._log.store.nodes.get(node_id)) and nodes.needs_review(node):
            self._due.set(node_id, 0)
            self._alarm.ring()


async def collect_periodically(log: Log, term: int, config: ServerConfig) -> None:
    thresholds = Thresholds(
        config.job_gc_threshold_ns,
        config.eval_gc_threshold_ns,
        config.batch_eval_gc_threshold_ns,
        config.deployment_gc_threshold_ns,
        config.node_gc_threshold_ns,
    )
    while True:
        await asyncio.sleep(config.job_gc_interval_ns / SECOND)
        await collect(log, term, thresholds)


async def collect(log: Log, term: int, thresholds: Thresholds) -> None:
    store = log.store
    for step in garbage(store, thresholds, log.now_ns()):
        if log.store is not store:
            return
        if step == _NOTHING:
            await asyncio.sleep(0)
        else:
            await log.write(step, term)
