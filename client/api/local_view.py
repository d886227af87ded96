"""The servers' routes that a node answers for itself while they are out of reach."""

import asyncio
import contextlib
import zlib
from collections.abc import Callable

import orjson
from msgspec.structs import replace

from client.api.call import Call, Routes
from fsm.records.alloc import Alloc
from fsm.records.base import SECOND
from fsm.records.evaluation import EvalStatus, Evaluation, Trigger
from fsm.records.node import Node
from rpc.http.bodies import DrainBody
from rpc.http.exchange import FIRST_LOCAL_INDEX
from rpc.http.lists import by_creation, owned, send_page
from rpc.views.allocs import alloc_stub, alloc_view
from rpc.views.common import Json
from rpc.views.evaluations import eval_view
from rpc.views.nodes import node_stub, node_view

routes = Routes()

_POLL_S = 0.2
_ON_RETURN = "The servers are out of reach: this node has acted alone, and tells them when it is back"


def concerns_this_node(call: Call) -> bool:
    """A list counts only where its prefix names something here: a part must not pass for the whole."""
    agent, path, prefix = call.agent, call.path, call.text("prefix")
    if "node" in path:
        return path["node"] == agent.node_id
    if "alloc" in path:
        return call.has_alloc(path["alloc"])
    ids = [agent.node_id] if call.request.path == "/v1/nodes" else [alloc.id for alloc in agent.allocs()]
    return bool(prefix) and any(each.startswith(prefix) for each in ids)


@routes.get("/v1/nodes", needs="node:read")
async def list_nodes(call: Call) -> object:
    return [node_stub(_node(call))]


@routes.get("/v1/node/{node}", needs="node:read")
async def read_node(call: Call) -> object:
    await _block(call, lambda: node_view(replace(_node(call), last_heard_ns=0)))
    return node_view(_node(call))


@routes.get("/v1/node/{node}/allocations", needs="node:read")
async def list_node_allocs(call: Call) -> object:
    await _block(call, lambda: [_progress(alloc) for alloc in call.agent.allocs()])
    return await _send_allocs(
        call, [a for a in call.agent.allocs() if call.may("read-job", a.job_id)], alloc_view
    )


@routes.put("/v1/node/{node}/drain", needs="node:write")
async def drain(call: Call) -> object:
    body = await call.body(DrainBody, required=True)
    await asyncio.shield(call.agent.drain(body.spec))
    warnings = [_ON_RETURN]
    if body.meta:
        warnings.append("A drain begun without the servers keeps no message or metadata")
    if body.spec is None and not body.mark_eligible:
        warnings.append("A drain cancelled without the servers leaves the node eligible")
    unindexed = dict.fromkeys(("EvalCreateIndex", "NodeModifyIndex", "Index"), 0)
    return unindexed | {"EvalIDs": None, "Warnings": "\n".join(warnings)}


@routes.get("/v1/allocations", needs="read-job")
async def list_allocs(call: Call) -> object:
    return await _send_allocs(call, owned(call, {a.id: a for a in call.agent.allocs()}), alloc_stub)


@routes.get("/v1/allocation/{alloc}", needs="read-job")
async def read_alloc(call: Call) -> object:
    await _block(call, lambda: _progress(call.alloc))
    return _with_lease(call, alloc_view(call.alloc, call.agent.version(call.alloc.id)))


@routes.put("/v1/allocation/{alloc}/stop", needs="alloc-lifecycle")
async def stop_alloc(call: Call) -> object:
    """Callers expect an evaluation to watch. The allocation's own id stands for one."""
    await asyncio.shield(call.agent.stop_alloc(call.alloc.id, call.flag("no_shutdown_delay")))
    return {"EvalID": call.alloc.id, "Index": 0, "Warnings": _ON_RETURN}


# Only this node knows these evaluations, so it answers for them even once the servers are back.
stop_routes = Routes()


@stop_routes.get("/v1/evaluation/{alloc}", needs="read-job")
async def read_local_stop(call: Call) -> object:
    await _block(call, lambda: call.alloc.dead)
    alloc = call.alloc
    status = EvalStatus.COMPLETE if alloc.dead else EvalStatus.PENDING
    return eval_view(Evaluation(alloc.id, alloc.job_id, Trigger.ALLOC_STOP, status, node_id=alloc.node_id))


@stop_routes.get("/v1/evaluation/{alloc}/allocations", needs="read-job")
async def list_local_stop_allocs(_: Call) -> object:
    return []


def _node(call: Call) -> Node:
    """A drain shows as over once it has nothing left to stop, although only the servers can end it."""
    agent = call.agent
    node = agent.node()
    if node.drain is None:
        return node
    spares_system = node.drain.spec.ignore_system_jobs
    living = (agent.version(alloc.id).job for alloc in agent.allocs() if not (alloc.dead or alloc.slot.timer))
    return replace(node, drain=None) if all(spares_system and job.type.per_node for job in living) else node


def _progress(alloc: Alloc) -> object:
    events = [task.events[-1].time_ns for task in alloc.observed.tasks.values() if task.events]
    return alloc.id, alloc.desired_status, alloc.client_status, alloc.healthy, events


def _with_lease(call: Call, view: Json) -> Json:
    if (left_s := call.agent.leases_left_s().get(view["ID"])) is not None:
        view["Moorage"]["LeaseLeft"] = int(max(left_s, 0) * SECOND)
    return view


async def _send_allocs(call: Call, allocs: list[Alloc], view: Callable[..., Json]) -> object:
    versions = {alloc.id: call.agent.version(alloc.id) for alloc in allocs}
    return await send_page(call, allocs, by_creation, lambda a: _with_lease(call, view(a, versions[a.id])))


async def _block(call: Call, state: Callable[[], object]) -> None:
    """A node has no log to count entries in, so its index is a digest: any other value means a change."""

    def index() -> int:
        return FIRST_LOCAL_INDEX + zlib.crc32(orjson.dumps(state()))

    asked, connected = call.number("index"), call.agent.connected
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(call.wait_s()):
            while index() == asked and call.agent.connected == connected:
                await asyncio.sleep(_POLL_S)
    call.headers |= index_headers(index())


def index_headers(index: int) -> dict[str, str]:
    return {"X-Nomad-Index": str(index), "X-Nomad-LastContact": "0", "X-Nomad-KnownLeader": "false"}
