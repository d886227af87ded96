"""Each site's roster: the nodes that may trust each other, by the certificates that they have reported."""

from fsm.records.node import Node
from fsm.store import Change, Store
from rpc.link.protocol import Roster, Sibling


class Rosters:
    """It lasts for one leader's term."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._by_site: dict[str, tuple[Roster, bytes]] = {}

    def of(self, site: str) -> tuple[Roster, bytes]:
        """With its digest."""
        if site not in self._by_site:
            store = self._store
            nodes = (n for n in store.nodes_by_site.sorted(site) if n.id not in store.revoked_identities)
            roster = Roster(site, tuple(filter(None, map(_listed, nodes))), store.cluster.generation)
            self._by_site[site] = roster, roster.digest
        return self._by_site[site]

    def changed(self, change: Change) -> list[str]:
        """Returns the ids of the nodes whose roster it may have changed."""
        store, (table, key, old, new) = self._store, change
        if table is store.identities and key in store.nodes:
            nodes = [store.nodes[key]]
        elif table is store.nodes and not (old and new and _entry(old) == _entry(new)):
            nodes = [node for node in (old, new) if node]
        else:
            return []
        sites = dict.fromkeys(node.info.site for node in nodes if node.info.site)
        for site in sites:
            self._by_site.pop(site, None)
        return [node_id for site in sites for node_id in store.nodes_by_site[site]]


def _entry(node: Node) -> tuple[str, Sibling | None]:
    return node.info.site, _listed(node)


def _listed(node: Node) -> Sibling | None:
    info = node.info
    if not info.sibling_certificate:
        return None
    return Sibling(info.id, info.name, info.sibling_certificate, info.sibling_address)
