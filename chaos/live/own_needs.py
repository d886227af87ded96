"""What a user's own job needs of a live cluster, and the reason if that is missing."""

import contextlib
from collections.abc import Iterator, Mapping

from chaos.history.rows import Json
from chaos.live.waiting import LiveError
from fsm.records.variable import KEYS_PREFIX, paths_below
from jobspec import template as engine
from jobspec.errors import SpecError
from rpc.api_client import ApiClient, ApiError, segment

Variables = Mapping[str, Mapping[str, str]]


def put_variables(api: ApiClient, variables: Variables) -> None:
    for path, items in variables.items():
        try:
            api.put(f"/v1/var/{'/'.join(map(segment, path.split('/')))}", {"Path": path, "Items": items})
        except ApiError as error:
            raise LiveError(f"the variable {path} was refused: {error.message}") from None


def check_placeable(api: ApiClient, job: Json) -> None:
    """Else the run would wait out the job's progress deadline, and prove nothing of it."""
    try:
        plan = api.put(f"/v1/job/{segment(job['ID'])}/plan", {"Job": job})
    except ApiError as error:
        raise LiveError(f"job {job['ID']} was refused: {error.message}") from None
    for group in job["TaskGroups"]:
        failure = (plan.get("FailedTGAllocs") or {}).get(group["Name"])
        placed = plan["Annotations"]["DesiredTGUpdates"].get(group["Name"], {}).get("Place", 0)
        if failure and failure.get("CoalescedFailures", 0) + 1 >= placed:
            reasons = [*(failure.get("ConstraintFiltered") or ()), *(failure.get("DimensionExhausted") or ())]
            reasons += _unhealthy_drivers(api, group) if "missing drivers" in reasons else []
            raise LiveError(f'no node of the harness can run group "{group["Name"]}": {", ".join(reasons)}')


def _unhealthy_drivers(api: ApiClient, group: Json) -> Iterator[str]:
    drivers = api.get("/v1/nodes")[0]["Drivers"]
    for name in sorted({task["Driver"] for task in group["Tasks"]}):
        if not (driver := drivers.get(name, {})).get("Healthy"):
            yield f"{name} ({driver.get('HealthDescription') or 'not found'})"


def missing_variables(job: Json, variables: Variables) -> list[str]:
    """What its templates would wait for, for ever, each as PATH or PATH:KEY."""
    missing: list[str] = []
    for group in job["TaskGroups"]:
        for task in group["Tasks"]:
            names = {"JOB_ID": job["ID"], "JOB_NAME": job["Name"], "GROUP_NAME": group["Name"]}
            env = {f"NOMAD_{key}": value for key, value in (names | {"TASK_NAME": task["Name"]}).items()}
            key_paths = paths_below(KEYS_PREFIX, job["ID"], group["Name"], task["Name"])
            sources = engine.Sources((task["Env"] or {}) | env, variables, key_paths=key_paths)
            for template in task["Templates"] or ():
                # The node reports these when the task starts.
                with contextlib.suppress(SpecError):
                    missing += _waited_for(template, sources)
    return list(dict.fromkeys(missing))


def _waited_for(template: Json, sources: engine.Sources) -> list[str]:
    parsed = engine.parse(template["EmbeddedTmpl"], template["LeftDelim"], template["RightDelim"])
    # The first rendering names what it reads. The second is told which of that does not exist.
    absent = dict.fromkeys(engine.render(parsed, sources).variables)
    rendered = engine.render(parsed, sources._replace(variables={**absent, **sources.variables}))
    paths = [path for path in rendered.unknown_variables if path in absent]
    return [*paths, *(f"{KEYS_PREFIX}:{key}" for key in rendered.missing_keys)]
