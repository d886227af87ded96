"""Ways to get a byte stream to a server. TLS and the WebSocket then run over it, end to end."""

import asyncio
import base64
import math
import socket
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import Any

import aiohappyeyeballs
import aiohttp
from aiohttp.client_proto import ResponseHandler
from yarl import URL

from fsm.world import TurnedAwayError

# From "host:port" to a transport whose protocol the caller replaces. Raises OSError, or hangs.
Connector = Callable[[str], Awaitable[asyncio.Transport]]

_NEXT_ADDRESS_S = 0.25
_LOOK_UP_AFTER_S = 10.0
# Look-ups into a dead link cost bytes too.
_LOOK_UP_AFTER_FAILURE_S = 120.0
_MAX_PROXY_REPLY_BYTES = 64 * 1024


class Direct:
    """Plain TCP. It dials a name's last known addresses while it looks the name up again."""

    def __init__(self) -> None:
        self._known: dict[str, list[Any]] = {}
        self._lookups: dict[str, asyncio.Task[OSError | None]] = {}
        self._due_s: dict[str, float] = {}

    async def __call__(self, address: str) -> asyncio.Transport:
        connected = await aiohappyeyeballs.start_connection(
            await self._resolve(address), happy_eyeballs_delay=_NEXT_ADDRESS_S
        )
        transport, _ = await asyncio.get_running_loop().create_connection(asyncio.Protocol, sock=connected)
        return transport

    async def _resolve(self, address: str) -> list[Any]:
        host, _, port = address.rpartition(":")
        host = host.strip("[]")
        try:
            return socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_NUMERICHOST)
        except (OSError, UnicodeError):
            pass
        if asyncio.get_running_loop().time() >= self._due_s.get(address, -math.inf):
            # One at a time, since each holds a thread that cannot be cancelled.
            self._due_s[address] = math.inf
            self._lookups[address] = asyncio.create_task(self._look_up(address, host, port))
        if address not in self._known and (error := await asyncio.shield(self._lookups[address])):
            raise OSError(f"cannot look up {host}: {error.strerror or error}")
        return self._known[address]

    async def _look_up(self, address: str, host: str, port: str) -> OSError | None:
        loop = asyncio.get_running_loop()
        try:
            self._known[address] = await loop.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            self._due_s[address] = loop.time() + _LOOK_UP_AFTER_FAILURE_S * (address in self._known)
            return error if isinstance(error, OSError) else OSError("it is not a valid name")
        self._due_s[address] = loop.time() + _LOOK_UP_AFTER_S
        return None


class HttpProxy:
    """A tunnel through a proxy that takes CONNECT. The proxy looks the server's name up."""

    def __init__(self, url: str, reach: Connector) -> None:
        self._url, self._reach = URL(url), reach
        self._address = f"{self._url.host_subcomponent}:{self._url.port}"

    async def __call__(self, address: str) -> asyncio.Transport:
        try:
            transport = await self._reach(self._address)
        except OSError as error:
            raise ConnectionError(f"the proxy {self._address} failed: {error.strerror or error}") from None
        try:
            transport.set_protocol(reply := _ProxyReply())
            transport.write(self._request(address))
            status = await reply.status
            if status in (HTTPStatus.FORBIDDEN, HTTPStatus.PROXY_AUTHENTICATION_REQUIRED):
                why = f"the proxy {self._address} answered {status}: does it allow this login and port?"
                raise TurnedAwayError(address, why)
            if not 200 <= status < 300:
                raise ConnectionError(f"the proxy {self._address} answered {status or 'nothing in HTTP'}")
        except BaseException:
            transport.abort()
            raise
        return transport

    def _request(self, address: str) -> bytes:
        lines = [f"CONNECT {address} HTTP/1.1", f"Host: {address}"]
        if self._url.user is not None:
            login = base64.b64encode(f"{self._url.user}:{self._url.password or ''}".encode()).decode()
            lines.append(f"Proxy-Authorization: Basic {login}")
        return "\r\n".join([*lines, "", ""]).encode()


class _ProxyReply(asyncio.Protocol):
    """Nothing follows its head, since a server waits for the node to speak first."""

    def __init__(self) -> None:
        self._head = b""
        # 0 for none.
        self.status: asyncio.Future[int] = asyncio.get_running_loop().create_future()

    def data_received(self, data: bytes) -> None:
        self._head += data
        if b"\r\n\r\n" in self._head or len(self._head) > _MAX_PROXY_REPLY_BYTES:
            code = self._head[9:12]
            self._answer(int(code) if self._head.startswith(b"HTTP/") and code.isdigit() else 0)

    def connection_lost(self, exc: Exception | None) -> None:
        self._answer(0)

    def _answer(self, status: int) -> None:
        if not self.status.done():
            self.status.set_result(status)


def session_on(protocol: ResponseHandler, **options: Any) -> aiohttp.ClientSession:
    """For one request, over a connection that is open already."""
    return aiohttp.ClientSession(
        connector=_OneConnection(protocol),
        timeout=aiohttp.ClientTimeout(total=None),
        cookie_jar=aiohttp.DummyCookieJar(),
        **options,
    )


class _OneConnection(aiohttp.BaseConnector):
    def __init__(self, protocol: ResponseHandler) -> None:
        super().__init__(force_close=True)
        self._unused = [protocol]

    async def _create_connection(self, *_: Any, **__: Any) -> ResponseHandler:
        if not self._unused:
            raise aiohttp.ServerDisconnectedError
        return self._unused.pop()
