"""Bringing a group's copies to the current version: in place where that will do, and else by replacement."""

import sys
from collections import deque

from fsm import words
from fsm.plan import InPlaceUpdate
from fsm.records.alloc import Alloc, SlotKey, Stop, StopCause
from scheduler.feasibility.copy_counts import JobCopies, distinct_constraints
from scheduler.job_state import JobState
from scheduler.reconciler.budget import Budget
from scheduler.reconciler.decisions import Decisions, Wait, Want
from scheduler.reconciler.refill import wait_after_restore, wait_by_slot_rule
from scheduler.reconciler.rollout import Rollout
from scheduler.steps import Steps

_NO_LIMIT = sys.maxsize


class Updates:
    def __init__(
        self, state: JobState, decisions: Decisions, rollout: Rollout, budget: Budget, job_copies: JobCopies
    ) -> None:
        self._state, self._decisions, self._rollout, self._budget = state, decisions, rollout, budget
        self._job_copies = job_copies
        self._distinct = distinct_constraints(rollout.current.job, rollout.group)
        update, finishes = rollout.group.update, rollout.current.job.type.finishes
        self.max_parallel = (update and not finishes and update.max_parallel) or _NO_LIMIT
        # Outdated copies that are free to be replaced, in the order in which they will be.
        self._line: deque[Alloc] = deque()
        # Before a promotion only a system job's canaries replace anything.
        self._canaries_left = rollout.canaries if rollout.current.job.type.per_node else 0
        # Filled slots whose update must wait: for a copy on a silent node, and for their own node.
        self.blocked: list[SlotKey] = []
        self.left_behind: list[SlotKey] = []

    @property
    def waiting(self) -> list[SlotKey]:
        return [alloc.slot for alloc in self._line]

    def count_holder(self, holder: Alloc) -> None:
        self._canaries_left -= self._rollout.is_system_canary(holder)

    def consider(self, alloc: Alloc, *, is_moving: bool) -> None:
        rollout, state = self._rollout, self._state
        if alloc.version_index == rollout.current.index and not alloc.runs_lost_version:
            if rollout.active and alloc.deployment_id != rollout.deployment_id:
                # It came from a surge slot or was adopted, and has yet to join the deployment.
                self._decisions.updates.append(InPlaceUpdate(alloc.id, rollout.deployment_id))
        elif rollout.halted:
            if rollout.paused or state.work_of(alloc) != rollout.work:
                halt = "is paused" if rollout.paused else "has failed, so the job needs a new version"
                self._decisions.waits.append(Wait(alloc.slot, f"it is not updated: the deployment {halt}"))
        elif self._update_in_place(alloc) or is_moving:
            return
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
        ):
            self.blocked.append(alloc.slot)
            self._decisions.waits.append(wait)
        else:
            self._line.append(alloc)

    def replace_outdated(self) -> Steps[None]:
        if not self._line:
            return
        self._decisions.watches_copies = True
        self._line = deque(self._budget.line_up(self._line))
        while want := self._next_want():
            self._decisions.wants.append(want)
            yield
        if self._rollout.awaits_promotion and self._canaries_left <= 0:
            reason = "its update waits for the canaries to be promoted"
        else:
            reason = f"its update waits for {self._budget.explain('update', self.max_parallel)}"
        for alloc in self._line:
            self._decisions.waits.append(Wait(alloc.slot, reason))
            yield

    def pass_over(self, want: Want) -> Want | None:
        """A system copy must fit its very node. Where it does not, the next node takes its turn."""
        self._budget.refund(want.key)
        self._canaries_left += bool(want.displaces and want.canary)
        return self._next_want()

    def _next_want(self) -> Want | None:
        rollout = self._rollout
        if not self._line or (rollout.awaits_promotion and self._canaries_left <= 0):
            return None
        if not self._budget.allows(self._line[0], self.max_parallel):
            return None
        self._budget.spend(alloc := self._line.popleft())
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
