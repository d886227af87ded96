"""The real `Network`: binary WebSocket frames on the RPC port."""

import asyncio
import contextlib
import os
import socket
import ssl
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping
from functools import partial
from http import HTTPStatus
from urllib.parse import quote, unquote

import aiohttp
from aiohttp import web
from aiohttp.client_proto import ResponseHandler

from fsm.alarm import Alarm
from fsm.records.base import SECOND
from fsm.world import Acceptor, Channel, ChannelClosedError, Connected, Peer, TurnedAwayError
from jobspec.config import LimitsConfig
from rpc.auth.joining import NOT_JOINED, NodeCheck, NodePass
from rpc.auth.listener import Listener, Quota
from rpc.auth.tls import LinkTls, check_expiry, explain
from rpc.auth.trust import Learned
from rpc.http.errors import NOTHING_DONE, ApiError
from rpc.http.routes import HANDSHAKE_ERROR_HEADER, PROTOCOL_OPTIONS
from rpc.link.connectors import Connector, Direct, session_on
from rpc.link.protocol import MAX_FRAME_BYTES, MAX_NODE_FRAME_BYTES, NODE_ROUTE
from rpc.link.sockets import ByteChannel, streams_on
from rpc.link.streams import splice

# A node's dials overlap, and a cut leaves old connections open. Past this, its oldest is closed.
MAX_LINKS_PER_NODE = 8
# Connections that have yet to be authenticated.
MAX_STRANGERS = 2048
# A peer that lets this much wait for it is not reading.
_MAX_BACKLOG_BYTES = 2 * MAX_FRAME_BYTES
_SMALL_BACKLOG_BYTES = 256 * 1024
_MAX_UNREAD_FRAMES, _MAX_UNREAD_BYTES = 16, 1024 * 1024
# How long a closed channel may take to get its last frames out.
_LINGER_S = 2.0
# Whoever dials sets the timeout, but asyncio insists on one of its own.
_TLS_HANDSHAKE_S = 3600.0

_WebSocket = web.WebSocketResponse | aiohttp.ClientWebSocketResponse
_Opened = tuple[aiohttp.ClientSession, aiohttp.ClientWebSocketResponse]


class WebSocketChannel:
    """A `Channel`, for as long as `pump` runs."""

    def __init__(self, websocket: _WebSocket, peer: Peer) -> None:
        self._websocket = websocket
        self._outbox: list[bytes] = []
        # Short, so that a reader who falls behind slows the sender down.
        self._inbox: list[bytes] = []
        self._work, self._arrived, self._room = Alarm(), Alarm(), asyncio.Event()
        self._linger = asyncio.timeout(None)
        self._pumping = self._closed = False
        self._unread_bytes, self._taken = 0, Alarm()
        self.peer = peer
        self.backlog = 0

    @property
    def is_closed(self) -> bool:
        return self._closed

    def send(self, frame: bytes) -> None:
        if self.backlog > _MAX_BACKLOG_BYTES:
            self.close()
        if not self._closed:
            self._outbox.append(frame)
            self.backlog += len(frame)
            self._work.ring()

    async def drained(self) -> None:
        while self.backlog > _SMALL_BACKLOG_BYTES and not self._closed:
            self._room.clear()
            await self._room.wait()

    async def receive(self) -> bytes:
        while not self._inbox:
            if self._closed:
                raise ChannelClosedError(f"the link with {self.peer.address} is closed")
            await self._arrived.sleep()
        self._unread_bytes -= len(frame := self._inbox.pop(0))
        self._taken.ring()
        return frame

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        self._work.ring()
        self._room.set()
        self._arrived.ring()
        if self._pumping:
            self._linger.reschedule(asyncio.get_running_loop().time() + _LINGER_S)

    async def pump(self) -> None:
        reader = asyncio.create_task(self._read())
        try:
            with contextlib.suppress(OSError, aiohttp.ClientError):
                async with self._linger:
                    self._pumping = True
                    await self._write()
        finally:
            self._pumping = False
            self.close()
            reader.cancel()

    async def _read(self) -> None:
        try:
            while (message := await self._websocket.receive()).type is aiohttp.WSMsgType.BINARY:
                self._unread_bytes += len(message.data)
                self._inbox.append(message.data)
                self._arrived.ring()
                while self._unread_bytes > _MAX_UNREAD_BYTES or len(self._inbox) >= _MAX_UNREAD_FRAMES:
                    await self._taken.sleep()
        finally:
            self.close()

    async def _write(self) -> None:
        while self._outbox or not self._closed:
            frames, self._outbox = self._outbox[::-1], []
            while frames:
                frame = frames.pop()
                await self._websocket.send_bytes(frame)
                self.backlog -= len(frame)
                self._room.set()
            if not (self._closed or self._outbox):
                await self._work.sleep()


class WebSocketNetwork:
    """With `tls`, a link is authenticated both ways before it carries a frame."""

    def __init__(
        self,
        port: socket.socket | None,
        dial_via: Mapping[str, str],
        tls: LinkTls | None = None,
        limits: LimitsConfig | None = None,
    ) -> None:
        limits = limits or LimitsConfig()
        self._dial_via, self._tls = dial_via, tls
        self._handshake_s = limits.rpc_handshake_timeout_ns / SECOND
        quota = Quota(limits.rpc_max_conns_per_client, MAX_STRANGERS, self._handshake_s)
        self.listener = Listener(port, tls.listening if tls else None, quota) if port else None
        # Set by the wiring: what this agent's node shows and has heard, and how its server knows a node.
        self.node_pass: Callable[[], NodePass | None] = lambda: None
        self.learned: Callable[[], Learned] = Learned
        self.check_node: NodeCheck | None = None
        self._direct = Direct()
        # How the node's link reaches a server. The wiring may put a proxy in its place.
        self.node_connector: Connector = self._direct
        self._pumps: set[asyncio.Task[None]] = set()
        self._node_links: dict[str, list[Channel]] = {}

    def replace_tls(self, tls: LinkTls) -> None:
        """For the links that open from now on."""
        self._tls = tls
        if self.listener:
            self.listener.tls = tls.listening

    async def close(self) -> None:
        for pump in list(self._pumps):
            pump.cancel()
        await asyncio.gather(*self._pumps, return_exceptions=True)

    async def dial(self, address: str, route: str, connected: Connected | None = None) -> Channel:
        reach = self.node_connector if route == NODE_ROUTE else self._direct
        return await self._dial(address, route, connected, reach)

    async def connect_to_server(self, address: str) -> Channel:
        """Bare bytes, by the way that this node's own link takes."""
        transport = await self.node_connector(self._dial_via.get(address, address))
        return ByteChannel(*streams_on(transport), Peer(address))

    async def dial_through(self, connect: Callable[[], Awaitable[Channel]], address: str) -> Channel:
        """The node's link, with its TLS, over a channel of bare bytes that ends at a server."""

        async def reach(_: str) -> asyncio.Transport:
            carrier = await connect()
            near, far = socket.socketpair()
            reader, writer = await asyncio.open_connection(sock=far)
            self._keep(splice(ByteChannel(reader, writer, carrier.peer), carrier))
            return (await asyncio.get_running_loop().create_connection(asyncio.Protocol, sock=near))[0]

        return await self._dial(address, NODE_ROUTE, None, reach)

    def _keep(self, work: Coroutine[None, None, None]) -> None:
        self._pumps.add(pump := asyncio.create_task(work))
        pump.add_done_callback(self._pumps.discard)

    async def _dial(self, address: str, route: str, connected: Connected | None, reach: Connector) -> Channel:
        try:
            connect = partial(self._open, self._dial_via.get(address, address), route, connected, reach)
            session, websocket = await self._introduce(route, connect)
        except TurnedAwayError:
            raise
        except (aiohttp.ClientError, OSError, ValueError) as error:
            if isinstance(error, ssl.SSLError) or getattr(error, "status", 0) in (NOT_JOINED, 403):
                raise TurnedAwayError(address, self._why(error)) from None
            raise ConnectionError(f"cannot reach {address}: {self._why(error)}") from None
        except AssertionError:
            # aiohttp's way of saying that the connection ended just after the other side accepted.
            raise ConnectionError(f"cannot reach {address}: it hung up") from None
        channel = WebSocketChannel(websocket, Peer(address, self._tls.server_name if self._tls else ""))

        async def carry() -> None:
            async with session:
                try:
                    await channel.pump()
                finally:
                    with contextlib.suppress(OSError):
                        async with asyncio.timeout(_LINGER_S):
                            await websocket.close()

        self._keep(carry())
        return channel

    async def serve(self, accept: Acceptor) -> None:
        if self.listener is None:
            raise ValueError("this agent has no RPC port")
        # The keep-alive timer also ends a connection whose first request does not come.
        server = web.Server(
            partial(self._handle, accept),
            access_log=None,
            keepalive_timeout=self._handshake_s,
            **PROTOCOL_OPTIONS,
        )
        runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await runner.setup()
        try:
            await self.listener.serve(server)
        finally:
            await runner.cleanup()

    async def _introduce(
        self, route: str, connect: Callable[[dict[str, str]], Awaitable[_Opened]]
    ) -> _Opened:
        if not (self._tls and (node := self.node_pass()) and route == NODE_ROUTE):
            return await connect({})
        try:
            return await connect(node.headers(joining=False))
        except aiohttp.WSServerHandshakeError as error:
            if error.status != NOT_JOINED or not (node.join_token or node.endorsement):
                raise
        return await connect(node.headers(joining=True))

    async def _open(
        self, address: str, route: str, connected: Connected | None, reach: Connector, headers: dict[str, str]
    ) -> _Opened:
        loop, is_node = asyncio.get_running_loop(), route == NODE_ROUTE
        transport = await reach(address)
        async with contextlib.AsyncExitStack() as undo:
            undo.callback(transport.abort)
            if connected:
                await connected()
            if transport.is_closing():
                raise ConnectionError("it hung up")
            protocol = ResponseHandler(loop)
            transport.set_protocol(protocol)
            # A server is known by the certificate that it shows, so only a node resumes.
            resuming = self._tls.as_node(address, self.learned()) if self._tls and is_node else None
            if self._tls:
                secured = await loop.start_tls(
                    transport,
                    protocol,
                    resuming or self._tls.dialing,
                    server_hostname=self._tls.server_name,
                    ssl_handshake_timeout=_TLS_HANDSHAKE_S,
                )
                if secured is None:
                    raise ConnectionError("it hung up")
                transport = secured
            tls_state = transport.get_extra_info("ssl_object")
            if resuming:
                check_expiry(tls_state, self.learned())
            protocol.connection_made(transport)
            session = session_on(protocol, skip_auto_headers=("Accept", "Accept-Encoding", "User-Agent"))
            undo.push_async_callback(session.close)
            try:
                websocket = await session.ws_connect(
                    f"http://{address}/v1/{route}",
                    headers=headers,
                    max_msg_size=MAX_FRAME_BYTES,
                    timeout=aiohttp.ClientWSTimeout(ws_close=_LINGER_S),
                )
            finally:
                # A server's ticket comes just before its answer.
                if resuming:
                    resuming.remember(tls_state)
            undo.pop_all()
        return session, websocket

    def _why(self, error: Exception) -> str:
        """Never the error's repr, which holds the request's headers."""
        if isinstance(error, aiohttp.ClientResponseError):
            if error.status == HTTPStatus.TOO_MANY_REQUESTS:
                return "it has too many connections, from this address or in all"
            return (
                unquote(error.headers.get(HANDSHAKE_ERROR_HEADER, "") if error.headers else "")
                or "it is no moorage RPC port"
            )
        if isinstance(error, ssl.SSLError):
            return f"TLS failed ({explain(error)}): do both sides have tls.rpc on, and one CA?"
        if isinstance(error, aiohttp.ServerDisconnectedError) and not self._tls:
            return "it hung up, as it does if it has tls.rpc on and this agent has not"
        if isinstance(error, OSError) and (error.errno or 0) > 0:
            return os.strerror(error.errno or 0).lower()
        return str(error) or "it hung up"

    async def _handle(self, accept: Acceptor, request: web.BaseRequest) -> web.StreamResponse:
        route = request.path.removeprefix("/v1/")
        largest = MAX_NODE_FRAME_BYTES if route == NODE_ROUTE else MAX_FRAME_BYTES
        websocket = web.WebSocketResponse(max_msg_size=largest, compress=False, timeout=_LINGER_S)
        try:
            # Agents send no Origin and browsers always do: a web page must not pose as an agent.
            if "Origin" in request.headers or not websocket.can_prepare(request).ok:
                raise ApiError(400, "This is moorage's RPC port, not its HTTP API.")
            identity = await self._authenticate(route, request)
            if request.transport is None or request.transport.is_closing():
                raise ApiError(400, "The caller has gone.")
        except ApiError as error:
            headers = {HANDSHAKE_ERROR_HEADER: quote(str(error))}
            refusal = web.Response(status=error.status, text=f"{error}\n", headers=headers)
            refusal.force_close()
            return refusal
        if self.listener:
            self.listener.exempt(request.transport)
        await websocket.prepare(request)
        channel = WebSocketChannel(websocket, Peer(request.remote or "", identity))
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(channel.pump())
            with contextlib.closing(channel), self._counted(channel, identity if route == NODE_ROUTE else ""):
                await accept(route, channel)
        await websocket.close()
        if failure := websocket.exception():
            # Its traceback leads back to the WebSocket, and a leader does not collect old cycles.
            failure.__traceback__ = failure.__context__ = None
        return websocket

    async def _authenticate(self, route: str, request: web.BaseRequest) -> str:
        """The node's route is for nodes, and every other one is for servers."""
        if self._tls is None:
            return ""
        if route != NODE_ROUTE:
            if not self._tls.is_server(request.get_extra_info("peercert")):
                raise ApiError(403, f"this route needs a certificate for {self._tls.server_name}")
            return self._tls.server_name
        if self.check_node is None:
            raise ApiError(NOTHING_DONE, "this server takes no nodes")
        await self.check_node(node := NodePass.read(request.headers))
        return node.node_id

    @contextlib.contextmanager
    def _counted(self, channel: Channel, node_id: str) -> Iterator[None]:
        if not node_id:
            yield
            return
        links = self._node_links.setdefault(node_id, [])
        links.append(channel)
        for surplus in links[:-MAX_LINKS_PER_NODE]:
            surplus.close()
        try:
            yield
        finally:
            links.remove(channel)
            if not links:
                del self._node_links[node_id]
