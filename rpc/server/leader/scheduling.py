"""The leader's loop from evaluations to committed plans. All its queues are rebuilt from the state."""

import asyncio
import heapq
import itertools
import logging
from collections.abc import Iterator

from fsm.alarm import Alarm
from fsm.commands import AdoptAllocs, CommitPlan, EvaluateJob
from fsm.plan import Plan
from fsm.records.alloc import Alloc
from fsm.records.base import SECOND
from fsm.records.evaluation import EvalStatus, Trigger
from fsm.records.node import Node
from fsm.store import Change
from rpc.server.log import Log
from scheduler.adoption import adoptions
from scheduler.nodes.deadlines import Deadlines
from scheduler.planning.planner import plans_for_job

SWEEP_INTERVAL_S = 60.0
# Room appears in bursts, and each retry of the blocked jobs scans the nodes.
_SHORTEST_RETRY_GAP_S = 0.1
_LONGEST_RETRY_GAP_S = 2.0
# Several times what one job takes to rule out one node, so that retries leave time for other work.
_RETRY_GAP_PER_SCAN_S = 40e-6
_AFTER_A_BUG_NS = 5 * SECOND
# Timers go by cluster time, which can step.
_MAX_SLEEP_S = 5.0

_log = logging.getLogger("moorage.scheduler")


class Scheduling:
    def __init__(self, log: Log, term: int) -> None:
        self._log, self._term = log, term
        self._alarm = Alarm()
        self._queue: list[tuple[int, int, str]] = []
        self._queued: set[str] = set()
        self._arrivals = itertools.count()
        self._timers = Deadlines()
        self._blocked: dict[str, None] = {}
        # Jobs that wait for the next retry; and those in the present one, which the queue has ranked.
        self._giving_way: dict[str, None] = {}
        self._retrying: set[str] = set()
        self._room_appeared = True
        self._next_retry_s = 0.0
        self._unswept: list[str] = []
        for job_id in sorted(log.store.open_evals_by_job):
            self._notice(job_id)

    def changed(self, changes: list[Change]) -> None:
        store = self._log.store
        for job_id in dict.fromkeys((c.new or c.old).job_id for c in changes if c.table is store.evals):
            self._notice(job_id)
        if not self._room_appeared and any(map(_frees_room, changes)):
            self._room_appeared = True
            self._alarm.ring()

    async def run(self) -> None:
        clock = self._log.world.clock
        next_sweep_s = clock.monotonic() + SWEEP_INTERVAL_S
        while True:
            now_s = clock.monotonic()
            self._queue_what_is_due(now_s)
            if self._queue:
                job_id = heapq.heappop(self._queue)[2]
                self._queued.discard(job_id)
                await self._schedule(job_id)
            elif self._unswept and not self._retry_wanted:
                await self._sweep(self._unswept.pop())
            elif now_s >= next_sweep_s:
                next_sweep_s = now_s + SWEEP_INTERVAL_S
                store = self._log.store
                self._unswept = sorted({*store.jobs, *store.allocs_by_job, *store.slots_by_job})
            else:
                waits_s = [(self._timers.soonest() - self._log.now_ns()) / SECOND, _MAX_SLEEP_S]
                if self._retry_wanted:
                    waits_s.append(self._next_retry_s - now_s)
                await self._alarm.sleep(min(waits_s))
                # Whoever wrote the evaluation gets their answer first.
                await asyncio.sleep(0)

    @property
    def _retry_wanted(self) -> bool:
        return self._room_appeared and bool(self._blocked or self._giving_way)

    def _priority(self, job_id: str) -> int:
        current = self._log.store.current(job_id)
        return current.job.priority if current else 50

    def _notice(self, job_id: str) -> None:
        self._timers.discard(job_id)
        self._blocked.pop(job_id, None)
        for evaluation in self._log.store.open_evals_by_job[job_id].values():
            if evaluation.status is EvalStatus.BLOCKED:
                self._blocked[job_id] = None
            elif evaluation.wait_until_ns:
                self._timers.set(job_id, evaluation.wait_until_ns)
                self._alarm.ring()
            else:
                self._enqueue(job_id)

    def _enqueue(self, job_id: str) -> None:
        if job_id not in self._queued:
            heapq.heappush(self._queue, (-self._priority(job_id), next(self._arrivals), job_id))
            self._queued.add(job_id)
            self._alarm.ring()

    def _queue_what_is_due(self, now_s: float) -> None:
        for job_id in self._timers.due(self._log.now_ns(), limit=100):
            self._timers.discard(job_id)
            self._enqueue(job_id)
        if self._retry_wanted and now_s >= self._next_retry_s:
            self._room_appeared = False
            gap_s = len(self._blocked) * len(self._log.store.nodes) * _RETRY_GAP_PER_SCAN_S
            self._next_retry_s = now_s + min(max(gap_s, _SHORTEST_RETRY_GAP_S), _LONGEST_RETRY_GAP_S)
            for job_id in (*self._blocked, *self._giving_way):
                self._enqueue(job_id)
                self._retrying.add(job_id)
            self._giving_way.clear()

    def _must_give_way(self, job_id: str) -> bool:
        """New room goes first to the waiting jobs that outrank it. It waits once, so it cannot starve."""
        if not self._room_appeared or job_id in self._retrying:
            return False
        priority = self._priority(job_id)
        return any(self._priority(other) > priority for other in (*self._blocked, *self._giving_way))

    async def _schedule(self, job_id: str) -> None:
        while adopted := adoptions(self._log.store, job_id, self._log.now_ns()):
            if (await self._log.write(AdoptAllocs(adopted), self._term)).refusal:
                break
        unfinished = False
        for plan in self._plans(job_id):
            if not self._is_news(plan):
                self._notice(job_id)
                break
            if plan.placements and self._must_give_way(job_id):
                self._giving_way[job_id] = None
                break
            outcome = await self._log.write(CommitPlan(plan), self._term)
            self._log.counters["plans_rejected" if outcome.refusal else "plans_committed"] += 1
            if outcome.refusal and outcome.index == plan.seen_index + 1:
                # Nothing came between the plan and its refusal, so planning again at once would only spin.
                _log.error("the plan for job %r was refused on its own facts: %s", job_id, outcome.message)
                self._put_off(job_id)
                return
            self._notice(job_id)
            unfinished = bool(outcome.refusal or plan.partial or _may_outdate_itself(plan))
            if outcome.refusal:
                break
        if unfinished:
            self._enqueue(job_id)
        else:
            self._retrying.discard(job_id)
        await asyncio.sleep(0)

    async def _sweep(self, job_id: str) -> None:
        """A net under the evaluations. Whatever it finds is a wake-up that was missed, and so a bug."""
        due = self._timers.get(job_id) is not None and self._timers.soonest() <= self._log.now_ns()
        if not due and (plan := next(self._plans(job_id), None)) and (plan.acts or self._timer_differs(plan)):
            _log.warning("only the sweep found work for job %r: %r", job_id, plan)
            self._log.counters["sweep_found"] += 1
            if job_id in self._log.store.jobs:
                await self._log.write(EvaluateJob(job_id, trigger=Trigger.SWEEP), self._term)
            self._enqueue(job_id)
        await asyncio.sleep(0)

    def _plans(self, job_id: str) -> Iterator[Plan]:
        try:
            yield from plans_for_job(self._log.store, job_id, self._log.now_ns(), self._log.world.random)
        except Exception:
            # One job must not take the scheduler from all the others.
            _log.exception("a bug in the scheduler, on job %r", job_id)
            self._put_off(job_id)

    def _put_off(self, job_id: str) -> None:
        self._log.counters["scheduler_errors"] += 1
        self._timers.set(job_id, self._log.now_ns() + _AFTER_A_BUG_NS)

    def _is_news(self, plan: Plan) -> bool:
        evaluations = self._log.store.open_evals_by_job[plan.job_id].values()
        if plan.acts or any(e.status is EvalStatus.PENDING and not e.wait_until_ns for e in evaluations):
            return True
        shortfalls = next((e.shortfalls for e in evaluations if e.status is EvalStatus.BLOCKED), {})
        return shortfalls != plan.shortfalls or self._timer_differs(plan)

    def _timer_differs(self, plan: Plan) -> bool:
        evaluations = self._log.store.open_evals_by_job[plan.job_id].values()
        return max((e.wait_until_ns for e in evaluations), default=0) != (plan.wake.at_ns if plan.wake else 0)


def _may_outdate_itself(plan: Plan) -> bool:
    """It may have made the room it lacked, used up `max_parallel`, or stopped the copy its timer is for."""
    moved = plan.stops or plan.keeps or plan.updates or plan.placements
    return bool((plan.shortfalls and moved) or (plan.wake and plan.stops))


def _frees_room(change: Change) -> bool:
    old, new = change.old, change.new
    if isinstance(old, Alloc):
        return old.wanted and not (new and new.wanted and new.reach is old.reach)
    if isinstance(new, Node):
        return old is None or (old.takes_work, old.info) != (new.takes_work, new.info)
    return isinstance(old, Node) or (change.table.name == "cluster" and bool(old and old.quarantine))
