"""Which blocked jobs can gain from what has changed. Planning one that cannot would scan every node."""

from fsm.records.alloc import Alloc
from fsm.records.room import room_for
from fsm.rules import exhausted_dimension
from fsm.store import Store
from scheduler.feasibility.requirements import Requirements
from scheduler.planning.preemption import may_preempt

# Beyond this many, asking costs about as much as planning.
_MOST_REMEMBERED = 1000


class NewRoom:
    """Since the blocked jobs were last retried. In any doubt, it may help."""

    def __init__(self, *, anywhere: bool = False) -> None:
        self.anywhere = anywhere
        self._job_ids: set[str] = set()
        self._node_ids: set[str] = set()

    def add(self, old: Alloc, new: Alloc | None) -> None:
        if not self.anywhere:
            self._job_ids.add(old.job_id)
            if not (new and new.wanted):
                self._node_ids.add(old.node_id)
            self.anywhere = len(self._job_ids) + len(self._node_ids) > _MOST_REMEMBERED

    def may_help(self, store: Store, job_id: str) -> bool:
        if self.anywhere or job_id in self._job_ids or (current := store.current(job_id)) is None:
            return True
        # These may use room that is taken: by their timers, standbys, victims or earlier copies.
        job, copies = current.job, store.allocs_by_job[job_id].values()
        if job.parent_id or job.per_site or may_preempt(store, job):
            return True
        if any(copy.node_id in self._node_ids for copy in copies):
            return True
        nodes = [store.nodes[id].info for id in self._node_ids if id in store.nodes]
        return any(
            not exhausted_dimension(node.capacity, store.usage(node.id), room_for(group, node.core_mhz))
            and not (needs.misfit(node) or needs.lack(node))
            for version in store.versions_by_job[job_id].values()
            for group in version.job.task_groups
            for needs in [Requirements(version.job, group)]
            for node in nodes
        )
