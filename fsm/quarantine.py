"""The wait after a restore: how long it lasts, whom it is for, and what it holds back."""

from collections import defaultdict

from fsm.records.cluster import Quarantine
from fsm.store import Store


def assess(stores: tuple[Store, ...], now_ns: int) -> Quarantine | None:
    """Takes the worst that any of these states knows: each may lack what another has seen."""
    lease_ns = max(map(_longest_possible_lease_ns, stores))
    nodes: dict[str, str] = {}
    groups: dict[str, set[str]] = defaultdict(set)
    for store in stores:
        nodes |= {node.id: node.info.name for node in store.nodes.values()}
        for alloc in store.allocs.values():
            if alloc.lease_ns and alloc.possibly_running:
                lease_ns = max(lease_ns, alloc.lease_ns)
                groups[alloc.job_id].add(alloc.slot.group)
                if alloc.node_id not in store.nodes:
                    # A purged node holds its leases until they expire. Its copies may differ on its name.
                    nodes[alloc.node_id] = max(nodes.get(alloc.node_id, ""), alloc.node_name)
        if earlier := store.cluster.quarantine:
            lease_ns, nodes = max(lease_ns, earlier.lease_ns), earlier.nodes | nodes
            for job_id, names in earlier.groups.items():
                groups[job_id].update(names)
    if not (lease_ns and nodes):
        return None
    held = {job_id: tuple(sorted(groups[job_id])) for job_id in sorted(groups)}
    return Quarantine(now_ns, lease_ns, dict(sorted(nodes.items())), held)


def _longest_possible_lease_ns(store: Store) -> int:
    policy_ns = max((node.info.fence_ns for node in store.nodes.values()), default=0)
    groups = [group for version in store.versions.values() for group in version.job.task_groups]
    return max([policy_ns, *(group.lease_ns(policy) for group in groups for policy in (0, policy_ns))])


def awaited_nodes(store: Store) -> list[str]:
    """The names of those that have not reported since the restore, or that still run a stray."""
    cluster = store.cluster
    if cluster.quarantine is None:
        return []
    names = [name for node_id, name in cluster.quarantine.nodes.items() if node_id not in store.nodes]
    names += [n.info.name for n in store.nodes.values() if n.generation != cluster.generation or n.strays]
    return sorted(names)
