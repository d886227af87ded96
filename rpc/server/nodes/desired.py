"""What one node should have, as the whole set and then as differences."""

from msgspec.structs import replace

from fsm.records.alloc import Alloc, Reach
from fsm.records.node import Node
from fsm.records.observation import Observation
from fsm.store import Store
from rpc.link.protocol import Desired, Revision

_RETIRED = ("retired",)
_NOT_OBSERVED = Observation()


class DesiredFeed:
    def __init__(self, node_id: str) -> None:
        self._node_id = node_id
        self.revision: Revision | None = None
        # For each allocation and for the node, the part that the node was last told and acts on.
        self._told: dict[str, tuple[object, ...]] = {}
        self._told_of_node: tuple[object, ...] = ()
        self._listed_versions: dict[int, int] = {}
        self._touched: dict[str, None] = {}

    def touch(self, alloc_id: str) -> None:
        self._touched[alloc_id] = None

    def next_frame(self, store: Store) -> Desired | None:
        whole, allocs = self.revision is None, store.allocs_by_node[self._node_id]
        touched, self._touched = sorted(allocs if whole else self._touched), {}
        listed, retired, removed = [], [], []
        for alloc_id in touched:
            alloc = allocs.get(alloc_id)
            gist, told = _gist(alloc), self._told.get(alloc_id)
            if gist == told:
                continue
            if alloc is None or gist is None:
                removed.append(alloc_id)
            elif gist is _RETIRED:
                retired.append(alloc_id)
            else:
                listed.append(replace(alloc, observed=_NOT_OBSERVED))
        node = store.nodes[self._node_id]
        node_changed = _gist_of_node(node) != self._told_of_node
        if not (whole or listed or retired or removed or node_changed):
            return None

        indexes = sorted({alloc.version_index for alloc in listed} - self._listed_versions.keys())
        for alloc_id in (*(alloc.id for alloc in listed), *retired, *removed):
            self._remember(alloc_id, _gist(allocs.get(alloc_id)))
        self._told_of_node = _gist_of_node(node)
        self.revision = Revision(store.cluster.generation, store.index)
        # The text of a job is of no use to a node, and metered links pay for every byte.
        versions = tuple(replace(store.versions[index], submission=None) for index in indexes)
        return Desired(
            self.revision,
            whole,
            tuple(listed),
            tuple(retired),
            tuple(removed),
            versions,
            node if node_changed else None,
            tuple(id for id in node.strays if id not in allocs) if node_changed else (),
        )

    def _remember(self, alloc_id: str, gist: tuple[object, ...] | None) -> None:
        for each, sign in ((self._told.pop(alloc_id, None), -1), (gist, 1)):
            if each and isinstance(index := each[0], int):
                self._listed_versions[index] = self._listed_versions.get(index, 0) + sign
                if not self._listed_versions[index]:
                    del self._listed_versions[index]
        if gist is not None:
            self._told[alloc_id] = gist


def _gist(alloc: Alloc | None) -> tuple[object, ...] | None:
    # A copy that the node never received must not start only to be stopped as a duplicate.
    if alloc is None or (alloc.reach is Reach.RECONNECTING and not alloc.observed.was_received):
        return None
    if not alloc.possibly_running:
        return _RETIRED
    return (
        alloc.version_index,
        alloc.stop,
        alloc.reach,
        alloc.canary,
        alloc.deployment_id,
        alloc.returned_ns,
    )


def _gist_of_node(node: Node) -> tuple[object, ...]:
    return (node.eligible, node.drain, node.last_drain, node.local_drain_number, node.strays)
