"""The state: tables of frozen rows, and indexes derived from them."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from operator import attrgetter
from typing import Any

from fsm.records.acl import AclHistory, JoinToken, NodeIdentity, Policy, Role, Token
from fsm.records.alloc import Alloc, Slot, SlotKey, Story, Unclaimed
from fsm.records.cluster import Cluster, Receipt, SavedChunk, StateDigest
from fsm.records.deployment import Deployment
from fsm.records.evaluation import EvalStatus, Evaluation
from fsm.records.failover import ServerSeat, SiteRecovery
from fsm.records.history import Event
from fsm.records.job import Group, JobHead, JobType, JobVersion
from fsm.records.node import Node, NodeStatus
from fsm.records.scopes import DEFAULT, Scope, key_for, namespace_of
from fsm.records.site import Site
from fsm.records.variable import DataKey, Variable
from fsm.sharing import share_alloc, share_node
from fsm.tables import NOTHING, Change, Index, Key, Row, Table, index_by

__all__ = ["Change", "Store", "Table", "Usage"]


class Usage:
    """What a node's wanted allocations take. A node itself waits for stopping ones to release their share."""

    __slots__ = ("cpu", "disk_mb", "memory_mb", "ports")

    def __init__(self) -> None:
        self.cpu = self.memory_mb = self.disk_mb = 0
        self.ports: dict[tuple[str, int], int] = {}

    def add(self, alloc: Alloc | Unclaimed, sign: int = 1) -> None:
        if isinstance(alloc, Alloc) and alloc.in_timers_room:
            return
        room = alloc.room
        self.cpu += sign * room.cpu
        self.memory_mb += sign * room.memory_mb
        self.disk_mb += sign * room.disk_mb
        for port in alloc.ports:
            key = (port.host_ip, port.value)
            if users := self.ports.get(key, 0) + sign:
                self.ports[key] = users
            else:
                del self.ports[key]

    def copy(self) -> "Usage":
        copy = Usage()
        copy.cpu, copy.memory_mb, copy.disk_mb = self.cpu, self.memory_mb, self.disk_mb
        copy.ports = self.ports.copy()
        return copy


_UNUSED = Usage()
# All that the tallies rest on, but for the status and whether it is wanted.
_tallied = attrgetter(
    "slot", "run", "version_index", "fallback", "node_id", "room", "ports", "in_timers_room"
)


def _service_keys(alloc: Alloc | None, *, shared: bool) -> tuple[str, ...]:
    if alloc is None or not (services := alloc.listed_services):
        return ()
    namespace = namespace_of(alloc.job_id)
    return tuple(key_for(namespace, entry.name) for entry in services if not (shared and entry.per_site))


def _sites_short_of_room(evaluation: Evaluation) -> tuple[str, ...]:
    if not evaluation.shortfalls or evaluation.status is EvalStatus.COMPLETE:
        return ()
    return tuple(site for shortfall in evaluation.shortfalls.values() for site in shortfall.sites)


class Store:
    def __init__(self) -> None:
        # Counts the entries applied. It is the API's index, and is not Raft's.
        self.index = 1
        # The latest time that an entry carried.
        self.now_ns = 0
        # What the entry being applied has changed so far.
        self.changes: list[Change] = []
        self.tables: dict[str, Table[Any, Any]] = {}

        self.clusters = self._table("cluster", Cluster, lambda _: "")
        self.jobs = self._table("jobs", JobHead, lambda head: head.id)
        self.versions = self._table("versions", JobVersion, lambda version: version.index)
        self.nodes = self._table("nodes", Node, lambda node: node.info.id)
        self.allocs = self._table("allocs", Alloc, attrgetter("id"))
        self.slots: Table[SlotKey, Slot] = self._table("slots", Slot, attrgetter("key"))
        self.evals = self._table("evals", Evaluation, lambda evaluation: evaluation.id)
        self.deployments = self._table("deployments", Deployment, lambda deployment: deployment.id)
        self.stories = self._table("stories", Story, attrgetter("alloc_id"))
        self.variables = self._table("variables", Variable, lambda variable: variable.path)
        self.data_keys = self._table("data_keys", DataKey, lambda key: key.id)
        self.policies = self._table("policies", Policy, lambda policy: policy.name)
        self.tokens = self._table("tokens", Token, lambda token: token.accessor_id)
        self.join_tokens = self._table("join_tokens", JoinToken, lambda token: token.accessor_id)
        self.identities = self._table("identities", NodeIdentity, lambda identity: identity.node_id)
        self.acl_history = self._table("acl_history", AclHistory, lambda _: "")
        self.receipts = self._table("receipts", Receipt, lambda receipt: receipt.request_id)
        self.saved_chunks = self._table("saved_chunks", SavedChunk, lambda chunk: chunk.number)
        self.unclaimed = self._table("unclaimed", Unclaimed, lambda copy: copy.id)
        self.namespaces = self._table("namespaces", Scope, lambda scope: scope.name)
        self.node_pools = self._table("node_pools", Scope, lambda scope: scope.name)
        self.roles = self._table("roles", Role, lambda role: role.id)
        self.requests = self._table("requests", Event, lambda event: event.number)
        self.node_events = self._table("node_events", Event, lambda event: event.number)
        self.digests = self._table("digests", StateDigest, lambda digest: digest.server_id)
        self.sites = self._table("sites", Site, lambda site: site.name)
        self.seats: Table[SlotKey, ServerSeat] = self._table("seats", ServerSeat, lambda row: row.slot)
        self.recoveries = self._table("recoveries", SiteRecovery, lambda recovery: recovery.site)

        self.allocs.follow(share_alloc)
        self.nodes.follow(share_node)
        self.versions_by_job = index_by(self.versions, lambda version: (version.job.id,))
        self._versions_by_parent = index_by(
            self.versions, lambda v: (v.job.parent_id,) if v.job.parent_id else ()
        )
        self.nodes_by_site = index_by(self.nodes, lambda node: (node.info.site,) if node.info.site else ())
        self.seats_by_site = index_by(self.seats, lambda row: (row.slot.site,))
        # Rows come and go by the thousand in these, so one method keeps all of a table's.
        self.allocs_by_job: Index[str, str, Alloc] = Index()
        self.allocs_by_node: Index[str, str, Alloc] = Index()
        self.fenced_off_by_node: Index[str, str, Alloc] = Index()
        self.allocs_by_slot: Index[SlotKey, str, Alloc] = Index()
        self.allocs_by_service: Index[str, str, Alloc] = Index()
        # Without per-site instances, of which a large fleet has thousands.
        self.allocs_by_shared_service: Index[str, str, Alloc] = Index()
        self.slots_by_job: Index[str, SlotKey, Slot] = Index()
        # By job and site. The slots of a group that is not per site have the site "".
        self.allocs_by_job_site: Index[tuple[str, str], str, Alloc] = Index()
        self.slots_by_job_site: Index[tuple[str, str], SlotKey, Slot] = Index()
        self.stories_by_job: Index[str, str, Story] = Index()

        self.dark_nodes_by_site = index_by(
            self.nodes, lambda node: (node.info.site,) if node.went_dark else ()
        )
        self.evals_by_job = index_by(self.evals, lambda evaluation: (evaluation.job_id,))
        self.open_evals_by_job = index_by(
            self.evals, lambda e: () if e.status is EvalStatus.COMPLETE else (e.job_id,)
        )
        self.open_evals_by_short_site = index_by(self.evals, _sites_short_of_room)
        self.deployments_by_job = index_by(self.deployments, lambda deployment: (deployment.job_id,))
        self._nodes_by_braked = index_by(self.nodes, lambda node: (True,) if node.braked_until_ns else ())
        self._nodes_by_unsettled = index_by(
            self.nodes, lambda node: (True,) if node.drain or node.status is NodeStatus.DISCONNECTED else ()
        )
        self.identities_by_name = index_by(self.identities, lambda it: (None if it.revoked_ns else it.name,))
        self.unclaimed_by_job = index_by(self.unclaimed, lambda copy: (copy.slot.job_id,))
        self.unclaimed_by_node = index_by(self.unclaimed, lambda copy: (copy.node_id,))
        # By namespace.
        self.job_policies = index_by(self.policies, lambda it: (it.job.namespace,) if it.job else ())
        self.roles_by_name = index_by(self.roles, lambda role: (role.name,))
        self.tokens_by_hash = index_by(self.tokens, lambda token: (token.secret_hash,))
        self.join_tokens_by_hash = index_by(self.join_tokens, lambda token: (token.secret_hash,))
        self._versions_by_per_node = index_by(self.versions, lambda version: (version.job.type.per_node,))
        self._versions_by_per_site = index_by(self.versions, lambda version: (version.job.per_site,))

        self._usage: dict[str, Usage] = {}
        self._statuses: dict[str, dict[tuple[int, str, str], int]] = {}
        self._version_users: dict[int, int] = {}
        self._node_ids: list[str] | None = None
        self._nodes_copy: dict[str, Node] | None = None
        self.allocs.follow(self._index_alloc)
        self.allocs.follow(self._tally_alloc)
        self.slots.follow(self._index_slot)
        self.stories.follow(self._index_story)
        self.unclaimed.follow(self._tally_unclaimed)
        self.nodes.follow(self._forget_nodes)

    @property
    def cluster(self) -> Cluster:
        return self.clusters.get("") or Cluster()

    @property
    def braked_nodes(self) -> Mapping[str, Node]:
        return self._nodes_by_braked[True]

    @property
    def away_or_draining_nodes(self) -> Mapping[str, Node]:
        return self._nodes_by_unsettled[True]

    @property
    def revoked_identities(self) -> Mapping[str, NodeIdentity]:
        return self.identities_by_name[None]

    def has_namespace(self, name: str) -> bool:
        return name == DEFAULT or name in self.namespaces

    def site(self, name: str) -> Site:
        return self.sites.get(name) or Site(name)

    def current(self, job_id: str) -> JobVersion | None:
        head = self.jobs.get(job_id)
        return self.versions[head.current] if head else None

    def history(self, job_id: str) -> list[JobVersion]:
        """The kept versions of a job, newest first, without those from before a purge."""
        current = self.current(job_id)
        versions = reversed(self.versions_by_job.sorted(job_id))
        return [version for version in versions if current and version.create_index == current.create_index]

    def children(self, job_id: str) -> list[str]:
        """The jobs that it has launched, oldest first."""
        ids = dict.fromkeys(version.job.id for version in self._versions_by_parent.sorted(job_id))
        return [child_id for child_id in ids if child_id in self.jobs]

    def timers_of(self, job_id: str, node_id: str) -> list[Alloc]:
        """A launch out of turn may have the room that these reserve."""
        on_node = self.allocs_by_node[node_id].values() if job_id in self.allocs_by_job else ()
        return [alloc for alloc in on_node if alloc.slot.timer and alloc.job_id == job_id and alloc.wanted]

    def groups_on_node(self, alloc: Alloc) -> list[Group]:
        """Its own, and its fallback's."""
        return [self.versions[index].group_of(alloc) for index in alloc.version_indexes]

    def group_of(self, alloc: Alloc) -> Group:
        return self.versions[alloc.version_index].group_of(alloc)

    def latest_deployment(self, job_id: str) -> Deployment | None:
        current = self.current(job_id)
        deployments = self.deployments_by_job[job_id].values()
        latest = max(deployments, key=lambda deployment: deployment.version_index, default=None)
        return latest if latest and current and latest.job_create_index == current.create_index else None

    def per_node_jobs(self) -> list[str]:
        """The system and sysbatch jobs that are not stopped."""
        return self._running_jobs(self._versions_by_per_node.sorted(True))

    def per_site_jobs(self) -> list[str]:
        """Those with a per-site group that are not stopped."""
        return self._running_jobs(self._versions_by_per_site.sorted(True))

    @property
    def has_per_site_versions(self) -> bool:
        return True in self._versions_by_per_site

    def site_is_dark(self, name: str) -> bool:
        nodes = self.nodes_by_site[name].values()
        return bool(nodes) and all(node.status is not NodeStatus.READY for node in nodes)

    def _running_jobs(self, versions: list[JobVersion]) -> list[str]:
        return [
            v.job.id
            for v in versions
            if not (v.stopped or v.launched_by_timers) and self.current(v.job.id) is v
            if v.job.has_timers or not v.job.launches_children
        ]

    def usage(self, node_id: str) -> Usage:
        return self._usage.get(node_id, _UNUSED)

    def node_ids(self) -> list[str]:
        if self._node_ids is None:
            self._node_ids = sorted(self.nodes)
        return self._node_ids

    def nodes_now(self) -> Mapping[str, Node]:
        """A copy, which all readers share until a node changes."""
        if self._nodes_copy is None:
            self._nodes_copy = dict(self.nodes)
        return self._nodes_copy

    def allocs_use(self, version_index: int) -> bool:
        return version_index in self._version_users

    def summary(self, job_id: str) -> dict[str, Counter[str]]:
        """For each group, its allocations by client status, and the placements that wait as "queued"."""
        current = self.current(job_id)
        if current is None or current.job.launches_children:
            return {}
        groups: dict[str, Counter[str]] = {group.name: Counter() for group in current.job.task_groups}
        for (run, group, status), count in self._statuses.get(job_id, NOTHING).items():
            if run >= current.create_index:
                groups.setdefault(group, Counter())[status] += count
        for evaluation in self.open_evals_by_job[job_id].values():
            for group, shortfall in evaluation.shortfalls.items():
                groups.setdefault(group, Counter())["queued"] = shortfall.missing
        return groups

    def job_status(self, job_id: str) -> str:
        current = self.current(job_id)
        if current is None or current.stopped:
            return "dead"
        if current.job.type is JobType.SYSTEM or current.job.launches_children:
            return "running"
        for run, _, status in self._statuses.get(job_id, NOTHING):
            if run >= current.create_index and status in ("pending", "running", "unknown"):
                return "running"
        # The successor of a fenced or held copy, even one from before a purge, has no open evaluation.
        away = any(status in ("lost", "unknown") for _, _, status in self._statuses.get(job_id, NOTHING))
        allocs = self.allocs_by_job[job_id].values() if away else ()
        blocked = any((alloc.lease_ns or alloc.held) and alloc.possibly_running for alloc in allocs)
        # A per-site service waits for its first site.
        blocked = blocked or (current.job.per_site and not current.job.type.finishes)
        return "pending" if blocked or job_id in self.open_evals_by_job else "dead"

    def undo(self, changes: Iterable[Change]) -> None:
        for change in reversed(list(changes)):
            change.table.set_unlogged(change.key, change.old)

    def _table(self, name: str, row_type: type[Row], key: Callable[[Row], Key]) -> Table[Key, Row]:
        table = self.tables[name] = Table(name, row_type, key, self.changes)
        return table

    def _index_alloc(self, key: str, old: Alloc | None, new: Alloc | None) -> None:
        if old and not (new and new.node_id == old.node_id):
            self.allocs_by_node.remove(old.node_id, key)
        if old and not (new and new.slot == old.slot):
            slot = old.slot
            self.allocs_by_slot.remove(slot, key)
            if not (new and (new.slot.job_id, new.slot.site) == (slot.job_id, slot.site)):
                self.allocs_by_job.remove(slot.job_id, key)
                self.allocs_by_job_site.remove((slot.job_id, slot.site), key)
        if new:
            slot = new.slot
            self.allocs_by_job.setdefault(slot.job_id, {})[key] = new
            self.allocs_by_job_site.setdefault((slot.job_id, slot.site), {})[key] = new
            self.allocs_by_slot.setdefault(slot, {})[key] = new
            self.allocs_by_node.setdefault(new.node_id, {})[key] = new
        if old and old.fenced_off:
            self.fenced_off_by_node.remove(old.node_id, key)
        if new and new.fenced_off:
            self.fenced_off_by_node.setdefault(new.node_id, {})[key] = new
        if (new and new.observed.services) or (old and old.observed.services):
            for index, shared in ((self.allocs_by_service, False), (self.allocs_by_shared_service, True)):
                index.relabel(key, new, _service_keys(old, shared=shared), _service_keys(new, shared=shared))

    def _index_slot(self, key: SlotKey, _: Slot | None, new: Slot | None) -> None:
        if new:
            self.slots_by_job.setdefault(key.job_id, {})[key] = new
            self.slots_by_job_site.setdefault((key.job_id, key.site), {})[key] = new
        else:
            self.slots_by_job.remove(key.job_id, key)
            self.slots_by_job_site.remove((key.job_id, key.site), key)

    def _index_story(self, key: str, old: Story | None, new: Story | None) -> None:
        if old and not (new and new.slot.job_id == old.slot.job_id):
            self.stories_by_job.remove(old.slot.job_id, key)
        if new:
            self.stories_by_job.setdefault(new.slot.job_id, {})[key] = new

    def _tally_alloc(self, _: str, old: Alloc | None, new: Alloc | None) -> None:
        if old and new and _tallied(old) == _tallied(new):
            if (before := old.client_status) != (after := new.client_status) and not new.slot.standby:
                statuses = self._statuses[new.slot.job_id]
                _count(statuses, (new.run, new.slot.group, after), 1)
                _count(statuses, (new.run, new.slot.group, before), -1)
            if (is_wanted := new.wanted) != old.wanted:
                self._count_usage(new, 1 if is_wanted else -1)
            return
        if new:
            self._count_alloc(new, 1)
        if old:
            self._count_alloc(old, -1)
            self._forget_idle(old.node_id)

    def _count_alloc(self, alloc: Alloc, sign: int) -> None:
        slot = alloc.slot
        if not slot.standby:
            statuses = self._statuses.setdefault(slot.job_id, {})
            _count(statuses, (alloc.run, slot.group, alloc.client_status), sign)
            if not statuses:
                del self._statuses[slot.job_id]
        for index in alloc.version_indexes:
            _count(self._version_users, index, sign)
        if alloc.wanted:
            self._count_usage(alloc, sign)

    def _count_usage(self, copy: Alloc | Unclaimed, sign: int) -> None:
        if (usage := self._usage.get(copy.node_id)) is None:
            usage = self._usage[copy.node_id] = Usage()
        usage.add(copy, sign)

    def _tally_unclaimed(self, _: str, old: Unclaimed | None, new: Unclaimed | None) -> None:
        for copy, sign in ((new, 1), (old, -1)):
            if copy is not None:
                self._count_usage(copy, sign)
                self._forget_idle(copy.node_id)

    def _forget_idle(self, node_id: str) -> None:
        if node_id not in self.allocs_by_node and node_id not in self.unclaimed_by_node:
            self._usage.pop(node_id, None)

    def _forget_nodes(self, _: str, old: Node | None, new: Node | None) -> None:
        self._nodes_copy = None
        if old is None or new is None:
            self._node_ids = None


def _count(counter: dict[Key, int], key: Key, sign: int) -> None:
    if total := counter.get(key, 0) + sign:
        counter[key] = total
    else:
        counter.pop(key, None)
