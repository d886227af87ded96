"""What one node should have, as the whole set and then as differences."""

from collections.abc import Iterable

from msgspec.structs import replace

from fsm.records.acl import VariableAccess
from fsm.records.alloc import Alloc, Reach
from fsm.records.job import Job, JobVersion
from fsm.records.node import Node
from fsm.records.observation import Observation
from fsm.sharing import shared
from fsm.store import Store
from rpc.link.digests import bare_info, digest
from rpc.link.protocol import Desired, Revision, encode
from rpc.server.nodes.jobs import JobSource

_RETIRED = ("retired",)
_NOT_OBSERVED = Observation()


class DesiredFeed:
    def __init__(self, node_id: str, jobs: JobSource | None, held_digest: bytes) -> None:
        """With no `jobs`, for a node that cannot fetch them, they are all sent along."""
        self._node_id, self._jobs, self._held_digest = node_id, jobs, held_digest
        # The digests of all that is in `_told`, combined so that each can be taken out again.
        self._digest = 0
        self.revision: Revision | None = None
        # For each allocation and for the node, the part that the node was last told and acts on.
        self._told: dict[str, tuple[object, ...]] = {}
        self._told_of_node: tuple[object, ...] = ()
        self._listed_versions: dict[int, int] = {}
        self._touched: dict[str, None] = {}
        self._fetches: dict[int, int] = {}

    def touch(self, alloc_id: str) -> None:
        self._touched[alloc_id] = None

    def lists_version(self, index: int) -> bool:
        return index in self._listed_versions

    def take_fetch(self, index: int) -> bool:
        """Packing a job is work, so a node may ask once for each time that it was told of one."""
        if (allowed := self._fetches.pop(index, 0)) > 1:
            self._fetches[index] = allowed - 1
        return allowed > 0 and self.lists_version(index)

    def next_frame(self, store: Store, access: VariableAccess) -> Desired | None:
        whole, allocs = self.revision is None, store.allocs_by_node[self._node_id]
        touched, self._touched = sorted(allocs if whole else self._touched), {}
        listed, retired, removed, gists = [], [], [], {}
        for alloc_id in touched:
            alloc = allocs.get(alloc_id)
            gist, told = _gist(alloc), self._told.get(alloc_id)
            if gist == told:
                continue
            gists[alloc_id] = gist
            if alloc is None or gist is None:
                removed.append(alloc_id)
            elif gist is _RETIRED:
                retired.append(alloc_id)
            else:
                listed.append(alloc)
        node = store.nodes[self._node_id]
        site = store.sites.get(node.info.site)
        of_node = (*_gist_of_node(node), site, access)
        node_changed = of_node != self._told_of_node
        if not (whole or listed or retired or removed or node_changed):
            return None

        indexes = sorted(
            {index for alloc in listed for index in alloc.version_indexes} - self._listed_versions.keys()
        )
        for alloc_id, gist in gists.items():
            self._remember(alloc_id, gist)
        self._told_of_node = of_node
        self.revision = Revision(store.cluster.generation, store.index)
        set_digest = digest(encode((self._digest.to_bytes(16), of_node, store.cluster.generation)))[:12]
        if whole and self._jobs and set_digest == self._held_digest:
            self._allow_fetches(indexes)
            return Desired(self.revision, digest=set_digest)
        # After a cut the node has what it has reported on. If not, it will fetch it.
        on_node = (
            {index for a in allocs.values() if a.observed.was_received for index in a.version_indexes}
            if whole
            else set()
        )
        versions, job_digests = self._versions(store, indexes, on_node)
        self._allow_fetches(job_digests)
        return Desired(
            self.revision,
            whole,
            tuple([replace(alloc, observed=_NOT_OBSERVED) for alloc in listed]),
            tuple(retired),
            tuple(removed),
            versions,
            replace(node, info=bare_info(node.info), events=()) if node_changed else None,
            tuple(id for id in node.strays if id not in allocs) if node_changed else (),
            job_digests,
            set_digest,
            site if node_changed else None,
            access if node_changed else VariableAccess(),
        )

    def _allow_fetches(self, indexes: Iterable[int]) -> None:
        for index in indexes:
            self._fetches[index] = self._fetches.get(index, 0) + 1

    def _versions(
        self, store: Store, indexes: list[int], on_node: set[int]
    ) -> tuple[tuple[JobVersion, ...], dict[int, bytes]]:
        versions, job_digests = [], {}
        inline = self._jobs.inline([index for index in indexes if index not in on_node]) if self._jobs else ()
        for index in indexes:
            # The text of a job is of no use to a node, and metered links pay for every byte.
            version = replace(store.versions[index], submission=None)
            if self._jobs and index not in inline:
                job_digests[index] = self._jobs.describe(index).digest
                version = replace(version, job=Job(version.job.id, "", ()))
            versions.append(version)
        return tuple(versions), job_digests

    def _remember(self, alloc_id: str, gist: tuple[object, ...] | None) -> None:
        for each, sign in ((self._told.pop(alloc_id, None), -1), (gist, 1)):
            if each and self._jobs:
                self._digest ^= int.from_bytes(digest(encode((alloc_id, each))))
            for index in each[0] if each and isinstance(each[0], tuple) else ():
                self._listed_versions[index] = self._listed_versions.get(index, 0) + sign
                if not self._listed_versions[index]:
                    del self._listed_versions[index]
        if gist is not None:
            self._told[alloc_id] = shared(gist)


def concerns_node(old: Alloc | None, new: Alloc | None) -> bool:
    """Most changes are a node's own reports, which it need not be told."""
    return old is None or new is None or _gist(old) != _gist(new)


def _gist(alloc: Alloc | None) -> tuple[object, ...] | None:
    # A copy that the node never received must not start only to be stopped as a duplicate.
    if alloc is None or (not alloc.observed.was_received and alloc.reach is Reach.RECONNECTING):
        return None
    if not alloc.possibly_running:
        return _RETIRED
    gist = (
        alloc.version_indexes,
        alloc.stop,
        alloc.reach,
        alloc.canary,
        alloc.deployment_id,
        alloc.returned_ns,
        alloc.prepare_only,
        alloc.health_by_hand,
    )
    # A standby's rank, and its appointment.
    return (*gist, alloc.slot.standby, alloc.epoch) if alloc.slot.site or alloc.slot.timer else gist


def _gist_of_node(node: Node) -> tuple[object, ...]:
    return (node.eligible, node.drain, node.last_drain, node.local_drain_number, node.strays)
