"""A node's port: who answers each request."""

import asyncio
from functools import partial

from aiohttp import web

from client.agent import NodeAgent
from client.api import control, files, local_view, metrics, nomad_metrics, remote_exec, site_view, ui
from client.api.access import Access
from client.api.call import Call, Routes
from client.api.upstream import Upstream
from client.errors import NodeError, UnknownAllocError, UnsavedError
from client.interfaces.host import TaskError
from fsm.records.base import SECOND
from fsm.world import Channel
from rpc.auth.grants import EVERYTHING
from rpc.auth.secrets import presented
from rpc.http.bodies import NodeMetaBody
from rpc.http.errors import NOTHING_DONE, ApiError
from rpc.http.exchange import FIRST_LOCAL_INDEX
from rpc.http.metrics import measure_loop_lag, send_metrics
from rpc.http.routes import Route, Router, answer, application
from rpc.http.server_api import SERVER_API, ServerApi
from rpc.link import tunnel
from rpc.views.agents import config_view, health_status
from rpc.views.briefs import rights_lacking
from rpc.views.common import Json
from rpc.views.nodes import link_view

LOCAL_VIEW_HEADER = "X-Moorage-Local-View"
_WATCH_S = 1.0

# What only this node can answer, whoever asks and whether or not it is connected.
OWN_ROUTER = Router([*control.routes, *remote_exec.routes, *files.routes, *local_view.stop_routes])
LOCAL_VIEW_ROUTER = Router(local_view.routes)
SITE_VIEW_ROUTER = Router(site_view.routes)


def build_app(agent: NodeAgent, beside: web.Application | None = None) -> web.Application:
    """`beside` is the API of a server in the same process. The agent also answers the servers from now on."""
    api = _Api(agent, None if beside is None else beside[SERVER_API])
    agent.serve_stream, agent.serve_sibling = api.serve_stream, api.serve_sibling
    app = application(api.handle)
    app.cleanup_ctx.extend((api.access.keep_current, measure_loop_lag))
    return app


class _Api:
    def __init__(self, agent: NodeAgent, server: ServerApi | None) -> None:
        self._agent, self._server = agent, server
        self._upstream = Upstream(agent, server)
        self.access = Access(agent)
        routes = Routes()
        routes.get("/v1/agent/self", needs="agent:read")(self._read_self)
        routes.get("/v1/agent/health", needs="none")(self._read_health)
        routes.get("/v1/agent/servers", needs="agent:read")(self._list_servers)
        routes.get("/v1/metrics", needs="agent:read")(self._read_metrics)
        routes.get("/v1/ui/agent", needs="filtered")(self._read_for_ui)
        self._about_itself = Router(routes)

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        return await answer(Call(request, self._agent), self._answer_anyone)

    async def serve_stream(self, channel: Channel) -> None:
        await tunnel.serve(channel, lambda request: answer(Call(request, self._agent), _answer_server))

    async def serve_sibling(self, channel: Channel) -> None:
        await tunnel.serve(channel, lambda request: answer(Call(request, self._agent), _answer_sibling))

    async def _answer_anyone(self, call: Call) -> object:
        route = _find(self._about_itself, call) or _find(OWN_ROUTER, call)
        if route and await _names_this_node(call):
            if not self._agent.connected:
                call.headers[LOCAL_VIEW_HEADER] = "true"
            return await self.access.run(call, route.needs, partial(_run_and_record, route))
        self.access.note(call)
        # The servers would not know the node's administrator, who keeps control all the same.
        alone = self.access.is_admin(call) and not presented(call.request.headers)
        if (route := _find(LOCAL_VIEW_ROUTER, call)) and local_view.concerns_this_node(call):
            if not alone and (response := await self._upstream.ask_in_a_hurry(call)) is not None:
                return response
            call.headers[LOCAL_VIEW_HEADER] = "true"
            return await self.access.run(call, route.needs, partial(_run_and_record, route))
        if route := _find(SITE_VIEW_ROUTER, call):
            return await self._answer_for_the_site(route, call, alone=alone)
        if not self._agent.connected and _find(OWN_ROUTER, call) and "alloc" in call.path:
            await call.survey()
            if call.path["alloc"] in call.site.allocs:
                why = "with no server in reach, only its own node answers this"
                raise ApiError(NOTHING_DONE, f"The allocation is on a sibling, and {why}")
        return await self._upstream.ask(call)

    async def _answer_for_the_site(self, route: Route[Call], call: Call, *, alone: bool) -> object:
        failure = None
        if self._agent.connected and not alone:
            try:
                return await self._upstream.ask(call)
            except ApiError as error:
                if error.status != NOTHING_DONE:
                    raise
                failure = error
        if call.number("index"):
            # A survey cannot wait for a change, and a watcher must not spin.
            await asyncio.sleep(min(call.wait_s(), _WATCH_S))
        await call.survey()
        if not site_view.covers(call):
            if failure:
                raise failure
            return await self._upstream.ask(call)
        if alloc := call.site.allocs.get(call.path.get("alloc", "")):
            call.judge_by(lambda: alloc.job_id)
        call.headers |= {LOCAL_VIEW_HEADER: "true", **local_view.index_headers(FIRST_LOCAL_INDEX)}
        return await self.access.run(call, route.needs, partial(_run, route))

    async def _read_self(self, _: Call) -> object:
        agent, link = self._agent, self._agent.link_status()
        silent_s = (agent.world.clock.wall_ns() - link.last_contact_ns) / SECOND
        view: Json = (
            self._server.describe()
            if self._server
            else {"member": {"Name": "", "Status": "none"}, "stats": {}}
        )
        view["stats"]["client"] = {
            "node_id": agent.node_id,
            "known_servers": ",".join(link.servers),
            "num_allocations": str(len(agent.allocs())),
            "heartbeat_ttl": f"{link.heartbeat_ns / SECOND:g}s",
            "last_heartbeat": f"{silent_s:.3f}s" if link.last_contact_ns else "",
        }
        additions = {
            "Link": {
                "Connected": link.connected,
                "Server": link.server,
                "RelayedBy": link.relay if link.connected else "",
                "LastContact": link.last_contact_ns,
                "Problem": link.error,
                **link_view(link.stats),
            },
            "LeasesLeft": {
                alloc: int(max(left_s, 0) * SECOND) for alloc, left_s in agent.leases_left_s().items()
            },
        }
        return view | {"config": config_view(agent.config), "Moorage": additions}

    async def _read_health(self, call: Call) -> object:
        """A cut-off node is healthy: restarting it, as a watchdog would, mends nothing."""
        pressure = self._agent.info.disk_pressure
        message = pressure or ("ok" if self._agent.connected else "cut off from the servers")
        parts: Json = {"client": {"ok": not pressure, "message": message}} | (
            self._server.health() if self._server else {}
        )
        return call.json(parts, health_status(parts))

    async def _read_metrics(self, call: Call) -> object:
        return send_metrics(
            call,
            metrics.collect(self._agent)
            + await nomad_metrics.collect(self._agent)
            + (self._server.metrics() if self._server else []),
            self._agent.config,
        )

    async def _read_for_ui(self, call: Call) -> object:
        leaderless = self._server is not None and not self._server.health()["server"]["ok"]
        view = {"Name": self._agent.config.name, "Leaderless": leaderless, "Node": await ui.own_view(call)}
        return view | {"Lacks": rights_lacking(call.grants.allow)}

    async def _list_servers(self, _: Call) -> object:
        return self._agent.link_status().servers


async def _answer_server(call: Call) -> object:
    # The server has authorised it.
    call.grants = EVERYTHING
    if (route := _find(OWN_ROUTER, call)) is None:
        raise ApiError(404, f"Node {call.agent.info.name} has no such route")
    return await _run(route, call)


async def _answer_sibling(call: Call) -> object:
    route = _find(OWN_ROUTER, call)
    if route is None or route.path not in site_view.FOR_SIBLINGS:
        raise ApiError(404, f"Node {call.agent.info.name} answers no such request from a sibling")
    if call.agent.connected:
        raise ApiError(403, f"Node {call.agent.info.name} has the servers in reach: ask them, with a token")
    call.grants = EVERYTHING
    return await _run(route, call)


def _find(router: Router[Call], call: Call) -> Route[Call] | None:
    route, call.path = router.find(call.request) or (None, {})
    if "alloc" in call.path and call.has_alloc(call.path["alloc"]):
        job_id = call.alloc.job_id
        call.judge_by(lambda: job_id)
    return route


async def _names_this_node(call: Call) -> bool:
    if "alloc" in call.path:
        return call.has_alloc(call.path["alloc"])
    node_id = call.text("node_id")
    if call.request.path == "/v1/client/metadata" and call.request.method != "GET":
        node_id = (await call.body(NodeMetaBody)).node_id or node_id
    return node_id in ("", call.agent.node_id)


async def _run_and_record(route: Route[Call], call: Call) -> object:
    """The servers record what they pass on, and never hear of what was asked here."""
    kind, text = call.for_history()
    alloc_id = call.path.get("alloc")
    job_id = (
        next((each.job_id for each in call.agent.allocs() if each.id == alloc_id), "") if alloc_id else ""
    )
    actor = call.actor if call.request.remote else "the node's administrator"
    if kind == "exec":
        call.agent.note(kind, text, job_id, actor)
    reply = await _run(route, call)
    if kind != "exec" and call.request.method not in ("GET", "HEAD"):
        call.agent.note(kind, text, job_id, actor)
    return reply


async def _run(route: Route[Call], call: Call) -> object:
    call.check_scope(call.agent.config.region)
    try:
        return await route.handler(call)
    except UnknownAllocError:
        raise ApiError(404, f'Unknown allocation "{call.path.get("alloc", "")}"') from None
    except UnsavedError as error:
        raise ApiError(504, str(error)) from None
    except (NodeError, TaskError) as error:
        raise ApiError(400, str(error)) from None
