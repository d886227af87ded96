"""A server's HTTP API: every route, and the one way in to them."""

from functools import partial

from aiohttp import web

from fsm.store import Change
from fsm.world import Channel
from rpc.api import (
    agent,
    allocs,
    deployments,
    evaluations,
    events,
    explain,
    job_input,
    job_plan,
    job_reads,
    job_writes,
    node_requests,
    nodes,
    operator,
    scopes,
    search,
    services,
    variables,
)
from rpc.api.call import Call
from rpc.api.changes import ChangeIndex
from rpc.api.event_log import EventLog
from rpc.api.unsupported import feature_of, lacking
from rpc.http.errors import NOTHING_DONE, OUTCOME_UNKNOWN, ApiError
from rpc.http.routes import Route, Router, answer, application
from rpc.http.server_api import SERVER_API
from rpc.link import tunnel
from rpc.server.errors import UnavailableError, UncertainError
from rpc.server.server import Server
from rpc.views.common import Json

_MODULES = (
    agent,
    allocs,
    deployments,
    evaluations,
    events,
    explain,
    job_input,
    job_plan,
    job_reads,
    job_writes,
    node_requests,
    nodes,
    operator,
    scopes,
    search,
    services,
    variables,
)
ROUTER: Router[Call] = Router(route for module in _MODULES for route in module.routes)


def build_app(server: Server) -> web.Application:
    """The server also answers, from now on, the requests that nodes pass to it over their links."""
    api = _Api(server)
    server.serve_node_stream = api.serve_node_stream
    app = application(api.handle)
    app[SERVER_API] = api
    return app


class _Api:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._changes, self._events = ChangeIndex(server.store), EventLog(server.store)
        server.watch(self._note)

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        route, path = ROUTER.find(request) or (None, {})
        call = Call(request, path, self._server, self._changes, self._events)
        return await answer(call, partial(_run, route))

    async def serve_node_stream(self, channel: Channel, _node_id: str) -> None:
        await tunnel.serve(channel, self.handle)

    async def reaches_leader(self) -> bool:
        try:
            await self._server.catch_up()
        except UnavailableError:
            return False
        return True

    def describe(self) -> Json:
        return agent.describe(self._server)

    def health(self) -> Json:
        return agent.health(self._server)

    def _note(self, changes: list[Change] | None) -> None:
        store = self._server.store
        if changes is None:
            self._changes.reset(store)
            self._events.reset(store)
        elif changes:
            self._events.note(store, changes, self._changes.note(store, changes))


async def _run(route: Route[Call] | None, call: Call) -> object:
    # A job's id may hold slashes, so its route would take Nomad's other sub-routes for ids.
    if (route is None or route.path == "/v1/job/{job+}") and (feature := feature_of(call.request)):
        raise lacking(feature)
    if route is None and ROUTER.knows_path(call.request):
        raise ApiError(405, "Invalid method")
    if route is None:
        raise ApiError(404, "moorage has no such route")
    call.check_scope(call.server.config.region)
    try:
        return await route.handler(call)
    except UnavailableError as error:
        raise ApiError(NOTHING_DONE, str(error)) from None
    except UncertainError as error:
        raise ApiError(OUTCOME_UNKNOWN, str(error)) from None
