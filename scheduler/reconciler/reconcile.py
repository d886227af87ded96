"""The reconciler: one pure function from a job's facts to decisions, for every type of job.

It goes slot by slot. A slot that the job no longer asks for is emptied. Any other is first settled,
which leaves it at most one live copy. A vacant one is then refilled; a filled one may be moved or updated.
"""

from collections.abc import Mapping

from fsm import words
from fsm.plan import InPlaceUpdate, Keeping
from fsm.records.alloc import Alloc, Reach, SlotKey, Stop, StopCause
from fsm.records.evaluation import Trigger
from fsm.records.job import Group, JobVersion, Migrate
from fsm.records.node import NodeStatus
from fsm.records.observation import Phase
from fsm.rules import blocks_from_afar
from scheduler.feasibility.copy_counts import JobCopies, distinct_constraints
from scheduler.feasibility.requirements import Requirements
from scheduler.job_state import JobState
from scheduler.reconciler.decisions import Decisions, SlotCounts, Wait, Want
from scheduler.reconciler.reconnect import SurvivorPicker
from scheduler.reconciler.refill import refill, wait_after_restore, wait_by_slot_rule
from scheduler.reconciler.rollout import Rollout, deployment_for

_NO_COPIES: Mapping[str, Alloc] = {}


def reconcile(state: JobState, new_deployment_id: str) -> Decisions:
    decisions, current = Decisions(), state.current
    asked: set[SlotKey] = set()
    if current and not current.stopped:
        decisions.deployment = deployment_for(state, current, new_deployment_id)
        job_copies = JobCopies(state, current)
        for group in current.job.task_groups:
            asked.update(_GroupReconciler(state, decisions, current, group, job_copies).run())
    _empty_surplus_slots(state, decisions, asked)
    return decisions


def _empty_surplus_slots(state: JobState, decisions: Decisions, asked: set[SlotKey]) -> None:
    current = state.current
    run = current.run if current and not current.stopped else None
    surplus = (a for a in state.allocs.values() if a.stop is None and a.slot not in asked and not a.finished)
    # A collected job has left only ended copies, which are collected next.
    collected = current is None and not state.slots
    for alloc in sorted(surplus, key=_age):
        if alloc.reach is not Reach.LOST and not (collected and alloc.dead):
            decisions.stop(alloc, StopCause.NOT_NEEDED, _why_surplus(state, alloc.slot))
    # Finished work is remembered, in case the job is scaled up again.
    slots = (slot for key, slot in state.slots.items() if key not in asked)
    decisions.dropped_slots = sorted(
        slot.key for slot in slots if not (slot.finished_work and slot.run == run)
    )


def _why_surplus(state: JobState, key: SlotKey) -> str:
    if state.current is None or state.current.stopped:
        return f"its job was {'stopped' if state.current else 'purged'}"
    if (group := state.current.job.group(key.group)) is None:
        return "its group was taken out of the job"
    if key.canary:
        return "its deployment ended without promoting it"
    if key.node_id and group.count:
        return "its node no longer meets the job's constraints"
    return f"its group's count is now {group.count}"


def _age(alloc: Alloc) -> tuple[int, str]:
    return alloc.create_index, alloc.id


class _GroupReconciler:
    def __init__(
        self, state: JobState, decisions: Decisions, current: JobVersion, group: Group, job_copies: JobCopies
    ) -> None:
        self.state, self.decisions, self.current, self.group = state, decisions, current, group
        self.distinct, self.job_copies = distinct_constraints(current.job, group), job_copies
        # Filled slots whose update must wait: for a copy on a silent node, and for their own node.
        self.blocked: list[SlotKey] = []
        self.left_behind: list[SlotKey] = []
        self.work = state.work(current, group)
        self.requirements = Requirements(current.job, group)
        self.picker = SurvivorPicker(state, current, group, job_copies)
        self.rollout = Rollout(state, current, group, decisions.deployment)

    def run(self) -> list[SlotKey]:
        """Returns the slots that the group asks for."""
        keys = self._asked_slots()
        filled: list[Alloc] = []
        vacant: list[SlotKey] = []
        for key in keys:
            if live := self._settle(key):
                filled.append(live)
            else:
                vacant.append(key)
        fillable = [key for key in vacant if self._can_fill(key)]
        for key in fillable:
            refill(self.state, self.decisions, self.rollout, key)
        if self.current.job.type.per_node and not filled:
            self._ask_if_no_node_suits(keys)
        staying = self._leave_draining_nodes(filled)
        self._update(staying, fillable)
        # A system slot that is drained goes with its node. Any other is vacant from now on.
        fillable += [a.slot for a in filled if a.id in self.decisions.stops and not a.slot.node_id]
        self.decisions.slot_counts[self.group.name] = self._slot_counts(staying, vacant, fillable)
        return keys

    def _slot_counts(
        self, staying: list[Alloc], vacant: list[SlotKey], fillable: list[SlotKey]
    ) -> SlotCounts:
        keys = [alloc.slot for alloc in staying] + fillable
        empty_nodes = [self.state.nodes[key.node_id] for key in vacant if key.node_id]
        return SlotCounts(
            slots=sum(not key.canary for key in keys) - len(self.left_behind),
            away=[key for key in fillable + self.blocked if self._waits_for_a_node(key)],
            silent_nodes=sum(node.status is not NodeStatus.READY for node in empty_nodes),
            ineligible_nodes=len(self.left_behind),
        )

    def _ask_if_no_node_suits(self, keys: list[SlotKey]) -> None:
        """A want that names no node finds none, and so the operator is told what ruled each one out."""
        state, group = self.state, self.group
        if not (group.count and state.nodes):
            return
        if any(self.requirements.lack(state.nodes[key.node_id].info) is None for key in keys):
            return
        if not any(slot.finished_work for key, slot in state.slots.items() if key.group == group.name):
            key = SlotKey(state.job_id, group.name)
            self.decisions.wants.append(Want(key, self.current, group, "placed", "its slot is new"))

    def _waits_for_a_node(self, key: SlotKey) -> bool:
        if wait_after_restore(self.state, key, self.group):
            return True
        slot, copies = self.state.slots.get(key), self._copies(key).values()
        return any(
            blocks_from_afar(copy) or (copy.reach is Reach.UNKNOWN and slot and slot.holder == copy.id)
            for copy in copies
        )

    def _copies(self, key: SlotKey) -> Mapping[str, Alloc]:
        return self.state.copies.get(key, _NO_COPIES)

    def _asked_slots(self) -> list[SlotKey]:
        job, group = self.current.job, self.group
        if job.type.per_node:
            nodes = self.state.nodes if group.count else {}
            suitable = [id for id in sorted(nodes) if self.requirements.misfit(nodes[id].info) is None]
            return [SlotKey(job.id, group.name, node_id=node_id) for node_id in suitable]
        canaries = [SlotKey(job.id, group.name, index, canary=True) for index in range(self.rollout.canaries)]
        return [SlotKey(job.id, group.name, index) for index in range(group.count)] + canaries

    def _can_fill(self, key: SlotKey) -> bool:
        if not key.node_id:
            return True
        node = self.state.nodes[key.node_id]
        return node.takes_work and self.requirements.lack(node.info) is None

    def _settle(self, key: SlotKey) -> Alloc | None:
        """Stop every copy that has no claim to the slot, and return the live one that stays."""
        slot, copies = self.state.slots.get(key), self._copies(key)
        if slot is None and not copies:
            return None
        this_run = slot if slot and slot.run == self.current.run else None
        finished = this_run is not None and self.state.has_finished(this_run, self.current, self.group)
        claimants = []
        for copy in sorted(copies.values(), key=_age) if len(copies) > 1 else copies.values():
            if not copy.wanted:
                continue
            if copy.run != self.current.run:
                self.decisions.stop(copy, StopCause.NOT_NEEDED, "its job was stopped, and has been run again")
            elif finished:
                self.decisions.stop(copy, StopCause.NOT_NEEDED, "another copy finished the same work")
            elif key.canary and copy.deployment_id != self.rollout.deployment_id:
                self.decisions.stop(
                    copy, StopCause.NOT_NEEDED, "a newer deployment took the place of its own"
                )
            else:
                claimants.append(copy)
        live = self._choose(claimants, slot.holder if slot else "")

        for copy in copies.values():
            if copy.dead and not copy.finished and copy.reach is not Reach.LOST:
                holder = live or self.rollout.holder_of(key)
                if copy is not holder:
                    self.decisions.stop(copy, StopCause.REPLACED, "its slot has passed on")
        return live

    def _choose(self, claimants: list[Alloc], holder_id: str) -> Alloc | None:
        present = [copy for copy in claimants if copy.reach is not Reach.UNKNOWN]
        if not present:
            return None
        winner, reason = present[0], "it returned, and no other copy was running within reach"
        if len(present) > 1:
            winner, reason = self.picker.decide(present, self.decisions)
        # An older copy that is still away keeps its claim: its own return has yet to be judged.
        for copy in claimants:
            if copy.reach is Reach.UNKNOWN and _age(copy) > _age(winner):
                returned = f"{words.short(winner.id)}, which it replaced, returned while it was out of reach"
                self.decisions.stop(copy, StopCause.DUPLICATE, returned)
        if len(present) > 1 or winner.reach is Reach.RECONNECTING or winner.id != holder_id:
            self.decisions.keeps.append(Keeping(winner.id, reason))
        return winner

    def _leave_draining_nodes(self, filled: list[Alloc]) -> list[Alloc]:
        """Returns the copies that stay where they are for now."""
        state, job_type = self.state, self.current.job.type
        settled = sum(alloc.healthy is not None and not alloc.slot.canary for alloc in filled)
        may_move = (self.group.migrate or Migrate()).max_parallel - (self.group.count - settled)
        staying = []
        for alloc in filled:
            if (drain := state.nodes[alloc.node_id].drain) is None:
                staying.append(alloc)
                continue
            if job_type.per_node:
                leaves = drain.system_jobs_leave and not drain.spec.ignore_system_jobs
            elif alloc.slot.canary or 0 < drain.force_at_ns <= state.now_ns:
                leaves = True
            else:
                leaves = not job_type.finishes and may_move > 0
                may_move -= leaves
                if not leaves:
                    waits_for = (
                        "it to finish" if job_type.finishes else "the group's other copies to be healthy"
                    )
                    self.decisions.waits.append(
                        Wait(alloc.slot, f"a drain waits for {waits_for}", drain.force_at_ns)
                    )
                    if drain.force_at_ns:
                        self.decisions.wake_at(drain.force_at_ns, Trigger.NODE_DRAIN)
            if not leaves:
                staying.append(alloc)
                continue
            self.decisions.stop(alloc, StopCause.MIGRATED, f"node {alloc.node_name} is draining")
            if not job_type.per_node:
                refill(state, self.decisions, self.rollout, alloc.slot, holder=alloc)
        return staying

    def _update_in_place(self, alloc: Alloc) -> bool:
        """Whether it can stay as it is, and where it is, beside the copies that are up to date."""
        node = self.state.nodes[alloc.node_id].info
        if self.state.work_of(alloc) != self.work or self.requirements.misfit(node):
            return False
        if self.distinct:
            if self.job_copies.up_to_date.clash(self.distinct, node):
                return False
            self.job_copies.up_to_date.add(self.group.name, node, 1)
        self.decisions.updates.append(InPlaceUpdate(alloc.id, self.rollout.deployment_id))
        return True

    def _outdated(self, staying: list[Alloc]) -> list[Alloc]:
        """Updates what it can in place, and returns the copies that are free to be replaced."""
        outdated = []
        for alloc in staying:
            if alloc.version_index == self.current.index or self._update_in_place(alloc):
                continue
            if not self._can_fill(alloc.slot):
                self.left_behind.append(alloc.slot)
                reason = f"its update waits until node {alloc.node_name} can take new work"
                self.decisions.waits.append(Wait(alloc.slot, reason))
            elif wait := (
                wait_by_slot_rule(self.state, alloc.slot, apart_from=alloc.id)
                or wait_after_restore(self.state, alloc.slot, self.group)
            ):
                self.blocked.append(alloc.slot)
                self.decisions.waits.append(wait)
            else:
                outdated.append(alloc)
        return outdated

    def _update(self, staying: list[Alloc], vacant: list[SlotKey]) -> None:
        rollout = self.rollout
        if rollout.halted:
            halt = "is paused" if rollout.paused else "has failed, so the job needs a new version"
            reason = f"it is not updated: the deployment {halt}"
            behind = (alloc for alloc in staying if alloc.version_index != self.current.index)
            self.decisions.waits += [Wait(alloc.slot, reason) for alloc in behind]
            return
        if not (outdated := self._outdated(staying)):
            return
        allowed = rollout.replacements_allowed(staying, vacant)
        # Replacing a copy that does not run costs no availability, so those go first.
        outdated.sort(key=lambda alloc: alloc.observed.phase is Phase.RUNNING)
        version = self.current.version
        self.decisions.may_displace[self.group.name] = allowed
        # A system copy's successor must fit its very node. Where it does not, the next node takes its turn.
        for alloc in outdated if allowed and self.current.job.type.per_node else outdated[:allowed]:
            self.decisions.wants.append(
                Want(
                    alloc.slot,
                    self.current,
                    self.group,
                    "update",
                    f"it updates {words.short(alloc.id)}",
                    previous=alloc,
                    canary=rollout.awaits_promotion,
                    deployment_id=rollout.deployment_id,
                    displaces=Stop(StopCause.UPDATED, f"job version {version} cannot be applied in place"),
                )
            )
        gate = "the canaries to be promoted" if rollout.awaits_promotion else "updated copies to be healthy"
        self.decisions.waits += [
            Wait(alloc.slot, f"its update waits for {gate}") for alloc in outdated[allowed:]
        ]
