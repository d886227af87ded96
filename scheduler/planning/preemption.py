"""Choosing copies of lower priority to make way for one that has no room."""

import itertools
from collections import Counter
from typing import NamedTuple

from fsm.records.alloc import Alloc
from fsm.records.job import Job
from fsm.store import Store
from scheduler.planning.placement import Placer
from scheduler.reconciler.budget import preemptions_allowed
from scheduler.reconciler.decisions import Want

# Jobs that are closer in priority than this would only take turns.
PRIORITY_GAP = 10
_NODES_COMPARED = 32

# A job, a group and a site: what has one availability budget.
GroupKey = tuple[str, str, str]


class Eviction(NamedTuple):
    node_id: str
    victims: list[Alloc]


def may_preempt(store: Store, job: Job) -> bool:
    return store.cluster.level > 1 and job.type in store.cluster.scheduler.preempting


class Preemptor:
    """For one plan. It leaves the placer's counts as it found them."""

    def __init__(self, store: Store, placer: Placer, spent: Counter[GroupKey] | None = None) -> None:
        """Those whose evictions go into the same plan share `spent`."""
        self._store, self._placer = store, placer
        self._taken: set[str] = set()
        self._spent = Counter[GroupKey]() if spent is None else spent
        self._allowed: dict[GroupKey, int] = {}

    def find(self, want: Want) -> Eviction | None:
        """On the node where it costs the least: the lowest priorities, and then the fewest copies."""
        node_ids = [want.key.node_id] if want.key.node_id else self._placer.full_nodes(want)
        possible = (Eviction(id, victims) for id in node_ids if (victims := self._victims(want, id)))
        return min(
            itertools.islice(possible, _NODES_COMPARED),
            key=lambda each: (max(map(self._priority, each.victims)), len(each.victims)),
            default=None,
        )

    def commit(self, eviction: Eviction) -> None:
        self._taken.update(victim.id for victim in eviction.victims)
        self._spent.update(_group(victim) for victim in eviction.victims if _is_serving(victim))

    def _victims(self, want: Want, node_id: str) -> list[Alloc]:
        placer, ceiling = self._placer, want.version.job.priority - PRIORITY_GAP
        candidates = [a for a in self._store.allocs_by_node.sorted(node_id) if self._may_go(a, want, ceiling)]
        candidates.sort(key=self._cost)
        chosen: list[Alloc] = []
        for alloc in candidates:
            if placer.fits(want, node_id):
                break
            if self._budget_allows(alloc, chosen):
                placer.count(alloc, -1, as_neighbour=False)
                chosen.append(alloc)
        # Put each back, the dearest first, and keep it if the room is there without it.
        needed: list[Alloc] = []
        is_enough = placer.fits(want, node_id)
        for alloc in reversed(chosen):
            placer.count(alloc, 1, as_neighbour=False)
            if is_enough and not placer.fits(want, node_id):
                placer.count(alloc, -1, as_neighbour=False)
                needed.append(alloc)
        for alloc in needed:
            placer.count(alloc, 1, as_neighbour=False)
        return needed

    def _may_go(self, alloc: Alloc, want: Want, ceiling: int) -> bool:
        """Never a copy whose data could not follow it."""
        frees_nothing = alloc.prepare_only or alloc.in_timers_room
        if not alloc.live or frees_nothing or alloc.id in self._taken or alloc.job_id == want.key.job_id:
            return False
        disk = self._store.group_of(alloc).ephemeral_disk
        is_rooted = disk.is_kept and (not disk.migrate or bool(alloc.slot.node_id))
        return self._priority(alloc) <= ceiling and not is_rooted

    def _budget_allows(self, alloc: Alloc, chosen: list[Alloc]) -> bool:
        if not _is_serving(alloc):
            return True
        if (group := _group(alloc)) not in self._allowed:
            self._allowed[group] = preemptions_allowed(self._store, alloc)
        also = sum(_group(other) == group and _is_serving(other) for other in chosen)
        return self._spent[group] + also < self._allowed[group]

    def _cost(self, alloc: Alloc) -> tuple[int, bool, bool, int]:
        has_data = self._store.group_of(alloc).ephemeral_disk.is_kept
        return self._priority(alloc), has_data, _is_serving(alloc), -(alloc.room.cpu + alloc.room.memory_mb)

    def _priority(self, alloc: Alloc) -> int:
        return (self._store.current(alloc.job_id) or self._store.versions[alloc.version_index]).job.priority


def _group(alloc: Alloc) -> GroupKey:
    return alloc.job_id, alloc.slot.group, alloc.slot.site


def _is_serving(alloc: Alloc) -> bool:
    return alloc.observed.health is not None and alloc.observed.health.healthy
