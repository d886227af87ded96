"""Random schedules, by swarm testing: each seed turns on its own subset of the features below.

A run with few kinds of step goes deeper into those than a run with all of them, and rare mixes come up.
"""

import random
from collections.abc import Callable
from dataclasses import dataclass

from chaos.history.view import Json
from chaos.schedules import dark_jobs, extra_jobs, failover_jobs, fleet, rollouts, site_jobs, sites
from chaos.schedules.adapt import with_room_for
from chaos.schedules.draft import Draft
from chaos.schedules.mix import Mix
from chaos.schedules.schedule import Schedule

ABOUT = "Jobs of every kind, operations and faults, all drawn from the seed."

_LONG_SHARE = 0.04


@dataclass(frozen=True)
class Feature:
    name: str
    # Of the seeds that may have it.
    share: float
    add: Callable[[random.Random, Draft], None]
    # Earlier features, or the kinds of run that `generate` names: those that it needs, and those that bar it.
    needs: tuple[str, ...] = ()
    unless: tuple[str, ...] = ()


_SIMULATED = ("simulated",)
# A feature that brings a job of its own would take hours to play out, or the room of the user's job.
_NO_ROOM = ("long", "own job")

FEATURES = (
    Feature("restore", 0.08, fleet.restore, _SIMULATED),
    Feature("older agents", 0.1, fleet.older_agents, _SIMULATED, ("own job",)),
    Feature("server changes", 0.12, fleet.server_changes, _SIMULATED),
    Feature("troubled rollouts", 0.3, rollouts.troubled_rollouts, unless=_NO_ROOM),
    Feature("slow downloads", 0.25, rollouts.slow_downloads, _SIMULATED, _NO_ROOM),
    Feature("sticky disks", 0.25, rollouts.sticky_disks, unless=_NO_ROOM),
    Feature("periodic job", 0.1, extra_jobs.periodic_job, _SIMULATED, _NO_ROOM),
    Feature("dispatches", 0.1, extra_jobs.dispatched_jobs, _SIMULATED, _NO_ROOM),
    Feature("preemption", 0.15, extra_jobs.urgent_job, _SIMULATED, _NO_ROOM),
    Feature("sites", 0.33, sites.in_sites, unless=("long", "older agents", "no sites")),
    Feature("site catalog", 0.5, sites.catalog_reader, ("sites", "simulated"), _NO_ROOM),
    Feature("per-site jobs", 1.0, site_jobs.counted_per_site, ("sites",)),
    Feature("waves", 0.6, site_jobs.staged_rollouts, ("sites",), _NO_ROOM),
    Feature("failover", 0.6, failover_jobs.failover_job, ("sites",), _NO_ROOM),
    Feature("site timers", 0.3, dark_jobs.timed_job, ("sites",), _NO_ROOM),
    Feature("site rollback", 0.3, dark_jobs.reverting_job, ("sites",), _NO_ROOM),
    Feature(
        "node timers", 0.15, dark_jobs.timed_job, unless=(*_NO_ROOM, "sites", "no sites", "older agents")
    ),
    Feature("node rollback", 0.15, dark_jobs.reverting_job, unless=(*_NO_ROOM, "sites", "no sites")),
    Feature("namespaces", 0.15, extra_jobs.in_namespaces, _SIMULATED, ("own job", "older agents")),
)


def generate(
    seed: int, *, simulated: bool, duration_s: float = 0.0, own_job: Json | None = None, sites: bool = True
) -> Schedule:
    """With no `duration_s`, the seed draws that too. Without `sites`, it draws nothing that 0.1.0 lacks."""
    chance = random.Random(seed)
    long = simulated and not duration_s and chance.random() < _LONG_SHARE
    draft = Mix(chance, duration_s, own_job["ID"] if own_job else "", simulated=simulated, long=long).draft()
    kinds = {"simulated": simulated, "long": long, "own job": own_job, "no sites": not sites}
    on = {kind for kind, holds in kinds.items() if holds}
    for feature in FEATURES:
        # With a generator of its own, a feature that is added or changed leaves the others' draws alone.
        own = random.Random(f"{feature.name} {seed}")
        if on.issuperset(feature.needs) and on.isdisjoint(feature.unless) and own.random() < feature.share:
            feature.add(own, draft)
            on.add(feature.name)
    steps = sorted((step for step in draft.steps if step.at_s < draft.duration_s), key=lambda s: s.at_s)
    setup = with_room_for(draft.setup, own_job) if own_job else draft.setup
    own_jobs = {draft.own_job: own_job} if own_job else {}
    return Schedule("random", setup, tuple(steps), draft.duration_s, ABOUT, own_jobs)
