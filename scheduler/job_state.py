"""All that the reconciler may know about one job: in one site, or in the cluster at large."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from msgspec import structs

from fsm import rules
from fsm.failover import awaits_seats, slots_with_voters
from fsm.records.alloc import Alloc, Slot, SlotKey
from fsm.records.cluster import Quarantine
from fsm.records.deployment import Deployment
from fsm.records.job import Group, Job, JobVersion, Task
from fsm.records.node import Node, NodeInfo, NodeStatus
from fsm.records.site import Site
from fsm.store import Store
from scheduler.steps import Steps, finish
from scheduler.work import work_label, work_of

_Digest = Callable[[Job, Group], str]
_NO_SITE = Site("")


class NodeInSite(NodeInfo, frozen=True):
    """A node as constraints see it. It is never stored."""

    site_record: Site = _NO_SITE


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
    # The site that its slots belong to, and that `node_ids` are in. "" has the groups that are not per site.
    site: Site = _NO_SITE
    # The site's slots, of any job, that have a voter set.
    with_voters: frozenset[SlotKey] = frozenset()
    awaits_seats: bool = False
    _digests: dict[tuple[_Digest, int, str], str] = field(default_factory=dict)
    _groups: dict[int, dict[str, Group]] = field(default_factory=dict)

    @property
    def is_dark(self) -> bool:
        nodes = (self.nodes[node_id] for node_id in self.node_ids)
        return bool(self.site.name) and all(node.status is not NodeStatus.READY for node in nodes)

    def holds_group(self, group: Group) -> bool:
        return group.per_site == bool(self.site.name)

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


def gather(store: Store, job_id: str, now_ns: int, proposed: JobVersion | None = None) -> Steps[JobState]:
    """Without the slots that belong to sites. With `proposed`, as if that version had been registered."""
    copies: dict[SlotKey, dict[str, Alloc]] = {}
    keys: dict[str, list[SlotKey]] = {}
    current, versions = proposed or store.current(job_id), dict(store.versions_by_job[job_id])
    if proposed:
        versions[proposed.index] = proposed
    allocs = dict(store.allocs_by_job_site[job_id, ""])
    only_sites = current and not allocs and all(group.per_site for group in current.job.task_groups)
    nodes: Mapping[str, Node] = (
        {} if only_sites and not (current and current.job.has_timers) else store.nodes_now()
    )
    if nodes and store.sites and current and reads_sites(current.job):
        nodes = {id: seen_in_site(store, node) for id, node in nodes.items()}
    state = JobState(
        store.index,
        job_id,
        current,
        versions,
        dict(store.slots_by_job_site[job_id, ""]),
        allocs,
        copies,
        keys,
        nodes,
        store.node_ids() if nodes else [],
        store.latest_deployment(job_id),
        store.cluster.quarantine,
        now_ns,
        store.cluster.level,
    )
    yield from _index(allocs, copies, keys)
    return state


def gather_site(store: Store, wide: JobState, site: str) -> JobState:
    """`wide` is what `gather` gave. This costs only as much as the site is large."""
    copies: dict[SlotKey, dict[str, Alloc]] = {}
    keys: dict[str, list[SlotKey]] = {}
    allocs, members = dict(store.allocs_by_job_site[wide.job_id, site]), store.nodes_by_site[site]
    finish(_index(allocs, copies, keys))
    # A node that has moved to another site may still have a copy.
    node_ids = {*members, *(alloc.node_id for alloc in allocs.values() if alloc.node_id in store.nodes)}
    return replace(
        wide,
        versions={**store.versions_by_job[wide.job_id], **wide.versions},
        slots=dict(store.slots_by_job_site[wide.job_id, site]),
        allocs=allocs,
        copies=copies,
        keys=keys,
        nodes={id: seen_in_site(store, store.nodes[id]) for id in sorted(node_ids)},
        node_ids=sorted(members),
        site=store.site(site),
        with_voters=slots_with_voters(store, site),
        awaits_seats=awaits_seats(store, site),
    )


def sites_of(store: Store, job_id: str) -> list[str]:
    """Every site that has a node, or a copy of the job."""
    with_copies = (alloc.slot.site for alloc in store.allocs_by_job[job_id].values())
    return sorted({*store.nodes_by_site, *with_copies} - {""})


def involves_sites(store: Store, job_id: str) -> bool:
    """A version is kept for as long as a copy of it is."""
    return any(version.job.per_site for version in store.versions_by_job[job_id].values())


def reads_sites(job: Job) -> bool:
    blocks: list[Job | Group] = [job, *job.task_groups]
    parts: list[Job | Group | Task] = [*blocks, *(task for group in job.task_groups for task in group.tasks)]
    rules = (rule for part in parts for rule in (*part.constraints, *part.affinities))
    targets = [rule.l_target + rule.r_target for rule in rules]
    targets += [spread.attribute for block in blocks for spread in block.spreads]
    return any("${site." in target for target in targets)


def seen_in_site(store: Store, node: Node) -> Node:
    if (site := store.sites.get(node.info.site)) is None:
        return node
    return structs.replace(node, info=NodeInSite(**structs.asdict(node.info), site_record=site))


def _index(
    allocs: Mapping[str, Alloc], copies: dict[SlotKey, dict[str, Alloc]], keys: dict[str, list[SlotKey]]
) -> Steps[None]:
    for alloc in allocs.values():
        copies.setdefault(alloc.slot, {})[alloc.id] = alloc
        yield
    # A slot's holder is never collected, so every stored slot has a copy.
    for key in copies:
        keys.setdefault(key.group, []).append(key)
        yield


def age(alloc: Alloc) -> tuple[int, str]:
    """Sorts the oldest first."""
    return alloc.create_index, alloc.id
