"""All that the reconciler may know about one job."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from fsm import rules
from fsm.records.alloc import Alloc, Slot, SlotKey
from fsm.records.cluster import Quarantine
from fsm.records.deployment import Deployment
from fsm.records.job import Group, Job, JobVersion
from fsm.records.node import Node
from fsm.store import Store
from scheduler.steps import Steps
from scheduler.work import work_label, work_of

_Digest = Callable[[Job, Group], str]


@dataclass(frozen=True)
class JobState:
    """As of one index. Later changes to the store do not show in it."""

    index: int
    job_id: str
    # None once the job is purged.
    current: JobVersion | None
    versions: Mapping[int, JobVersion]
    slots: Mapping[SlotKey, Slot]
    allocs: Mapping[str, Alloc]
    # Each slot's copies, in no particular order.
    copies: Mapping[SlotKey, Mapping[str, Alloc]]
    # For each group, the slots that are stored or have copies, in no particular order.
    keys: Mapping[str, Sequence[SlotKey]]
    nodes: Mapping[str, Node]
    # Sorted.
    node_ids: Sequence[str]
    # The job's latest deployment, which may be of an earlier version.
    deployment: Deployment | None
    # After a restore, fenced placements wait.
    quarantine: Quarantine | None
    now_ns: int
    # The cluster's format level. A plan holds nothing newer.
    level: int
    _digests: dict[tuple[_Digest, int, str], str] = field(default_factory=dict)
    _groups: dict[int, dict[str, Group]] = field(default_factory=dict)

    def keys_of(self, group_name: str) -> Sequence[SlotKey]:
        return self.keys.get(group_name, ())

    def group_in(self, version: JobVersion, name: str) -> Group | None:
        """Unlike `Job.group`, it does not search."""
        if (groups := self._groups.get(version.index)) is None:
            groups = self._groups[version.index] = {group.name: group for group in version.job.task_groups}
        return groups.get(name)

    def group_of(self, alloc: Alloc) -> Group:
        version = self.versions[alloc.version_index]
        return self.group_in(version, alloc.slot.group) or version.group_of(alloc)

    def work(self, version: JobVersion, group: Group) -> str:
        return self._digest(work_of, version, group)

    def work_label(self, version: JobVersion, group: Group) -> str:
        return self._digest(work_label, version, group)

    def work_of(self, alloc: Alloc) -> str:
        """Copies with equal work are interchangeable."""
        if alloc.runs_lost_version:
            return alloc.work
        version = self.versions[alloc.version_index]
        known = self._digests.get((work_of, version.index, alloc.slot.group))
        return known or self.work(version, self.group_of(alloc))

    def blocks_slot(self, alloc: Alloc) -> bool:
        """By the slot rule, now or once this plan has stopped it."""
        return rules.blocks_slot(alloc) or (alloc.live and self.stop_holds_slot(alloc))

    def stop_holds_slot(self, alloc: Alloc) -> bool:
        may_run = alloc.wanted and not alloc.prepare_only
        return self.level > 1 and may_run and not self.group_of(alloc).disconnect.replace

    def is_beside_holder(self, prepared: Alloc) -> bool:
        """Whether it is on the node of the copy that it is to succeed."""
        slot = self.slots.get(prepared.slot.main)
        return slot is not None and self.allocs[slot.holder].node_id == prepared.node_id

    def has_finished(self, slot: Slot, version: JobVersion, group: Group) -> bool:
        """Whether a batch copy has done this version's work in the slot."""
        if not slot.finished_work:
            return False
        alike = (copy for copy in self.copies.get(slot.key, {}).values() if copy.work == slot.finished_work)
        return slot.finished_work == self.work_label(version, group) or any(
            self.work_of(copy) == self.work(version, group) for copy in alike
        )

    def _digest(self, digest: _Digest, version: JobVersion, group: Group) -> str:
        key = (digest, version.index, group.name)
        if key not in self._digests:
            self._digests[key] = digest(version.job, group)
        return self._digests[key]


def gather(store: Store, job_id: str, now_ns: int) -> Steps[JobState]:
    copies: dict[SlotKey, dict[str, Alloc]] = {}
    keys: dict[str, list[SlotKey]] = {}
    state = JobState(
        store.index,
        job_id,
        store.current(job_id),
        dict(store.versions_by_job[job_id]),
        dict(store.slots_by_job[job_id]),
        dict(store.allocs_by_job[job_id]),
        copies,
        keys,
        dict(store.nodes),
        store.node_ids(),
        store.latest_deployment(job_id),
        store.cluster.quarantine,
        now_ns,
        store.cluster.level,
    )
    for alloc in state.allocs.values():
        copies.setdefault(alloc.slot, {})[alloc.id] = alloc
        yield
    # A slot's holder is never collected, so every stored slot has a copy.
    for key in copies:
        keys.setdefault(key.group, []).append(key)
        yield
    return state


def age(alloc: Alloc) -> tuple[int, str]:
    """Sorts the oldest first."""
    return alloc.create_index, alloc.id
