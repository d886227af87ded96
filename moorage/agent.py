"""One agent process: its ports, its folders, and the server, the node or both that run in it."""

import asyncio
import asyncio.sslproto
import contextlib
import gc
import logging
import random
import resource
import signal
import socket
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import fields, replace
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from aiohttp import web

from client.errors import NodeError
from client.link.credential import NodeCredential
from fsm.disk import DataFolderError, FolderDisk
from fsm.raft.api import FatalError
from fsm.records.base import SECOND
from fsm.world import SystemClock, World
from jobspec.config import AgentConfig
from jobspec.errors import SpecError
from moorage import logs
from rpc.auth import admin_socket, middleware
from rpc.auth.exposure import is_loopback, unguarded
from rpc.auth.joining import NodePass
from rpc.auth.listener import Listener, Quota
from rpc.auth.tls import TlsError, http_tls, link_tls
from rpc.link.connectors import HttpProxy
from rpc.link.websocket import WebSocketNetwork

if TYPE_CHECKING:
    from client.agent import NodeAgent
    from rpc.server.server import Server

MAX_HTTP_CONNECTIONS = 4096
# How long a connection may take to bring the headers of its next request.
_HTTP_IDLE_S = 75.0
_SERVER_OPEN_FILES = 65536
_TLS_BUFFER_BYTES = 32 * 1024
_IP_FREEBIND = 15
_EXPIRY_NOTICE = timedelta(days=90)

_log = logging.getLogger("moorage.agent")


class StartError(Exception):
    """The agent cannot start, or cannot go on. The message is one line that says why."""


def run_agent(config: AgentConfig, warnings: Sequence[str], reread: Callable[[], AgentConfig]) -> None:
    """Until SIGINT or SIGTERM. Tasks outlive the agent. `reread` serves SIGHUP, and raises SpecError."""
    logs.configure(config.log_level, as_json=config.log_json)
    for warning in warnings:
        _log.warning("%s", warning)
    refuse_exposure(config)
    # Until there is something to reload.
    signal.signal(signal.SIGHUP, lambda *_: None)
    # It would quote any stranger's WebSocket handshake that names a subprotocol.
    logging.getLogger("aiohttp.websocket").setLevel(logging.ERROR)
    # asyncio gives every TLS connection 256 KiB to read into, and a server holds thousands.
    asyncio.sslproto.SSLProtocol.max_size = _TLS_BUFFER_BYTES
    try:
        asyncio.run(_Agent(config, reread).run())
    except (DataFolderError, FatalError, NodeError, TlsError) as error:
        raise StartError(str(error)) from None


def refuse_exposure(config: AgentConfig) -> None:
    if (gap := unguarded(config)) and not config.insecure:
        raise StartError(
            f"{gap}. `moorage init` writes configs that have all of these; "
            "`insecure = true` or MOORAGE_INSECURE=1 runs without them"
        )
    if gap:
        _log.warning("INSECURE: %s. Whoever is on that network can run code on the nodes", gap)
    servers = [config.dial_via.get(each, each) for each in (config.client.servers if config.client else ())]
    if config.site and is_loopback(config.rpc_bind) and not all(map(is_loopback, servers)):
        _log.warning(
            'siblings cannot dial this node on %s: set addresses { rpc = "0.0.0.0" }', config.rpc_bind
        )
    if config.client and config.client.join_token and not config.tls.rpc:
        _log.warning("join_token has no effect without tls.rpc")


async def warn_of_expiry(cert_file: Callable[[], str]) -> None:
    """Links that are open outlive a certificate, so its end would otherwise show only at the next cut."""
    from rpc.auth.certificates import first_expiry

    while True:
        try:
            ends = first_expiry(Path(cert_file()).read_bytes())
            if ends - datetime.now(UTC) < _EXPIRY_NOTICE:
                _log.warning("%s expires on %s: renew it, and send SIGHUP", cert_file(), ends.date())
        except (OSError, ValueError) as error:
            _log.warning("cannot read tls.cert_file %s: %s", cert_file(), error)
        await asyncio.sleep(timedelta(days=1).total_seconds())


def _open_file_limit(config: AgentConfig) -> int:
    """A server holds one for each node. A node's limit is left alone, since its tasks inherit it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if config.server and soft < min(hard, _SERVER_OPEN_FILES):
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft := min(hard, _SERVER_OPEN_FILES), hard))
    return soft


class _Agent:
    def __init__(self, config: AgentConfig, reread: Callable[[], AgentConfig]) -> None:
        self._config, self._reread = config, reread
        self._http_listener: Listener | None = None
        self._cert_file = config.tls.cert_file
        self._cleanup = contextlib.AsyncExitStack()
        self._parts: list[asyncio.Task[None]] = []
        self._stop = asyncio.Event()
        self._server: Server | None = None
        self._node: NodeAgent | None = None
        self._link_tls, self._http_tls = link_tls(config), http_tls(config.tls)
        # HTTP callers must leave files for the links and the disk.
        self._http_quota = Quota(
            config.limits.http_max_conns_per_client,
            min(MAX_HTTP_CONNECTIONS, _open_file_limit(config) // 3),
            config.limits.https_handshake_timeout_ns / SECOND,
        )

    async def run(self) -> None:
        config = self._config
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, self._stop.set)
        async with self._cleanup:
            server_disk = self._open_folder("server") if config.server else None
            node_disk = self._open_folder("client") if config.client else None
            http_port = self._listen("HTTP", config.http_bind)
            rpc_port = self._listen("RPC", config.rpc_bind) if config.server or config.site else None
            network = self._network = WebSocketNetwork(
                rpc_port, config.dial_via, self._link_tls, config.limits
            )
            asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, self._reload)
            self._cleanup.push_async_callback(network.close)
            self._cleanup.push_async_callback(self._stop_parts)
            if self._http_tls or (self._link_tls and config.server):
                self._start_part(partial(warn_of_expiry, lambda: self._cert_file))

            # Ids and ports come from this generator, and no secret does.
            app = (
                self._start_server(World(SystemClock(), random.Random(), server_disk, network))
                if server_disk
                else None
            )
            if node_disk:
                app = await self._start_node(World(SystemClock(), random.Random(), node_disk, network), app)
            if app is not None and not self._stop.is_set():
                await self._serve_http(app, http_port)
                # What start-up made lives for ever, and looking through it again would only lengthen pauses.
                gc.freeze()
            await self._stop.wait()
            for part in self._parts:
                if part.done():
                    part.result()
            _log.info("shutting down")
            if self._node and self._node.mesh:
                await self._node.mesh.leave(self._node.leases_left_s)
            if self._server:
                await self._server.hand_over()

    def _reload(self) -> None:
        """Certificates and the log's settings. Nothing changes unless all of them can be used."""
        old = self._config
        try:
            new = self._reread()
            tls = replace(new.tls, rpc=old.tls.rpc, http=old.tls.http)
            links, http = link_tls(replace(old, tls=tls)), http_tls(tls)
        except (SpecError, TlsError) as error:
            _log.error("not reloaded, and running on as before: %s", error)
            return
        logs.configure(new.log_level, as_json=new.log_json)
        self._link_tls, self._http_tls, self._cert_file = links, http, tls.cert_file
        if links:
            self._network.replace_tls(links)
            if self._server:
                self._server.keys.authorities = links.authorities
        if self._http_listener:
            self._http_listener.tls = http
        _log.info("reloaded the certificates and the log's settings")
        reloaded = replace(old, tls=tls, log_level=new.log_level, log_json=new.log_json)
        if others := [f.name for f in fields(new) if getattr(new, f.name) != getattr(reloaded, f.name)]:
            _log.warning("other settings have changed too, and need a restart: %s", ", ".join(others))

    def _start_server(self, world: World) -> web.Application:
        # A node that is no server should not pay for a server's imports, nor the other way round.
        from rpc.api.app import build_app
        from rpc.server.collector import FOLLOWER_THRESHOLDS, Collector
        from rpc.server.enrolment import check_node
        from rpc.server.server import Server

        gc.set_threshold(*FOLLOWER_THRESHOLDS)
        self._server = Server(self._config, world)
        raft, collector = self._server.raft, Collector()
        gc.callbacks.append(collector.on_collection)
        raft.watch(lambda: collector.set_leading(raft.leading))
        self._server.keys.authorities = self._link_tls.authorities if self._link_tls else ""
        self._network.check_node = partial(check_node, self._server)
        app = build_app(self._server)
        self._start_part(self._server.run)
        _log.info("server %s takes links at %s", self._config.name, self._config.rpc_advertise)
        return app

    async def _start_node(self, world: World, server_app: web.Application | None) -> web.Application:
        from client.agent import NodeAgent
        from client.api.app import build_app
        from client.host.lan import LocalLan
        from client.host.local import LocalHost

        lan = LocalLan(self._config, self._network) if self._config.site else None
        node = self._node = NodeAgent(self._config, world, host := LocalHost(self._config), lan)
        host.uplink.round_trip_s = lambda: node.link_status().stats.round_trip_ms / 1000
        if self._config.client and (proxy := self._config.client.link_proxy):
            self._network.node_connector = HttpProxy(proxy, self._network.node_connector)
        if self._link_tls:
            credential = await NodeCredential.load(world.disk, host.cipher.if_key_is_outside())
            secret, client = credential.secret, node.config.client
            join_token = client.join_token if client else ""
            self._network.learned = lambda: node.learned
            self._network.node_pass = lambda: NodePass(
                node.node_id, secret, node.config.name, join_token, node.endorsement
            )
        app = build_app(node, beside=server_app)
        self._start_part(node.run)
        waits = [asyncio.create_task(event.wait()) for event in (node.ready, self._stop)]
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        for wait in waits:
            wait.cancel()
        return app

    async def _serve_http(self, app: web.Application, port: socket.socket) -> None:
        config = self._config
        middleware.guard(app, config)
        runner = web.AppRunner(
            app,
            access_log=None,
            handler_cancellation=True,
            shutdown_timeout=0.1,
            keepalive_timeout=_HTTP_IDLE_S,
        )
        await runner.setup()
        self._cleanup.push_async_callback(runner.cleanup)
        assert runner.server, "the runner is set up"
        self._http_listener = Listener(port, self._http_tls, self._http_quota)
        listeners = [self._http_listener]
        if config.client and config.acl.enabled:
            listeners.append(Listener(self._listen_for_admin(), None, self._http_quota))
        for listener in listeners:
            self._start_part(partial(listener.serve, runner.server))
        # Once more, so that the parts stop before the ports that they listen on are closed.
        self._cleanup.push_async_callback(self._stop_parts)
        _log.info("the HTTP API is at http%s://%s", "s" * config.tls.http, config.http_advertise)

    def _listen_for_admin(self) -> socket.socket:
        path = Path(self._config.data_dir) / admin_socket.NAME
        try:
            return self._cleanup.enter_context(admin_socket.listening(str(path)))
        except OSError as error:
            raise StartError(f"cannot listen on {path}: {error.strerror or error}") from None

    def _start_part(self, run: Callable[[], Awaitable[None]]) -> None:
        """A part ends only by failing, and then the agent stops."""
        self._parts.append(part := asyncio.ensure_future(run()))
        part.add_done_callback(lambda _: self._stop.set())

    async def _stop_parts(self) -> None:
        for part in self._parts:
            part.cancel()
        await asyncio.gather(*self._parts, return_exceptions=True)

    def _open_folder(self, name: str) -> FolderDisk:
        disk = FolderDisk(Path(self._config.data_dir) / name)
        self._cleanup.callback(disk.close)
        return disk

    def _listen(self, purpose: str, address: str) -> socket.socket:
        host, _, port = address.rpartition(":")
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = self._cleanup.enter_context(socket.socket(family))
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        if not self._config.server:
            # A node must start before DHCP has answered.
            listener.setsockopt(socket.IPPROTO_IP, _IP_FREEBIND, 1)
        try:
            listener.bind((host.strip("[]"), int(port)))
            listener.listen(1024)
        except OSError as error:
            raise StartError(f"cannot listen for {purpose} on {address}: {error.strerror or error}") from None
        return listener
