"""Requests that only a node can answer. They go down the link that the node dialled."""

from fsm.records.base import SECOND
from fsm.records.node import Node, NodeStatus
from rpc.api.call import Call, Routes
from rpc.auth.grants import to_exec_in
from rpc.http.bodies import NodeMetaBody
from rpc.http.errors import OUTCOME_UNKNOWN, ApiError
from rpc.link import tunnel
from rpc.link.protocol import RECONNECT_ROUND_TRIPS
from rpc.server.errors import NoPathError
from rpc.views.common import timestamp

routes = Routes()

# A request may wait some seconds for its turn on a thin link.
_GREETING_S = 10.0


@routes.get("/v1/client/fs/logs/{alloc}", needs="read-logs")
@routes.get("/v1/client/fs/ls/{alloc}", needs="read-fs")
@routes.get("/v1/client/fs/stat/{alloc}", needs="read-fs")
@routes.get("/v1/client/fs/cat/{alloc}", needs="read-fs")
@routes.get("/v1/client/fs/readat/{alloc}", needs="read-fs")
@routes.get("/v1/client/fs/stream/{alloc}", needs="read-fs")
@routes.get("/v1/client/allocation/{alloc}/stats", needs="read-job")
@routes.get("/v1/client/allocation/{alloc}/checks", needs="read-job")
@routes.get("/v1/allocation/{alloc}/checks", needs="read-job")
@routes.get("/v1/client/allocation/{alloc}/exec", needs="alloc-exec")
@routes.put("/v1/client/allocation/{alloc}/restart", needs="alloc-lifecycle")
@routes.put("/v1/client/allocation/{alloc}/start", needs="alloc-lifecycle")
@routes.put("/v1/client/allocation/{alloc}/rollback", needs="revert-job")
@routes.put("/v1/client/allocation/{alloc}/signal", needs="alloc-lifecycle")
@routes.get("/v1/client/allocation/{alloc}/gc", needs="gc-allocation")
@routes.put("/v1/client/allocation/{alloc}/gc", needs="gc-allocation")
async def ask_about_alloc(call: Call) -> object:
    alloc_id = call.path["alloc"]
    if alloc_id not in call.server.store.allocs:
        await call.server.catch_up()
    if (alloc := call.server.store.allocs.get(alloc_id)) is None:
        raise ApiError(404, f'Unknown allocation "{alloc_id}"')
    call.require()
    if call.request.path.endswith("/exec"):
        group = call.server.store.group_of(alloc)
        call.require(to_exec_in(group, call.text("task")))
    return await _ask(call, alloc.node_id)


@routes.get("/v1/client/stats", needs="node:read")
@routes.get("/v1/client/metadata", needs="node:read")
@routes.get("/v1/client/site", needs="node:read")
@routes.get("/v1/client/site/failover", needs="node:read")
@routes.put("/v1/client/site/takeover", needs="node:write")
@routes.get("/v1/client/gc", needs="node:write")
@routes.put("/v1/client/gc", needs="node:write")
async def ask_about_node(call: Call) -> object:
    return await _ask(call, call.text("node_id"))


@routes.put("/v1/client/metadata", needs="node:write")
async def set_metadata(call: Call) -> object:
    return await _ask(call, (await call.body(NodeMetaBody)).node_id or call.text("node_id"))


async def _ask(call: Call, node_id: str) -> object:
    if not node_id:
        raise ApiError(400, "No local Node and node_id not provided")
    if node_id not in call.server.store.nodes:
        await call.server.catch_up()
    if (node := call.server.store.nodes.get(node_id)) is None:
        raise ApiError(404, f"Unknown node {node_id}")
    if call.request.method != "GET" or call.request.path.endswith(("/exec", "/gc")):
        await call.record()
    greeting_s = _GREETING_S + RECONNECT_ROUND_TRIPS * node.info.round_trip_ns / SECOND
    try:
        channel = await call.server.open_node_stream(node_id)
        return await tunnel.relay(call, channel, greeting_s=greeting_s, to_node=True)
    except (NoPathError, tunnel.NotSentError) as error:
        raise _no_path(node, str(error).removeprefix("No path to node: ")) from None
    except tunnel.TunnelError as error:
        raise ApiError(OUTCOME_UNKNOWN, f"Node {node.info.name} may or may not have acted: {error}") from None


def _no_path(node: Node, why: str) -> ApiError:
    if node.status is not NodeStatus.READY and node.last_heard_ns:
        why = f"it is {node.status}, and was last heard at {str(timestamp(node.last_heard_ns))[:19]}Z"
    return ApiError(404, f"No path to node {node.info.name}: {why}")
