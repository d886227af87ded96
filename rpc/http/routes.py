"""The table of routes, and how a handler's result becomes a reply."""

import contextlib
import logging
import re
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Generic, Literal, TypeVar
from urllib.parse import quote, unquote

import msgspec
from aiohttp import WSCloseCode, web
from aiohttp.http import HttpProcessingError

from rpc.auth.secrets import presented
from rpc.http.errors import ApiError
from rpc.http.exchange import Exchange
from rpc.http.turns import take_turn, writing
from rpc.ui.files import mount_ui

log = logging.getLogger(__name__)

# Nomad's ACL capabilities and policies. A "filtered" route takes any token and shows what it may see.
Capability = Literal[
    "none",
    "filtered",
    "list-jobs",
    "parse-job",
    "read-job",
    "register-job",
    "plan-job",
    "deregister-job",
    "revert-job",
    "stable-job",
    "evaluate-job",
    "dispatch-job",
    "force-periodic-job",
    "promote-deployment",
    "pause-deployment",
    "fail-deployment",
    "gc-allocation",
    "scale-job",
    "list-scaling-policies",
    "set-alloc-health-deployment",
    "read-job-scaling",
    "read-logs",
    "read-fs",
    "alloc-exec",
    "alloc-lifecycle",
    "node:read",
    "node:write",
    "agent:read",
    "agent:write",
    "operator:read",
    "operator:write",
    "operator:snapshot-save",
    "management",
]

AnyCall = TypeVar("AnyCall", bound=Exchange)
Handler = Callable[[AnyCall], Awaitable[object]]
RequestHandler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]

# Repeats an error's text for WebSocket clients, which are not shown the body of a refusal.
HANDSHAKE_ERROR_HEADER = "X-Moorage-Error"

_HANDSHAKE_S = 10.0
_CLOSE_REASON_BYTES = 123
_PLACEHOLDER = re.compile(r"\{(\w+)(\+?)\}")


@dataclass(frozen=True)
class Route(Generic[AnyCall]):
    methods: tuple[str, ...]
    # `{name}` stands for one segment, and `{name+}` for one or more.
    path: str
    needs: Capability
    handler: Handler[AnyCall]


class RouteTable(list[Route[AnyCall]]):
    """A handler returns data to send as JSON, or a whole response."""

    def get(self, path: str, *, needs: Capability) -> Callable[[Handler[AnyCall]], Handler[AnyCall]]:
        return self._declare(("GET",), path, needs)

    def put(self, path: str, *, needs: Capability) -> Callable[[Handler[AnyCall]], Handler[AnyCall]]:
        return self._declare(("PUT", "POST"), path, needs)

    def delete(self, path: str, *, needs: Capability) -> Callable[[Handler[AnyCall]], Handler[AnyCall]]:
        return self._declare(("DELETE",), path, needs)

    def _declare(
        self, methods: tuple[str, ...], path: str, needs: Capability
    ) -> Callable[[Handler[AnyCall]], Handler[AnyCall]]:
        def add(handler: Handler[AnyCall]) -> Handler[AnyCall]:
            self.append(Route(methods, path, needs, handler))
            return handler

        return add


class Router(Generic[AnyCall]):
    """The path with the most fixed text wins, so a job's id may hold slashes and still have sub-routes."""

    def __init__(self, routes: Iterable[Route[AnyCall]]) -> None:
        self.routes = list(routes)
        self._by_path: dict[str, dict[str, Route[AnyCall]]] = {}
        for route in self.routes:
            self._by_path.setdefault(route.path, {}).update(dict.fromkeys(route.methods, route))
        paths = sorted(self._by_path, key=lambda path: -len(_PLACEHOLDER.sub("", path)))
        self._patterns = [(_pattern(path), path) for path in paths if "{" in path]

    def find(self, request: web.BaseRequest) -> tuple[Route[AnyCall], dict[str, str]] | None:
        for path, values in self._matches(request):
            route = self._by_path[path].get(request.method)
            return (route, values) if route else None
        return None

    def knows_path(self, request: web.BaseRequest) -> bool:
        return any(self._matches(request))

    def _matches(self, request: web.BaseRequest) -> Iterator[tuple[str, dict[str, str]]]:
        asked = request.rel_url.raw_path
        if asked in self._by_path and "{" not in asked:
            yield asked, {}
        for pattern, path in self._patterns:
            if match := pattern.fullmatch(asked):
                yield path, {name: unquote(value) for name, value in match.groupdict().items()}


def _pattern(path: str) -> re.Pattern[str]:
    def group(match: re.Match[str]) -> str:
        return f"(?P<{match[1]}>{'.+' if match[2] else '[^/]+'})"

    return re.compile(_PLACEHOLDER.sub(group, path.replace(".", r"\.")))


async def _respond(call: AnyCall, handler: Handler[AnyCall]) -> web.StreamResponse:
    await take_turn()
    if call.request.path.endswith("/exec") and call.flag("ws_handshake"):
        await _take_token_from_first_message(call)
    result = await handler(call)
    return result if isinstance(result, web.StreamResponse) else call.json(result)


async def answer(call: AnyCall, handler: Handler[AnyCall]) -> web.StreamResponse:
    try:
        if not call.request.raw_path.isprintable():
            raise ApiError(400, "The URL holds bytes that are not text")
        with contextlib.nullcontext() if call.request.method == "GET" else writing():
            return await call.paced(await _respond(call, handler))
    except ApiError as error:
        status, text = error.status, str(error)
    except Exception as error:
        transport = call.request.transport
        caller_left = isinstance(error, ConnectionError) and (transport is None or transport.is_closing())
        if not caller_left:
            log.exception("%s %s failed", call.request.method, call.request.rel_url.raw_path)
        status, text = 500, "Internal error: the agent's log has the details"
    finally:
        call.hold(0)
    if call.opened is not None:
        reason = text.encode()[:_CLOSE_REASON_BYTES].decode(errors="ignore").encode()
        await call.opened.close(code=WSCloseCode.POLICY_VIOLATION, message=reason)
        return call.opened
    headers = call.headers | {"X-Content-Type-Options": "nosniff"}
    body = text.encode(errors="replace")
    if "Upgrade" in call.request.headers:
        headers[HANDSHAKE_ERROR_HEADER] = quote(body[:1024])
    return web.Response(status=status, body=body, content_type="text/plain", charset="utf-8", headers=headers)


class _Handshake(msgspec.Struct):
    version: Literal[1]
    auth_token: Annotated[str, msgspec.Meta(pattern=r"\A[ -~]{0,256}\Z")] = ""


async def _take_token_from_first_message(call: Exchange) -> None:
    """A browser can set no header on a WebSocket. From here on the request is one that had that header."""
    socket, request = call.websocket(), call.request
    await socket.prepare(request)
    call.opened = socket
    try:
        token = msgspec.json.decode(
            await socket.receive_str(timeout=_HANDSHAKE_S), type=_Handshake
        ).auth_token
    except (TimeoutError, TypeError, msgspec.DecodeError):
        raise ApiError(400, 'The first message must be {"version": 1, "auth_token": "..."}') from None
    headers = request.headers.copy()
    headers["X-Nomad-Token"] = token or presented(request.headers)
    call.request = request.clone(
        headers=headers, rel_url=request.rel_url.without_query_params("ws_handshake")
    )


def _is_our_fault(record: logging.LogRecord) -> bool:
    """A malformed request has been answered with a 400. It deserves no traceback in the log."""
    return not (
        record.exc_info and isinstance(record.exc_info[1], HttpProcessingError | web.RequestPayloadError)
    )


_protocol_log = log.getChild("protocol")
_protocol_log.addFilter(_is_our_fault)
# For aiohttp's request handler. A line must hold the whole command of an exec.
PROTOCOL_OPTIONS: Mapping[str, Any] = {"logger": _protocol_log, "max_line_size": 64 * 1024}


def application(handle: RequestHandler) -> web.Application:
    app = web.Application(handler_args=PROTOCOL_OPTIONS)
    mount_ui(app)
    app.router.add_route("*", "/{path:(?s:.*)}", handle)
    return app
