"""What a schedule asks for that Nomad lacks. Its API would pass over most of this in silence."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import msgspec

from chaos.history.rows import Json
from chaos.schedules.jobs import job_json
from chaos.schedules.options import with_options
from chaos.schedules.schedule import Schedule, Update

_STEPS = {
    "rebalance": "rebalancing",
    **dict.fromkeys(
        ("local-stop", "local-start", "local-rollback", "local-drain"), "control from a node with no server"
    ),
    "kill-supervisor": "a supervisor",
    "release-brake": "the outage brake",
    **dict.fromkeys(("stop-unclaimed", "inspect", "mistake"), "moorage's own API"),
}
# A block of a group, its key in the API, and the name in a job file.
_SETTINGS = (
    ("Disconnect", "Failover", "failover"),
    ("Disconnect", "FailoverAfter", "failover_after"),
    ("Update", "Waves", "wave"),
    ("Update", "Windows", "window"),
    ("EphemeralDisk", "OnLoss", "on_loss"),
)


def for_nomad(schedule: Schedule) -> Schedule:
    steps = tuple(step for step in schedule.steps if step.verb not in _STEPS)
    return replace(schedule, steps=steps, setup=msgspec.structs.replace(schedule.setup, policy_nodes=0))


def job_for_nomad(job: Json) -> Json:
    changed = copy.deepcopy(dict(job))
    list(_take_out(changed))
    for away in filter(None, (group.get("Disconnect") for group in changed["TaskGroups"])):
        # To moorage 0 means no fence. Nomad takes it for one that is set.
        away["StopOnClientAfter"] = away.get("StopOnClientAfter") or None
    return changed


def gaps(schedule: Schedule) -> list[str]:
    """One sentence for each thing that Nomad's run goes without."""
    found = [f"the step `{s.verb}`, which needs {_STEPS[s.verb]}" for s in schedule.steps if s.verb in _STEPS]
    if schedule.setup.policy_nodes:
        found.append("the nodes' own fencing policy")
    if schedule.setup.sites:
        found.append("sites: their nodes suffer the same faults, and know nothing of each other")
    for step in schedule.steps:
        if step.verb in ("run", "update"):
            shape = with_options(Update(), step.options)
            job = schedule.own_jobs.get(step.target) or job_json(step.target, shape, "", [""])
            found += [f"`{name}` in job {step.target}" for name in _take_out(copy.deepcopy(dict(job)))]
    return list(dict.fromkeys(found))


def _take_out(job: dict[str, Any]) -> Iterator[str]:
    if (job.get("Periodic") or {}).pop("Offline", False):
        yield "offline"
    for group in job["TaskGroups"]:
        if group.pop("CountPer", ""):
            yield "count_per"
        yield from (name for part, key, name in _SETTINGS if (group.get(part) or {}).pop(key, None))
        # Nomad refuses a whole job for this one.
        if job["Type"].startswith("sys") and (group.get("Disconnect") or {}).pop("StopOnClientAfter", 0):
            yield "stop_on_client_after"
