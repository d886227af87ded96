"""A user's own job with tasks that note their own starts and ends, as the workload's do."""

import copy
from collections.abc import Sequence
from typing import Any

from chaos.history.rows import Json
from chaos.live import task as program
from chaos.schedules.own_job import tasks_of

_BATCH_RUN_S, _HOOK_RUN_S = 10.0, 0.5
_WRAPPER_MB = 16


def reaches_outside(job: Json) -> str:
    """Why its programs cannot run in a sealed network, with `raw_exec` alone. Blank if they can."""
    for task in tasks_of(job):
        if task["Driver"] != "raw_exec":
            return f'task "{task["Name"]}" needs the {task["Driver"]} driver'
        if task["Artifacts"]:
            return f'task "{task["Name"]}" downloads an artifact'
    return ""


def with_stand_ins(job: Json, command: Sequence[str]) -> Json:
    """All that decides where and when copies run stays. What only the real programs need goes."""
    changed = copy.deepcopy(job)
    for group in changed["TaskGroups"]:
        for network in group["Networks"] or ():
            network |= {"Mode": "host", "Hostname": "", "DNS": None}
        for part in (group, *group["Tasks"]):
            for service in part["Services"] or ():
                service |= {"Checks": None, "CheckRestart": None, "AddressMode": "auto"}
                # Only a container has a port that is known by its number.
                service["PortLabel"] *= not service["PortLabel"].isdigit()
        for task in group["Tasks"]:
            task |= {"Driver": "raw_exec", "User": "", "KillSignal": ""}
            task |= dict.fromkeys(("Artifacts", "Templates", "VolumeMounts"))
            task["Config"] = {"command": command[0], "args": [*command[1:], str(_run_s(changed, task))]}
            task["Resources"]["MemoryMaxMB"] = -1
    return changed


def _run_s(job: Json, task: dict[str, Any]) -> float:
    if lifecycle := task["Lifecycle"]:
        return 0.0 if lifecycle["Sidecar"] else _HOOK_RUN_S
    return _BATCH_RUN_S if job["Type"] in ("batch", "sysbatch") else 0.0


def wrapped(job: Json, command: Sequence[str]) -> Json:
    """Each program runs as the child of one that takes the notes."""
    changed = copy.deepcopy(job)
    for task in tasks_of(changed):
        config, stop = task["Config"], task["KillSignal"] or "SIGINT"
        own = [program.WRAP, stop, config["command"], *(config.get("args") or ())]
        config |= {"command": command[0], "args": [*command[1:], *own]}
        task["User"] = ""
        for limit in ("MemoryMB", "MemoryMaxMB"):
            task["Resources"][limit] += _WRAPPER_MB * (task["Resources"][limit] > 0)
    return changed
