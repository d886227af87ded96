"""Fitting a written scenario to what a run was asked for."""

from dataclasses import replace

import msgspec

from chaos.history.rows import Json
from chaos.history.setup import Setup
from chaos.schedules.equipment import nodes_needed, room_for
from chaos.schedules.options import ScenarioError, format_seconds, parse_seconds
from chaos.schedules.profiles import PROFILES
from chaos.schedules.schedule import JOB_OPERATIONS, SIMULATED_ONLY, Schedule, Step, job_key

_CUTS = ("blackhole", "refuse", "mute", "deafen", "dark")
_SIMULATED_SETTINGS = ("download", "missing", "source", "check")
# Eight, of a round trip that jitter has lengthened and the node has rounded up.
_MOST_ROUND_TRIPS = 30


def check_runs_live(schedule: Schedule) -> None:
    if schedule.setup.old_hosts:
        raise ScenarioError("old agents can only be simulated: a live run has `-upgrade-from` for real ones")
    if schedule.setup.acls:
        raise ScenarioError("`acls` is for the simulator: a live run has `-secure`")
    if schedule.setup.node_gc_allocs or schedule.setup.docker_nodes:
        raise ScenarioError(
            "`node_gc_allocs` and `docker_nodes` are for the simulator: use `moorage chaos sim`"
        )
    for step in schedule.steps:
        if job_key(step.target) != step.target:
            raise ScenarioError("namespaces work only in the simulator: use `moorage chaos sim`")
        if step.verb in SIMULATED_ONLY:
            raise ScenarioError(f"`{step.verb}` works only in the simulator: use `moorage chaos sim`")
        for setting in (each for each in _SIMULATED_SETTINGS if each in step.options):
            raise ScenarioError(f"`{setting}` works only in the simulator: use `moorage chaos sim`")


def healed_at(schedule: Schedule, duration_s: float) -> Schedule:
    return replace(
        schedule, steps=tuple(s for s in schedule.steps if s.at_s <= duration_s), duration_s=duration_s
    )


def with_own_job(schedule: Schedule, job: Json) -> Schedule:
    """The job takes the place of the one of its name, or else of the first, with its own settings."""
    names = [step.target for step in schedule.steps if step.verb == "run"]
    if not names:
        raise ScenarioError(f"the scenario {schedule.name} runs no job for yours to take the place of")
    new = job["ID"]
    old = new if new in names else names[0]

    def renamed(hosts: str) -> str:
        return ",".join(f"holder:{new}" if host == f"holder:{old}" else host for host in hosts.split(","))

    def adapted(step: Step) -> Step:
        if step.verb in (*JOB_OPERATIONS, "kill-task"):
            return replace(step, target=new) if step.target == old else step
        options = {name: renamed(value) for name, value in step.options.items()}
        return replace(step, target=renamed(step.target), options=options)

    steps = tuple(map(adapted, schedule.steps))
    return replace(schedule, setup=with_room_for(schedule.setup, job), steps=steps, own_jobs={new: job})


def with_room_for(setup: Setup, job: Json) -> Setup:
    """Enough nodes, with the CPU for it, and in a site if it is counted by site."""
    per_site = any(group["CountPer"] == "site" for group in job["TaskGroups"])
    fails_over = any((group["Disconnect"] or {}).get("Failover") for group in job["TaskGroups"])
    sites = setup.sites or (1 if per_site else setup.sites)
    nodes = max(setup.nodes, nodes_needed(job), 2 * fails_over)
    cpu = max(setup.node_cpu, room_for(job, nodes).cpu)
    return msgspec.structs.replace(setup, nodes=nodes, node_cpu=cpu, sites=sites)


def on_links(schedule: Schedule, profile: str) -> Schedule:
    """Every node is on a link of this profile until the heal. With "", the schedule stays as it is."""
    if not profile:
        return schedule
    if schedule.name != "random":
        # The servers wait longer for a node on such a link, so a written cut would end before it bit.
        cuts_s = {step.at_s for step in schedule.steps if step.verb in _CUTS}
        for at_s in sorted(cuts_s, reverse=True):
            schedule = _with_pause(schedule, at_s, _MOST_ROUND_TRIPS * PROFILES[profile].round_trip_s)
    return replace(schedule, steps=(Step(0.0, profile, "nodes"), *schedule.steps))


def _with_pause(schedule: Schedule, at_s: float, pause_s: float) -> Schedule:
    """Time stands still just after `at_s`: later steps wait, and faults under way last longer."""

    def moved(step: Step) -> Step:
        if step.at_s > at_s:
            return replace(step, at_s=step.at_s + pause_s)
        lasts_s = parse_seconds(step.options.get("for", "0"))
        longer = {"for": format_seconds(lasts_s + pause_s)} if step.at_s + lasts_s > at_s else {}
        return replace(step, options=step.options | longer)

    return replace(
        schedule, steps=tuple(map(moved, schedule.steps)), duration_s=schedule.duration_s + pause_s
    )
