"""A server's HTTP API: every route, and the one way in to them."""

from functools import partial

from aiohttp import web

from fsm.world import Channel
from rpc.api import (
    acl,
    agent,
    allocs,
    brake,
    deployments,
    evaluations,
    events,
    explain,
    history,
    identities,
    job_input,
    job_launches,
    job_plan,
    job_reads,
    job_rebalance,
    job_writes,
    metrics,
    node_requests,
    nodes,
    operator,
    roles,
    scaling,
    scheduler_config,
    scopes,
    search,
    services,
    sites,
    ui,
    variables,
)
from rpc.api.access import Access
from rpc.api.call import Call
from rpc.api.observer import Observer
from rpc.api.request_scope import enter_namespace
from rpc.api.unsupported import feature_of, lacking
from rpc.http.errors import NOTHING_DONE, OUTCOME_UNKNOWN, ApiError
from rpc.http.metrics import Metric, measure_loop_lag
from rpc.http.routes import Route, Router, answer, application
from rpc.http.server_api import SERVER_API
from rpc.link import tunnel
from rpc.server.errors import UnavailableError, UncertainError
from rpc.server.server import Server
from rpc.views.common import Json

_MODULES = (
    acl,
    agent,
    allocs,
    deployments,
    evaluations,
    brake,
    events,
    explain,
    history,
    identities,
    job_input,
    job_launches,
    job_plan,
    job_reads,
    job_rebalance,
    job_writes,
    metrics,
    node_requests,
    nodes,
    operator,
    roles,
    scaling,
    scheduler_config,
    scopes,
    search,
    services,
    sites,
    ui,
    variables,
)
ROUTER: Router[Call] = Router(route for module in _MODULES for route in module.routes)


def build_app(server: Server) -> web.Application:
    """The server also answers, from now on, the requests that nodes pass to it over their links."""
    api = _Api(server)
    server.serve_node_stream = api.serve_node_stream
    app = application(api.handle)
    app[SERVER_API] = api
    app.cleanup_ctx.append(measure_loop_lag)
    return app


class _Api:
    def __init__(self, server: Server) -> None:
        self._server, self._observer = server, Observer(server)
        self._access = Access(server)
        metrics.count_outcomes(server)

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        route, path = ROUTER.find(request) or (None, {})
        call = Call(request, path, self._observer)
        return await answer(call, partial(_run, self._access, route))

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

    def metrics(self) -> list[Metric]:
        return metrics.collect(self._server)


async def _run(access: Access, route: Route[Call] | None, call: Call) -> object:
    # A job's id may hold slashes, so its route would take Nomad's other sub-routes for ids.
    if (route is None or route.path == "/v1/job/{job+}") and (feature := feature_of(call.request)):
        raise lacking(feature)
    if route is None and ROUTER.knows_path(call.request):
        raise ApiError(405, "Invalid method")
    if route is None:
        raise ApiError(404, "moorage has no such route")
    call.check_scope(call.server.config.region)
    enter_namespace(call, route)
    try:
        return await access.run(call, route.needs, partial(Call.answer, handler=route.handler))
    except UnavailableError as error:
        if call.has_written:
            raise ApiError(
                OUTCOME_UNKNOWN, f"Some or all of this request has taken effect. {error}"
            ) from None
        raise ApiError(NOTHING_DONE, str(error)) from None
    except UncertainError as error:
        raise ApiError(OUTCOME_UNKNOWN, str(error)) from None
