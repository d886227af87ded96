"""Jobs with offline timers: placing the timers, and stopping the runs that they have launched.

A timer reserves a run's room and ports, and keeps its downloads and variables on the node. A sysbatch job has
one on each node. A per-site job has several for each of a site's copies, ranked, and the siblings choose.
"""

import itertools
import zlib
from collections import defaultdict, deque

from msgspec.structs import replace

from fsm import words
from fsm.records.alloc import MAX_STANDBYS, Alloc, SlotKey, Stop, StopCause
from fsm.records.evaluation import Trigger
from fsm.records.job import Group, JobVersion
from fsm.records.node import Node, NodeStatus
from scheduler.feasibility import constraints
from scheduler.feasibility.requirements import Requirements
from scheduler.job_state import JobState
from scheduler.reconciler.decisions import Decisions, Wait, Want
from scheduler.reconciler.preparations import describe
from scheduler.steps import Steps

TIMERS_A_SITE = 1 + MAX_STANDBYS


def reconcile_timers(state: JobState, decisions: Decisions, current: JobVersion) -> Steps[set[SlotKey]]:
    """Returns the slots that it asks for."""
    asked: set[SlotKey] = set()
    for group in current.job.task_groups:
        asked.update((yield from _Timers(state, decisions, current, group).run()))
    # Each of a site's copies gets its first timer before any gets a second.
    decisions.wants.sort(key=lambda want: want.key.timer)
    return asked


def reconcile_runs(state: JobState, decisions: Decisions) -> Steps[set[SlotKey]]:
    """Of a child that timers have launched. Only a drain stops a run, and nothing replaces one."""
    for alloc in state.allocs.values():
        drain = node.drain if alloc.wanted and (node := state.nodes.get(alloc.node_id)) else None
        if drain and alloc.slot.node_id:
            is_due = drain.system_jobs_leave and not drain.spec.ignore_system_jobs
        else:
            is_due = drain is not None and 0 < drain.force_at_ns <= state.now_ns
        if is_due:
            decisions.stop(alloc, StopCause.MIGRATED, f"node {alloc.node_name} is draining")
        elif drain and drain.force_at_ns > state.now_ns:
            decisions.wake_at(drain.force_at_ns, Trigger.NODE_DRAIN)
        yield
    return set(state.copies)


class _Timers:
    """Of one group."""

    def __init__(self, state: JobState, decisions: Decisions, current: JobVersion, group: Group) -> None:
        self._state, self._decisions, self._current, self._group = state, decisions, current, group
        self._needs = Requirements(current.job, group)
        self._asked: list[SlotKey] = []
        # By place and index: the timers that stay, and the nodes that are next if one has no room.
        self._kept: dict[tuple[str, int], list[SlotKey]] = defaultdict(list)
        self._spare: dict[tuple[str, int], deque[Node]] = {}

    def run(self) -> Steps[list[SlotKey]]:
        state = self._state
        self._decisions.next_in_line[self._group.name] = self._pass_over
        for key in sorted(key for key in state.keys_of(self._group.name) if key.timer and not key.prepared):
            if (timer := self._holder(key)) and self._stays(timer):
                self._kept[self._place_of(state.nodes[key.node_id]), key.index].append(key)
                self._asked.append(key)
                self._update(timer)
            yield
        places: dict[str, list[Node]] = defaultdict(list)
        for node in (state.nodes[node_id] for node_id in state.node_ids):
            if node.takes_work and self._suits(node):
                places[self._place_of(node)].append(node)
            yield
        for (place, nodes), index in itertools.product(places.items(), range(self._group.count)):
            self._fill(place, index, nodes)
            yield
        return self._asked

    def _place_of(self, node: Node) -> str:
        """Where each period runs once."""
        return node.info.site if self._group.per_site else node.id

    def _suits(self, node: Node) -> bool:
        return bool(self._place_of(node)) and self._needs.misfit(node.info) is None

    def _holder(self, key: SlotKey) -> Alloc | None:
        slot = self._state.slots.get(key)
        return alloc if slot and (alloc := self._state.allocs[slot.holder]).wanted else None

    def _stays(self, timer: Alloc) -> bool:
        node, cause = self._state.nodes.get(timer.node_id), StopCause.NOT_NEEDED
        if timer.run != self._current.run:
            why = "its job was stopped, and has been run again"
        elif timer.slot.index >= self._group.count:
            why = f"its group's count is now {self._group.count}"
        elif node is None or not self._suits(node):
            why = "its node no longer meets the job's constraints"
        elif node.drain and (self._group.per_site or not node.drain.spec.ignore_system_jobs):
            cause, why = StopCause.MIGRATED, f"node {timer.node_name} is draining"
        else:
            return True
        self._decisions.stop(timer, cause, why)
        return False

    def _update(self, timer: Alloc) -> None:
        """It launches the version that it has until the node has the new one, with its downloads."""
        decisions, beside = self._decisions, replace(timer.slot, prepared=1)
        if timer.version_index == self._current.index:
            return
        successor, node = self._holder(beside), self._state.nodes[timer.node_id]
        if successor and successor.version_index != self._current.index:
            decisions.stop(successor, StopCause.NOT_NEEDED, "its job has a newer version")
            successor = None
        self._asked += [beside] if successor else []
        if not node.takes_work:
            until = "can take new work" if node.status is NodeStatus.READY else "returns"
            reason = f"the timer on {node.info.name} keeps job version {timer.job_version} until it {until}"
            decisions.waits.append(Wait(timer.slot, reason))
        elif successor and not successor.observed.prepared:
            decisions.watches_copies = True
            decisions.waits.append(Wait(timer.slot, f"its update waits for {describe(successor)}"))
        elif successor:
            want = self._want(timer.slot, f"it updates the timer {words.short(timer.id)}", timer)
            want.displaces = Stop(StopCause.UPDATED, f"its job has version {self._current.version}")
            decisions.prepared[timer.slot] = successor
            decisions.wants.append(want)
        else:
            reason = f"it gets ready while {words.short(timer.id)} launches the earlier version"
            want = self._want(beside, reason, timer)
            want.unprepared, decisions.watches_copies = lambda: None, True
            self._asked.append(beside)
            decisions.wants.append(want)

    def _fill(self, place: str, index: int, nodes: list[Node]) -> None:
        kept = self._kept[place, index]
        spare = self._spare[place, index] = deque(
            node for node in self._by_preference(nodes, index) if all(key.node_id != node.id for key in kept)
        )
        free_ranks = (rank for rank in itertools.count(1) if all(key.timer != rank for key in kept))
        for rank in itertools.islice(free_ranks, min(len(spare), max(0, TIMERS_A_SITE - len(kept)))):
            self._decisions.wants.append(self._new_timer(spare.popleft(), index, rank))

    def _by_preference(self, nodes: list[Node], index: int) -> list[Node]:
        """Each index and each job begins at another node, so that no one machine gets all the runs."""
        if len(nodes) == 1:
            return nodes
        job, group = self._current.job, self._group
        start = (zlib.crc32(job.id.encode()) + index) % len(nodes)
        affinities = job.affinities + group.affinities + tuple(a for t in group.tasks for a in t.affinities)

        def objection(node: Node) -> tuple[bool, int]:
            met = sum(each.weight for each in affinities if constraints.holds(each, node.info))
            return self._needs.lack(node.info) is not None, -met

        return sorted(nodes[start:] + nodes[:start], key=objection)

    def _pass_over(self, want: Want) -> Want | None:
        spare = self._spare.get((self._place_of(self._state.nodes[want.key.node_id]), want.key.index))
        if not spare or want.previous:
            return None
        return self._new_timer(spare.popleft(), want.key.index, want.key.timer)

    def _new_timer(self, node: Node, index: int, rank: int) -> Want:
        key = SlotKey(self._state.job_id, self._group.name, index, node.id, timer=rank)
        self._asked.append(key)
        for earlier in self._state.copies.get(key, {}).values():
            if earlier.dead:
                self._decisions.stop(earlier, StopCause.REPLACED, "its slot has passed on")
        return self._want(key, "it is a timer, from which its node launches each period")

    def _want(self, key: SlotKey, reason: str, previous: Alloc | None = None) -> Want:
        return Want(key, self._current, self._group, "timer", reason, previous)
