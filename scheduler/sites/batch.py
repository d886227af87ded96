"""Per-site batch work, in a fleet of which some part is always dark."""

from fsm.records.base import MINUTE
from fsm.records.job import JobVersion
from fsm.store import Store
from scheduler.job_state import JobState
from scheduler.sites.waves import suitable_sites

# Periods that are made up after an outage are launched together, and each still runs.
_TIME_TO_PLACE_NS = MINUTE


class Period:
    """Whether a site that has yet to begin a periodic job's launch is to leave it out."""

    def __init__(self, store: Store, child: JobVersion, now_ns: int) -> None:
        self._store, self._child = store, child
        parent = store.current(child.job.parent_id)
        periodic = parent.job.periodic if parent and not child.job.dispatched else None
        self._prohibits_overlap = bool(periodic and periodic.prohibit_overlap)
        # A site that returns, or is new, runs the latest launch and not all that it has missed.
        is_old = periodic is not None and now_ns > child.submit_ns + _TIME_TO_PLACE_NS
        self._is_over = is_old and store.children(child.job.parent_id)[-1:] != [child.job.id]

    def skips(self, state: JobState) -> bool:
        return not state.slots and (self._is_over or (self._prohibits_overlap and self._overlaps(state)))

    def _overlaps(self, state: JobState) -> bool:
        store, child = self._store, self._child
        return any(
            alloc.version_index < child.index
            and store.versions[alloc.version_index].job.parent_id == child.job.parent_id
            and not (alloc.terminal and alloc.ended_ns <= child.submit_ns)
            for node_id in state.node_ids
            for alloc in store.allocs_by_node[node_id].values()
        )


def awaits_a_site(store: Store, current: JobVersion) -> bool:
    """Whether some site has yet to be given the work, so that the job must not be collected."""
    job = current.job
    if current.stopped or not job.per_site or (job.parent_id and not job.dispatched):
        return False
    return any((job.id, site) not in store.slots_by_job_site for site in suitable_sites(store, job))
