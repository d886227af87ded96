"""Nodes."""

import asyncio
import contextlib
from collections.abc import Mapping
from typing import Literal

from fsm.commands import Command, DrainNode, EvaluateJob, PurgeNode, SetEligibility, StopUnclaimed
from fsm.records.cluster import Outcome
from fsm.records.evaluation import Trigger
from fsm.records.node import Node
from rpc.api.allocs import send_allocs
from rpc.api.call import Call, Routes, written
from rpc.api.places import nodes_asked
from rpc.api.scopes import ALL_POOLS, pools
from rpc.http.bodies import Body, DrainBody
from rpc.http.errors import ApiError, found
from rpc.http.lists import send_page, with_prefix
from rpc.link.protocol import LinkStats
from rpc.link.tunnel import tunnelled_from
from rpc.server.errors import UnavailableError, UncertainError
from rpc.views.common import Json
from rpc.views.health import node_health_view
from rpc.views.nodes import link_view, node_resources, node_stub, node_view, unclaimed_view
from scheduler.health.nodes import missing_nodes, node_health

routes = Routes()

_LAST_CONTACT_TIMEOUT_S = 1.0


class EligibilityBody(Body, frozen=True):
    eligibility: Literal["eligible", "ineligible"]
    node_id: str = ""


@routes.get("/v1/nodes", needs="node:read")
async def list_nodes(call: Call) -> object:
    store = await call.read(("nodes", ""))
    asked = nodes_asked(call, store)
    nodes = store.nodes if asked is None else {id: store.nodes[id] for id in asked}
    return await _send_nodes(call, with_prefix(call, nodes))


@routes.get("/v1/node/pool/{pool}/nodes", needs="node:read")
async def list_pool_nodes(call: Call) -> object:
    store, pool = await call.read(("nodes", "")), call.path["pool"]
    found(pools(store), pool, "node pool")
    return await _send_nodes(
        call, [node for node in store.nodes.values() if pool in (ALL_POOLS, node.info.pool)]
    )


@routes.get("/v1/node/{node}", needs="node:read")
async def read_node(call: Call) -> object:
    store = await call.read(("nodes", call.path["node"]))
    node = found(store.nodes, call.path["node"], "node")
    contact_ns, stats = 0, None
    if call.server.raft.leading or not call.flag("stale"):
        contact_ns, stats = await ask_link(call, node.id)
    view = _with_health(call, node, node_view(node, contact_ns))
    view["Moorage"]["Link"] = stats and link_view(stats)
    return _with_unclaimed(call, view)


@routes.get("/v1/node/{node}/allocations", needs="node:read")
async def list_node_allocs(call: Call) -> object:
    store = await call.read(("node-allocs", call.path["node"]))
    allocs = [a for a in store.allocs_by_node[call.path["node"]].values() if call.may("read-job", a.job_id)]
    return await send_allocs(call, store, allocs, whole=True)


@routes.put("/v1/node/{node}/drain", needs="node:write")
async def drain(call: Call) -> object:
    body = await call.body(DrainBody, required=True)
    return await _change(call, DrainNode(call.path["node"], body.spec, body.mark_eligible, body.meta))


@routes.put("/v1/node/{node}/eligibility", needs="node:write")
async def set_eligibility(call: Call) -> object:
    body = await call.body(EligibilityBody)
    call.check_body_id(body.node_id, "node")
    return await _change(call, SetEligibility(call.path["node"], body.eligibility == "eligible"))


@routes.put("/v1/node/{node}/purge", needs="node:write")
async def purge(call: Call) -> object:
    store = await call.read()
    if call.path["node"] in missing_nodes(store, call.server.now_ns()):
        # Its row is gone already. The record of this request is what ends the wait for it.
        await call.record()
        return _reply(Outcome(store.index))
    return await _change(call, PurgeNode(call.path["node"]))


@routes.put("/v1/node/{node}/unclaimed/{alloc}/stop", needs="node:write")
async def stop_unclaimed(call: Call) -> object:
    store = await call.read()
    copy = found(store.unclaimed_by_node[call.path["node"]], call.path["alloc"], "unclaimed allocation")
    return await _change(call, StopUnclaimed(copy.id))


@routes.put("/v1/node/{node}/evaluate", needs="node:write")
async def evaluate(call: Call) -> object:
    store = await call.read()
    node = found(store.nodes, call.path["node"], "node")
    job_ids = {alloc.job_id for alloc in store.allocs_by_node[node.id].values()} | set(store.per_node_jobs())
    eval_ids: list[str] = []
    for job_id in sorted(job_ids):
        # A refusal means that the job has been purged, which leaves nothing to evaluate.
        eval_ids += (await call.propose(EvaluateJob(job_id, trigger=Trigger.NODE_UPDATE))).eval_ids
    return _reply(Outcome(call.server.store.index, eval_ids=tuple(eval_ids)))


async def _change(call: Call, command: Command) -> Json:
    return _reply(await call.submit(command))


def _reply(outcome: Outcome) -> Json:
    return written(outcome) | {"EvalIDs": outcome.eval_ids or None, "NodeModifyIndex": outcome.index}


async def _send_nodes(call: Call, nodes: list[Node]) -> object:
    with_resources, with_os = call.flag("resources"), call.flag("os")
    contacts = await last_contacts(call)

    def stub(node: Node) -> Json:
        view = _with_unclaimed(call, _with_health(call, node, node_stub(node, contacts.get(node.id, 0))))
        if with_os:
            view["Attributes"] = {"os.name": node.info.attributes.get("os.name", "")}
        return view | node_resources(node.info) if with_resources else view

    return await send_page(
        call, nodes, lambda node: node.id, stub, lambda node: node_view(node, contacts.get(node.id, 0))
    )


def _with_health(call: Call, node: Node, view: Json) -> Json:
    if call.flag("health"):
        view["Moorage"]["Health"] = node_health_view(node_health(call.server.store, node), call.may)
    return view


def _with_unclaimed(call: Call, view: Json) -> Json:
    copies = [
        c
        for c in call.server.store.unclaimed_by_node.sorted(view["ID"])
        if call.may("read-job", c.slot.job_id)
    ]
    view["Moorage"]["Unclaimed"] = [unclaimed_view(copy) for copy in copies]
    return view


async def last_contacts(call: Call) -> Mapping[str, int]:
    """Only the leader knows them. Without it, the rows' own older times will do."""
    return await ask_last_contacts(call) if call.server.raft.leading or not call.flag("stale") else {}


async def ask_last_contacts(call: Call) -> Mapping[str, int]:
    with contextlib.suppress(UnavailableError, UncertainError, TimeoutError):
        async with asyncio.timeout(_LAST_CONTACT_TIMEOUT_S):
            return await call.server.last_contacts()
    return {}


async def ask_link(call: Call, node_id: str) -> tuple[int, LinkStats | None]:
    with contextlib.suppress(UnavailableError, UncertainError, TimeoutError):
        async with asyncio.timeout(_LAST_CONTACT_TIMEOUT_S):
            return await call.server.link_of(node_id)
    return 0, None


@routes.get("/v1/image-use", needs="none")
async def read_image_use(call: Call) -> object:
    """What a node asks before it removes an image: whether a job runs it now, or would after a revert."""
    if not tunnelled_from(call.request):
        raise ApiError(404, "moorage has no such route")
    job_id, image = call.text("job"), call.text("image")
    history = (await call.read(("jobs", ""))).history(job_id)
    versions = history[:1] + [version for version in history if version.stable][:1]
    tasks = (task for version in versions for group in version.job.task_groups for task in group.tasks)
    return {"Needed": any(task.config.get("image") == image for task in tasks)}
