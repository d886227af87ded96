"""The real `Network`: binary WebSocket frames on the RPC port."""

import asyncio
import contextlib
import logging
import os
import socket
import ssl
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping
from functools import partial
from http import HTTPStatus
from urllib.parse import quote, unquote

from aiohttp import web

from fsm.records.base import SECOND
from fsm.world import Acceptor, Channel, Connected, Peer, TurnedAwayError
from jobspec.config import LimitsConfig
from rpc.auth.joining import NOT_JOINED, NodeCheck, NodePass
from rpc.auth.listener import Listener, Quota
from rpc.auth.tls import LinkTls, check_expiry, explain
from rpc.auth.trust import Learned
from rpc.http.errors import NOTHING_DONE, ApiError
from rpc.http.routes import HANDSHAKE_ERROR_HEADER, PROTOCOL_OPTIONS
from rpc.link.connectors import Connector, Direct
from rpc.link.protocol import MAX_FRAME_BYTES, MAX_NODE_FRAME_BYTES, NODE_ROUTE
from rpc.link.sockets import ByteChannel, streams_on
from rpc.link.streams import splice
from rpc.link.websocket_channel import HungUpError, RefusedUpgradeError, Upgrade, WebSocketChannel, acceptance
from rpc.link.websocket_frames import NO_MASK, ZERO_MASK, random_mask

# A node's dials overlap, and a cut leaves old connections open. Past this, its oldest is closed.
MAX_LINKS_PER_NODE = 8
# Connections that have yet to be authenticated.
MAX_STRANGERS = 2048
# Whoever dials sets the timeout, but asyncio insists on one of its own.
_TLS_HANDSHAKE_S = 3600.0

_log = logging.getLogger("moorage.server")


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
        self._dialed: dict[asyncio.Future[None], WebSocketChannel] = {}
        self._node_links: dict[str, list[Channel]] = {}

    def replace_tls(self, tls: LinkTls) -> None:
        """For the links that open from now on."""
        self._tls = tls
        if self.listener:
            self.listener.tls = tls.listening

    async def close(self) -> None:
        for channel in self._dialed.values():
            channel.close()
        if self._dialed:
            await asyncio.wait(self._dialed)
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
            peer = Peer(address, self._tls.server_name if self._tls else "")
            connect = partial(self._open, peer, route, connected, reach)
            channel = await self._introduce(route, connect)
        except TurnedAwayError:
            raise
        except (OSError, ValueError) as error:
            if isinstance(error, ssl.SSLError) or getattr(error, "status", 0) in (NOT_JOINED, 403):
                raise TurnedAwayError(address, self._why(error)) from None
            raise ConnectionError(f"cannot reach {address}: {self._why(error)}") from None
        self._dialed[channel.gone] = channel
        channel.gone.add_done_callback(self._dialed.pop)
        return channel

    async def serve(self, accept: Acceptor) -> None:
        if self.listener is None:
            raise ValueError("this agent has no RPC port")
        links: dict[asyncio.Task[None], WebSocketChannel] = {}

        def begin(route: str, channel: WebSocketChannel) -> None:
            links[task := asyncio.create_task(self._hold(accept, route, channel))] = channel
            task.add_done_callback(links.pop)

        # The keep-alive timer also ends a connection whose first request does not come.
        server = web.Server(
            partial(self._handle, begin),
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
            for task, channel in links.items():
                task.cancel()
                channel.abort()
            await asyncio.gather(*links, return_exceptions=True)

    async def _introduce(
        self, route: str, connect: Callable[[dict[str, str]], Awaitable[WebSocketChannel]]
    ) -> WebSocketChannel:
        if not (self._tls and (node := self.node_pass()) and route == NODE_ROUTE):
            return await connect({})
        try:
            return await connect(node.headers(joining=False))
        except RefusedUpgradeError as error:
            if error.status != NOT_JOINED or not (node.join_token or node.endorsement):
                raise
        return await connect(node.headers(joining=True))

    async def _open(
        self, peer: Peer, route: str, connected: Connected | None, reach: Connector, headers: dict[str, str]
    ) -> WebSocketChannel:
        loop, is_node = asyncio.get_running_loop(), route == NODE_ROUTE
        address = self._dial_via.get(peer.address, peer.address)
        # Masks keep what a task prints from misleading a proxy. Between servers they would only slow the log.
        mask = random_mask if is_node else lambda: ZERO_MASK
        transport = await reach(address)
        with contextlib.ExitStack() as undo:
            undo.callback(transport.abort)
            if connected:
                await connected()
            if transport.is_closing():
                raise ConnectionError("it hung up")
            upgrade = Upgrade(lambda opened: WebSocketChannel(opened, peer, MAX_FRAME_BYTES, mask))
            transport.set_protocol(upgrade)
            # A server is known by the certificate that it shows, so only a node resumes.
            resuming = self._tls.as_node(address, self.learned()) if self._tls and is_node else None
            if self._tls:
                secured = await loop.start_tls(
                    transport,
                    upgrade,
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
            try:
                channel = await upgrade.ask(transport, address, f"/v1/{route}", headers)
            finally:
                # A server's ticket comes just before its answer.
                if resuming:
                    resuming.remember(tls_state)
            undo.pop_all()
        return channel

    def _why(self, error: Exception) -> str:
        if isinstance(error, RefusedUpgradeError):
            if error.status == HTTPStatus.TOO_MANY_REQUESTS:
                return "it has too many connections, from this address or in all"
            return (
                unquote(error.headers.get(HANDSHAKE_ERROR_HEADER.lower(), "")) or "it is no moorage RPC port"
            )
        if isinstance(error, ssl.SSLError):
            return f"TLS failed ({explain(error)}): do both sides have tls.rpc on, and one CA?"
        if isinstance(error, HungUpError) and not self._tls:
            return "it hung up, as it does if it has tls.rpc on and this agent has not"
        if isinstance(error, OSError) and (error.errno or 0) > 0:
            return os.strerror(error.errno or 0).lower()
        return str(error) or "it hung up"

    async def _handle(
        self, begin: Callable[[str, WebSocketChannel], None], request: web.BaseRequest
    ) -> web.StreamResponse:
        route = request.path.removeprefix("/v1/")
        largest = MAX_NODE_FRAME_BYTES if route == NODE_ROUTE else MAX_FRAME_BYTES
        try:
            # Agents send no Origin and browsers always do: a web page must not pose as an agent.
            if "Origin" in request.headers or not web.WebSocketResponse().can_prepare(request).ok:
                raise ApiError(400, "This is moorage's RPC port, not its HTTP API.")
            identity = await self._authenticate(route, request)
            if (transport := request.transport) is None or transport.is_closing():
                raise ApiError(400, "The caller has gone.")
        except ApiError as error:
            headers = {HANDSHAKE_ERROR_HEADER: quote(str(error))}
            refusal = web.Response(status=error.status, text=f"{error}\n", headers=headers)
            refusal.force_close()
            return refusal
        if self.listener:
            self.listener.exempt(transport)
        peer = Peer(request.remote or "", identity)
        # To aiohttp the caller has now hung up, so it lets go of the request and sends no response.
        request.protocol.transport = None
        request.protocol.connection_lost(None)
        begin(route, WebSocketChannel(transport, peer, largest, lambda: NO_MASK))
        transport.write(acceptance(request.headers["Sec-WebSocket-Key"]))
        return web.Response()

    async def _hold(self, accept: Acceptor, route: str, channel: WebSocketChannel) -> None:
        node_id = channel.peer.identity if route == NODE_ROUTE else ""
        try:
            with contextlib.closing(channel), self._counted(channel, node_id):
                await accept(route, channel)
        except Exception:
            _log.exception("a bug in serving the link with %s", channel.peer.address)
        await asyncio.shield(channel.gone)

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
