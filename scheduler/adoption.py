"""After a restore: which unknown copies may run on, and which of those a job takes as its own."""

import itertools

from fsm import epochs
from fsm.records.alloc import Alloc, Unclaimed
from fsm.records.job import JobVersion
from fsm.records.node import NodeInfo, NodeStatus
from fsm.records.observation import Health, Observation, Phase
from fsm.store import Store
from scheduler.feasibility.requirements import Requirements
from scheduler.job_state import seen_in_site
from scheduler.work import work_label

_ALLOCS_PER_ENTRY = 250
# Until its node says otherwise, so that the availability budget protects it.
_PRESUMED_HEALTHY = Health("", True)


def may_run_on(store: Store, node: NodeInfo, copy: Unclaimed) -> bool:
    """Any other copy that the state lacks was collected on purpose, or could meet a fenced successor."""
    cluster, current = store.cluster, store.current(copy.slot.job_id)
    group = current.job.group(copy.slot.group) if current else None
    fenced = (
        node.fence_ns
        or (group and group.fence_ns(0))
        or (cluster.quarantine and cluster.quarantine.holds(copy.slot, fenced=False))
    )
    is_lost = epochs.is_lost(cluster, copy.epoch) and copy.id not in store.allocs
    return is_lost and not fenced and copy.slot.job_id not in cluster.stopped_jobs


def adoptions(store: Store, job_id: str, now_ns: int) -> tuple[Alloc, ...]:
    current = store.current(job_id)
    if current is None or current.stopped:
        return ()
    allocs = (_as_alloc(store, current, copy, now_ns) for copy in store.unclaimed_by_job.sorted(job_id))
    return tuple(itertools.islice(filter(None, allocs), _ALLOCS_PER_ENTRY))


def _as_alloc(store: Store, current: JobVersion, copy: Unclaimed, now_ns: int) -> Alloc | None:
    """None unless the job has that slot and could have been placed there: a node's word earns no secrets."""
    job, key, node = current.job, copy.slot, store.nodes[copy.node_id]
    group = job.group(key.group)
    if group is None or key.canary or node.status is not NodeStatus.READY:
        return None
    if any(_is_unconfirmed(store, rival) for rival in store.allocs_by_slot[key].values()):
        return None
    has_slot = key.index < group.count and key.node_id == (node.id if job.type.per_node else "")
    in_its_site = key.site == node.info.site != "" if group.per_site else not key.site
    if not (has_slot and in_its_site):
        return None
    if group.fence_ns(node.info.fence_ns) or Requirements(job, group).misfit(seen_in_site(store, node).info):
        return None
    return Alloc(
        copy.id,
        key,
        node.id,
        node.info.name,
        copy.room,
        current.index,
        current.version,
        current.run,
        copy.work,
        ports=copy.ports,
        epoch=copy.epoch,
        # The best, so that it is not given up for a copy placed just before its node reported.
        score=1.0,
        runs_lost_version=copy.work != work_label(job, group),
        observed=Observation(copy.phase, version_index=current.index, health=_PRESUMED_HEALTHY),
        running_since_ns=now_ns if copy.phase is Phase.RUNNING else 0,
    )


def _is_unconfirmed(store: Store, alloc: Alloc) -> bool:
    """Only the snapshot says that it runs. No copy that does run may be stopped in its favour."""
    node = store.nodes.get(alloc.node_id)
    return alloc.live and node is not None and node.generation != store.cluster.generation
