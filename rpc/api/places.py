"""Narrowing a list to one site or one node, with `?site=` and `?node=`."""

from collections.abc import Iterable, Mapping

from fsm.records.alloc import Alloc
from fsm.records.node import Node
from fsm.store import Store
from jobspec.errors import quote
from rpc.api.call import Call
from rpc.http.errors import ApiError


def nodes_of_site(store: Store, site: str) -> Mapping[str, Node]:
    if site not in store.nodes_by_site and site not in store.sites:
        raise ApiError(404, f"No site is named {quote(site)}")
    return store.nodes_by_site[site]


def nodes_asked(call: Call, store: Store) -> frozenset[str] | None:
    """Their ids, or None if no place is named. A node goes by its name or the start of its id."""
    site, name = call.text("site"), call.text("node")
    if not (site or name):
        return None
    nodes = nodes_of_site(store, site) if site else store.nodes
    if not name:
        return frozenset(nodes)
    named = frozenset(id for id, node in nodes.items() if node.info.name == name)
    if found := named or frozenset(id for id in nodes if id.startswith(name.lower())):
        return found
    raise ApiError(404, f"No node{f' of the site {quote(site)}' if site else ''} is named {quote(name)}")


def in_place(call: Call, store: Store, allocs: Iterable[Alloc]) -> list[Alloc]:
    nodes = nodes_asked(call, store)
    return [alloc for alloc in allocs if nodes is None or alloc.node_id in nodes]


def jobs_asked(call: Call, store: Store) -> frozenset[str] | None:
    """Those that have an allocation in the place, or None for a request that names none."""
    if (nodes := nodes_asked(call, store)) is None:
        return None
    return frozenset(alloc.job_id for id in nodes for alloc in store.allocs_by_node[id].values())


def site_of(store: Store, alloc: Alloc) -> str:
    node = store.nodes.get(alloc.node_id)
    return alloc.slot.site or (node.info.site if node else "")
