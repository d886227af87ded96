"""The agent, the cluster's leader and members, and collection."""

import asyncio

from fsm.raft.api import Member
from rpc.api.call import Call, Routes
from rpc.http.errors import NOTHING_DONE, ApiError
from rpc.link.peers import PEER_ROUTE
from rpc.server.server import Server
from rpc.views.agents import config_view, health_status, member_view
from rpc.views.common import Json

routes = Routes()

_PROBE_S = 2.0


def describe(server: Server) -> Json:
    raft, me = server.raft, server.raft.me
    leader = raft.leader
    return {
        "config": config_view(server.config),
        "member": member_view(server.config, me.id, me.name, me.address, "alive"),
        "stats": {
            "nomad": {
                "server": "true",
                "leader": "true" if raft.leading else "false",
                "leader_addr": leader.address if leader else "",
                "known_regions": "1",
            },
            "raft": {
                "state": "Leader" if raft.leading else "Follower",
                "applied_index": str(server.store.index),
                "term": str(raft.term),
                "num_peers": str(max(len(raft.members) - 1, 0)),
            },
        },
    }


def health(server: Server) -> Json:
    known = server.raft.leader is not None
    return {"server": {"ok": known, "message": "ok" if known else "no leader"}}


@routes.get("/v1/agent/self", needs="agent:read")
async def read_self(call: Call) -> object:
    return describe(call.server)


@routes.get("/v1/agent/health", needs="none")
async def read_health(call: Call) -> object:
    parts = health(call.server)
    return call.json(parts, health_status(parts))


@routes.get("/v1/agent/members", needs="node:read")
async def list_members(call: Call) -> object:
    config, raft = call.server.config, call.server.raft
    members = sorted(raft.members or (raft.me,), key=lambda member: member.name)
    statuses = await asyncio.gather(*(_status(call.server, member) for member in members))
    return {
        "ServerName": config.name,
        "ServerRegion": config.region,
        "ServerDC": config.datacenter,
        "Members": [
            member_view(config, m.id, m.name, m.address, status)
            for m, status in zip(members, statuses, strict=True)
        ],
    }


async def _status(server: Server, member: Member) -> str:
    """There is no gossip to ask, so a member is alive if it takes a connection from here now."""
    if member.id != server.raft.me.id:
        try:
            async with asyncio.timeout(_PROBE_S):
                (await server.world.network.dial(member.address, PEER_ROUTE)).close()
        except OSError:
            return "failed"
    return "alive"


@routes.get("/v1/status/leader", needs="none")
async def read_leader(call: Call) -> object:
    stale, leader = call.flag("stale"), call.server.raft.leader
    if leader is None and not stale:
        raise ApiError(NOTHING_DONE, "No cluster leader")
    return leader.address if leader else ""


@routes.get("/v1/status/peers", needs="none")
async def list_peers(call: Call) -> object:
    return [member.address for member in call.server.raft.members]


@routes.put("/v1/system/gc", needs="management")
async def collect_garbage(call: Call) -> object:
    await call.server.collect_garbage()
    return call.empty()


@routes.put("/v1/system/reconcile/summaries", needs="management")
async def reconcile_summaries(call: Call) -> object:
    """Summaries are derived from the allocations, so there is never anything to repair."""
    return call.empty()
