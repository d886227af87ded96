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
        is_period = bool(child.job.parent_id) and not child.job.dispatched
        self._prohibits_overlap = (
            is_period and not child.forced and _prohibits_overlap(store, child.job.parent_id)
        )
        # A site that returns, or is new, runs the latest launch and not all that it has missed.
        is_old = is_period and now_ns > child.submit_ns + _TIME_TO_PLACE_NS
        self.is_over = is_old and not _is_latest(store, child)

    def skips(self, state: JobState) -> bool:
        return not state.slots and (self.is_over or (self._prohibits_overlap and self._overlaps(state)))

    def _overlaps(self, state: JobState) -> bool:
        store, child = self._store, self._child
        return any(
            alloc.version_index < child.index
            and store.versions[alloc.version_index].job.parent_id == child.job.parent_id
            and not (alloc.terminal and alloc.ended_ns <= child.submit_ns)
            for node_id in state.node_ids
            for alloc in store.allocs_by_node[node_id].values()
        )


def _prohibits_overlap(store: Store, parent_id: str) -> bool:
    parent = store.current(parent_id)
    return bool(parent and parent.job.periodic and parent.job.periodic.prohibit_overlap)


def _is_latest(store: Store, child: JobVersion) -> bool:
    """Later launches may have been collected, so the parent's own record counts too."""
    head = store.jobs.get(child.job.parent_id)
    if head is None or head.launched_ns > child.submit_ns:
        return False
    return store.children(head.id)[-1:] == [child.job.id]


def skippable_launches(store: Store, parent_id: str, now_ns: int) -> list[JobVersion]:
    """Those that a site leaves out only for as long as the run that they would have overlapped is known."""
    if not _prohibits_overlap(store, parent_id):
        return []
    launches = filter(None, map(store.current, store.children(parent_id)))
    return [each for each in launches if each.job.per_site and not Period(store, each, now_ns).is_over]


def awaits_a_site(store: Store, current: JobVersion) -> bool:
    """Whether some site has yet to be given the work, so that the job must not be collected."""
    job = current.job
    if current.stopped or not job.per_site or (job.parent_id and not job.dispatched):
        return False
    return any((job.id, site) not in store.slots_by_job_site for site in suitable_sites(store, job))
