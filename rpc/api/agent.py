"""The agent, the cluster's leader and members, and collection."""

from fsm.raft.api import Member
from rpc.api.call import Call, Routes
from rpc.http.errors import NOTHING_DONE, ApiError
from rpc.server.server import Server
from rpc.server.state_checks import REPAIR
from rpc.views.agents import config_view, health_status
from rpc.views.common import Json
from rpc.views.members import member_view

routes = Routes()


def describe(server: Server) -> Json:
    raft, me = server.raft, server.raft.me
    leader = raft.leader
    return {
        "config": config_view(server.config),
        "member": _member(server, me),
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


def _member(server: Server, member: Member) -> Json:
    """There is no gossip to ask, so a member is alive if this server has a link to it."""
    build = server.raft.build_of(member.id)
    view = member_view(server.config, member, build, "alive" if build else "failed")
    if member.id in server.state_checker.mismatch.servers:
        view["Tags"]["state"] = "differs"
    return view


def health(server: Server) -> Json:
    known = server.raft.leader is not None
    if server.state_checker.diverged:
        return {"server": {"ok": False, "message": f"its state differs from the majority's: {REPAIR}"}}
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
    return {
        "ServerName": config.name,
        "ServerRegion": config.region,
        "ServerDC": config.datacenter,
        "Moorage": {"FormatLevel": call.server.store.cluster.level},
        "Members": [_member(call.server, member) for member in members],
    }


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
    await call.record()
    return call.empty()


@routes.put("/v1/system/reconcile/summaries", needs="management")
async def reconcile_summaries(call: Call) -> object:
    """Summaries are derived from the allocations, so there is never anything to repair."""
    return call.empty()
