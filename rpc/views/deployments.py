"""Deployments."""

from fsm.records.deployment import Deployment, GroupRollout, WaveProgress
from rpc.views.common import Json, job_fields, timestamp
from scheduler.sites.wording import what_holds


def deployment_view(deployment: Deployment) -> Json:
    return {
        "ID": deployment.id,
        **job_fields(deployment.job_id),
        "JobVersion": deployment.job_version,
        "JobModifyIndex": deployment.version_index,
        "JobSpecModifyIndex": deployment.version_index,
        "JobCreateIndex": deployment.job_create_index,
        "IsMultiregion": False,
        "EvalPriority": 0,
        "TaskGroups": {name: _rollout(rollout) for name, rollout in deployment.groups.items()},
        "Status": deployment.status,
        "StatusDescription": deployment.description,
        "CreateIndex": deployment.create_index,
        "ModifyIndex": deployment.modify_index,
        "CreateTime": deployment.create_ns,
        "ModifyTime": deployment.modify_ns,
    } | (
        {"Moorage": {"Waves": [_wave(deployment, wave) for wave in deployment.waves]}}
        if deployment.waves
        else {}
    )


def _wave(deployment: Deployment, wave: WaveProgress) -> Json:
    # The record keeps the status in which the deployment's end found it.
    cut_short = wave is deployment.current_wave and not deployment.active
    return {
        "Name": wave.name,
        "Status": deployment.status if cut_short else wave.status,
        "Holds": what_holds(deployment, wave),
        "Sites": sum(wave.counts.values()),
        "Counts": wave.counts,
        "Named": wave.named,
        "OpenedAt": wave.opened_ns,
        "BakedAt": wave.baked_at_ns,
    }


def _rollout(rollout: GroupRollout) -> Json:
    return {
        "AutoRevert": rollout.auto_revert,
        "AutoPromote": rollout.auto_promote,
        "Promoted": rollout.promoted,
        "ProgressDeadline": rollout.progress_deadline_ns,
        "RequireProgressBy": timestamp(rollout.require_progress_by_ns),
        "DesiredTotal": rollout.desired_total,
        "DesiredCanaries": rollout.desired_canaries,
        "PlacedCanaries": rollout.canaries or None,
        "PlacedAllocs": rollout.placed,
        "HealthyAllocs": rollout.healthy,
        "UnhealthyAllocs": rollout.unhealthy,
        "Moorage": {"Downloading": rollout.progress_left_ns > 0},
    }
