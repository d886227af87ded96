"""What a node's tasks may read beyond their own paths, as of now."""

from collections.abc import Iterable

from msgspec.structs import replace

from fsm.records.acl import VariableAccess
from fsm.records.scopes import namespace_of
from fsm.store import Change, Store
from rpc.auth.workloads import Reader


def access_of(store: Store, node_id: str, *, acls: bool) -> VariableAccess:
    if not acls:
        return VariableAccess(whole_site=bool(store.nodes[node_id].info.site))
    if not store.job_policies:
        return VariableAccess()
    policies = {
        name: policy
        for reader in readers_on(store, node_id)
        for name, policy in store.job_policies[namespace_of(reader.job_id)].items()
        if policy.job and policy.job.covers(*reader[:3])
    }
    # A node needs the rules alone.
    return VariableAccess(
        tuple(replace(policies[name], source="", description="") for name in sorted(policies))
    )


def concerned_nodes(store: Store, change: Change) -> Iterable[str]:
    """Those that must hear of a changed site or policy."""
    if change.table is store.sites:
        return sorted(store.nodes_by_site[change.key])
    if change.table is store.policies and any(row and row.job for row in (change.old, change.new)):
        return store.node_ids()
    return ()


def readers_on(store: Store, node_id: str) -> list[Reader]:
    node = store.nodes.get(node_id)
    readers = (
        Reader(alloc.job_id, alloc.slot.group, task.name, node.info.site if node else "")
        for alloc in store.allocs_by_node[node_id].values()
        if alloc.possibly_running
        for group in store.groups_on_node(alloc)
        for task in group.tasks
    )
    return list(dict.fromkeys(readers))
