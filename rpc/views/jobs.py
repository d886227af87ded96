"""Jobs, their summaries and their sources."""

import uuid
from collections import Counter
from collections.abc import Iterable, Mapping

from fsm.records.alloc import Alloc
from fsm.records.job import Group, Job, JobVersion, Submission
from fsm.records.scopes import name_of
from jobspec.admit import to_json
from rpc.views.common import Json, job_fields

# For each group, its allocations by client status, and the placements that wait as "queued".
Counts = Mapping[str, Counter[str]]

_NO_UPDATE: Json = {
    **dict.fromkeys(
        ("Stagger", "MaxParallel", "Canary", "MinHealthyTime", "HealthyDeadline", "ProgressDeadline"), 0
    ),
    "HealthCheck": "",
    "AutoRevert": False,
    "AutoPromote": False,
}


def job_view(version: JobVersion, status: str = "", modify_index: int = 0) -> Json:
    """Without a status, this is the job as it stands inside an allocation."""
    fields = to_json(version.job)
    for group, view in zip(version.job.task_groups, fields["TaskGroups"], strict=True):
        if group.scaling:
            view["Scaling"] |= scaling_policy_view(version, group)
    if version.launched_by_timers:
        fields["Moorage"] = {"LaunchedByTimers": True}
    return fields | {
        "Update": _job_update(version.job),
        "Status": status or ("dead" if version.stopped else "running"),
        "StatusDescription": "",
        "Stop": version.stopped,
        "Stable": version.stable,
        "Version": version.version,
        "SubmitTime": version.submit_ns,
        "CreateIndex": version.create_index,
        "ModifyIndex": modify_index or version.index,
        "JobModifyIndex": version.index,
    }


def scaling_policy_id(version: JobVersion, group: Group) -> str:
    """It lasts through the job's versions, until a purge."""
    return str(uuid.uuid5(uuid.NAMESPACE_OID, repr((version.job.id, version.create_index, group.name))))


def scaling_policy_view(version: JobVersion, group: Group) -> Json:
    assert group.scaling
    return {
        "ID": scaling_policy_id(version, group),
        "Type": "horizontal",
        "Target": job_fields(version.job.id, "Job") | {"Group": group.name},
        "Enabled": group.scaling.enabled,
        "Min": group.scaling.min,
        "Max": group.scaling.max,
        "Policy": group.scaling.policy or None,
        "CreateIndex": version.create_index,
        "ModifyIndex": version.index,
    }


def _job_update(job: Job) -> Json:
    """Groups have inherited the block. Like Nomad, a job shows only these two of its settings."""
    update = next((group.update for group in job.task_groups if group.update), None)
    return (
        _NO_UPDATE | {"Stagger": update.stagger_ns, "MaxParallel": update.max_parallel}
        if update
        else _NO_UPDATE
    )


def job_stub(version: JobVersion, status: str, modify_index: int, summary: Json) -> Json:
    job = version.job
    return {
        **job_fields(job.id, "ID"),
        "ParentID": name_of(job.parent_id),
        "Name": job.name,
        "Datacenters": job.datacenters,
        "NodePool": job.node_pool,
        "Multiregion": None,
        "Type": job.type,
        "Priority": job.priority,
        "Periodic": bool(job.periodic),
        "ParameterizedJob": bool(job.parameterized_job),
        "Stop": version.stopped,
        "Status": status,
        "StatusDescription": "",
        "JobSummary": summary,
        "CreateIndex": version.create_index,
        "ModifyIndex": modify_index,
        "JobModifyIndex": version.index,
        "SubmitTime": version.submit_ns,
    }


def summary_view(version: JobVersion, counts: Counts, children: Counter[str], modify_index: int) -> Json:
    """`children` counts the jobs that it has launched, by status."""
    return {
        **job_fields(version.job.id),
        "Summary": {
            group: {
                "Queued": count.get("queued", 0),
                "Starting": count.get("pending", 0),
                "Running": count.get("running", 0),
                "Unknown": count.get("unknown", 0),
                "Complete": count.get("complete", 0),
                "Failed": count.get("failed", 0),
                "Lost": count.get("lost", 0),
            }
            for group, count in counts.items()
        },
        "Children": {status.title(): children[status] for status in ("pending", "running", "dead")},
        "CreateIndex": version.create_index,
        "ModifyIndex": modify_index,
    }


def submission_view(version: JobVersion, submission: Submission) -> Json:
    return {
        **job_fields(version.job.id),
        "Version": version.version,
        "JobModifyIndex": version.index,
        "Source": submission.source,
        "Format": submission.format,
        "Variables": submission.variables,
        "VariableFlags": submission.variable_flags or None,
    }


def scale_view(version: JobVersion, modify_index: int, allocs: Iterable[Alloc]) -> Json:
    groups: dict[str, Json] = {
        group.name: {"Desired": group.count, "Events": None}
        | dict.fromkeys(("Placed", "Running", "Healthy", "Unhealthy"), 0)
        for group in version.job.task_groups
    }
    for alloc in allocs:
        if alloc.wanted and (group := groups.get(alloc.slot.group)):
            group["Placed"] += 1
            group["Running"] += alloc.client_status == "running"
            group["Healthy"] += alloc.healthy is True
            group["Unhealthy"] += alloc.healthy is False
    return {
        **job_fields(version.job.id),
        "JobCreateIndex": version.create_index,
        "JobModifyIndex": modify_index,
        "JobStopped": version.stopped,
        "TaskGroups": groups,
    }
