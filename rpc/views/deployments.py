"""Deployments."""

from fsm.records.deployment import Deployment, GroupRollout
from rpc.views.common import Json, job_fields, timestamp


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
