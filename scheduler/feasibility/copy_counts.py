"""Where a job's other copies are: what `distinct_hosts`, `distinct_property` and `spread` go by."""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from fsm.records.alloc import Alloc
from fsm.records.job import Constraint, Group, Job, JobVersion, Spread
from fsm.records.node import Node, NodeInfo
from scheduler.feasibility.constraints import resolve
from scheduler.job_state import JobState


class CopyCounts:
    def __init__(self, nodes: Mapping[str, Node], copies: Iterable[tuple[str, str]]) -> None:
        """`copies` has a group and a node id for each."""
        self._nodes = nodes
        # For a group (None: the whole job), the copies on each node, and at each value of a node property.
        self._by_node: defaultdict[str | None, Counter[str]] = defaultdict(Counter)
        self._by_value: defaultdict[str | None, dict[str, Counter[str | None]]] = defaultdict(dict)
        for (group, node_id), count in Counter(copies).items():
            self._by_node[group][node_id] = count
            self._by_node[None][node_id] += count

    def by_node(self, group: str) -> Mapping[str, int]:
        return self._by_node[group]

    def on_node(self, group: str, node_id: str) -> int:
        return self._by_node[group].get(node_id, 0)

    def add(self, group: str, node: NodeInfo, count: int) -> None:
        for scope in (group, None):
            by_node = self._by_node[scope]
            by_node[node.id] = by_node.get(node.id, 0) + count
            for target, counts in self._by_value[scope].items():
                counts[resolve(target, node)] += count

    def clash(self, distinct: list[tuple[str | None, Constraint]], node: NodeInfo) -> str | None:
        for scope, constraint in distinct:
            if constraint.operand == "distinct_hosts":
                if self._by_node[scope][node.id]:
                    return "distinct_hosts"
            elif (value := resolve(constraint.l_target, node)) is None:
                return f'missing property "{constraint.l_target}"'
            elif (used := self._counts(scope, constraint.l_target)[value]) >= _limit(constraint):
                return f"distinct_property: {constraint.l_target}={value} used by {used} allocs"
        return None

    def spread_score(self, spreads: tuple[Spread, ...], group: Group, node: NodeInfo) -> float:
        """From -1 to 1: how much nearer a copy here brings the group to the shape that it asks for."""
        weights = sum(abs(spread.weight) for spread in spreads) or 1
        return sum(spread.weight * self._need(spread, group, node) for spread in spreads) / weights

    def _need(self, spread: Spread, group: Group, node: NodeInfo) -> float:
        if (value := resolve(spread.attribute, node)) is None:
            return -1.0
        counts = self._counts(group.name, spread.attribute)
        if not spread.spread_target:
            most = max(counts.values(), default=0)
            return 1.0 - 2.0 * counts[value] / most if most else 1.0
        percents = {target.value: target.percent for target in spread.spread_target}
        if value in percents:
            percent, placed = percents[value], counts[value]
        else:
            percent = percents.get("*", 100 - sum(percents.values()))
            placed = sum(count for other, count in counts.items() if other not in percents)
        wanted = group.count * percent / 100
        return 1.0 - placed / wanted / 2 if placed + 0.5 <= wanted else -1.0

    def _counts(self, scope: str | None, target: str) -> Counter[str | None]:
        if (counts := self._by_value[scope].get(target)) is None:
            counts = self._by_value[scope][target] = Counter()
            for node_id, count in self._by_node[scope].items():
                if node_id in self._nodes:
                    counts[resolve(target, self._nodes[node_id].info)] += count
        return counts


class JobCopies:
    """The copies that `distinct_hosts` and `distinct_property` go by, counted only if a job has those."""

    def __init__(self, state: JobState, current: JobVersion) -> None:
        self._state, self._current = state, current

    @functools.cached_property
    def live(self) -> CopyCounts:
        return self._among([alloc for alloc in self._state.allocs.values() if alloc.live])

    @functools.cached_property
    def up_to_date(self) -> CopyCounts:
        allocs = self._state.allocs.values()
        return self._among([a for a in allocs if a.live and a.version_index == self._current.index])

    def _among(self, copies: list[Alloc]) -> CopyCounts:
        return CopyCounts(
            self._state.nodes,
            [(alloc.slot.group, alloc.node_id) for alloc in copies if not alloc.prepare_only],
        )


def distinct_constraints(job: Job, group: Group) -> list[tuple[str | None, Constraint]]:
    """Each with the group whose copies it counts, or None for the whole job's."""
    scoped: list[tuple[str | None, Constraint]] = [(None, constraint) for constraint in job.constraints]
    scoped += [(group.name, constraint) for constraint in group.constraints]
    return [
        (scope, constraint)
        for scope, constraint in scoped
        if constraint.operand == "distinct_property"
        or (constraint.operand == "distinct_hosts" and constraint.r_target.lower() not in ("false", "0"))
    ]


def _limit(constraint: Constraint) -> int:
    return int(constraint.r_target) if constraint.r_target.isdecimal() else 1
