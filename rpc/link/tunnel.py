"""HTTP and WebSocket over a `Channel`: one channel is one connection, for one request.

Each side first sends a greeting with its version; the rest is plain HTTP/1.1. The asking side waits for
the greeting before it sends anything, so when none comes it knows that the request had no effect.
"""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from urllib.parse import unquote

import aiohttp
from aiohttp import web
from aiohttp.client_proto import ResponseHandler
from yarl import URL

from fsm.world import Channel, ChannelClosedError, Peer
from rpc.http.errors import ApiError
from rpc.http.exchange import BROKEN_BODY, MAX_BODY_BYTES, Exchange
from rpc.http.routes import HANDSHAKE_ERROR_HEADER, PROTOCOL_OPTIONS, RequestHandler
from rpc.link.connectors import session_on

GREETING = b"moorage-tunnel/1"

# Small, so that one barely overshoots a stream's window, and a slow link shows its progress.
_FRAME_BYTES = 16 * 1024
_HOP_HEADERS = frozenset(
    {
        "connection",
        "content-encoding",
        "date",
        "expect",
        "keep-alive",
        "server",
        "transfer-encoding",
        "upgrade",
    }
)
# The server has authorised the request. A node may be in a thief's hands, and must not collect tokens.
_KEPT_FROM_NODES = ("x-nomad-token", "authorization", "proxy-authorization", "cookie")
_NODE_MAY_SET = ("content-length", "x-nomad-", "x-moorage-")
_MAX_ERROR_BYTES = 1024 * 1024
_WebSocket = web.WebSocketResponse | aiohttp.ClientWebSocketResponse


class TunnelError(Exception):
    """The request may have had its effect."""


class NotSentError(TunnelError):
    """It has had none."""


async def serve(channel: Channel, handle: RequestHandler) -> None:
    """Answer the request that arrives on a channel."""
    server = web.Server(handle, access_log=None, handler_cancellation=True, **PROTOCOL_OPTIONS)
    try:
        greeting = await channel.receive()
        channel.send(GREETING)
        if greeting == GREETING:
            await _Transport(channel, server()).run()
    except ChannelClosedError:
        pass
    finally:
        channel.close()


def tunnelled_from(request: web.BaseRequest) -> Peer | None:
    peer: Peer | None = request.get_extra_info("tunnel_peer")
    return peer


async def relay(
    call: Exchange,
    channel: Channel,
    *,
    greeting_s: float,
    reply_s: float | None = None,
    to_node: bool = False,
) -> web.StreamResponse:
    """Have the other side answer. Its errors are raised as ApiError; TunnelError means that none came."""
    try:
        await _greet(channel, greeting_s)
        async with _session(channel) as session:
            if call.request.headers.get("Upgrade", "").lower() == "websocket":
                return await _relay_websocket(call, session, to_node)
            return await _relay_plain(call, session, reply_s, to_node)
    except TimeoutError:
        raise TunnelError(f"no answer within {reply_s:g} s") from None
    except (aiohttp.ClientError, ConnectionError):
        if call.request.content.exception():
            raise ApiError(400, BROKEN_BODY) from None
        raise TunnelError("the link broke before the answer came") from None
    finally:
        channel.close()


async def fetch(channel: Channel, target: str, greeting_s: float) -> tuple[bytes, str]:
    """A GET of this side's own: the body, and its index. It raises as `relay` does."""
    try:
        await _greet(channel, greeting_s)
        async with _session(channel) as session, session.get(f"http://tunnel{target}") as reply:
            body = await reply.read()
    except (aiohttp.ClientError, ConnectionError):
        raise TunnelError("the link broke before the answer came") from None
    finally:
        channel.close()
    if reply.status != 200:
        raise ApiError(reply.status, body.decode(errors="replace"))
    return body, reply.headers.get("X-Nomad-Index", "")


async def _greet(channel: Channel, timeout_s: float) -> None:
    channel.send(GREETING)
    try:
        async with asyncio.timeout(timeout_s):
            greeting = await channel.receive()
    except TimeoutError:
        raise NotSentError(f"no answer within {timeout_s:g} s") from None
    except ChannelClosedError:
        raise NotSentError("the link is closed") from None
    if greeting != GREETING:
        raise NotSentError(
            f"the other side speaks {greeting[:40]!r}, not {GREETING!r}: upgrade the older one"
        )


async def _relay_plain(
    call: Exchange, session: aiohttp.ClientSession, reply_s: float | None, to_node: bool
) -> web.StreamResponse:
    async with asyncio.timeout(reply_s):
        reply = await session.request(
            call.request.method,
            _url(call),
            headers=_asked(call, to_node),
            data=call.unread_body(),
            allow_redirects=False,
        )
        if reply.status >= 400 and reply.content_type == "text/plain":
            raise ApiError(reply.status, (await _read(reply, _MAX_ERROR_BYTES)).decode(errors="replace"))

    async def chunks() -> AsyncGenerator[bytes, None]:
        try:
            async for chunk in reply.content.iter_any():
                yield chunk
        except aiohttp.ClientError as error:
            raise ConnectionError from error

    async with reply:
        content_type = reply.headers.get("Content-Type", "text/plain")
        headers = _end_to_end(reply.headers)
        if to_node:
            headers = {
                name: value for name, value in headers.items() if name.lower().startswith(_NODE_MAY_SET)
            }
        return await call.stream(content_type, chunks(), headers, reply.status)


async def _read(reply: aiohttp.ClientResponse, most_bytes: int) -> bytes:
    try:
        return await reply.content.readexactly(most_bytes)
    except asyncio.IncompleteReadError as shorter:
        return shorter.partial


async def _relay_websocket(
    call: Exchange, session: aiohttp.ClientSession, to_node: bool
) -> web.StreamResponse:
    near = call.websocket()
    try:
        far = await session.ws_connect(
            _url(call), headers=_asked(call, to_node), max_msg_size=MAX_BODY_BYTES, autoclose=False
        )
    except aiohttp.WSServerHandshakeError as error:
        text = unquote(error.headers.get(HANDSHAKE_ERROR_HEADER, "")) if error.headers else ""
        raise ApiError(max(error.status, 400), text or "This route takes no WebSocket") from None
    except AssertionError as error:
        # aiohttp's way of saying that the connection ended just after the other side accepted.
        raise ConnectionError from error
    try:
        await near.prepare(call.request)
        await _splice(near, far)
    finally:
        # The tunnel goes first, so that closing waits for nobody.
        await session.close()
        await far.close()
    return near


async def _splice(near: web.WebSocketResponse, far: aiohttp.ClientWebSocketResponse) -> None:
    async with asyncio.TaskGroup() as tasks:
        up, down = tasks.create_task(_carry(near, far)), tasks.create_task(_carry(far, near))
        await asyncio.wait((up, down), return_when=asyncio.FIRST_COMPLETED)
        last = down.result() if down.done() else None
        up.cancel()
        down.cancel()
    # With no reader left, this waits for the caller's own close. Hanging up sooner on a caller who is still
    # sending would reset the connection, and lose the last messages to it.
    if last is not None and last.type is aiohttp.WSMsgType.CLOSE:
        await near.close(code=last.data or aiohttp.WSCloseCode.OK, message=(last.extra or "").encode())
    else:
        await near.close(code=aiohttp.WSCloseCode.INTERNAL_ERROR, message=b"the link to the node broke")


async def _carry(source: _WebSocket, sink: _WebSocket) -> aiohttp.WSMessage:
    """Returns the message that ended the source. A sink that has gone is for its own reader to notice."""
    while (message := await source.receive()).type in (aiohttp.WSMsgType.TEXT, aiohttp.WSMsgType.BINARY):
        data = message.data.encode() if isinstance(message.data, str) else message.data
        with contextlib.suppress(ConnectionError):
            await sink.send_frame(data, message.type)
    return message


def _url(call: Exchange) -> URL:
    return URL(f"http://tunnel{call.request.rel_url.raw_path_qs}", encoded=True)


def _asked(call: Exchange, to_node: bool) -> dict[str, str]:
    dropped = ("content-length", "sec-websocket-", *(_KEPT_FROM_NODES if to_node else ()))
    headers = _end_to_end(call.request.headers).items()
    return {
        name: value for name, value in headers if not name.lower().startswith(dropped) and value.isprintable()
    }


def _end_to_end(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in headers.items() if name.lower() not in _HOP_HEADERS}


@contextlib.asynccontextmanager
async def _session(channel: Channel) -> AsyncIterator[aiohttp.ClientSession]:
    protocol = ResponseHandler(asyncio.get_running_loop())
    pump = asyncio.create_task(_Transport(channel, protocol).run())
    try:
        async with session_on(protocol, skip_auto_headers=("Accept-Encoding", "User-Agent")) as session:
            yield session
    finally:
        pump.cancel()


class _Transport(asyncio.Transport):
    """A channel as asyncio's transport, with the flow control of each passed on to the other."""

    def __init__(self, channel: Channel, protocol: asyncio.Protocol) -> None:
        super().__init__({"tunnel_peer": channel.peer})
        self._channel, self._protocol = channel, protocol
        self._reading, self._full = asyncio.Event(), asyncio.Event()
        self._reading.set()
        self._closing = False
        protocol.connection_made(self)

    async def run(self) -> None:
        """Until the channel closes."""
        resumer = asyncio.create_task(self._resume_writer())
        try:
            with contextlib.suppress(ChannelClosedError):
                while await self._reading.wait() and not self._closing:
                    self._protocol.data_received(await self._channel.receive())
        finally:
            resumer.cancel()
            self.close()
            self._protocol.connection_lost(None)

    async def _resume_writer(self) -> None:
        while await self._full.wait():
            await self._channel.drained()
            self._full.clear()
            self._protocol.resume_writing()

    def write(self, data: bytes | bytearray | memoryview) -> None:
        for start in range(0, len(data), _FRAME_BYTES):
            self._channel.send(bytes(data[start : start + _FRAME_BYTES]))
        if self._channel.backlog > _FRAME_BYTES and not self._full.is_set():
            self._full.set()
            self._protocol.pause_writing()

    def get_write_buffer_size(self) -> int:
        return self._channel.backlog

    def pause_reading(self) -> None:
        if not self._closing:
            self._reading.clear()

    def resume_reading(self) -> None:
        self._reading.set()

    def is_closing(self) -> bool:
        return self._closing

    def close(self) -> None:
        self._closing = True
        self._reading.set()
        self._channel.close()

    def abort(self) -> None:
        self.close()
