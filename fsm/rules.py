"""The rules that the scheduler plans by and that `apply` enforces."""

from collections.abc import Iterable

from fsm.records.alloc import Alloc, Reach
from fsm.records.node import NodeStatus, Room
from fsm.store import Store, Usage


def blocks_slot(alloc: Alloc) -> bool:
    """The slot rule: whether this copy keeps its slot empty even once it is stopped, unknown or lost."""
    if not (alloc.lease_ns or alloc.held or alloc.stop) or alloc.prepare_only or not alloc.possibly_running:
        return False
    if alloc.stop and alloc.stop.holds_slot and alloc.reach is Reach.REACHABLE:
        return True
    return alloc.lease_ns > 0 or (alloc.held and alloc.reach is Reach.UNKNOWN)


def blocks_from_afar(alloc: Alloc) -> bool:
    """It keeps its slot empty, and only its node's return or the passing of time can change that."""
    return blocks_slot(alloc) and alloc.reach in (Reach.UNKNOWN, Reach.LOST)


def slot_blocker(occupants: Iterable[Alloc]) -> Alloc | None:
    return next(filter(blocks_slot, occupants), None)


def longest_lease(one_ns: int, other_ns: int) -> int:
    """A copy that may be unfenced (0) may run for ever."""
    return max(one_ns, other_ns) if one_ns and other_ns else 0


def exhausted_dimension(capacity: Room, usage: Usage, room: Room) -> str | None:
    if usage.cpu + room.cpu > capacity.cpu:
        return "cpu"
    if usage.memory_mb + room.memory_mb > capacity.memory_mb:
        return "memory"
    if usage.disk_mb + room.disk_mb > capacity.disk_mb:
        return "disk"
    return None


def is_over(alloc: Alloc) -> bool:
    return alloc.terminal and not blocks_slot(alloc)


def alloc_is_collectable(store: Store, alloc: Alloc) -> bool:
    """A slot's holder stays, since the slot's next step depends on how it ended."""
    if alloc.possibly_running and alloc.node_id in store.nodes:
        # Lost is not dead: without its row, a stop of its job would be reported as done.
        return False
    slot, deployment = store.slots.get(alloc.slot), store.deployments.get(alloc.deployment_id)
    return (
        is_over(alloc) and not (slot and slot.holder == alloc.id) and not (deployment and deployment.active)
    )


def job_is_collectable(store: Store, job_id: str) -> bool:
    current = store.current(job_id)
    if current and current.job.launches_children and not current.stopped:
        return False
    # Work that waits for the end of a quarantine has no open evaluation to show for it.
    if current is None or not (
        current.stopped or (current.job.type.finishes and not store.cluster.quarantine)
    ):
        return False
    return job_id not in store.open_evals_by_job and all(map(is_over, store.allocs_by_job[job_id].values()))


def node_is_collectable(store: Store, node_id: str) -> bool:
    node = store.nodes.get(node_id)
    return (
        node is not None
        and node.status is NodeStatus.DOWN
        and all(map(is_over, store.allocs_by_node[node_id].values()))
    )


def deployment_is_collectable(store: Store, deployment_id: str) -> bool:
    """A job's latest deployment stays, since it records whether the job may roll on."""
    deployment = store.deployments.get(deployment_id)
    return deployment is not None and deployment is not store.latest_deployment(deployment.job_id)
