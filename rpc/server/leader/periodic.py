"""Launching each period of each periodic job, but for those with offline timers."""

import logging

from fsm import words
from fsm.commands import Command, LaunchPeriodic
from fsm.cron import next_launch, next_period
from fsm.store import Change
from rpc.server.leader.work_queue import WorkQueue
from rpc.server.log import Log

_log = logging.getLogger("moorage.server")


class PeriodicLauncher:
    def __init__(self, log: Log, term: int) -> None:
        self._log = log
        self._queue = WorkQueue(log, term, "the periodic job", self._step)
        self._look_at(*sorted(log.store.jobs))

    def changed(self, changes: list[Change]) -> None:
        store = self._log.store
        self._look_at(*(change.key for change in changes if change.table is store.jobs))
        clusters = (change for change in changes if change.table is store.clusters)
        if any(old and old.stepped_ns != new.stepped_ns for _, _, old, new in clusters):
            self._look_at(*sorted(store.jobs))

    async def run(self) -> None:
        await self._queue.run()

    def _look_at(self, *job_ids: str) -> None:
        for job_id in job_ids:
            if (head := self._log.store.jobs.get(job_id)) and head.launched_ns:
                self._queue.add(job_id)

    def _step(self, job_id: str) -> Command | int:
        store, now_ns = self._log.store, self._log.now_ns()
        if (current := store.current(job_id)) is None or (periodic := current.schedule) is None:
            return 0
        launched_ns = store.jobs[job_id].launched_ns
        if (period_ns := next_period(periodic, launched_ns, now_ns)) is None or period_ns > now_ns:
            return period_ns or 0
        if period_ns != next_launch(periodic, launched_ns):
            _log.warning(
                "job %r missed its periods since %s: one is made up", job_id, words.moment(launched_ns)
            )
        return LaunchPeriodic(job_id, current.index, period_ns)
