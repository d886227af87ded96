"""Choosing a node and ports for each wanted allocation."""

import itertools
import random
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from fsm.records.alloc import Alloc, AssignedPort, SlotKey
from fsm.records.evaluation import Shortfall
from fsm.records.job import Group, Job, Port
from fsm.records.node import NodeInfo, Room
from fsm.records.room import room_for
from fsm.rules import exhausted_dimension
from fsm.store import Store, Usage
from scheduler.feasibility import constraints
from scheduler.feasibility.copy_counts import CopyCounts, distinct_constraints
from scheduler.feasibility.requirements import ELSEWHERE, Requirements, ports_of
from scheduler.job_state import JobState
from scheduler.reconciler.decisions import Want
from scheduler.reconciler.preparations import PREPARE_LEVEL
from scheduler.steps import Steps

# Every node of a small cluster is scored. In a larger one the best of a few is nearly as good,
# and keeps the cost of a placement the same at any size.
_SMALL_CLUSTER = 32
_SAMPLE = 8
_SAMPLE_FOR_SPREAD = 100
# Once a group has suited this many nodes and no other, only the best of each sample is checked.
_SUITED_TO_TRUST = 32
# Looking at this many takes about as long as dealing with a slot.
_NODES_PER_STEP = 4
# A smaller gain than this is rounding.
_WORTH_A_MOVE = 1e-9


class Spot(NamedTuple):
    node: NodeInfo
    room: Room
    ports: tuple[AssignedPort, ...]
    score: float


# A node that has the room, and how full that would leave it, from 0 to 1.
_Candidate = tuple[NodeInfo, float]


class _Ask:
    """What one version of one group asks of a node, and what has been learned of the nodes so far."""

    def __init__(self, job: Job, group: Group) -> None:
        self.group, self.ports = group, ports_of(group)
        # What it takes of every node, unless it asks for cores.
        self.same_room = None if any(task.resources.cores for task in group.tasks) else room_for(group)
        self.requirements = Requirements(job, group)
        self.distinct = distinct_constraints(job, group)
        self.spreads = job.spreads + group.spreads
        self.affinities = (
            job.affinities + group.affinities + tuple(a for t in group.tasks for a in t.affinities)
        )
        # Node id to why the group can never go there ("" if it can), and to the node's affinity score.
        self.unsuitable: dict[str, str] = {}
        self.suits_all_so_far = True
        self.affinity: dict[str, float] = {}
        self.favourites: list[str] | None = None
        self.exhausted: dict[str, str] = {}

    def room_on(self, node: NodeInfo) -> Room:
        return self.same_room or room_for(self.group, node.core_mhz)


class Placer:
    """One plan's view of the nodes, with the plan's own stops and placements counted in."""

    def __init__(self, store: Store, state: JobState, neighbours: CopyCounts, rng: random.Random) -> None:
        self._store, self._neighbours, self._rng = store, neighbours, rng
        self._nodes, self._node_ids, self._site = state.nodes, state.node_ids, state.site.name
        self._spreads = store.cluster.scheduler.spreads
        self._cursor = rng.randrange(len(self._node_ids) or 1)
        self._usage: dict[str, Usage] = {}
        # By slot and node. A standby is of no use beside its holder, or beside another.
        self._members: Counter[tuple[SlotKey, str]] = Counter(
            (alloc.slot.main, alloc.node_id)
            for alloc in (state.allocs.values() if self._site else ())
            if alloc.wanted
        )
        self._parent_id = state.current.job.parent_id if state.current else ""
        self._has_timers = self._parent_id in store.allocs_by_job
        # A lease expires before its node is judged silent. Such nodes are left out of every sample.
        fenced_off = store.fenced_off_by_node
        ids = (id for id in self._node_ids if id in fenced_off) if self._site else sorted(fenced_off)
        self._unheard = {id: None for id in ids if id in self._nodes and self._nodes[id].takes_work}
        self._asks: dict[tuple[int, str], _Ask] = {}
        # How many nodes have been looked at, which is what bounds a plan's cost.
        self.effort = self._effort_in_steps = 0

    def steps(self) -> Steps[None]:
        """One, and more for the nodes that have been looked at since the last call."""
        due = (self.effort - self._effort_in_steps) // _NODES_PER_STEP
        self._effort_in_steps += due * _NODES_PER_STEP
        for _ in range(1 + due):
            yield

    def count(self, alloc: Alloc, sign: int, *, as_neighbour: bool = True) -> None:
        if (node := self._nodes.get(alloc.node_id)) is None:
            return
        self._own_usage(node.id).add(alloc, sign)
        for run in self._store.allocs_by_node[node.id].values() if alloc.slot.timer else ():
            if run.timer_id == alloc.id and run.in_timers_room and run.wanted:
                # It outlasts its timer's reservation, and then takes room of its own.
                self._usage[node.id].add(replace(run, in_timers_room=False), -sign)
        if self._site:
            self._members[alloc.slot.main, node.id] += sign
        if as_neighbour and not (alloc.slot.standby or alloc.slot.timer):
            self._neighbours.add(alloc.slot.group, node.info, sign)
        for ask in self._asks.values() if sign < 0 else ():
            ask.exhausted.pop(node.id, None)

    def find_instead_of(
        self, leaving: Alloc | None, want: Want, only: str = "", min_level: int = 1
    ) -> Spot | None:
        """As if the copy that is leaving had gone."""
        if leaving is None:
            return self.find(want, only, min_level)
        self.count(leaving, -1)
        spot = self.find(want, only, min_level)
        self.count(leaving, 1)
        return spot

    def find(self, want: Want, only: str = "", min_level: int = 1) -> Spot | None:
        ask = self._ask(want)
        candidates: list[_Candidate] = []
        if node_id := only or want.key.node_id or want.target:
            candidates = list(self._fitting(ask, [node_id]))
        if not (candidates or only or want.key.node_id or (want.target and want.moves)):
            trusts = ask.suits_all_so_far and len(ask.unsuitable) >= _SUITED_TO_TRUST
            candidates = self._sample(ask, trusts=trusts) or self._last_resorts(ask, want)
        if want.group.fails_over:
            candidates = [each for each in candidates if self._members[want.key.main, each[0].id] <= 0]
        if min_level > 1:
            candidates = [each for each in candidates if each[0].level >= min_level]
        if want.key.prepared:
            # An older agent cannot prepare a copy.
            candidates = [each for each in candidates if each[0].level >= PREPARE_LEVEL] or candidates
        if not candidates:
            return None
        scores = self._scores(ask, candidates, [attempt.node_id for attempt in want.attempts])
        node, _ = candidates[scores.index(best := max(scores))]
        if self._unsuitable(ask, node):
            return self.find(want, only, min_level)
        return Spot(node, ask.room_on(node), self.assign_ports(ask.ports, node), round(best, 6))

    def find_better(self, alloc: Alloc, want: Want) -> NodeInfo | None:
        """The best of the nodes that the group prefers to this copy's own, packing aside."""
        ask, own = self._ask(want), self._nodes[alloc.node_id].info
        self.count(alloc, -1)
        to_beat = self._preference(ask, own) + _WORTH_A_MOVE
        better = [each for each in self._sample(ask) if self._preference(ask, each[0]) > to_beat]
        scores = self._scores(ask, better, [])
        self.count(alloc, 1)
        return better[scores.index(max(scores))][0] if better else None

    def count_move(self, alloc: Alloc, node: NodeInfo) -> None:
        """Its old room stays taken, so that no move waits for another."""
        self._neighbours.add(alloc.slot.group, self._nodes[alloc.node_id].info, -1)
        self.count(replace(alloc, node_id=node.id), 1)

    def take_room(self, want: Want, node: NodeInfo, instead_of: Alloc | None) -> str:
        """Counts a copy in on that very node, or else says in words why it cannot go there."""
        ask = self._ask(want)
        if instead_of:
            self.count(instead_of, -1)
        why = self._unsuitable(ask, node) or self._neighbours.clash(ask.distinct, node) or ""
        if not why and (dimension := self._exhausted(ask, node)):
            why = f"no room ({dimension})"
        if not why:
            ports = self.assign_ports(ask.ports, node)
            self.count(Alloc("", want.key, node.id, node.name, ask.room_on(node), 0, 0, 0, "", ports), 1)
        elif instead_of:
            self.count(instead_of, 1)
        return why

    def shuns(self, want: Want, node_id: str) -> bool:
        """A slot that has just waited out one lease must not be blocked for another."""
        return want.outwaited_a_lease and node_id in self._unheard and not want.key.node_id

    def fits(self, want: Want, node_id: str) -> bool:
        self._ask(want).exhausted.pop(node_id, None)
        return any(self._fitting(self._ask(want), [node_id]))

    def full_nodes(self, want: Want) -> list[str]:
        """Those that a search has found to lack nothing but room."""
        return list(self._ask(want).exhausted)

    def shortfall(self, want: Want, missing: int, node_ids: Iterable[str] = ()) -> Shortfall:
        """Why nothing was found, among the given nodes or all of them."""
        ask = self._ask(want)
        available: Counter[str] = Counter()
        filtered: Counter[str] = Counter()
        exhausted: Counter[str] = Counter()
        for node in (self._nodes[node_id] for node_id in node_ids or self._node_ids):
            self.effort += 1
            if not node.takes_work or (reason := self._unsuitable(ask, node.info)) == ELSEWHERE:
                continue
            available[node.info.datacenter] += 1
            if why := reason or self._neighbours.clash(ask.distinct, node.info):
                filtered[why] += 1
            elif why := self._exhausted(ask, node.info):
                exhausted[why] += 1
            elif node.id in self._unheard:
                filtered["word from the node since a lease expired there"] += 1
        for datacenter in want.version.job.datacenters:
            if "*" not in datacenter:
                available.setdefault(datacenter, 0)
        tallies = (dict(sorted(tally.items())) for tally in (available, filtered, exhausted))
        return Shortfall(missing, available.total(), *tallies)

    def _ask(self, want: Want) -> _Ask:
        key = (want.version.index, want.group.name)
        if key not in self._asks:
            self._asks[key] = _Ask(want.version.job, want.group)
        return self._asks[key]

    def _sample(self, ask: _Ask, *, trusts: bool = False) -> list[_Candidate]:
        size = len(self._node_ids)
        wanted = size if size <= _SMALL_CLUSTER else _SAMPLE_FOR_SPREAD if ask.spreads else _SAMPLE
        effort_before = self.effort
        sample = list(itertools.islice(self._fitting(ask, self._heard(self._ring()), trusts=trusts), wanted))
        self._cursor = (self._cursor + self.effort - effort_before) % (size or 1)
        if ask.affinities and len(sample) == wanted < size:
            if ask.favourites is None:
                nodes = self._nodes
                ask.favourites = sorted(self._ring(), key=lambda id: -self._affinity(ask, nodes[id].info))
                self.effort += size
            sample += itertools.islice(self._fitting(ask, self._heard(ask.favourites)), wanted)
        return sample

    def _heard(self, node_ids: Iterable[str]) -> Iterable[str]:
        return itertools.filterfalse(self._unheard.__contains__, node_ids) if self._unheard else node_ids

    def _last_resorts(self, ask: _Ask, want: Want) -> list[_Candidate]:
        node_ids = (node_id for node_id in self._unheard if not self.shuns(want, node_id))
        return list(itertools.islice(self._fitting(ask, node_ids), _SAMPLE))

    def _ring(self) -> Iterator[str]:
        """Each node once, from where the last search stopped."""
        places = itertools.chain(range(self._cursor + 1, len(self._node_ids)), range(self._cursor + 1))
        return map(self._node_ids.__getitem__, places if self._node_ids else ())

    def _fitting(self, ask: _Ask, node_ids: Iterable[str], *, trusts: bool = False) -> Iterator[_Candidate]:
        """Most of a plan's time is spent in this loop. If it `trusts`, some may not suit the group."""
        nodes, exhausted, own_usage = self._nodes, ask.exhausted, self._usage
        usage_of = self._own_usage if self._has_timers else self._store.usage
        for node_id in node_ids:
            self.effort += 1
            if node_id in exhausted or (node := nodes.get(node_id)) is None or not node.takes_work:
                continue
            info = node.info
            if not trusts and self._unsuitable(ask, info):
                continue
            usage = own_usage.get(node_id) or usage_of(node_id)
            capacity, room = info.capacity, ask.same_room or ask.room_on(info)
            may_lack_room = ask.ports or exhausted_dimension(capacity, usage, room)
            if may_lack_room and (self._unsuitable(ask, info) or self._exhausted(ask, info)):
                continue
            if not (ask.distinct and self._neighbours.clash(ask.distinct, info)):
                cpu = (usage.cpu + room.cpu) / (capacity.cpu or 1)
                yield info, (cpu + (usage.memory_mb + room.memory_mb) / (capacity.memory_mb or 1)) / 2

    def _unsuitable(self, ask: _Ask, node: NodeInfo) -> str:
        if (reason := ask.unsuitable.get(node.id)) is None:
            reason = ask.requirements.misfit(node) or ask.requirements.lack(node) or ""
            if self._site and node.site != self._site:
                reason = ELSEWHERE
            # Fencing is also a node's to impose, and after a restore fenced placements wait.
            if not reason and node.fence_ns and self._store.cluster.quarantine:
                reason = "a fencing policy, during the wait after a restore"
            ask.unsuitable[node.id] = reason
            ask.suits_all_so_far &= not reason
        return reason

    def _exhausted(self, ask: _Ask, node: NodeInfo) -> str | None:
        usage = self._used(node.id)
        dimension = exhausted_dimension(node.capacity, usage, ask.room_on(node))
        if dimension := dimension or (_port_shortage(ask.ports, node, usage) if ask.ports else None):
            ask.exhausted[node.id] = dimension
        return dimension

    def _used(self, node_id: str) -> Usage:
        if node_id in self._usage or self._has_timers:
            return self._own_usage(node_id)
        return self._store.usage(node_id)

    def _own_usage(self, node_id: str) -> Usage:
        if node_id not in self._usage:
            usage = self._usage[node_id] = self._store.usage(node_id).copy()
            for timer in self._store.timers_of(self._parent_id, node_id) if self._has_timers else ():
                usage.add(timer, -1)
        return self._usage[node_id]

    def _scores(self, ask: _Ask, candidates: list[_Candidate], failed_on: list[str]) -> list[float]:
        packs_only = not (failed_on or ask.affinities or ask.spreads or self._spreads)
        siblings = self._neighbours.by_node(ask.group.name)
        return [
            fullness
            if packs_only and node.id not in siblings
            else self._score(ask, node, fullness, failed_on)
            for node, fullness in candidates
        ]

    def _score(self, ask: _Ask, node: NodeInfo, fullness: float, failed_on: list[str]) -> float:
        """The mean of its parts, each from -1 to 1."""
        packing, crowding = 1 - fullness if self._spreads else fullness, self._crowding(ask, node)
        if not (crowding or failed_on or ask.affinities or ask.spreads):
            return packing
        parts = [packing, *self._wishes(ask, node)]
        penalties = [penalty for penalty in (crowding, -(node.id in failed_on)) if penalty]
        # A small penalty must not raise a low mean.
        return min(sum(parts) / len(parts), sum(parts + penalties) / len(parts + penalties))

    def _preference(self, ask: _Ask, node: NodeInfo) -> float:
        return sum(self._wishes(ask, node)) + self._crowding(ask, node)

    def _wishes(self, ask: _Ask, node: NodeInfo) -> list[float]:
        """These count on every node, met or not. Otherwise a light affinity would lower the mean."""
        parts = [self._affinity(ask, node)] if ask.affinities else []
        if ask.spreads:
            parts.append(self._neighbours.spread_score(ask.spreads, ask.group, node))
        return parts

    def _crowding(self, ask: _Ask, node: NodeInfo) -> float:
        siblings = self._neighbours.on_node(ask.group.name, node.id)
        return -min(1.0, (siblings + 1) / (ask.group.count or 1)) if siblings else 0.0

    def _affinity(self, ask: _Ask, node: NodeInfo) -> float:
        if node.id not in ask.affinity:
            met = sum(affinity.weight for affinity in ask.affinities if constraints.holds(affinity, node))
            ask.affinity[node.id] = met / (sum(abs(affinity.weight) for affinity in ask.affinities) or 1)
        return ask.affinity[node.id]

    def assign_ports(self, ports: list[Port], node: NodeInfo) -> tuple[AssignedPort, ...]:
        if not ports:
            return ()
        taken = {value for _, value in self._used(node.id).ports} | set(node.reserved_ports)
        taken.update(port.value for port in ports)
        low, span = node.min_dynamic_port, node.max_dynamic_port - node.min_dynamic_port + 1
        assigned = []
        for port in ports:
            value = port.value
            if not value:
                start = self._rng.randrange(span)
                value = next(v for step in range(span) if (v := low + (start + step) % span) not in taken)
                taken.add(value)
            to = value if port.to == -1 else port.to
            assigned.append(AssignedPort(port.label, value, to, node.networks.get(port.host_network, "")))
        return tuple(assigned)


def _is_taken(port: Port, node: NodeInfo, usage: Usage) -> bool:
    """A port that was placed at an address which the node no longer has may be on any network by now."""
    elsewhere = set(node.networks.values()) - {node.networks.get(port.host_network, "")}
    return any(value == port.value and address not in elsewhere for address, value in usage.ports)


def _port_shortage(ports: list[Port], node: NodeInfo, usage: Usage) -> str | None:
    for port in ports:
        if port.value and (port.value in node.reserved_ports or _is_taken(port, node, usage)):
            return f"network: reserved port collision {port.label}={port.value}"
    low, high = node.min_dynamic_port, node.max_dynamic_port
    if high - low + 1 >= len(usage.ports) + len(node.reserved_ports) + len(ports):
        return None
    taken = {value for _, value in usage.ports} | set(node.reserved_ports) | {port.value for port in ports}
    free = max(0, high - low + 1) - sum(low <= value <= high for value in taken)
    return "network: dynamic port selection failed" if free < sum(not port.value for port in ports) else None
