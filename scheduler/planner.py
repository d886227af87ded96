"""From the reconciler's decisions to a plan of bounded size."""

import random
import uuid
from collections import Counter

from msgspec.structs import replace

from fsm.plan import Placement, Plan, Stopping
from fsm.records.alloc import Alloc, Reach, SlotKey, Stop, StopCause
from fsm.records.evaluation import EvalStatus, Shortfall, Trigger
from fsm.store import Store
from scheduler import deployments
from scheduler.decisions import Decisions, Want
from scheduler.facts import Facts, gather
from scheduler.neighbours import Neighbours
from scheduler.placement import Placer, Spot
from scheduler.reconcile import reconcile

# What does not fit in one plan waits for the next, which keeps log entries and turns of the loop small.
MAX_CHANGES = 250
_MAX_EFFORT = 10_000


def plan_job(store: Store, job_id: str, now_ns: int, rng: random.Random) -> Plan:
    facts = gather(store, job_id, now_ns)
    return make_plan(store, facts, reconcile(facts, new_id(rng)), rng, MAX_CHANGES)


def new_id(rng: random.Random) -> str:
    return str(uuid.UUID(int=rng.getrandbits(128)))


def make_plan(store: Store, facts: Facts, decisions: Decisions, rng: random.Random, limit: int) -> Plan:
    plan = Plan(facts.job_id, facts.current.index if facts.current else 0, store.index, wake=decisions.wake)
    stops = tuple(decisions.stops[alloc_id] for alloc_id in sorted(decisions.stops))
    if len(stops) > limit:
        # All else may depend on a stop, so it waits until every stop is in.
        plan = replace(plan, stops=stops[:limit], partial=True)
    else:
        lists = (decisions.keeps, decisions.updates, decisions.dropped_slots)
        plan = replace(
            plan,
            stops=stops,
            keeps=tuple(decisions.keeps[:limit]),
            updates=tuple(decisions.updates[:limit]),
            dropped_slots=tuple(decisions.dropped_slots[:limit]),
            partial=any(len(changes) > limit for changes in lists),
        )
        if decisions.wants:
            plan = _Placing(store, facts, decisions, rng).add_to(plan, limit)

    if decisions.deployment is None or not decisions.deployment.active:
        return plan
    progress = deployments.judge(facts, decisions, plan, decisions.deployment)
    return replace(
        plan,
        deployment=progress.deployment if progress.deployment != facts.deployment else None,
        promote=progress.promote,
        wake=min(filter(None, (plan.wake, progress.wake)), key=lambda wake: wake.at_ns, default=None),
    )


class _Placing:
    def __init__(self, store: Store, facts: Facts, decisions: Decisions, rng: random.Random) -> None:
        self._facts, self._decisions, self._rng = facts, decisions, rng
        self._eval_id = _answered_eval_id(store, facts.job_id)
        self._placer = Placer(store, Neighbours(facts.nodes, self._standing_copies()), rng)
        for alloc in (facts.allocs[alloc_id] for alloc_id in decisions.stops):
            if alloc.wanted:
                self._placer.count(alloc, -1, as_neighbour=False)
        self._may_displace = dict(decisions.may_displace)
        self._stops: list[Stopping] = []
        self._placements: list[Placement] = []

    def add_to(self, plan: Plan, limit: int) -> Plan:
        unplaced: list[Want] = []
        full: set[tuple[int, str]] = set()
        partial = plan.partial
        for want in self._decisions.wants:
            if want.displaces and not self._may_displace[want.group.name]:
                continue
            made = len(self._stops) + len(self._placements)
            if made >= limit or (made and self._placer.effort > _MAX_EFFORT * limit // MAX_CHANGES):
                partial = True
                break
            # Once one plain want has found no room, its like will find none either.
            kind = None if want.displaces or want.key.node_id else (want.version.index, want.group.name)
            if kind in full or not self._place(want):
                unplaced.append(want)
                if kind:
                    full.add(kind)
        return replace(
            plan,
            stops=plan.stops + tuple(self._stops),
            placements=tuple(self._placements),
            shortfalls={} if partial else self._shortfalls(unplaced),
            partial=partial,
        )

    def _standing_copies(self) -> list[tuple[str, str]]:
        """One copy to a slot: its live one, or else one that is away and is not about to be replaced."""
        refilling = {want.key for want in self._decisions.wants}
        standing: dict[SlotKey, Alloc] = {}
        for alloc in self._facts.allocs.values():
            if not alloc.wanted or alloc.id in self._decisions.stops:
                continue
            if alloc.reach is not Reach.UNKNOWN:
                standing[alloc.slot] = alloc
            elif alloc.slot not in refilling and self._facts.slots[alloc.slot].holder == alloc.id:
                standing.setdefault(alloc.slot, alloc)
        return [(key.group, alloc.node_id) for key, alloc in standing.items()]

    def _place(self, want: Want) -> bool:
        placer, previous = self._placer, want.previous
        if previous and want.displaces:
            placer.count(previous, -1)
        if (spot := placer.find(want)) is None:
            if previous and want.displaces:
                placer.count(previous, 1)
            return False
        alloc = self._alloc(want, spot)
        placer.count(alloc, 1)
        if previous and want.displaces:
            self._stops.append(Stopping(previous.id, want.displaces))
            self._may_displace[want.group.name] -= 1
            if previous.lease_ns:
                # There is room, but the slot rule puts the successor off until this copy is dead.
                return True
        elif previous and previous.dead and previous.desired_status == "run":
            self._stops.append(Stopping(previous.id, Stop(StopCause.REPLACED, "it was replaced")))
        self._placements.append(Placement(alloc, want.rule, want.reason, want.attempts))
        return True

    def _alloc(self, want: Want, spot: Spot) -> Alloc:
        version = want.version
        assert self._facts.current is not None, "a purged job wants nothing"
        return Alloc(
            new_id(self._rng),
            want.key,
            spot.node.id,
            spot.node.name,
            spot.room,
            version.index,
            version.version,
            self._facts.current.run,
            self._facts.work(version, want.group),
            ports=spot.ports,
            score=spot.score,
            eval_id=self._eval_id,
            deployment_id=want.deployment_id,
            canary=want.canary,
            previous_id=want.previous.id if want.previous else "",
        )

    def _shortfalls(self, unplaced: list[Want]) -> dict[str, Shortfall]:
        missing = Counter(want.group.name for want in unplaced)
        first = {want.group.name: want for want in reversed(unplaced)}
        return {
            group: self._placer.shortfall(
                first[group],
                count,
                [w.key.node_id for w in unplaced if w.key.node_id and w.group.name == group],
            )
            for group, count in missing.items()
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
