"""Reconciling one group.

Each slot is first *settled*, which leaves it at most one live copy, and counted in the availability budget.
A vacant one is refilled. Only then, with the budget known, are copies moved and updated.
"""

from collections import Counter
from collections.abc import Mapping

from msgspec.structs import replace

from fsm import words
from fsm.plan import Keeping
from fsm.records.alloc import Alloc, Reach, SlotKey, StopCause
from fsm.records.evaluation import Trigger
from fsm.records.node import NodeStatus
from fsm.rules import blocks_from_afar
from scheduler.feasibility.copy_counts import JobCopies
from scheduler.job_state import JobState, age
from scheduler.reconciler.budget import Budget, Share
from scheduler.reconciler.condition import Condition
from scheduler.reconciler.decisions import Decisions, SlotCounts, Want
from scheduler.reconciler.moves import Moves
from scheduler.reconciler.preparations import Preparations
from scheduler.reconciler.reconnect import SurvivorPicker
from scheduler.reconciler.refill import refill, wait_after_restore
from scheduler.reconciler.rollout import Rollout
from scheduler.reconciler.slots import asked_slots
from scheduler.reconciler.updates import Updates
from scheduler.steps import Steps

_NO_COPIES: Mapping[str, Alloc] = {}


class GroupReconciler:
    def __init__(self, state: JobState, decisions: Decisions, rollout: Rollout, copies: JobCopies) -> None:
        self._state, self._decisions, self._rollout = state, decisions, rollout
        self._budget = Budget(state)
        self._preparations = Preparations(state, decisions, rollout)
        self._moves = Moves(state, decisions, rollout, self._budget, self._preparations)
        self._updates = Updates(state, decisions, rollout, self._budget, copies, self._preparations)
        self._picker = SurvivorPicker(state, rollout, self._budget, copies, self._updates.max_parallel)
        self._surging = {key.main for key in state.keys_of(rollout.group.name) if key.surge}
        self._filled: list[Alloc] = []
        # What the deployment is held to: see `SlotCounts`.
        self._slots = 0
        self._away: list[SlotKey] = []
        self._nodes: Counter[str] = Counter()

    def run(self) -> Steps[list[SlotKey]]:
        """Returns the slots that the group asks for."""
        rollout, job = self._rollout, self._rollout.current.job
        keys = yield from asked_slots(self._state, rollout, self._budget)
        if not job.type.per_node:
            keys += [SlotKey(job.id, rollout.group.name, i, canary=True) for i in range(rollout.canaries)]
        yield from self._settle_all(keys)
        if job.type.per_node:
            self._decisions.next_in_line[rollout.group.name] = self._updates.pass_over
            self._ask_if_no_node_suits(keys)
        yield from self._move_and_update()
        self._decisions.slot_counts[rollout.group.name] = self._slot_counts()
        return keys + self._moves.surge_slots + self._preparations.settle(keys)

    def _settle_all(self, keys: list[SlotKey]) -> Steps[None]:
        duplicated: list[tuple[SlotKey, list[Alloc]]] = []
        for key in keys:
            if holder := self._sole_holder(key):
                self._filled.append(holder)
                self._count(holder)
                yield
                continue
            claimants = self._claimants(key)
            present = [copy for copy in claimants if copy.reach is not Reach.UNKNOWN]
            if len(present) > 1:
                # Choosing between them may need the budget, so it waits until every slot is counted.
                self._count(max(present, key=self._budget.condition))
                duplicated.append((key, claimants))
            elif live := self._settle(key, claimants):
                self._count(live)
            else:
                self._refill(key)
            if not key.canary:
                self._count_silent_copies(key)
            yield
        for key, claimants in duplicated:
            self._settle(key, claimants)
            yield

    def _sole_holder(self, key: SlotKey) -> Alloc | None:
        """Of a slot that has nothing to settle, as most have not."""
        if len(copies := self._copies(key)) != 1 or key.site or key.canary or self._surging:
            return None
        slot = self._state.slots.get(key)
        holder = copies.get(slot.holder) if slot and not slot.finished_work else None
        return holder if holder and holder.live and holder.run == self._rollout.current.run else None

    def _count(self, alloc: Alloc) -> None:
        key = alloc.slot
        # A broken system copy that cannot be replaced would hold every other node back for good.
        if not key.canary and self._rollout.can_fill(key):
            self._budget.count_copy(alloc)
        self._updates.count_holder(alloc)
        self._slots += not key.canary

    def _copies(self, key: SlotKey) -> Mapping[str, Alloc]:
        return self._state.copies.get(key, _NO_COPIES)

    def _claimants(self, key: SlotKey) -> list[Alloc]:
        """Stops every copy that has no claim to the slot, and returns the others, oldest first."""
        if not (copies := self._copies(key)):
            return []
        state, rollout, slot = self._state, self._rollout, self._state.slots.get(key)
        this_run = slot if slot and slot.run == rollout.current.run else None
        finished = this_run is not None and state.has_finished(this_run, rollout.current, rollout.group)
        claimants = []
        for copy in sorted(copies.values(), key=age) if len(copies) > 1 else copies.values():
            if not copy.wanted:
                continue
            if copy.run != rollout.current.run:
                why = "its job was stopped, and has been run again"
            elif key.site and copy.node_id not in state.node_ids:
                why = f"node {copy.node_name} has left site {key.site}"
            elif finished:
                why = "another copy finished the same work"
            elif key.canary and copy.deployment_id != rollout.deployment_id:
                why = "a newer deployment took the place of its own"
            else:
                claimants.append(copy)
                continue
            self._decisions.stop(copy, StopCause.NOT_NEEDED, why)
        return claimants

    def _settle(self, key: SlotKey, claimants: list[Alloc]) -> Alloc | None:
        """Returns the live copy that holds the slot from now on."""
        live = self._survivor(key, claimants)
        if self._surging and key in self._surging:
            surge_key = replace(key, surge=True)
            successor = self._survivor(surge_key, self._claimants(surge_key))
            if self._moves.follow_surge(key, live, successor) and successor:
                # It is moved or updated like any other copy once the slot is its own.
                return replace(successor, slot=key)
        if live:
            self._filled.append(live)
        return live

    def _survivor(self, key: SlotKey, claimants: list[Alloc]) -> Alloc | None:
        live = self._choose(key, claimants) if claimants else None
        for copy in self._copies(key).values():
            if copy is not live and copy.dead and not copy.finished and copy.reach is not Reach.LOST:
                holder = live or self._rollout.holder_of(key)
                if copy is not holder:
                    self._decisions.stop(copy, StopCause.REPLACED, "its slot has passed on")
        return live

    def _choose(self, key: SlotKey, claimants: list[Alloc]) -> Alloc | None:
        present = [copy for copy in claimants if copy.reach is not Reach.UNKNOWN]
        if not present:
            return None
        winner, reason = present[0], "it returned, and no other copy was running within reach"
        if len(present) > 1:
            winner, reason = self._picker.decide(present, self._decisions)
        # An older copy that is still away keeps its claim: its own return has yet to be judged.
        for copy in claimants:
            if copy.reach is Reach.UNKNOWN and age(copy) > age(winner):
                returned = f"{words.short(winner.id)}, which it replaced, returned while it was out of reach"
                self._decisions.stop(copy, StopCause.DUPLICATE, returned)
        slot = self._state.slots.get(key)
        if len(present) > 1 or winner.reach is Reach.RECONNECTING or not slot or winner.id != slot.holder:
            self._decisions.keeps.append(Keeping(winner.id, reason))
        return winner

    def _refill(self, key: SlotKey) -> None:
        rollout, holder = self._rollout, self._rollout.holder_of(key)
        if not rollout.can_fill(key):
            self._count_absent_node(key, holder)
            return
        want = refill(self._state, self._decisions, rollout, key)
        self._slots += not key.canary
        if waits_for_a_node := self._waits_for_a_node(key):
            self._away.append(key)
        if holder:
            self._updates.count_holder(holder)
        if key.canary or (holder and self._works_out_of_reach(holder)):
            return
        # A system job runs wherever it fits, so a node that turns out to be full is no gap.
        planned = want is not None and bool(key.node_id)
        self._budget.count_gap(Share(key, "has no copy", waits_for_a_node, planned))

    def _works_out_of_reach(self, holder: Alloc) -> bool:
        """To a group that says it rides out cuts, a copy that worked is taken to work still."""
        policy = self._rollout.group.disconnect
        away = holder.wanted and holder.reach is Reach.UNKNOWN and not holder.lease_ns
        return (
            away
            and bool(policy.lost_after_ns or not policy.replace)
            and self._budget.condition(holder) is Condition.WORKING
        )

    def _count_silent_copies(self, key: SlotKey) -> None:
        rollout = self._rollout
        for copy in self._copies(key).values():
            if rollout.active and copy.deployment_id and copy.reach is not Reach.REACHABLE:
                # Whether it counts against its version goes by its node's eligibility.
                self._decisions.watches_copies = True
            if rollout.fell_silent(copy):
                is_holder = copy is rollout.holder_of(key)
                # Once its slot has another copy, it counts only against the version that it took.
                if (blamed := rollout.may_have_silenced(copy)) or is_holder:
                    self._budget.count_silent_copy(copy, is_holder=is_holder, waits_for_a_node=not blamed)

    def _waits_for_a_node(self, key: SlotKey) -> bool:
        if wait_after_restore(self._state, key, self._rollout.group):
            return True
        if key not in self._state.copies:
            return False
        slot = self._state.slots.get(key)
        return any(
            blocks_from_afar(copy) or (copy.reach is Reach.UNKNOWN and slot and slot.holder == copy.id)
            for copy in self._copies(key).values()
        ) and not self._rollout.may_have_silenced(self._rollout.holder_of(key))

    def _count_absent_node(self, key: SlotKey, holder: Alloc | None) -> None:
        if (node := self._state.nodes[key.node_id]).status is NodeStatus.READY:
            self._nodes["skipped"] += 1
            self._nodes["ineligible"] += not node.eligible
        elif self._rollout.may_have_silenced(holder):
            self._slots += 1
        elif holder and holder.deployment_id == self._rollout.deployment_id and holder.healthy:
            self._nodes["reached"] += 1
        else:
            self._nodes["silent"] += 1

    def _ask_if_no_node_suits(self, keys: list[SlotKey]) -> None:
        """A want that names no node finds none, and so the operator is told what ruled each one out."""
        state, rollout, group = self._state, self._rollout, self._rollout.group
        if self._filled or not (group.count and state.nodes):
            return
        if any(rollout.requirements.lack(state.nodes[key.node_id].info) is None for key in keys):
            return
        slots = (state.slots.get(key) for key in state.keys_of(group.name))
        if not any(slot and slot.finished_work for slot in slots):
            key = SlotKey(state.job_id, group.name)
            self._decisions.wants.append(Want(key, rollout.current, group, "placed", "its slot is new"))

    def _move_and_update(self) -> Steps[None]:
        for alloc in self._filled:
            self._moves.consider(alloc)
            yield
        yield from self._moves.move_in_turn()
        for alloc in self._filled:
            if alloc.id not in self._decisions.stops:
                self._updates.consider(alloc, is_moving=alloc.slot in self._moves.under_way)
            elif alloc.slot.node_id:
                # A system slot that is drained goes with its node.
                self._slots -= 1
                self._nodes.update(("skipped", "ineligible"))
            elif self._waits_for_a_node(alloc.slot):
                self._away.append(alloc.slot)
            yield
        yield from self._updates.replace_outdated()
        if self._decisions.watches_copies and self._budget.grows_at_ns:
            self._decisions.wake_at(self._budget.grows_at_ns, Trigger.DEPLOYMENT)

    def _slot_counts(self) -> SlotCounts:
        updates = self._updates
        away = self._away + [key for key in updates.blocked if self._waits_for_a_node(key)]
        if self._budget.waits_only_for_nodes(updates.max_parallel):
            away += updates.waiting
        return SlotCounts(
            slots=self._slots - len(updates.left_behind),
            away=away,
            silent_nodes=self._nodes["silent"],
            ineligible_nodes=len(updates.left_behind),
            reached_nodes=self._nodes["reached"],
            skipped_nodes=self._nodes["skipped"],
            empty_ineligible_nodes=self._nodes["ineligible"],
        )
