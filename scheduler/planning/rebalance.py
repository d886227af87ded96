"""`job rebalance`: which of a service's copies would be placed better elsewhere today.

A copy moves only to a node that its group prefers: by its spreads, its affinities, and its wish to keep
copies apart. Tighter packing helps to choose among such nodes, but is no reason to restart anything.
"""

import random
from collections.abc import Collection
from dataclasses import dataclass, field

from fsm.commands import MoveAllocs
from fsm.records.alloc import Alloc
from fsm.records.job import Group, JobVersion
from fsm.store import Store
from scheduler.job_state import JobState, gather, gather_site, sites_of
from scheduler.planning.placement import Placer
from scheduler.planning.planner import standing_copies
from scheduler.reconciler.condition import Condition, condition_of
from scheduler.reconciler.decisions import Decisions, Want
from scheduler.reconciler.moves import must_stop_first
from scheduler.steps import Steps

# They are recorded in one log entry.
MAX_MOVES = 1_000


@dataclass(frozen=True)
class Move:
    alloc: Alloc
    node_id: str
    node_name: str
    stops_first: bool


@dataclass
class Rebalance:
    moves: list[Move] = field(default_factory=list)
    # What was left as it is, and why. Each is there once.
    notes: dict[str, None] = field(default_factory=dict)

    def command(self, current: JobVersion) -> MoveAllocs:
        return MoveAllocs(current.job.id, current.index, {move.alloc.id: move.node_id for move in self.moves})


def plan_rebalance(
    store: Store, current: JobVersion, named: Collection[str], now_ns: int
) -> Steps[Rebalance]:
    """With no groups named, of all those that can start a copy before they stop one."""
    wide, rebalance = (yield from gather(store, current.job.id, now_ns)), Rebalance()
    yield from _rebalance(store, wide, current, named, rebalance)
    for site in sites_of(store, current.job.id) if current.job.per_site else ():
        yield from _rebalance(store, gather_site(store, wide, site), current, named, rebalance)
    return rebalance


def _rebalance(
    store: Store, state: JobState, current: JobVersion, named: Collection[str], rebalance: Rebalance
) -> Steps[None]:
    neighbours = yield from standing_copies(state, Decisions())
    placer, deployment = Placer(store, state, neighbours, random.Random(state.index)), state.deployment
    for group in filter(state.holds_group, current.job.task_groups):
        if named and group.name not in named:
            continue
        copies = [
            a for key in sorted(state.keys_of(group.name)) for a in state.copies[key].values() if a.live
        ]
        if deployment and deployment.active and group.name in deployment.groups:
            rebalance.notes[f'group "{group.name}" is left as it is until its deployment has ended'] = None
        elif any(alloc.move_to or alloc.slot.surge or alloc.prepare_only for alloc in copies):
            rebalance.notes[f'group "{group.name}" is left as it is until its present moves have ended'] = (
                None
            )
        else:
            for alloc in copies:
                _consider(state, placer, rebalance, alloc, group, by_name=bool(named))
                yield from placer.steps()


def _consider(
    state: JobState, placer: Placer, rebalance: Rebalance, alloc: Alloc, latest: Group, *, by_name: bool
) -> None:
    if alloc.slot.is_extra or state.nodes[alloc.node_id].drain:
        return
    group = state.group_of(alloc)
    want = Want(alloc.slot, state.versions[alloc.version_index], group, "move", "")
    if (node := placer.find_better(alloc, want)) is None:
        return
    # A failed update leaves copies of an earlier version, whose moves keep to the rules of both.
    stops_first = must_stop_first(alloc, group) or must_stop_first(alloc, latest)
    if why := _why_it_stays(state, alloc, group, must_be_named=stops_first and not by_name):
        rebalance.notes[why] = None
    elif len(rebalance.moves) >= MAX_MOVES:
        rebalance.notes[f"one rebalance moves {MAX_MOVES:,} copies at most: run it again for the rest"] = None
    else:
        placer.count_move(alloc, node)
        rebalance.moves.append(Move(alloc, node.id, node.name, stops_first))


def _why_it_stays(state: JobState, alloc: Alloc, group: Group, *, must_be_named: bool) -> str:
    if must_be_named:
        kind = "have sticky disks" if group.ephemeral_disk.is_kept else "may not run beside their successors"
        return f'group "{group.name}" has copies that {kind}, and so stop first: name the group to move them'
    if group.migrate and not group.migrate.max_parallel:
        return f'group "{group.name}" has max_parallel = 0 in its `migrate` block, so nothing moves'
    if condition_of(state, alloc) < Condition.STARTING:
        return f'group "{group.name}" has broken copies, which are left where they are'
    return ""
