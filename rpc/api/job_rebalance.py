"""Our own route: moving a service's copies to where they would be placed today."""

from typing import Annotated

import msgspec

from fsm.records.job import JobType
from rpc.api.call import Call, Routes, written
from rpc.api.job_reads import current_version
from rpc.auth.grants import capability
from rpc.http.bodies import Body, Name
from rpc.http.errors import ApiError
from rpc.server.turns import in_turns
from rpc.views.common import Json
from scheduler.planning.rebalance import Move, plan_rebalance

routes = Routes()


class RebalanceBody(Body, frozen=True):
    groups: Annotated[tuple[Name, ...], msgspec.Meta(max_length=1000)] | None = None
    dry_run: bool = False


@routes.put("/v1/job/{job+}/rebalance", needs="read-job")
async def rebalance(call: Call) -> object:
    body = await call.body(RebalanceBody)
    if not body.dry_run:
        # It does what stopping allocations one by one would do.
        call.require(capability("alloc-lifecycle"))
    store = await call.read()
    current, named = current_version(call, store), frozenset(body.groups or ())
    if current.job.type is not JobType.SERVICE:
        why = "its copies belong to their nodes" if current.job.type.per_node else "its work would start over"
        raise ApiError(400, f"a {current.job.type} job cannot be rebalanced: {why}")
    if current.stopped:
        raise ApiError(400, "a stopped job cannot be rebalanced")
    if unknown := sorted(named - {group.name for group in current.job.task_groups}):
        raise ApiError(400, f'the job has no task group "{unknown[0]}"')
    planned = await in_turns(plan_rebalance(store, current, named, call.server.now_ns()))
    moves = {"Moves": [_move_view(move) for move in planned.moves]}
    if body.dry_run or not planned.moves:
        return moves | {"EvalID": "", "Index": store.index, "Warnings": "\n".join(planned.notes)}
    return moves | written(await call.submit(planned.command(current)), *planned.notes)


def _move_view(move: Move) -> Json:
    alloc = move.alloc
    return {
        "AllocID": alloc.id,
        "Name": alloc.slot.name,
        "TaskGroup": alloc.slot.group,
        "FromNodeID": alloc.node_id,
        "FromNodeName": alloc.node_name,
        "ToNodeID": move.node_id,
        "ToNodeName": move.node_name,
        "StopsFirst": move.stops_first,
    }
