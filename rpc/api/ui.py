"""The routes of the web UI's pages. `rpc.views.pages` has what they show."""

import asyncio
from collections.abc import Iterable
from functools import cache

from fsm.records.base import SECOND
from fsm.records.job import JobVersion
from fsm.records.scopes import EVERY, key_for
from rpc.api.call import Call, Routes
from rpc.api.nodes import ask_last_contacts, ask_link
from rpc.api.places import nodes_of_site
from rpc.http.errors import ApiError, found
from rpc.server.turns import in_turns
from rpc.views.briefs import rights_lacking
from rpc.views.common import Json
from rpc.views.pages import jobs, nodes, overview, sites
from rpc.views.pages.scene import Scene
from scheduler.health.nodes import missing_nodes
from scheduler.nodes.liveness import HeartbeatPolicy

routes = Routes()

# Each is a question to the leader.
_MAX_LINKS = 32


@routes.get("/v1/ui/agent", needs="filtered")
async def read_agent(call: Call) -> object:
    server = call.server
    view = {"Name": server.config.name, "Leaderless": server.raft.leader is None, "Node": None}
    return view | {"Lacks": rights_lacking(call.grants.allow)}


@routes.get("/v1/ui/fleet", needs="filtered")
async def read_fleet(call: Call) -> object:
    """A part that the token may not see is null."""
    scene, leader = await _scene(call), call.server.raft.leader
    view: Json = {"Leader": None, "Nodes": None, "Sites": None, "Jobs": None}
    if call.grants.allow("node:read"):
        view["Leader"] = leader.id if leader else ""
        view["Nodes"] = await in_turns(overview.nodes_part(scene))
        view["Sites"] = await in_turns(overview.sites_part(scene))
    if call.grants.allow("list-jobs", EVERY):
        view["Jobs"] = await in_turns(overview.jobs_part(scene))
    return _stamped(scene, view)


@routes.get("/v1/ui/sites", needs="node:read")
async def list_sites(call: Call) -> object:
    scene, job_id, version = await _scene(call, contacts=False), call.text("job"), call.text("version")
    page = sites.sites_page(
        scene,
        search=_search(call),
        state=call.text("state"),
        job_id=job_id,
        version=version,
        page=call.number("page"),
    )
    return _stamped(scene, await in_turns(page))


@routes.get("/v1/ui/site", needs="node:read")
async def read_site(call: Call) -> object:
    scene, name = await _scene(call), call.text("id")
    node_ids = sorted(nodes_of_site(scene.store, name))[: _MAX_LINKS if call.server.raft.leader else 0]
    answers = await asyncio.gather(*(ask_link(call, node_id) for node_id in node_ids))
    links = {node_id: link for node_id, (_, link) in zip(node_ids, answers, strict=True)}
    return _stamped(scene, sites.site_page(scene, name, links, _search(call)))


@routes.get("/v1/ui/nodes", needs="node:read")
async def list_nodes(call: Call) -> object:
    scene = await _scene(call)
    page = nodes.nodes_page(scene, search=_search(call), state=call.text("state"), page=call.number("page"))
    return _stamped(scene, await in_turns(page))


@routes.get("/v1/ui/node", needs="node:read")
async def read_node(call: Call) -> object:
    """It goes by its name, or the start of its id."""
    scene, asked = await _scene(call), call.text("id")
    store, missing = scene.store, missing_nodes(scene.store, scene.now_ns)
    named = [node.id for node in store.nodes.values() if node.info.name == asked]
    named += [node_id for node_id, cut in missing.items() if cut.node_name == asked]
    node_id = _only(
        named or (key for key in (*store.nodes, *missing) if key.startswith(asked)), asked, "node"
    )
    return _stamped(scene, nodes.node_page(scene, store.nodes.get(node_id) or missing[node_id]))


@routes.get("/v1/ui/drain", needs="node:read")
async def preview_drain(call: Call) -> object:
    scene = await _scene(call, contacts=False)
    return await in_turns(nodes.drain_preview(scene, found(scene.store.nodes, call.text("id"), "node")))


@routes.get("/v1/ui/jobs", needs="filtered")
async def list_jobs(call: Call) -> object:
    call.require_on(key_for(EVERY, ""), "list-jobs")
    scene = await _scene(call, contacts=False)
    page = jobs.jobs_page(
        scene,
        search=_search(call),
        namespace=call.text("in"),
        state=call.text("state"),
        page=call.number("page"),
    )
    return _stamped(scene, await in_turns(page))


@routes.get("/v1/ui/job", needs="filtered")
async def read_job(call: Call) -> object:
    call.require_on(call.text("id"), "read-job")
    scene = await _scene(call)
    page = jobs.job_page(scene, _job(call), search=_search(call), page=call.number("page"))
    return _stamped(scene, await in_turns(page))


@routes.get("/v1/ui/rollout", needs="filtered")
async def read_rollout(call: Call) -> object:
    call.require_on(call.text("id"), "read-job")
    scene = await _scene(call, contacts=False)
    return _stamped(scene, await in_turns(jobs.rollout_page(scene, _job(call))))


@routes.get("/v1/ui/allocation", needs="filtered")
async def read_allocation(call: Call) -> object:
    call.require_on(key_for(EVERY, ""), "read-job")
    scene, asked = await _scene(call), call.text("id")
    stories = scene.store.stories
    if asked not in stories:
        seen = (
            key
            for key in stories
            if key.startswith(asked) and scene.may("read-job", stories[key].slot.job_id)
        )
        asked = _only(seen, asked, "allocation")
    call.require_on(stories[asked].slot.job_id, "read-job")
    return _stamped(scene, jobs.allocation_page(scene, stories[asked]))


async def _scene(call: Call, *, contacts: bool = True) -> Scene:
    server, settings = call.server, call.server.config.server
    assert settings, "a server has a server block"
    await call.read()
    heard = await ask_last_contacts(call) if contacts and server.raft.leader else {}
    policy = HeartbeatPolicy(settings.min_heartbeat_ttl_ns / SECOND, 0, settings.max_heartbeats_per_second)
    heartbeat_ns = int(policy.interval_s(len(server.store.nodes)) * SECOND)
    return Scene(server.store, server.now_ns(), cache(call.may), heard, heartbeat_ns)


def _stamped(scene: Scene, view: Json) -> Json:
    """The browser's own clock may be wrong."""
    return view | {"Now": scene.now_ns}


def _search(call: Call) -> str:
    return call.text("search").strip().lower()


def _job(call: Call) -> JobVersion:
    if (current := call.server.store.current(call.text("id"))) is None:
        raise ApiError(404, "There is no such job")
    return current


def _only(ids: Iterable[str], asked: str, noun: str) -> str:
    matches = list(ids)
    if len(matches) > 1:
        raise ApiError(400, f'{len(matches)} {noun}s match "{asked}". Give more of the id.')
    if not matches:
        raise ApiError(404, f"There is no such {noun}")
    return matches[0]
