"""Fitting a user's own job to the harness, where the nodes cannot be fitted to the job."""

import copy
from collections.abc import Iterator
from typing import Any

from chaos.history.rows import Json
from chaos.schedules.options import ScenarioError

# What a reserved core counts as.
_CORE_MHZ = 1000
_SYMMETRIC = ("=", "==", "is", "!=", "not")


def tasks_of(job: Json) -> list[Any]:
    return [task for group in job["TaskGroups"] for task in group["Tasks"]]


def constraints_of(job: Json, group: Json) -> list[Any]:
    return [rule for part in (job, group, *group["Tasks"]) for rule in part.get("Constraints") or ()]


def fitted(job: Json, *, runs_programs: bool) -> tuple[Json, list[str]]:
    """The job as it is to be submitted, and what had to change.

    A job whose programs really run keeps its constraints on the machine, such as on its architecture.
    """
    changed: dict[str, Any] = copy.deepcopy(dict(job))
    if not any(group["Count"] for group in changed["TaskGroups"]):
        raise ScenarioError(f"every group of {job['ID']} has count = 0, so nothing of it would run")
    for group in changed["TaskGroups"]:
        if changed["Type"] in ("service", "system") and all(task["Lifecycle"] for task in group["Tasks"]):
            raise ScenarioError(f'group "{group["Name"]}" has no main task, so it would never come to rest')
    # The nodes are given its first datacenter.
    changed["Datacenters"] = list(dict.fromkeys([*changed["Datacenters"], "*"]))
    notes = [*_in_the_one_scope(changed), *_launched_once(changed), *_on_meta(changed, runs_programs)]
    for task in tasks_of(changed):
        if cores := task["Resources"]["Cores"]:
            task["Resources"] |= {"Cores": 0, "CPU": cores * _CORE_MHZ}
            notes.append(f"each reserved core counts as {_CORE_MHZ} MHz")
    return changed, list(dict.fromkeys(notes))


def _in_the_one_scope(job: dict[str, Any]) -> Iterator[str]:
    scopes = ("Namespace", "namespace", "default"), ("NodePool", "node pool", "default")
    for key, noun, usual in (*scopes, ("Region", "region", "global")):
        if job[key] != usual:
            yield f'it runs in the {noun} "{usual}", not "{job[key]}"'
            job[key] = usual


def _launched_once(job: dict[str, Any]) -> Iterator[str]:
    """A run is over long before most schedules come round, and dispatches nothing."""
    if job["Periodic"] or job["ParameterizedJob"]:
        yield "it runs as one launch, at once, with no schedule or payload"
        required = (job["ParameterizedJob"] or {}).get("MetaRequired") or ()
        job["Meta"] = dict.fromkeys(required, "") | (job["Meta"] or {})
        job["Periodic"] = job["ParameterizedJob"] = None
        for task in tasks_of(job):
            task["DispatchPayload"] = None


def _on_meta(job: dict[str, Any], runs_programs: bool) -> Iterator[str]:
    """No config sets a node's host name or kernel, so its `meta` stands for them."""
    kept = ("${meta.", "${node.class}", "${node.datacenter}", *["${attr."] * runs_programs)
    for group in job["TaskGroups"]:
        for rule in constraints_of(job, group):
            is_reversed = rule["RTarget"].startswith("${") and not rule["LTarget"].startswith("${")
            if is_reversed and rule["Operand"] in _SYMMETRIC:
                rule["LTarget"], rule["RTarget"] = rule["RTarget"], rule["LTarget"]
            target = rule["LTarget"]
            if target.startswith("${attr.unique.") or (
                target.startswith("${") and not target.startswith(kept)
            ):
                rule["LTarget"] = f"${{meta.{target[2:]}"
                yield f"{target} is read from the nodes' meta"
