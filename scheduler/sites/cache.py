"""What lets the leader reconcile only the sites that have changed. None of it outlives a term."""

import itertools
from collections.abc import Hashable
from dataclasses import dataclass, field

from fsm.store import Change, Store
from scheduler.job_state import involves_sites
from scheduler.sites.tally import FleetTally


@dataclass
class JobCache:
    # The facts that all of the job's sites go by. When they change, every site is looked at again.
    basis: Hashable
    tally: FleetTally = field(default_factory=FleetTally)
    # The store's index at the last look, and the sites that had something to do then.
    seen_index: int = 0
    unsettled: set[str] = field(default_factory=set)


class SiteCache:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._jobs: dict[str, JobCache] = {}
        # The index of each site's last change, oldest first.
        self._changed_at: dict[str, int] = {}

    def changed(self, changes: list[Change]) -> None:
        store = self._store
        node_ids: dict[str, None] = {}
        for table, key, old, new in changes:
            if table is store.allocs or table is store.unclaimed:
                # Any copy takes room. Neither its node nor its site ever changes.
                node_ids[(row := new or old).node_id] = None
                if row.slot.site:
                    self._touch(row.slot.site)
            elif table is store.nodes:
                for row in filter(None, (old, new)):
                    self._touch(row.info.site)
            elif table is store.slots or table is store.seats:
                self._touch(key.site)
            elif table is store.sites or table is store.recoveries:
                self._touch(key)
            elif table is store.versions and new is None and not involves_sites(store, old.job.id):
                self.forget(old.job.id)
        for node in filter(None, map(store.nodes.get, node_ids)) if store.has_per_site_versions else ():
            self._touch(node.info.site)

    def changed_since(self, index: int) -> list[str]:
        latest_first = reversed(self._changed_at.items())
        return [site for site, _ in itertools.takewhile(lambda each: each[1] > index, latest_first)]

    def take(self, job_id: str, basis: Hashable) -> JobCache | None:
        """It is the caller's until `give_back`, so one that fails halfway leaves nothing half done."""
        cached = self._jobs.pop(job_id, None)
        return cached if cached and cached.basis == basis else None

    def give_back(self, job_id: str, cached: JobCache) -> None:
        self._jobs[job_id] = cached

    def forget(self, job_id: str) -> None:
        self._jobs.pop(job_id, None)

    def _touch(self, site: str) -> None:
        if site:
            self._changed_at.pop(site, None)
            self._changed_at[site] = self._store.index
