"""The leader's loop from evaluations to committed plans. All its queues are rebuilt from the state."""

import asyncio
import heapq
import itertools
import logging
from collections.abc import Sized
from dataclasses import dataclass, field

from fsm.alarm import Alarm
from fsm.commands import AdoptAllocs, CommitPlan, EvaluateJob
from fsm.failover import is_recovering
from fsm.plan import Plan
from fsm.records.alloc import Alloc
from fsm.records.base import SECOND
from fsm.records.cluster import Refusal
from fsm.records.evaluation import EvalStatus, Evaluation, Trigger
from fsm.records.node import Node
from fsm.store import Change, Store
from rpc.server.leader.runner import Backoff, contained
from rpc.server.log import Log
from rpc.server.nodes import after_restore
from rpc.server.turns import in_turns
from scheduler.adoption import adoptions
from scheduler.nodes.deadlines import Deadlines
from scheduler.planners import Planner, planner_for
from scheduler.planning.new_room import NewRoom
from scheduler.sites.cache import SiteCache

SWEEP_INTERVAL_S = 60.0
# Room appears in bursts, and each retry of the blocked jobs scans the nodes.
_SHORTEST_RETRY_GAP_S = 0.1
_LONGEST_RETRY_GAP_S = 2.0
# Several times what one job takes to rule out one node, so that retries leave time for other work.
_RETRY_GAP_PER_SCAN_S = 40e-6
# A job with this many slots, copies and nodes to look at takes about a tenth of a second to plan.
_LARGE_JOB = 10_000
# While more nodes than this wait to be taken back, a job is reconciled once for all their copies, and not
# once for each. The copies run meanwhile.
_MASS_RETURN = 64
_LONGEST_RETURN_WAIT_S, _RETURN_POLL_S = 20.0, 0.25
# Timers go by cluster time, which can step.
_MAX_SLEEP_S = 5.0

_log = logging.getLogger("moorage.scheduler")


@dataclass
class _Lane:
    """Jobs that are planned one at a time. Large ones have their own, so that no other waits behind them."""

    queue: list[tuple[int, int, str]] = field(default_factory=list)
    unswept: list[str] = field(default_factory=list)
    alarm: Alarm = field(default_factory=Alarm)
    planning: str = ""


class Scheduling:
    def __init__(self, log: Log, term: int, reporting: Sized = ()) -> None:
        """`reporting` holds the nodes whose reports wait for the log."""
        self._log, self._term, self._reporting = log, term, reporting
        # Jobs that wait for a mass return to end, and until when at most: earliest first.
        self._after_return: dict[str, float] = {}
        self._main, self._large = _Lane(), _Lane()
        self._queued: set[str] = set()
        self._arrivals = itertools.count()
        self._timers = Deadlines()
        self._backoff = Backoff()
        # Jobs that have failed here, and wait for their timers whatever else happens.
        self._put_off: set[str] = set()
        self._blocked: dict[str, None] = {}
        # Jobs whose next step depends on how well their copies work. The term's first sweep finds them again.
        self._watched: set[str] = set()
        # Jobs that wait for the next retry; and those in the present one, which the queue has ranked.
        self._giving_way: dict[str, None] = {}
        self._retrying: set[str] = set()
        self._room_appeared, self._new_room = True, NewRoom(anywhere=True)
        self._next_retry_s = self._next_sweep_s = 0.0
        self._sweeps = 0
        self._sites = SiteCache(log.store)
        for job_id in sorted(log.store.open_evals_by_job):
            self._notice(job_id)

    def changed(self, changes: list[Change]) -> None:
        store = self._log.store
        self._sites.changed(changes)
        for job_id in dict.fromkeys((c.new or c.old).job_id for c in changes if c.table is store.evals):
            self._notice(job_id)
        for job_id in jobs_with_news(store, changes) if self._watched else ():
            if job_id in self._watched:
                self._enqueue(job_id)
        for _, _, old, new in () if self._new_room.anywhere else filter(_frees_room, changes):
            if isinstance(old, Alloc):
                self._new_room.add(old, new)
            else:
                self._new_room.anywhere = True
            self._room_appeared = True
            self._main.alarm.ring()

    async def run(self) -> None:
        await after_restore.wait_for_reports(self._log.store)
        async with asyncio.TaskGroup() as lanes:
            lanes.create_task(self._run_main_lane())
            lanes.create_task(self._run_large_lane())

    async def _run_main_lane(self) -> None:
        while True:
            now_s = self._log.world.clock.monotonic()
            self._queue_what_is_due(now_s)
            if not await self._take_turn(self._main):
                waits_s = [(self._timers.soonest() - self._log.now_ns()) / SECOND, _MAX_SLEEP_S]
                if self._retry_wanted:
                    waits_s.append(self._next_retry_s - now_s)
                if self._after_return:
                    waits_s.append(_RETURN_POLL_S)
                await self._main.alarm.sleep(min(waits_s))
                # Whoever wrote the evaluation gets their answer first.
                await asyncio.sleep(0)

    async def _run_large_lane(self) -> None:
        clock = self._log.world.clock
        while True:
            began_s, job_id = clock.monotonic(), self._large.queue[0][2] if self._large.queue else ""
            if not await self._take_turn(self._large):
                await self._large.alarm.sleep(_MAX_SLEEP_S)
            elif job_id in self._blocked:
                # Jobs that fit nowhere are tried on every change of room, and must not take the whole CPU.
                await asyncio.sleep(min(clock.monotonic() - began_s, _MAX_SLEEP_S))

    async def _take_turn(self, lane: _Lane) -> bool:
        """Whether there was anything to do."""
        if lane.queue:
            job_id, work = heapq.heappop(lane.queue)[2], self._schedule
            self._queued.discard(job_id)
        elif lane.unswept and not self._retry_wanted:
            job_id, work = lane.unswept.pop(), self._sweep
            if lane is self._main and self._lane_for(job_id) is self._large:
                self._large.unswept.append(job_id)
                self._large.alarm.ring()
                return True
        else:
            return False
        lane.planning, succeeded = job_id, False
        with contained(self._log, f"the scheduling of job {job_id!r}", "scheduler_errors"):
            succeeded = await work(job_id)
        lane.planning = ""
        if not succeeded:
            self._put_off.add(job_id)
            self._timers.set(job_id, self._log.now_ns() + self._backoff.next_delay_s(job_id) * SECOND)
            self._main.alarm.ring()
        await asyncio.sleep(0)
        return True

    @property
    def _retry_wanted(self) -> bool:
        return self._room_appeared and bool(self._blocked or self._giving_way)

    def _lane_for(self, job_id: str) -> _Lane:
        store = self._log.store
        size, current = len(store.allocs_by_job[job_id]), store.current(job_id)
        if current and not current.stopped:
            groups = current.job.task_groups
            # A group that fits looks at only a sample of the nodes. One is taken to fit, until it has not.
            scans = len(groups) - (not (current.job.type.per_node or job_id in self._blocked))
            size += sum(group.count for group in groups) + scans * len(store.nodes)
        return self._large if size > _LARGE_JOB else self._main

    def _priority(self, job_id: str) -> int:
        current = self._log.store.current(job_id)
        return current.job.priority if current else 50

    def _notice(self, job_id: str) -> None:
        if job_id in self._put_off:
            return
        self._timers.discard(job_id)
        self._blocked.pop(job_id, None)
        for evaluation in self._log.store.open_evals_by_job[job_id].values():
            if evaluation.status is EvalStatus.BLOCKED:
                self._blocked[job_id] = None
                self._main.alarm.ring()
            elif evaluation.wait_until_ns:
                self._timers.set(job_id, evaluation.wait_until_ns)
                self._main.alarm.ring()
            elif evaluation.trigger is Trigger.RECONNECT and len(self._reporting) > _MASS_RETURN:
                until_s = self._log.world.clock.monotonic() + _LONGEST_RETURN_WAIT_S
                self._after_return.setdefault(job_id, until_s)
                self._main.alarm.ring()
            else:
                self._enqueue(job_id)

    def _enqueue(self, job_id: str) -> None:
        self._after_return.pop(job_id, None)
        if job_id not in self._queued and job_id not in self._put_off:
            lane = self._lane_for(job_id)
            heapq.heappush(lane.queue, (-self._priority(job_id), next(self._arrivals), job_id))
            self._queued.add(job_id)
            lane.alarm.ring()

    def _queue_what_is_due(self, now_s: float) -> None:
        store = self._log.store
        for job_id in self._timers.due(self._log.now_ns(), limit=100):
            self._timers.discard(job_id)
            self._put_off.discard(job_id)
            self._enqueue(job_id)
        while self._after_return:
            job_id, until_s = next(iter(self._after_return.items()))
            if until_s > now_s and len(self._reporting) > _MASS_RETURN:
                break
            self._enqueue(job_id)
        if self._retry_wanted and now_s >= self._next_retry_s:
            helped = [job_id for job_id in self._blocked if self._new_room.may_help(store, job_id)]
            self._room_appeared, self._new_room = False, NewRoom()
            gap_s = len(self._blocked) * len(store.nodes) * _RETRY_GAP_PER_SCAN_S
            self._next_retry_s = now_s + min(max(gap_s, _SHORTEST_RETRY_GAP_S), _LONGEST_RETRY_GAP_S)
            # A plan in the making may have missed this room, and be about to block.
            for job_id in filter(None, (*helped, *self._giving_way, self._large.planning)):
                self._enqueue(job_id)
                self._retrying.add(job_id)
            self._giving_way.clear()
        if now_s >= self._next_sweep_s and not (self._main.unswept or self._large.unswept):
            self._next_sweep_s = now_s + SWEEP_INTERVAL_S
            self._sweeps += 1
            self._main.unswept = sorted({*store.jobs, *store.allocs_by_job, *store.slots_by_job})

    def _must_give_way(self, job_id: str) -> bool:
        """New room goes first to the waiting jobs that outrank it. It waits once, so it cannot starve."""
        if not self._room_appeared or job_id in self._retrying:
            return False
        priority = self._priority(job_id)
        return any(self._priority(other) > priority for other in (*self._blocked, *self._giving_way))

    async def _schedule(self, job_id: str) -> bool:
        """False if the job is to be put off, since planning it again at once would only spin."""
        while adopted := adoptions(self._log.store, job_id, self._log.now_ns()):
            if (await self._log.write(AdoptAllocs(adopted), self._term)).refusal:
                break
        planner, unfinished = self._planner(job_id, self._sites), False
        # Until the planner says otherwise, so that no news is missed while it works.
        self._watched.add(job_id)
        plan: Plan | None = await in_turns(planner.first())
        if not planner.watches_copies:
            self._watched.discard(job_id)
        while plan:
            if not self._is_news(plan):
                self._notice(job_id)
                break
            if plan.placements and self._must_give_way(job_id):
                self._giving_way[job_id] = None
                self._main.alarm.ring()
                break
            outcome = await self._log.write(CommitPlan(plan), self._term)
            self._log.counters["plans_rejected" if outcome.refusal else "plans_committed"] += 1
            if outcome.refusal and (
                outcome.refusal is not Refusal.STALE or outcome.index == plan.seen_index + 1
            ):
                _log.error("the plan for job %r was refused on its own facts: %s", job_id, outcome.message)
                self._log.counters["scheduler_errors"] += 1
                return False
            self._notice(job_id)
            unfinished = bool(outcome.refusal or plan.partial or _may_outdate_itself(plan))
            plan = None if outcome.refusal else await in_turns(planner.sequel())
        self._backoff.reset(job_id)
        if unfinished:
            self._enqueue(job_id)
        else:
            self._retrying.discard(job_id)
        return True

    async def _sweep(self, job_id: str) -> bool:
        """A net under the evaluations. Whatever it finds is a wake-up that was missed, and so a bug."""
        if self._is_due(job_id):
            return True
        # It looks at every site afresh, so that it is a net under the cache too.
        planner, store = self._planner(job_id, None), self._log.store
        plan = await in_turns(planner.first())
        if planner.watches_copies and job_id not in self._watched:
            self._enqueue(job_id)
        elif store.index == plan.seen_index and (plan.acts or self._timer_differs(plan)):
            # In a term's first sweep it may be a change that the last leader was watching for.
            if self._sweeps > 1:
                _log.warning("only the sweep found work for job %r: %r", job_id, plan)
                self._log.counters["sweep_found"] += 1
            self._sites.forget(job_id)
            if job_id in store.jobs:
                await self._log.write(EvaluateJob(job_id, trigger=Trigger.SWEEP), self._term)
            self._enqueue(job_id)
        elif plan.acts:
            # The state moved during a long look, so this may be no more than a race.
            self._enqueue(job_id)
        return True

    def _is_due(self, job_id: str) -> bool:
        timer_ns = self._timers.get(job_id)
        waits = any(
            job_id in jobs for jobs in (self._queued, self._put_off, self._giving_way, self._after_return)
        )
        return waits or (timer_ns is not None and timer_ns <= self._log.now_ns())

    def _planner(self, job_id: str, cache: SiteCache | None) -> Planner:
        return planner_for(self._log.store, job_id, self._log.now_ns(), self._log.world.random, cache)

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


def jobs_with_news(store: Store, changes: list[Change]) -> list[str]:
    """Those whose copies have changed, or whose nodes have, in a way that their budgets may rest on."""
    allocs: list[Alloc] = []
    recovers = False
    for table, key, old, new in changes:
        recovers |= table is store.recoveries
        if table is store.allocs:
            allocs.append(new or old)
        elif (
            table is store.nodes
            and old
            and (new is None or (old.status, old.eligible) != (new.status, new.eligible))
        ):
            allocs += store.allocs_by_node[key].values()
            recovers |= bool(old.info.site) and is_recovering(store, old.info.site)
    # A slot that lacks a standby has no blocked evaluation to be woken by.
    freed = (
        c.old
        for c in changes
        if c.table is store.allocs and c.old and c.old.wanted and not (c.new and c.new.wanted)
    )
    in_a_site = any((node := store.nodes.get(alloc.node_id)) and node.info.site for alloc in freed)
    return sorted(
        {*(alloc.job_id for alloc in allocs), *(store.per_site_jobs() if in_a_site or recovers else ())}
    )


def _frees_room(change: Change) -> bool:
    old, new = change.old, change.new
    if isinstance(old, Alloc):
        # A verdict, or the end of a victim, may let another copy of its group make way.
        judged = new is not None and old.observed.health is None and new.observed.health is not None
        gave_way = bool(
            new and new.stop and new.stop.preempted_by and old.possibly_running != new.possibly_running
        )
        heard = old.fenced_off and not (new and new.fenced_off)
        freed = old.wanted and not (new and new.wanted and new.reach is old.reach)
        return judged or gave_way or heard or freed
    if isinstance(new, Evaluation):
        return new.trigger is Trigger.PREEMPTION and new.status is not EvalStatus.PENDING
    if isinstance(new, Node):
        # One that returns may have a disk that a copy waits for, even if it takes no work.
        was, now = old and (old.takes_work, old.status, old.info), (new.takes_work, new.status, new.info)
        return was != now
    return (
        isinstance(old, Node)
        or change.table.name == "sites"
        or (change.table.name == "cluster" and bool(old and old.quarantine))
    )
