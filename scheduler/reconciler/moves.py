"""Moving copies to other nodes, for a drain or a rebalance.

A copy moves *stop-first*, which spends the availability budget, or *start-first*: its successor starts in
a surge slot beside its own, and is handed the slot once it works. Before a stop-first move, the successor
is prepared as for an update.
"""

from msgspec.structs import replace

from fsm import words
from fsm.failover import family_keys
from fsm.plan import Handover
from fsm.records.alloc import Alloc, Reach, SlotKey, Stop, StopCause
from fsm.records.evaluation import Trigger
from fsm.records.job import Group, Migrate
from scheduler.job_state import JobState
from scheduler.reconciler.budget import Budget
from scheduler.reconciler.condition import Condition
from scheduler.reconciler.decisions import Decisions, Wait, Want
from scheduler.reconciler.preparations import Preparations, describe
from scheduler.reconciler.refill import (
    refill,
    wait_after_restore,
    wait_by_slot_rule,
    wait_for_forgotten_voters,
)
from scheduler.reconciler.rollout import Rollout
from scheduler.steps import Steps

_SURGE_LEVEL = 2


def must_stop_first(alloc: Alloc, group: Group) -> bool:
    """Two copies of it may not run at once, or its successor needs the data that it leaves."""
    policy = group.disconnect
    exclusive = alloc.lease_ns or policy.stop_on_client_after_ns or policy.failover or not policy.replace
    return bool(exclusive or group.ephemeral_disk.is_kept)


class Moves:
    def __init__(
        self,
        state: JobState,
        decisions: Decisions,
        rollout: Rollout,
        budget: Budget,
        preparations: Preparations,
    ) -> None:
        self._state, self._decisions, self._rollout, self._budget = state, decisions, rollout, budget
        self._preparations = preparations
        self._max_parallel = (rollout.group.migrate or Migrate()).max_parallel
        self._line: list[Alloc] = []
        # The surge slots that the group asks for, and the slots whose copies are on their way out.
        self.surge_slots: list[SlotKey] = []
        self.under_way: set[SlotKey] = set()

    def follow_surge(self, key: SlotKey, live: Alloc | None, successor: Alloc | None) -> Alloc | None:
        """For a slot with a surge slot beside it. Returns the successor, if that takes over now."""
        if successor and self._takes_over(key, live, successor):
            stop = self._stop(live) if live else Stop(StopCause.REPLACED, "its slot has passed on")
            self._decisions.handovers.append(Handover(successor.id, stop))
            self.surge_slots.append(successor.slot)
            return successor
        if live is None or self._is_overdue(live) or not self._can_surge(live):
            return None
        if self._is_draining(live) or self._rebalance_goes_on(live, successor):
            self._surge(live, successor)
        return None

    def consider(self, alloc: Alloc) -> None:
        """Stops what must leave at once, and lines up what may leave in its turn."""
        if alloc.slot in self.under_way:
            return
        if (drain := self._state.nodes[alloc.node_id].drain) is None:
            if alloc.move_to and alloc.id not in self._decisions.cancelled_moves:
                self._consider_rebalance(alloc)
        elif alloc.slot.node_id:
            if drain.system_jobs_leave and not drain.spec.ignore_system_jobs:
                self._decisions.stop(alloc, StopCause.MIGRATED, self._stop(alloc).reason)
        elif alloc.slot.canary or self._is_overdue(alloc):
            self._evict(alloc)
        elif self._rollout.current.job.type.finishes:
            self._wait(alloc, "it to finish")
        else:
            self._line.append(alloc)

    def move_in_turn(self) -> Steps[None]:
        budget, held, unprepared = self._budget, [], []
        self._decisions.watches_copies |= bool(self._line)
        # A drain has a deadline to meet, and a rebalance has none.
        for alloc in budget.line_up(sorted(self._line, key=self._is_draining, reverse=True)):
            draining = self._is_draining(alloc)
            if self._can_surge(alloc) and (budget.is_last(alloc) or not draining):
                if budget.allows_surge(self._max_parallel):
                    self._surge(alloc, None)
                else:
                    held.append(alloc)
            elif draining and self._awaits_a_standby(alloc):
                self.under_way.add(alloc.slot)
                self._wait(alloc, f"{alloc.node_name} to hear from a standby that is ready to take over")
            elif self._awaits_preparation(alloc):
                unprepared.append(alloc)
            elif not budget.allows(alloc, self._max_parallel):
                held.append(alloc)
            elif self._may_leave_a_gap(alloc):
                self._evict(alloc)
            elif want := self._displace(alloc):
                self._decisions.wants.append(want)
            yield
        yield from self._prepare_in_turn(unprepared)
        reason = budget.explain("migrate", self._max_parallel) if held else ""
        for alloc in held:
            self._wait(alloc, reason)
            yield

    def _awaits_a_standby(self, alloc: Alloc) -> bool:
        """One may have died unnoticed, and the servers would never take the slot back from it."""
        if not alloc.observed.held_epoch or self._budget.condition(alloc) is Condition.DOWN:
            return False
        standbys = filter(None, map(self._rollout.holder_of, family_keys(alloc.slot)[1:]))
        able = {each.node_id for each in standbys if each.live and self._state.nodes[each.node_id].takes_work}
        return bool(able) and able.isdisjoint(alloc.observed.ready_standbys)

    def _awaits_preparation(self, alloc: Alloc) -> bool:
        preparations = self._preparations
        if not preparations.is_needed_to_move(alloc):
            return False
        preparations.moving.add(alloc.slot)
        return not (preparations.is_ready(alloc.slot) or self._budget.condition(alloc) is Condition.DOWN)

    def _prepare_in_turn(self, unprepared: list[Alloc]) -> Steps[None]:
        preparations = self._preparations
        staying = (alloc.slot for alloc in self._line if alloc.id not in self._decisions.stops)
        successors = filter(None, map(preparations.successor, staying))
        turns_taken = sum(map(preparations.takes_a_turn, successors))
        for alloc in unprepared:
            self.under_way.add(alloc.slot)
            if successor := preparations.successor(alloc.slot):
                self._wait(alloc, describe(successor))
            elif turns_taken < self._max_parallel:
                turns_taken += 1
                self._prepare(alloc)
            else:
                self._wait(alloc, "its turn to download")
            yield

    def _prepare(self, alloc: Alloc) -> None:
        def has_its_turn() -> bool:
            return self._budget.allows(alloc, self._max_parallel)

        def evict() -> tuple[Stop, Want | None] | None:
            leaves = has_its_turn() and self._may_leave_a_gap(alloc)
            return (self._stop(alloc), self._evict(alloc)) if leaves else None

        want = self._preparations.want(alloc)
        want.moves, want.target = alloc, self._target(alloc)
        want.unprepared = lambda: self._displace(alloc) if has_its_turn() else None
        want.evict = evict
        self._decisions.wants.append(want)
        self._wait(alloc, "room for its successor")

    def _may_leave_a_gap(self, alloc: Alloc) -> bool:
        stays = self._budget.is_last(alloc) or self._rollout.group.ephemeral_disk.waits
        return self._is_draining(alloc) and not stays

    def _target(self, alloc: Alloc) -> str:
        return "" if self._is_draining(alloc) else alloc.move_to

    def _is_draining(self, alloc: Alloc) -> bool:
        return self._state.nodes[alloc.node_id].drain is not None

    def _is_overdue(self, alloc: Alloc) -> bool:
        drain = self._state.nodes[alloc.node_id].drain
        return drain is not None and 0 < drain.force_at_ns <= self._state.now_ns

    def _can_surge(self, alloc: Alloc) -> bool:
        """While an update is held back, the copy and its successor have an earlier version's rules."""
        state, rollout = self._state, self._rollout
        groups = (rollout.group, state.group_of(alloc), rollout.version_for(alloc.slot, alloc)[1])
        return state.level >= _SURGE_LEVEL and not any(must_stop_first(alloc, group) for group in groups)

    def _stop(self, alloc: Alloc) -> Stop:
        why = f"node {alloc.node_name} is draining" if self._is_draining(alloc) else "its job was rebalanced"
        return Stop(StopCause.MIGRATED, why)

    def _wait(self, alloc: Alloc, waits_for: str) -> None:
        drain = self._state.nodes[alloc.node_id].drain
        until_ns = drain.force_at_ns if drain else 0
        reason = f"a {'drain' if drain else 'rebalance'} waits for {waits_for}"
        self._decisions.waits.append(Wait(alloc.slot, reason, until_ns))
        if until_ns:
            self._decisions.wake_at(until_ns, Trigger.NODE_DRAIN)

    def _is_due_for_update(self, alloc: Alloc) -> bool:
        version, group = self._rollout.version_for(alloc.slot, alloc)
        return self._state.work(version, group) != self._state.work_of(alloc)

    def _consider_rebalance(self, alloc: Alloc) -> None:
        if self._is_due_for_update(alloc):
            self._decisions.cancelled_moves[alloc.id] = "its update places it afresh"
        else:
            self._line.append(alloc)

    def _evict(self, alloc: Alloc) -> Want | None:
        """Whether or not another node has room."""
        self._decisions.stop(alloc, StopCause.MIGRATED, self._stop(alloc).reason)
        if not alloc.slot.canary:
            self._budget.spend(alloc)
        return refill(self._state, self._decisions, self._rollout, alloc.slot, holder=alloc)

    def _displace(self, alloc: Alloc) -> Want | None:
        """Stop-first, and only if its successor has room and may start."""
        state, rollout, key = self._state, self._rollout, alloc.slot
        version, group = rollout.version_for(key, alloc)
        wait = wait_by_slot_rule(state, key, alloc.id) or wait_after_restore(state, key, group)
        if wait := wait or wait_for_forgotten_voters(state, alloc, group):
            self._wait(alloc, f"its slot: {wait.reason}")
            return None
        want = Want(key, version, group, "move", "", alloc, displaces=self._stop(alloc))
        want.deployment_id = rollout.deployment_id if version is rollout.current else ""
        self._budget.spend(alloc)
        self.under_way.add(key)
        self._wait(alloc, "room for its successor")
        return self._as_move(want, alloc)

    def _surge(self, alloc: Alloc, successor: Alloc | None) -> None:
        key = replace(alloc.slot, surge=True)
        self.surge_slots.append(key)
        self.under_way.add(alloc.slot)
        self._budget.surge(alloc.slot)
        self._decisions.watches_copies = True
        if successor and (self._is_due_for_update(successor) or self._is_draining(successor)):
            self._decisions.stop(successor, StopCause.NOT_NEEDED, "it could no longer take over")
        elif successor:
            self._wait(alloc, f"its successor, {words.short(successor.id)} on {successor.node_name}, to work")
            return
        if want := refill(self._state, self._decisions, self._rollout, key):
            self._as_move(want, alloc)
        self._wait(alloc, "its successor to be placed, and to work")

    def _as_move(self, want: Want, alloc: Alloc) -> Want:
        want.rule, want.moves = "move", alloc
        want.reason = f"it succeeds {words.short(alloc.id)}, since {self._stop(alloc).reason}"
        want.target = self._target(alloc)
        return want

    def _rebalance_goes_on(self, alloc: Alloc, successor: Alloc | None) -> bool:
        """It gets one try: the copy works where it is."""
        if not alloc.move_to or self._is_due_for_update(alloc):
            return False
        if successor and successor.healthy is not False and not self._is_draining(successor):
            return True
        self._decisions.cancelled_moves[alloc.id] = "its successor did not prove healthy"
        return False

    def _takes_over(self, key: SlotKey, live: Alloc | None, successor: Alloc) -> bool:
        if successor.reach is not Reach.REACHABLE or wait_by_slot_rule(self._state, key):
            return False
        if live is None or self._is_overdue(live):
            return True
        if not (self._is_draining(live) or live.move_to):
            return False
        old, new = self._budget.condition(live), self._budget.condition(successor)
        return new is Condition.WORKING or new > old is Condition.DOWN
