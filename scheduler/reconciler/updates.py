"""Bringing a group's copies to the current version: in place where that will do, and else by replacement."""

import sys
from collections import deque

from fsm import words
from fsm.plan import InPlaceUpdate
from fsm.records.alloc import Alloc, SlotKey, Stop, StopCause
from scheduler.feasibility.copy_counts import JobCopies, distinct_constraints
from scheduler.job_state import JobState
from scheduler.reconciler.budget import Budget
from scheduler.reconciler.condition import Condition
from scheduler.reconciler.decisions import Decisions, Wait, Want
from scheduler.reconciler.preparations import PREPARE_LEVEL, Preparations, describe
from scheduler.reconciler.refill import (
    wait_after_restore,
    wait_by_slot_rule,
    wait_for_forgotten_voters,
    wait_for_other_kinds,
)
from scheduler.reconciler.rollout import Rollout
from scheduler.steps import Steps

_NO_LIMIT = sys.maxsize


class Updates:
    def __init__(
        self,
        state: JobState,
        decisions: Decisions,
        rollout: Rollout,
        budget: Budget,
        job_copies: JobCopies,
        preparations: Preparations,
    ) -> None:
        self._state, self._decisions, self._rollout, self._budget = state, decisions, rollout, budget
        self._job_copies, self._preparations = job_copies, preparations
        self._distinct = distinct_constraints(rollout.current.job, rollout.group)
        update, finishes = rollout.group.update, rollout.current.job.type.finishes
        self.max_parallel = (update and not finishes and update.max_parallel) or _NO_LIMIT
        # Outdated copies that are free to be replaced, in the order in which they will be.
        self._line: deque[Alloc] = deque()
        # Those that serve on until a successor is prepared: with one on its way, and with none yet.
        self._preparing: deque[Alloc] = deque()
        self._unprepared: deque[Alloc] = deque()
        self._worst_unready = Condition.WORKING
        # At most `max_parallel` successors download or wait at a time.
        self._turns_taken = 0
        # Before a promotion only a system job's canaries replace anything.
        self._canaries_left = rollout.canaries if rollout.current.job.type.per_node else 0
        # Filled slots whose update must wait: for a copy on a silent node, and for their own node.
        self.blocked: list[SlotKey] = []
        self.left_behind: list[SlotKey] = []

    @property
    def waiting(self) -> list[SlotKey]:
        return [alloc.slot for alloc in (*self._line, *self._preparing, *self._unprepared)]

    def count_holder(self, holder: Alloc) -> None:
        self._canaries_left -= self._rollout.is_system_canary(holder)

    def consider(self, alloc: Alloc, *, is_moving: bool) -> None:
        rollout, state = self._rollout, self._state
        if alloc.version_index == rollout.current.index and not alloc.runs_lost_version:
            self._preparations.drop(alloc.slot)
            if rollout.active and alloc.deployment_id != rollout.deployment_id:
                # It came from a surge slot or was adopted, and has yet to join the deployment.
                self._decisions.updates.append(InPlaceUpdate(alloc.id, rollout.deployment_id))
        elif alloc.rollback and alloc.rollback.version_index == rollout.current.index:
            self._preparations.drop(alloc.slot)
            reason = f"{alloc.node_name} has rolled it back; `alloc stop` or a new version tries again"
            self._decisions.waits.append(Wait(alloc.slot, f"it is not updated: {reason}"))
        elif rollout.halted:
            if is_moving:
                self._preparations.drop(alloc.slot)
            if rollout.paused or state.work_of(alloc) != rollout.work:
                halt = "is paused" if rollout.paused else "has failed, so the job needs a new version"
                self._decisions.waits.append(Wait(alloc.slot, f"it is not updated: the deployment {halt}"))
        elif self._update_in_place(alloc) or is_moving:
            self._preparations.drop(alloc.slot)
        elif rollout.hold:
            self._decisions.waits.append(Wait(alloc.slot, rollout.hold))
        elif silent := next(filter(rollout.may_have_silenced, state.copies[alloc.slot].values()), None):
            reason = f"its update waits for {silent.node_name}, which fell silent on taking that update"
            self._decisions.waits.append(Wait(alloc.slot, reason))
        elif not rollout.can_fill(alloc.slot):
            self.left_behind.append(alloc.slot)
            reason = f"its update waits until node {alloc.node_name} can take new work"
            self._decisions.waits.append(Wait(alloc.slot, reason))
        elif wait := (
            wait_by_slot_rule(state, alloc.slot, apart_from=alloc.id)
            or wait_after_restore(state, alloc.slot, rollout.group)
            or wait_for_other_kinds(state, alloc.slot, rollout.group)
            or wait_for_forgotten_voters(state, alloc, rollout.group)
        ):
            self._decisions.watches_copies |= bool(alloc.slot.site)
            self.blocked.append(alloc.slot)
            self._decisions.waits.append(wait)
        else:
            self._line.append(alloc)

    def replace_outdated(self) -> Steps[None]:
        if not self._line:
            return
        self._decisions.watches_copies = True
        yield from self._sort_line()
        while want := self._next_want() or self._next_preparation():
            self._decisions.wants.append(want)
            yield
        if self._rollout.awaits_promotion and self._canaries_left <= 0:
            turn = "the canaries to be promoted"
        else:
            turn = self._budget.explain("update", self.max_parallel)
        for alloc in self._line:
            self._wait(alloc, turn)
            yield
        for alloc in self._unprepared:
            self._wait(alloc, "its turn to download" if self._turns_taken else turn)
            yield
        for alloc in self._preparing:
            successor = self._preparations.successor(alloc.slot)
            self._wait(alloc, describe(successor) if successor else "its successor to be placed")
            yield

    def pass_over(self, want: Want) -> Want | None:
        """A system copy must fit its very node. Where it does not, the next node takes its turn."""
        if want.key.prepared:
            self._turns_taken -= 1
            return self._next_preparation()
        self._budget.refund(want.key)
        self._canaries_left += bool(want.displaces and want.canary)
        return self._next_want()

    def _wait(self, alloc: Alloc, waits_for: str) -> None:
        self._decisions.waits.append(Wait(alloc.slot, f"its update waits for {waits_for}"))

    def _sort_line(self) -> Steps[None]:
        """Leaves in it only those whose successors could start at once."""
        ordered, self._line = self._budget.line_up(self._line), deque()
        for alloc in ordered:
            successor, condition = self._preparations.successor(alloc.slot), self._budget.condition(alloc)
            ready = self._preparations.is_ready(alloc.slot)
            if ready or condition is Condition.DOWN or not self._can_prepare(alloc):
                self._line.append(alloc)
            else:
                (self._preparing if successor else self._unprepared).append(alloc)
                self._worst_unready = min(self._worst_unready, condition)
            if successor:
                self._turns_taken += self._preparations.takes_a_turn(successor)
            yield

    def _can_prepare(self, alloc: Alloc) -> bool:
        level = self._state.nodes[alloc.node_id].info.level
        return self._preparations.are_needed and (level >= PREPARE_LEVEL or not alloc.slot.node_id)

    def _next_preparation(self) -> Want | None:
        """It stops nothing, so it goes ahead while the copies before it prove healthy."""
        turns = self.max_parallel
        if self._rollout.awaits_promotion:
            turns = min(turns, self._canaries_left)
        if not self._unprepared or self._turns_taken >= turns:
            return None
        self._turns_taken += 1
        self._preparing.append(alloc := self._unprepared.popleft())
        want = self._preparations.want(alloc)
        want.unprepared = lambda: self._replace(alloc)
        return want

    def _next_want(self) -> Want | None:
        # Broken copies go first, also while their successors download.
        if not self._line or self._budget.condition(self._line[0]) > self._worst_unready:
            return None
        if want := self._replace(self._line[0]):
            self._turns_taken -= self._preparations.successor(self._line.popleft().slot) is not None
        return want

    def _replace(self, alloc: Alloc) -> Want | None:
        rollout = self._rollout
        if rollout.awaits_promotion and self._canaries_left <= 0:
            return None
        if not self._budget.allows(alloc, self.max_parallel):
            return None
        self._budget.spend(alloc)
        self._canaries_left -= 1
        return Want(
            alloc.slot,
            rollout.current,
            rollout.group,
            "update",
            f"it updates {words.short(alloc.id)}",
            previous=alloc,
            canary=rollout.awaits_promotion,
            deployment_id=rollout.deployment_id,
            displaces=Stop(
                StopCause.UPDATED, f"job version {rollout.current.version} cannot be applied in place"
            ),
        )

    def _update_in_place(self, alloc: Alloc) -> bool:
        """Whether it can stay as it is, and where it is, beside the copies that are up to date."""
        rollout, node = self._rollout, self._state.nodes[alloc.node_id].info
        if self._state.work_of(alloc) != rollout.work or rollout.requirements.misfit(node):
            return False
        if self._distinct:
            if self._job_copies.up_to_date.clash(self._distinct, node):
                return False
            self._job_copies.up_to_date.add(rollout.group.name, node, 1)
        self._decisions.updates.append(InPlaceUpdate(alloc.id, rollout.deployment_id))
        return True
