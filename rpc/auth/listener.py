"""Taking connections, and counting them from before they cost a TLS handshake."""

import asyncio
import contextlib
import ipaddress
import logging
import socket
import ssl
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from rpc.auth.tls import explain

# What a sibling sends before its handshake. Neither TLS nor HTTP begins so.
SIBLING_MARK = b"\x00"
_ACCEPTS_PER_TURN = 16
# A step of a TLS handshake takes milliseconds, and hundreds may be ready at once.
HANDSHAKE_STEPS_PER_TURN = 2
_OUT_OF_FILES_PAUSE_S = 0.2
_COMPLAIN_EVERY_S = 60.0
_TLS_SHUTDOWN_S = 10.0
_TOO_MANY = b"Your address has too many open connections to this agent, or all addresses together have.\n"
_TOO_MANY_REPLY = (
    b"HTTP/1.1 429 Too Many Requests\r\nConnection: close\r\nContent-Type: text/plain\r\n"
    b"Content-Length: %d\r\n\r\n%s" % (len(_TOO_MANY), _TOO_MANY)
)

_log = logging.getLogger("moorage.agent")


class Quota(NamedTuple):
    # 0 for no limit of its own.
    per_client: int
    total: int
    handshake_s: float


class SiblingService(NamedTuple):
    tls: Callable[[], ssl.SSLContext]
    protocol: Callable[[], asyncio.Protocol]


class _Connection(socket.socket):
    client = ""
    on_close: Callable[["_Connection"], None] | None = None
    # Set during the TLS handshake.
    may_read: Callable[[], bool] | None = None
    # The loop's, by file number.
    transports: Mapping[int, Any] = MappingProxyType({})

    def recv_into(self, *args: Any, **kwargs: Any) -> int:
        if self.may_read and not self.may_read():
            # The loop tries again on its next turn.
            raise BlockingIOError
        return super().recv_into(*args, **kwargs)

    def close(self) -> None:
        if self.on_close:
            self.on_close(self)
        if transport := self.transports.get(self.fileno()):
            # asyncio leaves it referring to itself, and a leader does not collect old cycles.
            transport._read_ready_cb = None
        super().close()


class Listener:
    """When the port is full, the client with most connections gives up its oldest to one with fewer."""

    def __init__(self, port: socket.socket, tls: ssl.SSLContext | None, quota: Quota) -> None:
        self._port, self.tls, self._quota = port, tls, quota
        self.siblings: SiblingService | None = None
        self._counted: dict[int, _Connection] = {}
        self._by_client: dict[str, dict[int, None]] = {}
        self._complain_at_s = 0.0
        self._steps_this_turn = 0

    async def serve(self, protocol: Callable[[], asyncio.Protocol] | None) -> None:
        """Until cancelled. With no `protocol`, the port is for siblings alone."""
        loop = asyncio.get_running_loop()
        self._port.setblocking(False)
        async with asyncio.TaskGroup() as handshakes:
            while True:
                trouble: asyncio.Future[OSError] = loop.create_future()
                loop.add_reader(self._port, self._accept, protocol, handshakes, trouble)
                try:
                    self._complain(f"cannot take a connection: {(await trouble).strerror}")
                finally:
                    loop.remove_reader(self._port)
                await asyncio.sleep(_OUT_OF_FILES_PAUSE_S)

    def exempt(self, transport: asyncio.BaseTransport) -> None:
        """Stop counting a connection whose owner has proved who it is."""
        if connection := self._counted.get(transport.get_extra_info("socket").fileno()):
            self._forget(connection)

    def _accept(
        self,
        protocol: Callable[[], asyncio.Protocol] | None,
        tasks: asyncio.TaskGroup,
        trouble: asyncio.Future[OSError],
    ) -> None:
        for _ in range(0 if trouble.done() else _ACCEPTS_PER_TURN):
            try:
                accepted, address = self._port.accept()
            except BlockingIOError:
                return
            except OSError as error:
                trouble.set_result(error)
                return
            accepted.setblocking(False)
            if connection := self._count(accepted, _client_of(address)):
                tasks.create_task(self._open(connection, protocol))

    def _count(self, accepted: socket.socket, client: str) -> _Connection | None:
        held = len(self._by_client.get(client, ()))
        if 0 < self._quota.per_client <= held or not self._make_room(held):
            self._complain(f"turning {client} away: too many open connections")
            with accepted, contextlib.suppress(OSError):
                if self.tls is None:
                    accepted.send(_TOO_MANY_REPLY)
                    # Closing with the request unread would reset the connection, and lose the reply.
                    accepted.recv(65536)
            return None
        # asyncio turns Nagle's algorithm off only where a socket names its protocol.
        protocol = 0 if accepted.family == socket.AF_UNIX else socket.IPPROTO_TCP
        connection = _Connection(accepted.family, accepted.type, protocol, accepted.detach())
        connection.client, connection.on_close = client, self._forget
        self._counted[connection.fileno()] = connection
        self._by_client.setdefault(client, {})[connection.fileno()] = None
        return connection

    def _make_room(self, held: int) -> bool:
        if len(self._counted) < self._quota.total:
            return True
        greediest = max(self._by_client.values(), key=len)
        if len(greediest) <= held:
            return False
        oldest = self._counted[next(iter(greediest))]
        self._forget(oldest)
        with contextlib.suppress(OSError):
            oldest.shutdown(socket.SHUT_RDWR)
        return True

    def _forget(self, connection: _Connection) -> None:
        connection.on_close = None
        del self._counted[connection.fileno()], self._by_client[connection.client][connection.fileno()]
        if not self._by_client[connection.client]:
            del self._by_client[connection.client]

    async def _open(self, connection: _Connection, protocol: Callable[[], asyncio.Protocol] | None) -> None:
        tls = self.tls
        if (siblings := self.siblings) and await self._is_sibling(connection):
            tls, protocol = siblings.tls(), siblings.protocol if self.siblings else None
        if protocol is None or connection.fileno() < 0:
            connection.close()
            return
        timeout_s = self._quota.handshake_s if tls else None
        connection.transports = getattr(asyncio.get_running_loop(), "_transports", connection.transports)
        connection.may_read = self._take_step if tls else None
        try:
            await asyncio.get_running_loop().connect_accepted_socket(
                protocol,
                connection,
                ssl=tls,
                ssl_handshake_timeout=timeout_s,
                ssl_shutdown_timeout=timeout_s and min(timeout_s, _TLS_SHUTDOWN_S),
            )
        except OSError as error:
            if isinstance(error, ssl.SSLError):
                self._complain(f"the TLS handshake with {connection.client} failed: {explain(error)}")
        connection.may_read = None

    async def _is_sibling(self, connection: _Connection) -> bool:
        """Takes the mark, and leaves anything else unread. Closes a connection that says nothing."""
        loop, readable, number = asyncio.get_running_loop(), asyncio.Event(), connection.fileno()
        loop.add_reader(number, readable.set)
        first = b""
        try:
            with contextlib.suppress(OSError):
                async with asyncio.timeout(self._quota.handshake_s):
                    await readable.wait()
                first = connection.recv(1, socket.MSG_PEEK)
                return first == SIBLING_MARK and bool(connection.recv(1))
        finally:
            loop.remove_reader(number)
            if not first:
                connection.close()
        return False

    def _take_step(self) -> bool:
        if self._steps_this_turn == 0:
            asyncio.get_running_loop().call_soon(setattr, self, "_steps_this_turn", 0)
        self._steps_this_turn += 1
        return self._steps_this_turn <= HANDSHAKE_STEPS_PER_TURN

    def _complain(self, problem: str) -> None:
        """Seldom: strangers must not be able to fill the log."""
        if (now_s := asyncio.get_running_loop().time()) >= self._complain_at_s:
            self._complain_at_s = now_s + _COMPLAIN_EVERY_S
            _log.warning("%s", problem)


def _client_of(address: Any) -> str:
    """One IPv6 customer has a whole /64 to choose from."""
    if not isinstance(address, tuple):
        return "a local process"
    if ":" not in address[0]:
        return str(address[0])
    host = ipaddress.IPv6Address(address[0].partition("%")[0])
    return str(host.ipv4_mapped or ipaddress.ip_network((host, 64), strict=False))
