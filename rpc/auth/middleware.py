"""What every request to an agent's HTTP port goes through, whatever its route."""

from aiohttp import web
from aiohttp.typedefs import Handler

from jobspec.config import AgentConfig
from rpc.auth.exposure import from_a_web_page
from rpc.http.errors import denied

# A task's files and a node's replies come from the origin of the web UI, and must not run as its pages.
_INERT = {"Content-Security-Policy": "default-src 'none'; sandbox", "X-Content-Type-Options": "nosniff"}


def guard(app: web.Application, config: AgentConfig) -> None:
    @web.middleware
    async def refuse_web_pages(request: web.Request, handler: Handler) -> web.StreamResponse:
        if problem := from_a_web_page(config, request.path, request.headers):
            return web.Response(status=403, text=str(denied(problem)))
        return await handler(request)

    async def make_inert(request: web.Request, response: web.StreamResponse) -> None:
        if request.path.startswith("/v1/"):
            response.headers.update(_INERT)

    app.middlewares.append(refuse_web_pages)
    app.on_response_prepare.append(make_inert)
