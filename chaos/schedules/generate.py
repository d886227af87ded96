"""Random schedules, by swarm testing: each seed turns on its own subset of the features below.

A run with few kinds of step goes deeper into those than a run with all of them, and rare mixes come up.
"""

import random
from collections.abc import Callable
from dataclasses import dataclass

from chaos.history.rows import Json
from chaos.schedules import (
    bursts,
    dark_jobs,
    extra_jobs,
    failover_jobs,
    fleet,
    on_nodes,
    operators,
    provocations,
    rollouts,
    site_jobs,
    sites,
    thin_links,
)
from chaos.schedules.adapt import with_room_for
from chaos.schedules.draft import Draft
from chaos.schedules.mix import Mix, Size
from chaos.schedules.schedule import Schedule

ABOUT = "Jobs of every kind, operations and faults, all drawn from the seed."

# Short and dense runs find the most for their CPU time.
_SIZES: dict[Size, float] = {"small": 0.938, "large": 0.05, "long": 0.01, "wide": 0.002}
# How many features may bring a job of their own.
_ROOM: dict[Size, tuple[int, ...]] = {"small": (1, 1, 1, 2), "large": (3, 5), "long": (0,), "wide": (0,)}


@dataclass(frozen=True)
class Feature:
    name: str
    # Of the seeds that may have it.
    share: float
    add: Callable[[random.Random, Draft], None]
    # Earlier features, or the kinds of run that `generate` names: those that it needs, and those that bar it.
    needs: tuple[str, ...] = ()
    unless: tuple[str, ...] = ()
    brings_a_job: bool = False


def _job(
    name: str,
    share: float,
    add: Callable[[random.Random, Draft], None],
    *needs: str,
    unless: tuple[str, ...] = (),
) -> Feature:
    return Feature(name, share, add, needs, unless, brings_a_job=True)


_SIMULATED = ("simulated",)
# The checkers of these take a site's members as fixed. With ACLs, the servers would refuse the node.
_NOT_WITH_A_LEAVING_NODE = ("waves", "mixed job", "site catalog", "site timers", "narrowed job", "acls")
# Any restore might undo the new machine's join token.
_NOT_WITH_A_STOLEN_NODE = (
    "sites",
    "older agents",
    "strangers",
    "restore",
    "provocations",
    "new servers",
    "thin links",
)
_NOT_WITH_NEW_SERVERS = (
    "hasty recovery",
    "sites",
    "older agents",
    "server changes",
    "thin links",
    "provocations",
)

FEATURES = (
    Feature("older agents", 0.1, fleet.older_agents, _SIMULATED, ("own job",)),
    Feature("server changes", 0.15, fleet.server_changes, _SIMULATED),
    Feature("clock jump", 0.04, fleet.clock_jump, _SIMULATED),
    Feature("sites", 0.38, sites.in_sites, unless=("long", "wide", "older agents", "no sites")),
    Feature("acls", 0.15, operators.with_acls, _SIMULATED),
    Feature("bursts", 0.12, bursts.bursts, _SIMULATED, ("long", "wide")),
    _job("troubled rollouts", 0.25, rollouts.troubled_rollouts),
    _job("slow downloads", 0.2, rollouts.slow_downloads, "simulated"),
    _job("failing checks", 0.1, rollouts.failing_checks, "simulated"),
    _job("sticky disks", 0.2, rollouts.sticky_disks),
    _job("lost disks", 0.04, rollouts.lost_disks, "simulated"),
    _job("troubled sources", 0.12, rollouts.troubled_sources, "simulated", unless=("older agents",)),
    _job("troubled moves", 0.06, rollouts.troubled_moves, "simulated", "small"),
    _job("periodic job", 0.1, extra_jobs.periodic_job, "simulated"),
    _job("dispatches", 0.08, extra_jobs.dispatched_jobs, "simulated"),
    _job("preemption", 0.15, extra_jobs.urgent_job, "simulated"),
    _job("constraints", 0.15, extra_jobs.picky_job, "simulated"),
    _job("containers", 0.06, on_nodes.containers, "simulated", unless=("older agents",)),
    _job("changing services", 0.04, on_nodes.changing_services, "simulated"),
    Feature("per-site jobs", 1.0, site_jobs.counted_per_site, ("sites",)),
    _job("site catalog", 0.3, sites.catalog_reader, "sites", "simulated"),
    Feature("site secret", 0.35, sites.site_secret, ("sites",), ("own job",)),
    _job("waves", 0.6, site_jobs.staged_rollouts, "sites"),
    _job("mixed job", 0.1, site_jobs.mixed_job, "sites", "simulated"),
    _job("failover", 0.8, failover_jobs.failover_job, "sites"),
    _job("site release", 0.12, failover_jobs.site_release, "sites", "simulated"),
    _job("site timers", 0.3, dark_jobs.timed_job, "sites"),
    _job("site rollback", 0.3, dark_jobs.reverting_job, "sites"),
    _job("narrowed job", 0.1, sites.narrowed_job, "sites", "simulated"),
    _job("ending timers", 0.02, dark_jobs.ending_timers, "simulated", unless=("older agents",)),
    _job("leaping timers", 0.02, dark_jobs.leaping_timers, "simulated", unless=("older agents", "sites")),
    _job("node timers", 0.1, dark_jobs.timed_job, unless=("sites", "no sites", "older agents")),
    _job("node rollback", 0.1, dark_jobs.reverting_job, unless=("sites", "no sites")),
    Feature("leaving node", 0.4, sites.leaving_node, ("sites", "simulated"), _NOT_WITH_A_LEAVING_NODE),
    Feature("crowd", 1.0, extra_jobs.crowd, ("wide",), ("own job",)),
    Feature("strangers", 0.5, operators.strangers, ("acls",)),
    Feature("join tokens", 0.4, operators.join_tokens, ("acls",)),
    Feature("brief tokens", 0.3, operators.brief_tokens, ("long",), ("older agents",)),
    Feature("slow returns", 0.05, bursts.slow_returns, ("simulated", "small")),
    Feature("few folders", 0.1, on_nodes.few_folders, _SIMULATED),
    Feature("local requests", 0.1, on_nodes.local_requests, _SIMULATED),
    Feature("restore", 0.08, fleet.restore, _SIMULATED),
    Feature("rival restore", 0.15, fleet.rival_restore, ("restore",)),
    Feature("abandoned restore", 0.4, fleet.abandoned_restore, ("long",)),
    Feature(
        "hasty recovery",
        0.025,
        fleet.hasty_recovery,
        ("simulated", "small"),
        ("restore", "acls", "sites", "own job"),
    ),
    Feature("many variables", 0.1, fleet.many_variables, ("older agents",)),
    Feature("faulty peers", 0.05, fleet.faulty_peers, _SIMULATED),
    Feature("records", 0.15, operators.records, _SIMULATED),
    Feature("looking around", 0.25, operators.looking_around, _SIMULATED),
    Feature("mistakes", 0.1, operators.mistakes, _SIMULATED),
    Feature(
        "thin links", 0.08, thin_links.thin_links, _SIMULATED, ("long", "older agents", "sites", "own job")
    ),
    Feature(
        "provocations",
        0.22,
        provocations.provocations,
        ("simulated", "small"),
        ("older agents", "thin links", "own job"),
    ),
    Feature("new servers", 0.08, fleet.new_servers, ("simulated", "small"), _NOT_WITH_NEW_SERVERS),
    Feature("stolen node", 0.5, fleet.stolen_node, ("acls", "small"), _NOT_WITH_A_STOLEN_NODE),
    Feature("waiting canary", 0.04, provocations.waiting_canary, ("simulated", "small"), ("own job",)),
    Feature("namespaces", 0.12, extra_jobs.in_namespaces, _SIMULATED, ("own job", "older agents")),
)


def generate(
    seed: int, *, simulated: bool, duration_s: float = 0.0, own_job: Json | None = None, sites: bool = True
) -> Schedule:
    """With no `duration_s`, the seed draws that too. Without `sites`, it draws nothing that 0.1.0 lacks."""
    chance = random.Random(seed)
    size: Size = (
        chance.choices(list(_SIZES), list(_SIZES.values()))[0] if simulated and not duration_s else "large"
    )
    draft = Mix(chance, size, duration_s, own_job["ID"] if own_job else "", simulated=simulated).draft()
    kinds = {"simulated": simulated, size: True, "own job": own_job, "no sites": not sites}
    features = _turn_on(seed, {kind for kind, holds in kinds.items() if holds})
    # A user's own job needs the nodes' room.
    room = 0 if own_job else chance.choice(_ROOM[size])
    crowd = [feature for feature in features if feature.brings_a_job]
    left_out = chance.sample(crowd, max(0, len(crowd) - room))
    for feature in features:
        if feature not in left_out:
            # With a generator of its own, a feature that is changed leaves the others' draws alone.
            feature.add(random.Random(f"{feature.name} {seed}"), draft)
    setup = with_room_for(draft.setup, own_job) if own_job else draft.setup
    own_jobs = {draft.own_job: own_job} if own_job else {}
    return Schedule("random", setup, draft.in_order(), draft.duration_s, ABOUT, own_jobs)


def _turn_on(seed: int, kinds: set[str]) -> list[Feature]:
    on = set(kinds)
    for feature in FEATURES:
        is_possible = on.issuperset(feature.needs) and on.isdisjoint(feature.unless)
        if is_possible and random.Random(f"{seed} has {feature.name}").random() < feature.share:
            on.add(feature.name)
    return [feature for feature in FEATURES if feature.name in on]
