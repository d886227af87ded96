"""Fitting a written scenario to what a run was asked for."""

from dataclasses import replace

import msgspec

from chaos.history.setup import Setup
from chaos.history.view import Json
from chaos.schedules.options import ScenarioError
from chaos.schedules.schedule import JOB_OPERATIONS, SIMULATED_ONLY, Schedule, Step


def check_runs_live(schedule: Schedule) -> None:
    for step in schedule.steps:
        if step.verb in SIMULATED_ONLY:
            raise ScenarioError(f"`{step.verb}` works only in the simulator: use `moorage chaos sim`")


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
    """Nodes that have the CPU for a copy of its largest group."""
    needs = [sum(task["Resources"]["CPU"] for task in group["Tasks"]) for group in job["TaskGroups"]]
    return msgspec.structs.replace(setup, node_cpu=max([setup.node_cpu, *needs]))


def on_links(schedule: Schedule, profile: str) -> Schedule:
    """Every node is on a link of this profile until the heal. With "", the schedule stays as it is."""
    if not profile:
        return schedule
    return replace(schedule, steps=(Step(0.0, profile, "nodes"), *schedule.steps))
