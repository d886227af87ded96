"""The nodes that a system job skips, and why."""

import random
from dataclasses import dataclass

from fsm import words
from fsm.records.alloc import SlotKey
from fsm.records.job import Group, JobVersion
from fsm.records.node import Node, NodeStatus
from fsm.store import Store
from scheduler.feasibility.requirements import ELSEWHERE, Requirements
from scheduler.job_state import JobState
from scheduler.planning.placement import Placer
from scheduler.planning.planner import standing_copies
from scheduler.planning.preemption import Preemptor, may_preempt
from scheduler.reconciler.decisions import Decisions, Want
from scheduler.steps import Steps

_NODES_NAMED = 10
_MAX_WARNINGS = 20


@dataclass(frozen=True)
class Skipped:
    group: str
    reason: str
    # Sorted.
    node_names: list[str]

    def describe(self, most: int) -> str:
        return f"skips {words.some(self.node_names, most)}: {self.reason}"


def skipped_nodes(store: Store, state: JobState) -> Steps[list[Skipped]]:
    """Those that do not have the current version's work, and would not be given it now."""
    current = state.current
    if current is None or current.stopped or not current.job.type.per_node:
        return []
    placer = Placer(store, state, (yield from standing_copies(state, Decisions())), random.Random(0))
    preemptor = Preemptor(store, placer) if may_preempt(store, current.job) else None
    skipped = []
    for group in current.job.task_groups:
        requirements, by_reason = Requirements(current.job, group), dict[str, list[str]]()
        for node in state.nodes.values() if group.count else ():
            misfit = requirements.misfit(node.info)
            if reason := _misfit_in_words(misfit) or _obstacle(
                state, placer, preemptor, current, group, node
            ):
                by_reason.setdefault(reason, []).append(node.info.name)
            yield
        skipped += [Skipped(group.name, reason, sorted(names)) for reason, names in sorted(by_reason.items())]
    return skipped


def as_warnings(skipped: list[Skipped]) -> tuple[str, ...]:
    """Without the nodes of other datacenters and pools, which were never candidates."""
    meant = [each for each in skipped if each.reason != _misfit_in_words(ELSEWHERE)]
    warnings = [f'group "{each.group}" {each.describe(_NODES_NAMED)}' for each in meant[:_MAX_WARNINGS]]
    return (*warnings, *["more nodes are skipped: see `job explain`"] * (len(meant) > _MAX_WARNINGS))


def _misfit_in_words(misfit: str | None) -> str:
    if misfit == ELSEWHERE:
        return "in another datacenter or node pool"
    return f"the constraint {misfit} is not met" if misfit else ""


def _obstacle(
    state: JobState,
    placer: Placer,
    preemptor: Preemptor | None,
    current: JobVersion,
    group: Group,
    node: Node,
) -> str:
    key = SlotKey(state.job_id, group.name, node_id=node.id)
    slot = state.slots.get(key)
    if slot and slot.run == current.run and state.has_finished(slot, current, group):
        return ""
    copy = next((copy for copy in state.copies.get(key, {}).values() if copy.wanted), None)
    if copy and state.work_of(copy) == state.work(current, group):
        return ""
    if node.status is not NodeStatus.READY:
        return "out of reach for now"
    if not node.eligible:
        return "draining" if node.drain else "ineligible"
    want = Want(key, current, group, "placed", "")
    why = placer.take_room(want, node.info, instead_of=copy)
    return "" if why and not copy and preemptor and preemptor.find(want) else why
