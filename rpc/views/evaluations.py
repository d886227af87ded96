"""Evaluations, and why they could not place something."""

from collections.abc import Mapping

from fsm.records.evaluation import EvalStatus, Evaluation, Shortfall
from rpc.views.common import Json, job_fields, timestamp

_NO_SHORTFALL = Shortfall()


def eval_stub(evaluation: Evaluation) -> Json:
    blocked = evaluation.status is EvalStatus.BLOCKED
    return {
        "ID": evaluation.id,
        "Priority": evaluation.priority,
        "Type": evaluation.job_type,
        "TriggeredBy": evaluation.trigger,
        **job_fields(evaluation.job_id),
        "NodeID": evaluation.node_id,
        "DeploymentID": evaluation.deployment_id,
        "Status": evaluation.status,
        "StatusDescription": "created to place remaining allocations" if blocked else "",
        "WaitUntil": timestamp(evaluation.wait_until_ns),
        "NextEval": "",
        "PreviousEval": evaluation.previous_id,
        "BlockedEval": evaluation.blocked_id,
        "CreateIndex": evaluation.create_index,
        "ModifyIndex": evaluation.modify_index,
        "CreateTime": evaluation.create_ns,
        "ModifyTime": evaluation.modify_ns,
    }


def eval_view(evaluation: Evaluation) -> Json:
    return eval_stub(evaluation) | {
        "JobModifyIndex": evaluation.version_index,
        "PlanAnnotations": None,
        "SnapshotIndex": evaluation.modify_index,
        "FailedTGAllocs": shortfalls_view(evaluation.shortfalls),
        "QueuedAllocations": {group: lack.missing for group, lack in evaluation.shortfalls.items()},
    }


def shortfalls_view(shortfalls: Mapping[str, Shortfall]) -> Json | None:
    return {group: metrics_view(shortfall) for group, shortfall in shortfalls.items()} or None


def metrics_view(shortfall: Shortfall = _NO_SHORTFALL) -> Json:
    return {
        "NodesEvaluated": shortfall.nodes_evaluated,
        "NodesInPool": sum(shortfall.nodes_available.values()),
        "NodesAvailable": shortfall.nodes_available,
        "NodesFiltered": sum(shortfall.filtered.values()),
        "NodesExhausted": sum(shortfall.exhausted.values()),
        "ConstraintFiltered": shortfall.filtered or None,
        "DimensionExhausted": shortfall.exhausted or None,
        "CoalescedFailures": shortfall.missing - 1,
        "AllocationTime": 0,
        "NodePool": "",
        "ClassFiltered": None,
        "ClassExhausted": None,
        "QuotaExhausted": None,
        "ResourcesExhausted": None,
        "ScoreMetaData": None,
        "Scores": None,
    }
