"""From the reconciler's decisions to a plan of bounded size."""

import random
from collections import Counter, deque
from typing import TypeVar

from msgspec.structs import astuple, replace

from fsm import words
from fsm.failover import family_keys
from fsm.plan import Placement, Plan, Stopping
from fsm.records.alloc import Alloc, Reach, SlotKey, Stop, StopCause
from fsm.records.deployment import Deployment
from fsm.records.evaluation import EvalStatus, Shortfall, Trigger
from fsm.records.node import Room
from fsm.store import Store
from scheduler.feasibility.copy_counts import CopyCounts
from scheduler.job_state import JobState, gather
from scheduler.planning.fallback import with_fallback
from scheduler.planning.placement import Placer, Spot
from scheduler.planning.preemption import GroupKey, Preemptor, may_preempt
from scheduler.planning.sticky import StickyDisk
from scheduler.reconciler import deployments
from scheduler.reconciler.decisions import Decisions, Want
from scheduler.reconciler.preparations import PREPARE_LEVEL
from scheduler.reconciler.reconcile import reconcile
from scheduler.steps import Steps

# What does not fit in one plan waits for the next, which keeps log entries and turns of the loop small.
MAX_CHANGES = 250
_EFFORT_PER_CHANGE = 40
# Reconciling reads the whole job, so a large one gets several plans out of it before others have their turn.
_MAX_SEQUELS = 20

Item = TypeVar("Item")


class JobPlanner:
    """The plans that come of reconciling a job once."""

    def __init__(self, store: Store, job_id: str, now_ns: int, rng: random.Random) -> None:
        self._store, self._job_id, self._now_ns, self._rng = store, job_id, now_ns, rng
        self._drafts: Drafts | None = None
        self._sequels_left = 0
        # Known with the first plan: any change to one of the job's copies may call for another.
        self.watches_copies = False

    def first(self) -> Steps[Plan]:
        state = yield from gather(self._store, self._job_id, self._now_ns)
        decisions = yield from reconcile(state, new_id(self._rng))
        self.watches_copies = decisions.watches_copies
        self._drafts = Drafts(self._store, state, decisions, self._rng, MAX_CHANGES)
        plan = yield from self._drafts.first()
        self._sequels_left = _MAX_SEQUELS if plan.partial else 0
        return plan

    def sequel(self) -> Steps[Plan | None]:
        """Only once the last plan is committed. If that was partial and this is None, start again."""
        if not (self._drafts and self._sequels_left):
            return None
        self._sequels_left -= 1
        return (yield from self._drafts.sequel())


def new_id(rng: random.Random) -> str:
    """In the form of a UUID, which the library takes four times as long to write."""
    text = f"{rng.getrandbits(128):032x}"
    return f"{text[:8]}-{text[8:12]}-{text[12:16]}-{text[16:20]}-{text[20:]}"


class Drafts:
    """Cuts one set of decisions into plans."""

    def __init__(
        self,
        store: Store,
        state: JobState,
        decisions: Decisions,
        rng: random.Random,
        limit: int,
        preempted: Counter[GroupKey] | None = None,
    ) -> None:
        self._preempted = preempted
        self._store = store
        self._state = state
        self._decisions = decisions
        self._rng = rng
        self._limit = limit
        self._blank = Plan(state.job_id, state.current.index if state.current else 0, state.index)
        self._stops = deque(self._stopping(id, decisions.stops[id].stop) for id in sorted(decisions.stops))
        self._keeps, self._updates = deque(decisions.keeps), deque(decisions.updates)
        self._dropped_slots, self._wants = deque(decisions.dropped_slots), deque(decisions.wants)
        self._handovers = deque(decisions.handovers)
        self._cancelled_moves = deque(decisions.cancelled_moves.items())
        # All else may depend on a stop, so it waits for a round in which the stops fit in one plan.
        self._only_stops = len(self._stops) > limit
        self._eval_id = _answered_eval_id(store, state.job_id)
        self._neighbours = CopyCounts(state.nodes, [])
        self._preemptor: Preemptor | None = None

    def unjudged(self) -> Steps[Plan]:
        """The first plan, with no word on the deployment."""
        if self._wants:
            self._neighbours = yield from standing_copies(self._state, self._decisions)
        return replace((yield from self._draft()), wake=self._decisions.wake)

    def first(self) -> Steps[Plan]:
        plan, deployment = (yield from self.unjudged()), self._decisions.deployment
        if deployment is None or not deployments.is_followed(self._state, deployment):
            return plan
        progress = yield from deployments.judge(self._state, self._decisions, plan, deployment)
        return replace(
            plan,
            deployment=progress.deployment if progress.deployment != self._state.deployment else None,
            promote=progress.promote,
            wake=min(filter(None, (plan.wake, progress.wake)), key=lambda wake: wake.at_ns, default=None),
        )

    def sequel(self) -> Steps[Plan | None]:
        """None when nothing is left, or when the job has moved on from what was decided."""
        index = self._store.index
        if has_moved_on(self._store, self._state, self._decisions.deployment):
            return None
        plan = yield from self._draft()
        return replace(plan, partial=True, shortfalls={}, sequel_index=index) if plan.acts else None

    def _draft(self) -> Steps[Plan]:
        plan = replace(self._blank, stops=self._take(self._stops), partial=self._only_stops)
        if self._only_stops:
            return plan
        plan = replace(
            plan,
            keeps=self._take(self._keeps),
            updates=self._take(self._updates),
            handovers=self._take(self._handovers),
            cancelled_moves=dict(self._take(self._cancelled_moves)),
            dropped_slots=self._take(self._dropped_slots),
        )
        left = (self._keeps, self._updates, self._handovers, self._cancelled_moves, self._dropped_slots)
        plan = replace(plan, partial=any(left))
        return (yield from self._with_placements(plan)) if self._wants else plan

    def _stopping(self, alloc_id: str, stop: Stop) -> Stopping:
        holds_slot = self._state.stop_holds_slot(self._state.allocs[alloc_id])
        return Stopping(alloc_id, replace(stop, holds_slot=holds_slot))

    def _take(self, items: deque[Item]) -> tuple[Item, ...]:
        return tuple(items.popleft() for _ in range(min(self._limit, len(items))))

    def _with_placements(self, plan: Plan) -> Steps[Plan]:
        placer = Placer(self._store, self._state, self._neighbours, self._rng)
        for alloc in (self._state.allocs[stopping.alloc_id] for stopping in plan.stops):
            if alloc.wanted:
                placer.count(alloc, -1, as_neighbour=False)
        changes: list[Stopping | Placement] = []
        self._preemptor = Preemptor(self._store, placer, self._preempted)
        unplaced: dict[str, list[Want]] = {}
        cancelled_moves = dict(plan.cancelled_moves)
        full: set[tuple[int, str, bool]] = set()
        while self._wants and len(changes) < self._limit:
            if changes and placer.effort > _EFFORT_PER_CHANGE * self._limit:
                break
            if (want := self._wants.popleft()).key.standby:
                # A site with no room for one runs the job all the same, and says that it is unprotected.
                spot = placer.find(want)
                changes += self._succeed(placer, want, self._alloc(want, spot)) if spot else []
                continue
            # Once one plain want has found no room, its like will find none either.
            has_room = want.displaces or want.key.prepared or want.key in self._decisions.prepared
            is_plain = not (has_room or want.moves or want.key.node_id or want.group.ephemeral_disk.is_kept)
            kind = (want.version.index, want.group.name, want.outwaited_a_lease) if is_plain else None
            if kind not in full and (made := self._place_before_standbys(placer, want, changes)) is not None:
                changes += made
            elif want.moves and want.target:
                cancelled_moves[want.moves.id] = "the node that was chosen for it can no longer take it"
            else:
                unplaced.setdefault(want.group.name, []).append(want)
                full.update([kind] if kind else ())
                if want.key.node_id and (other := self._decisions.next_in_line[want.group.name](want)):
                    self._wants.append(other)
            yield from placer.steps()
        partial = plan.partial or bool(self._wants)
        stops = [change for change in changes if isinstance(change, Stopping)]
        return replace(
            plan,
            stops=plan.stops + tuple(each for each in stops if not each.stop.preempted_by),
            preemptions=tuple(each for each in stops if each.stop.preempted_by),
            placements=tuple(change for change in changes if isinstance(change, Placement)),
            cancelled_moves=cancelled_moves,
            shortfalls={} if partial else (yield from _shortfalls(self._state, placer, unplaced)),
            partial=partial,
        )

    def _place_before_standbys(
        self, placer: Placer, want: Want, earlier: list[Stopping | Placement]
    ) -> list[Stopping | Placement] | None:
        """Where no other node will do, a slot's copy takes the place of one of its own standbys."""
        if (made := self._place(placer, want)) is not None or not want.key.site:
            return made
        stopped = {*self._decisions.stops, *(each.alloc_id for each in earlier if isinstance(each, Stopping))}
        for key in reversed(family_keys(want.key.main)[1:]):
            for standby in self._state.copies.get(key, {}).values():
                if (
                    not standby.live
                    or standby.id in stopped
                    or standby is self._decisions.prepared.get(want.key)
                ):
                    continue
                placer.count(standby, -1)
                if made := self._place(placer, want):
                    stop = Stop(StopCause.NOT_NEEDED, "its slot's copy needs its node")
                    return [self._stopping(standby.id, stop), *made]
                placer.count(standby, 1)
        return None

    def _place(self, placer: Placer, want: Want) -> list[Stopping | Placement] | None:
        """None where there is no room."""
        if want.key.prepared:
            return self._prepare(placer, want)
        leaving = want.previous if want.displaces else want.moves
        disk = StickyDisk(self._state, want)
        if (prepared := self._decisions.prepared.get(want.key)) is None:
            if spot := disk.find(placer, leaving):
                return self._succeed(placer, want, self._alloc(want, spot))
            return None if leaving else self._preempt(placer, want, disk)
        # What it holds is its slot's, whichever copy goes there.
        is_neighbour = not self._state.is_beside_holder(prepared)
        placer.count(prepared, -1, as_neighbour=is_neighbour)
        usable = prepared.live and self._state.work_of(prepared) == self._state.work(want.version, want.group)
        usable = usable and not placer.shuns(want, prepared.node_id)
        if usable and (spot := disk.find(placer, leaving, only=prepared.node_id)):
            ports = (
                replace(new, value=old.value, to=old.to)
                for new, old in zip(spot.ports, prepared.ports, strict=True)
            )
            alloc = replace(self._alloc(want, spot), id=prepared.id, ports=tuple(ports))
            return self._succeed(placer, want, alloc, starts_prepared=True)
        dropped = self._stopping(prepared.id, Stop(StopCause.NOT_NEEDED, "it could no longer take over"))
        if prepared.slot.standby:
            placer.count(prepared, 1)
            spot = disk.find(placer, leaving)
            return self._succeed(placer, want, self._alloc(want, spot)) if spot else None
        if usable and want.displaces:
            # The old copy serves on while another successor is prepared.
            return [dropped]
        if spot := disk.find(placer, leaving):
            return [dropped, *self._succeed(placer, want, self._alloc(want, spot))]
        placer.count(prepared, 1, as_neighbour=is_neighbour)
        return None

    def _preempt(self, placer: Placer, want: Want, disk: StickyDisk) -> list[Stopping | Placement] | None:
        """Only to fill an empty slot: an update or a move has a copy that can serve on."""
        store, job = self._store, want.version.job
        if not (self._preemptor and may_preempt(store, job) and (eviction := self._preemptor.find(want))):
            return None
        for victim in eviction.victims:
            placer.count(victim, -1, as_neighbour=False)
        if (spot := disk.find(placer, None, only=eviction.node_id)) is None:
            for victim in eviction.victims:
                placer.count(victim, 1, as_neighbour=False)
            return None
        self._preemptor.commit(eviction)
        alloc, names = (
            self._alloc(want, spot),
            [f"{v.slot.name} ({words.short(v.id)})" for v in eviction.victims],
        )
        want.reason += f", in the room of {words.some(names)}"
        why = f"it made way for {want.key.name} ({words.short(alloc.id)}), whose priority is {job.priority}"
        stop = Stop(StopCause.NOT_NEEDED, why, preempted_by=alloc.id)
        stops = (
            Stopping(victim.id, replace(stop, holds_slot=not store.group_of(victim).disconnect.replace))
            for victim in eviction.victims
        )
        return [*stops, *self._succeed(placer, want, alloc)]

    def _prepare(self, placer: Placer, want: Want) -> list[Stopping | Placement] | None:
        serving = want.previous
        assert serving and want.unprepared
        if (spot := StickyDisk(self._state, want).find(placer, serving)) is None:
            if (eviction := want.evict and want.evict()) is None:
                return None
            stop, refill = eviction
            placer.count(serving, -1)
            self._wants.extend([refill] if refill else [])
            return [self._stopping(serving.id, stop)]
        if spot.node.level < PREPARE_LEVEL:
            plain = want.unprepared()
            return self._place(placer, plain) if plain else []
        alloc, is_beside = replace(self._alloc(want, spot), previous_id=""), spot.node.id == serving.node_id
        if is_beside:
            # It will have the old copy's room, and reserves only what it needs beyond that.
            amounts = zip(astuple(alloc.room), astuple(serving.room), strict=True)
            alloc = replace(alloc, room=Room(*(max(0, new - old) for new, old in amounts)))
        placer.count(alloc, 1, as_neighbour=not is_beside)
        return [Placement(with_fallback(self._state, placer, want, alloc), want.rule, want.reason)]

    def _succeed(
        self, placer: Placer, want: Want, alloc: Alloc, *, starts_prepared: bool = False
    ) -> list[Stopping | Placement]:
        previous = want.previous
        # At level 1 the entry cannot carry the loss itself.
        loss = f". {words.DISK_LOST}: {alloc.disk_loss}" if alloc.disk_loss and self._state.level < 2 else ""
        placer.count(alloc, 1)
        alloc = with_fallback(self._state, placer, want, alloc)
        placement = Placement(alloc, want.rule, want.reason + loss, want.attempts, starts_prepared)
        if previous and want.displaces:
            placer.count(previous, -1)
            stopping = self._stopping(previous.id, want.displaces)
            # There is room, but the slot rule may put its successor off until it is dead.
            kind = self._state.group_of(previous).disconnect.failover_kind
            waits = self._state.blocks_slot(previous) or kind not in ("", want.group.disconnect.failover_kind)
            return [stopping] if waits else [stopping, placement]
        if previous and previous.dead and previous.desired_status == "run":
            return [Stopping(previous.id, Stop(StopCause.REPLACED, "it was replaced")), placement]
        return [placement]

    def _alloc(self, want: Want, spot: Spot) -> Alloc:
        version = want.version
        assert self._state.current is not None, "a purged job wants nothing"
        alloc = Alloc(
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
        if want.key.prepared or not want.group.ephemeral_disk.is_kept:
            return alloc
        return StickyDisk(self._state, want).attach(alloc, spot.node)


def has_moved_on(store: Store, state: JobState, then: Deployment | None) -> bool:
    """Whether the job or its deployment has changed in a way that outdates what was decided."""
    now = store.latest_deployment(state.job_id)
    if store.current(state.job_id) != state.current:
        return True
    return bool(then and not (now and (now.status, now.description) == (then.status, then.description)))


def standing_copies(state: JobState, decisions: Decisions) -> Steps[CopyCounts]:
    """One copy to a slot: its live one, or else one that is away and is not about to be replaced."""
    refilling = {want.key for want in decisions.wants if want.previous}
    standing: dict[SlotKey, tuple[str, str]] = {}
    for alloc in state.allocs.values():
        key = alloc.slot
        if alloc.wanted and alloc.id not in decisions.stops and not (key.standby or key.timer):
            if alloc.prepare_only:
                if not state.is_beside_holder(alloc):
                    standing[key] = (key.group, alloc.node_id)
            elif alloc.reach is not Reach.UNKNOWN:
                standing[key] = (key.group, alloc.node_id)
            elif key not in refilling and (slot := state.slots.get(key)) and slot.holder == alloc.id:
                standing.setdefault(key, (key.group, alloc.node_id))
        yield
    return CopyCounts(state.nodes, standing.values())


def _shortfalls(
    state: JobState, placer: Placer, unplaced: dict[str, list[Want]]
) -> Steps[dict[str, Shortfall]]:
    shortfalls = {}
    for group, wants in unplaced.items():
        node_ids = [want.key.node_id for want in wants if want.key.node_id]
        lack = placer.shortfall(wants[0], len(wants), node_ids)
        if constraint := StickyDisk(state, wants[0]).constraint():
            others = max(1, lack.nodes_evaluated - sum(lack.filtered.values()) - sum(lack.exhausted.values()))
            lack = replace(lack, filtered=lack.filtered | {constraint: others})
        shortfalls[group] = lack
        yield from placer.steps()
    return shortfalls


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
