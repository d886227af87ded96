"""What the web UI shows of the node whose port it was loaded from."""

from client.api.call import Call
from fsm.records.base import SECOND
from fsm.records.scopes import EVERY
from rpc.views.briefs import alloc_brief, node_brief
from rpc.views.common import Json


async def own_view(call: Call) -> Json:
    agent, link = call.agent, call.agent.link_status()
    view: Json = {"Now": agent.world.clock.wall_ns(), "Connected": link.connected, "Allocs": None}
    if call.grants.allow("node:read"):
        view |= node_brief(agent.node(), link.last_contact_ns)
        view |= {"Server": link.server, "Problem": link.error}
        if agent.site.name and not link.connected:
            await call.survey()
            view["WholeSite"] = call.site.view(call.may)
    if call.grants.allow("read-job", EVERY):
        fenced_at = {key: view["Now"] + int(left_s * SECOND) for key, left_s in agent.leases_left_s().items()}
        allocs = sorted(
            (a for a in agent.allocs() if call.may("read-job", a.job_id)),
            key=lambda alloc: (alloc.dead, alloc.slot, alloc.id),
        )
        view["Allocs"] = [alloc_brief(alloc) | {"FencedAt": fenced_at.get(alloc.id, 0)} for alloc in allocs]
    return view
