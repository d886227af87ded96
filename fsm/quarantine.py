"""The wait after a restore: how long it lasts, whom it is for, and what it holds back."""

from collections import defaultdict

from fsm.records.cluster import Quarantine
from fsm.store import Store


def assess(restored: Store, replaced: Store, now_ns: int) -> Quarantine | None:
    """Takes the worst that either state knows: each may lack what the other has seen."""
    lease_ns = max(_longest_possible_lease_ns(restored), _longest_possible_lease_ns(replaced))
    outgrown: set[str] = set()
    nodes: dict[str, str] = {}
    groups: dict[str, set[str]] = defaultdict(set)
    for store in (restored, replaced):
        nodes |= {node.id: node.info.name for node in store.nodes.values()}
        for alloc in store.allocs.values():
            if alloc.lease_ns and alloc.possibly_running:
                lease_ns = max(lease_ns, alloc.lease_ns)
                groups[alloc.job_id].add(alloc.slot.group)
                if alloc.lease_ns > restored.allocs.get(alloc.id, alloc).lease_ns:
                    outgrown.add(alloc.node_id)
                if alloc.node_id not in store.nodes:
                    # A purged node holds its leases until they expire. Its copies may differ on its name.
                    nodes[alloc.node_id] = max(nodes.get(alloc.node_id, ""), alloc.node_name)
        if earlier := store.cluster.quarantine:
            lease_ns, nodes = max(lease_ns, earlier.lease_ns), earlier.nodes | nodes
            outgrown.update(earlier.outgrown)
            for job_id, names in earlier.groups.items():
                groups[job_id].update(names)
    if not (lease_ns and nodes):
        return None
    held = {job_id: tuple(sorted(groups[job_id])) for job_id in sorted(groups)}
    return Quarantine(now_ns, lease_ns, dict(sorted(nodes.items())), held, tuple(sorted(outgrown)))


def _longest_possible_lease_ns(store: Store) -> int:
    policy_ns = max((node.info.fence_ns for node in store.nodes.values()), default=0)
    groups = [group for version in store.versions.values() for group in version.job.task_groups]
    return max([policy_ns, *(group.lease_ns(policy) for group in groups for policy in (0, policy_ns))])


def awaited_nodes(store: Store) -> list[str]:
    """The names of those that may still run a copy, or hold a lease, that the state does not show."""
    quarantine, generation = store.cluster.quarantine, store.cluster.generation
    if quarantine is None:
        return []
    awaited = {id: name for id, name in quarantine.nodes.items() if id not in store.nodes}
    awaited |= {id: quarantine.nodes[id] for id in quarantine.outgrown}
    awaited |= {n.id: n.info.name for n in store.nodes.values() if n.generation != generation or n.strays}
    return sorted(awaited.values())
