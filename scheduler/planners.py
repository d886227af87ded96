"""The way in to planning, for any job."""

import random

from fsm.store import Store
from scheduler.job_state import involves_sites
from scheduler.planning.planner import JobPlanner
from scheduler.sites.cache import SiteCache
from scheduler.sites.planner import FleetPlanner

Planner = JobPlanner | FleetPlanner


def planner_for(
    store: Store, job_id: str, now_ns: int, rng: random.Random, cache: SiteCache | None = None
) -> Planner:
    """With no cache, every site of a per-site job is reconciled."""
    if involves_sites(store, job_id):
        return FleetPlanner(store, job_id, now_ns, rng, cache or SiteCache(store))
    return JobPlanner(store, job_id, now_ns, rng)
