"""Plans of changes that an operator considers and never makes. They must leave no trace."""

from chaos.history.events import Request
from chaos.history.rows import Json
from chaos.runner.calls import on_job
from chaos.schedules.jobs import with_release

# No job is submitted at this release, so R1 is broken if a read ever shows it.
_RELEASE = "only-planned"
_NEVER_AGAIN = {"Cron": "0 0 0 1 1 * 2020", "Duration": 3600 * 10**9}


def questions(job: str, json: Json) -> list[Request]:
    json, is_batch = with_release(json, _RELEASE), json.get("Type") == "batch"
    changed: list[Json] = [
        {**json, "Type": "service" if is_batch else "batch"},
        {**json, "ParameterizedJob": None if json.get("ParameterizedJob") else {"Payload": "optional"}},
        *({**json, "TaskGroups": [group]} for group in _other_groups(json["TaskGroups"][0])),
    ]
    return [
        on_job("inspect", job, "plan", {"Job": json, "PreserveCounts": True}),
        *(on_job("inspect", job, "plan", {"Job": each}) for each in changed),
        on_job("inspect", job, "rebalance", {"DryRun": True}),
    ]


def _other_groups(group: Json) -> list[Json]:
    """With needs that some nodes or sites cannot meet."""
    task, update = group["Tasks"][0], group.get("Update") or {}
    template = {"EmbeddedTmpl": "{{ nomadVarList }}", "DestPath": "local/names"}
    waves = [{"Name": "first", "Sites": ["site1", "absent"]}, {"Name": "rest", "Percent": 100}]
    changes: list[Json] = [
        {"Count": 300},
        {"CountPer": "" if group.get("CountPer") else "site"},
        {"CountPer": "site", "Update": update | {"Waves": waves, "Windows": [_NEVER_AGAIN]}},
        {"Update": update | {"HealthCheck": "manual"}},
        {"Constraints": [{"LTarget": "${site.meta.value}", "Operand": "is_set"}]},
        {"Constraints": [{"LTarget": "1.0", "Operand": "semver", "RTarget": "${node.unique.name}"}]},
        {"Tasks": [task | {"Driver": "exec"}]},
        {"Tasks": [task | {"Templates": [template]}]},
    ]
    return [{**group, **change} for change in changes]
