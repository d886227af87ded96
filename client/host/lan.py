"""The real network behind `client.interfaces.lan.Lan`: TLS on the RPC port, and UDP broadcasts beside it."""

import asyncio
import contextlib
import ipaddress
import logging
import socket
import sys
from collections.abc import Awaitable, Callable, Sequence

import psutil

from client.errors import NodeError
from client.interfaces.lan import MAX_FRAME_BYTES, SiblingKey, fingerprint
from client.interfaces.machine import LOOPBACK
from fsm.world import Channel, Peer
from jobspec.config import AgentConfig
from rpc.auth.exposure import is_loopback
from rpc.auth.listener import SIBLING_MARK, Listener, SiblingService
from rpc.auth.pinned import PinnedTls, pinned_tls
from rpc.link.sockets import FrameChannel
from rpc.link.websocket import WebSocketNetwork

log = logging.getLogger(__name__)

_MAX_ANNOUNCEMENT_BYTES = 256
# Bounds what a flood of broadcasts can cost.
_BETWEEN_ANNOUNCEMENTS_S = 0.005


class LocalLan:
    def __init__(self, config: AgentConfig, network: WebSocketNetwork) -> None:
        assert network.listener, "a node with a site has an RPC port"
        self._config, self._network = config, network
        self._listener: Listener = network.listener
        self._port = int(config.rpc_bind.rpartition(":")[2])
        self._tls: PinnedTls
        self.connect_to_server, self.dial_through = network.connect_to_server, network.dial_through

    async def new_key(self) -> SiblingKey:
        """In a process of its own, since the library would stay in the agent's memory for good."""
        maker = await asyncio.create_subprocess_exec(
            sys.executable, "-P", "-m", "rpc.auth.pinned", stdout=asyncio.subprocess.PIPE
        )
        private, _, certificate = (await maker.communicate())[0].partition(b"\0")
        if maker.returncode or not certificate:
            raise NodeError("cannot make the key by which siblings know this node")
        return SiblingKey(certificate, private)

    def trust(self, own: SiblingKey, certificates: Sequence[bytes]) -> None:
        self._tls = pinned_tls(own.certificate, own.private, certificates)

    def address(self, own_ip: str) -> str:
        if self._config.rpc_advertise_is_fixed:
            return self._config.rpc_advertise
        return f"[{own_ip}]:{self._port}" if ":" in own_ip else f"{own_ip or LOOPBACK}:{self._port}"

    async def dial(self, address: str) -> Channel:
        try:
            host, _, port = self._config.dial_via.get(address, address).rpartition(":")
            reader, writer = await asyncio.open_connection(host.strip("[]"), int(port))
        except (ValueError, OverflowError):
            raise ConnectionError(f"{address!r} is not an address") from None
        try:
            writer.write(SIBLING_MARK)
            await writer.start_tls(self._tls.dialing)
            return _channel(reader, writer)
        except BaseException:
            writer.transport.abort()
            raise

    async def serve(self, accept: Callable[[Channel], Awaitable[None]]) -> None:
        async def converse(channel: Channel) -> None:
            with contextlib.closing(channel):
                await accept(channel)

        def connected(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            self._listener.exempt(writer.transport)
            tasks.create_task(converse(_channel(reader, writer)))

        async with asyncio.TaskGroup() as tasks:
            self._listener.siblings = SiblingService(
                lambda: self._tls.listening,
                lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader(), connected),
            )
            try:
                # A server in this agent already takes the port's connections.
                await (asyncio.Event().wait() if self._config.server else self._listener.serve(None))
            finally:
                self._listener.siblings = None

    def announce(self, own_ip: str, port: int, data: bytes) -> None:
        if is_loopback(self._config.rpc_bind):
            return
        with contextlib.suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as sender:
            if everyone := _broadcast_address(own_ip):
                sender.setblocking(False)
                sender.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
                sender.setsockopt(socket.IPPROTO_IP, socket.IP_TTL, 1)
                sender.bind((own_ip, 0))
                sender.sendto(data, (everyone, port))

    async def listen(self, heard: Callable[[str, bytes], None]) -> None:
        if is_loopback(self._config.rpc_bind):
            return
        loop = asyncio.get_running_loop()
        try:
            with socket.socket(type=socket.SOCK_DGRAM) as receiver:
                receiver.setblocking(False)
                receiver.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                # A socket that is bound to one address gets no broadcasts.
                receiver.bind(("", self._port))
                while True:
                    data, (host, _) = await loop.sock_recvfrom(receiver, _MAX_ANNOUNCEMENT_BYTES)
                    heard(host, data)
                    await asyncio.sleep(_BETWEEN_ANNOUNCEMENTS_S)
        except OSError as error:
            log.warning("cannot listen for siblings' announcements on UDP port %d: %s", self._port, error)


def _channel(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> Channel:
    tls, address = writer.get_extra_info("ssl_object"), writer.get_extra_info("peername") or ("",)
    identity = fingerprint(tls.getpeercert(binary_form=True)) if tls else ""
    return FrameChannel(reader, writer, Peer(address[0], identity), MAX_FRAME_BYTES)


def _broadcast_address(own_ip: str) -> str:
    """Of its IPv4 subnet, or ""."""
    for addresses in psutil.net_if_addrs().values():
        for each in addresses:
            if each.family == socket.AF_INET and each.address == own_ip and not is_loopback(own_ip):
                return str(ipaddress.ip_network(f"{own_ip}/{each.netmask}", strict=False).broadcast_address)
    return ""
