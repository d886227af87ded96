"""From the reconciler's decisions to a plan of bounded size."""

import random
import uuid
from collections import deque
from collections.abc import Iterator
from typing import TypeVar

from msgspec.structs import replace

from fsm.plan import Placement, Plan, Stopping
from fsm.records.alloc import Alloc, Reach, SlotKey, Stop, StopCause
from fsm.records.evaluation import EvalStatus, Shortfall, Trigger
from fsm.store import Store
from scheduler.feasibility.copy_counts import CopyCounts
from scheduler.job_state import JobState, gather
from scheduler.planning.placement import Placer, Spot
from scheduler.reconciler import deployments
from scheduler.reconciler.decisions import Decisions, Want
from scheduler.reconciler.reconcile import reconcile

# What does not fit in one plan waits for the next, which keeps log entries and turns of the loop small.
MAX_CHANGES = 250
_EFFORT_PER_CHANGE = 40
# Reconciling reads the whole job, so a large one gets several plans out of it before others have their turn.
_MAX_SEQUELS = 20

Item = TypeVar("Item")


def plan_job(store: Store, job_id: str, now_ns: int, rng: random.Random) -> Plan:
    return next(plans_for_job(store, job_id, now_ns, rng))


def plans_for_job(store: Store, job_id: str, now_ns: int, rng: random.Random) -> Iterator[Plan]:
    """At least one. Take the next only once the last is committed; after a partial one, start again."""
    state = gather(store, job_id, now_ns)
    drafts = Drafts(store, state, reconcile(state, new_id(rng)), rng, MAX_CHANGES)
    yield (plan := drafts.first())
    for _ in range(_MAX_SEQUELS if plan.partial else 0):
        if (sequel := drafts.sequel()) is None:
            return
        yield sequel


def new_id(rng: random.Random) -> str:
    return str(uuid.UUID(int=rng.getrandbits(128)))


class Drafts:
    """Cuts one set of decisions into plans."""

    def __init__(
        self, store: Store, state: JobState, decisions: Decisions, rng: random.Random, limit: int
    ) -> None:
        self._store = store
        self._state = state
        self._decisions = decisions
        self._rng = rng
        self._limit = limit
        self._blank = Plan(state.job_id, state.current.index if state.current else 0, store.index)
        self._stops = deque(decisions.stops[alloc_id] for alloc_id in sorted(decisions.stops))
        self._keeps, self._updates = deque(decisions.keeps), deque(decisions.updates)
        self._dropped_slots, self._wants = deque(decisions.dropped_slots), deque(decisions.wants)
        # All else may depend on a stop, so it waits for a round in which the stops fit in one plan.
        self._only_stops = len(self._stops) > limit
        self._eval_id = _answered_eval_id(store, state.job_id)
        self._may_displace = dict(decisions.may_displace)
        self._neighbours = CopyCounts(state.nodes, self._standing_copies() if decisions.wants else [])

    def first(self) -> Plan:
        plan, deployment = replace(self._draft(), wake=self._decisions.wake), self._decisions.deployment
        if deployment is None or not deployment.active:
            return plan
        progress = deployments.judge(self._state, self._decisions, plan, deployment)
        return replace(
            plan,
            deployment=progress.deployment if progress.deployment != self._state.deployment else None,
            promote=progress.promote,
            wake=min(filter(None, (plan.wake, progress.wake)), key=lambda wake: wake.at_ns, default=None),
        )

    def sequel(self) -> Plan | None:
        """None when nothing is left, or when the job has moved on from what was decided."""
        store, job_id, then = self._store, self._state.job_id, self._decisions.deployment
        now = store.latest_deployment(job_id) if then else None
        if store.current(job_id) != self._state.current:
            return None
        if then and not (now and (now.status, now.description) == (then.status, then.description)):
            return None
        plan = self._draft()
        return replace(plan, partial=True, shortfalls={}, sequel_index=store.index) if plan.acts else None

    def _draft(self) -> Plan:
        plan = replace(self._blank, stops=self._take(self._stops), partial=self._only_stops)
        if self._only_stops:
            return plan
        plan = replace(
            plan,
            keeps=self._take(self._keeps),
            updates=self._take(self._updates),
            dropped_slots=self._take(self._dropped_slots),
            partial=bool(self._keeps or self._updates or self._dropped_slots),
        )
        return self._with_placements(plan) if self._wants else plan

    def _take(self, items: deque[Item]) -> tuple[Item, ...]:
        return tuple(items.popleft() for _ in range(min(self._limit, len(items))))

    def _with_placements(self, plan: Plan) -> Plan:
        placer = Placer(self._store, self._neighbours, self._rng)
        for alloc in (self._state.allocs[stopping.alloc_id] for stopping in plan.stops):
            if alloc.wanted:
                placer.count(alloc, -1, as_neighbour=False)
        changes: list[Stopping | Placement] = []
        unplaced: list[Want] = []
        full: set[tuple[int, str]] = set()
        while self._wants and len(changes) < self._limit:
            if changes and placer.effort > _EFFORT_PER_CHANGE * self._limit:
                break
            want = self._wants.popleft()
            if want.displaces and not self._may_displace[want.group.name]:
                continue
            # Once one plain want has found no room, its like will find none either.
            kind = None if want.displaces or want.key.node_id else (want.version.index, want.group.name)
            if kind not in full and (made := self._place(placer, want)):
                changes += made
                continue
            unplaced.append(want)
            if kind:
                full.add(kind)
        partial = plan.partial or bool(self._wants)
        return replace(
            plan,
            stops=plan.stops + tuple(change for change in changes if isinstance(change, Stopping)),
            placements=tuple(change for change in changes if isinstance(change, Placement)),
            shortfalls={} if partial else _shortfalls(placer, unplaced),
            partial=partial,
        )

    def _standing_copies(self) -> list[tuple[str, str]]:
        """One copy to a slot: its live one, or else one that is away and is not about to be replaced."""
        refilling = {want.key for want in self._decisions.wants}
        standing: dict[SlotKey, Alloc] = {}
        for alloc in self._state.allocs.values():
            if not alloc.wanted or alloc.id in self._decisions.stops:
                continue
            if alloc.reach is not Reach.UNKNOWN:
                standing[alloc.slot] = alloc
            elif alloc.slot not in refilling and self._state.slots[alloc.slot].holder == alloc.id:
                standing.setdefault(alloc.slot, alloc)
        return [(key.group, alloc.node_id) for key, alloc in standing.items()]

    def _place(self, placer: Placer, want: Want) -> list[Stopping | Placement]:
        """Empty where there is no room."""
        previous = want.previous
        if previous and want.displaces:
            placer.count(previous, -1)
        if (spot := placer.find(want)) is None:
            if previous and want.displaces:
                placer.count(previous, 1)
            return []
        placement = Placement(self._alloc(want, spot), want.rule, want.reason, want.attempts)
        placer.count(placement.alloc, 1)
        if previous and want.displaces:
            self._may_displace[want.group.name] -= 1
            stopping = Stopping(previous.id, want.displaces)
            # There is room, but the slot rule puts a fenced copy's successor off until it is dead.
            return [stopping] if previous.lease_ns else [stopping, placement]
        if previous and previous.dead and previous.desired_status == "run":
            return [Stopping(previous.id, Stop(StopCause.REPLACED, "it was replaced")), placement]
        return [placement]

    def _alloc(self, want: Want, spot: Spot) -> Alloc:
        version = want.version
        assert self._state.current is not None, "a purged job wants nothing"
        return Alloc(
            new_id(self._rng),
            want.key,
            spot.node.id,
            spot.node.name,
            spot.room,
            version.index,
            version.version,
            self._state.current.run,
            self._state.work_label(version, want.group),
            ports=spot.ports,
            score=spot.score,
            eval_id=self._eval_id,
            deployment_id=want.deployment_id,
            canary=want.canary,
            previous_id=want.previous.id if want.previous else "",
        )


def _shortfalls(placer: Placer, unplaced: list[Want]) -> dict[str, Shortfall]:
    by_group: dict[str, list[Want]] = {}
    for want in unplaced:
        by_group.setdefault(want.group.name, []).append(want)
    return {
        group: placer.shortfall(
            wants[0], len(wants), [want.key.node_id for want in wants if want.key.node_id]
        )
        for group, wants in by_group.items()
    }


def _answered_eval_id(store: Store, job_id: str) -> str:
    """The evaluation that an operator is most likely to be following."""
    asked_for = (Trigger.JOB_REGISTER, Trigger.JOB_SCALING, Trigger.ALLOC_STOP)
    evaluations = store.open_evals_by_job.sorted(job_id)
    if not evaluations:
        return ""
    return max(
        evaluations,
        key=lambda e: (
            e.status is EvalStatus.PENDING and not e.wait_until_ns,
            e.trigger in asked_for,
            e.create_index,
        ),
    ).id
