"""Restarting, signalling, measuring and collecting what runs here, and the node's own metadata."""

import asyncio
import hashlib
import re

import msgspec

from client.api.call import Call, Routes
from client.host.fingerprint import host_stats
from client.interfaces.host import Usage
from fsm.records.base import SECOND
from fsm.records.scopes import key_for
from rpc.http.bodies import Body, Name, NodeMetaBody
from rpc.http.errors import ApiError
from rpc.views.common import Json
from rpc.views.failover import slot_view

routes = Routes()

_META_KEY = re.compile(r"[^\W\d][\w-]*(\.[\w-]+)*")


class RestartBody(Body, frozen=True):
    task_name: Name = ""
    all_tasks: bool = False


class SignalBody(Body, frozen=True):
    task: Name = ""
    signal: Name = ""


class TakeoverBody(Body, frozen=True):
    job_id: Name = msgspec.field(default="", name="JobID")
    task_group: Name = ""


@routes.put("/v1/client/allocation/{alloc}/restart", needs="alloc-lifecycle")
async def restart(call: Call) -> object:
    body = await call.body(RestartBody)
    # Once begun, it must not be left half done because the caller hung up.
    await asyncio.shield(call.agent.restart_alloc(call.alloc.id, body.task_name, body.all_tasks))
    return {"Index": 0}


@routes.put("/v1/client/allocation/{alloc}/start", needs="alloc-lifecycle")
async def start(call: Call) -> object:
    await asyncio.shield(call.agent.start_alloc(call.alloc.id))
    return {"Index": 0, "Warnings": _lease_warning(call)}


@routes.put("/v1/client/allocation/{alloc}/rollback", needs="revert-job")
async def roll_back(call: Call) -> object:
    version = await asyncio.shield(call.agent.roll_back(call.alloc.id))
    return {"Index": 0, "JobVersion": version, "Warnings": _lease_warning(call)}


def _lease_warning(call: Call) -> str:
    waits = call.agent.needs_servers_to_start(call.alloc.id) and not call.agent.connected
    return "It is fenced, so it starts only once the servers have given it a lease" if waits else ""


@routes.put("/v1/client/allocation/{alloc}/signal", needs="alloc-lifecycle")
async def signal(call: Call) -> object:
    body = await call.body(SignalBody)
    await asyncio.shield(call.agent.signal_alloc(call.alloc.id, body.signal, body.task))
    return {"Index": 0}


@routes.get("/v1/client/allocation/{alloc}/stats", needs="read-job")
async def read_usage(call: Call) -> object:
    agent, only = call.agent, call.text("task") and call.task_name()
    usages = {
        task: usage for task, usage in (await agent.alloc_usage(call.alloc.id)).items() if only in ("", task)
    }
    cores = agent.info.attributes.get("cpu.numcores", "")
    core_mhz = agent.info.total.cpu / (int(cores) if cores.isdecimal() and int(cores) else 1)
    now_ns = agent.world.clock.wall_ns()
    tasks = {
        task: {"ResourceUsage": _usage_view([usage], core_mhz), "Timestamp": now_ns, "Pids": None}
        for task, usage in usages.items()
    }
    return {
        "ResourceUsage": _usage_view(list(usages.values()), core_mhz),
        "Tasks": tasks,
        "Timestamp": now_ns,
    }


@routes.get("/v1/client/allocation/{alloc}/checks", needs="read-job")
@routes.get("/v1/allocation/{alloc}/checks", needs="read-job")
async def read_checks(call: Call) -> object:
    alloc = call.alloc
    views = [
        {
            # The Nomad CLI cuts an id to its first characters, which must tell checks apart.
            "ID": hashlib.sha256(f"{alloc.id}/{status.id}".encode()).hexdigest()[:32],
            "Check": status.check.name,
            "Group": alloc.slot.name,
            "Task": status.task,
            "Service": status.service,
            "Mode": "readiness" if status.check.on_update == "ignore" else "healthiness",
            "Status": status.status,
            "StatusCode": status.status_code,
            "Output": status.output,
            "Timestamp": status.time_ns // SECOND,
        }
        for status in call.agent.check_statuses(alloc.id)
    ]
    return {view["ID"]: view for view in views}


@routes.get("/v1/client/allocation/{alloc}/gc", needs="gc-allocation")
@routes.put("/v1/client/allocation/{alloc}/gc", needs="gc-allocation")
@routes.get("/v1/client/gc", needs="node:write")
@routes.put("/v1/client/gc", needs="node:write")
async def collect_garbage(call: Call) -> object:
    await asyncio.shield(call.agent.collect_garbage(call.path.get("alloc", "")))
    return call.empty()


@routes.get("/v1/client/stats", needs="node:read")
async def read_host_stats(call: Call) -> object:
    # A dead network mount can hold up a look at the disks for ever.
    return await asyncio.to_thread(host_stats, call.agent.config.data_dir)


@routes.get("/v1/client/metadata", needs="node:read")
async def read_metadata(call: Call) -> object:
    agent = call.agent
    return {"Meta": agent.info.meta, "Static": agent.static_meta, "Dynamic": agent.dynamic_meta}


@routes.put("/v1/client/metadata", needs="node:write")
async def set_metadata(call: Call) -> object:
    meta = (await call.body(NodeMetaBody)).meta
    if not meta:
        raise ApiError(400, "missing required Meta object")
    if invalid := [key for key in meta if not _META_KEY.fullmatch(key)]:
        raise ApiError(400, f"{invalid[0]!r} is invalid; metadata keys must be valid dotted hcl identifiers")
    await asyncio.shield(call.agent.set_meta(meta))
    return await read_metadata(call)


@routes.get("/v1/client/site", needs="node:read")
async def read_site(call: Call) -> object:
    """Lit or dark, as this node and the siblings in its reach see it."""
    if not call.agent.site.name:
        raise ApiError(404, f"Node {call.agent.info.name} has no site")
    await call.survey()
    return call.site.view(call.may)


@routes.get("/v1/client/site/failover", needs="node:read")
async def list_failover_slots(call: Call) -> object:
    statuses = (each for each in call.agent.failover_statuses() if call.may("read-job", each.slot.job_id))
    return [slot_view(status, call.agent.voter_name) for status in statuses]


@routes.put("/v1/client/site/takeover", needs="node:write")
async def take_over(call: Call) -> object:
    body = await call.body(TakeoverBody)
    job_id = body.job_id and key_for(call.namespace, body.job_id)
    keys = await asyncio.shield(call.agent.take_over(job_id, body.task_group))
    return {"Slots": [key.name for key in keys]}


def _usage_view(usages: list[Usage], core_mhz: float) -> Json:
    user, system = sum(u.user_percent for u in usages), sum(u.system_percent for u in usages)
    rss_bytes = sum(usage.rss_bytes for usage in usages)
    return {
        "MemoryStats": {
            "RSS": rss_bytes,
            "Usage": rss_bytes,
            "Swap": sum(usage.swap_bytes for usage in usages),
            "Measured": ["RSS", "Swap"],
        },
        "CpuStats": {
            "UserMode": user,
            "SystemMode": system,
            "Percent": user + system,
            "TotalTicks": (user + system) / 100 * core_mhz,
            "Measured": ["System Mode", "User Mode", "Percent"],
        },
        "DeviceStats": [],
    }
