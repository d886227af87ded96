"""For `job plan`: which sites a change would reach, and in which wave."""

import random
from dataclasses import dataclass, field

from fsm.records.deployment import Deployment
from fsm.records.job import Wave
from fsm.store import Store
from scheduler.feasibility.requirements import suits_site
from scheduler.job_state import JobState, gather_site, sites_of
from scheduler.sites.planner import SitePlan, SitePlanner
from scheduler.sites.targets import Target
from scheduler.sites.waves import waves_of
from scheduler.steps import Steps


@dataclass(frozen=True)
class WavePreview:
    wave: Wave
    # Sorted. The dark ones are among them, and take the change when they return.
    sites: list[str] = field(default_factory=list)
    dark: list[str] = field(default_factory=list)


def preview_sites(
    store: Store, wide: JobState, deployment: Deployment | None
) -> Steps[tuple[list[SitePlan], list[WavePreview]]]:
    """Each site is planned as it will be once its wave, its window and its turn have come."""
    current, planner = wide.current, SitePlanner(store, wide, deployment, random.Random(wide.index))
    assert current and planner.targets
    waves = [
        WavePreview(wave) for wave in waves_of(current.job, staged=bool(deployment and deployment.staged))
    ]
    plans = []
    for site in sites_of(store, wide.job_id):
        state = gather_site(store, wide, site)
        plans.append(planned := (yield from planner.plan_toward(state, Target(current))))
        if planned.plan.acts or planned.decisions.wants or (state.is_dark and _lacks_the_version(state)):
            wave = waves[planner.targets.wave_number(site)]
            wave.sites.append(site)
            wave.dark.extend([site] * state.is_dark)
    return plans, waves


def _lacks_the_version(state: JobState) -> bool:
    assert state.current
    job, copies = state.current.job, [alloc for alloc in state.allocs.values() if not alloc.stop]
    if copies:
        return any(alloc.version_index != state.current.index for alloc in copies)
    return any(group.per_site and group.count and suits_site(state, job, group) for group in job.task_groups)
