"""The real `Network`: binary WebSocket frames on the RPC port."""

import asyncio
import contextlib
import socket
from collections import deque
from collections.abc import Mapping

import aiohttp
from aiohttp import web

from fsm.world import Acceptor, Channel, ChannelClosedError, Peer

MAX_FRAME_BYTES = 64 * 1024 * 1024
_SMALL_BACKLOG_BYTES = 256 * 1024
# How long a closed channel may take to get its last frames out.
_LINGER_S = 2.0

_WebSocket = web.WebSocketResponse | aiohttp.ClientWebSocketResponse


class WebSocketChannel:
    """A `Channel`, for as long as `pump` runs."""

    def __init__(self, websocket: _WebSocket, peer: Peer) -> None:
        self._websocket = websocket
        self._outbox: deque[bytes] = deque()
        # Short, so that a reader who falls behind slows the sender down.
        self._inbox: asyncio.Queue[bytes | None] = asyncio.Queue(16)
        self._work, self._room = asyncio.Event(), asyncio.Event()
        self._linger = asyncio.timeout(None)
        self._pumping = self._closed = False
        self.peer = peer
        self.backlog = 0

    def send(self, frame: bytes) -> None:
        if not self._closed:
            self._outbox.append(frame)
            self.backlog += len(frame)
            self._work.set()

    async def drained(self) -> None:
        while self.backlog > _SMALL_BACKLOG_BYTES and not self._closed:
            self._room.clear()
            await self._room.wait()

    async def receive(self) -> bytes:
        if (self._closed and self._inbox.empty()) or (frame := await self._inbox.get()) is None:
            raise ChannelClosedError(f"the link with {self.peer.address} is closed")
        return frame

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        self._work.set()
        self._room.set()
        if self._inbox.empty():
            self._inbox.put_nowait(None)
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
                await self._inbox.put(message.data)
        finally:
            self.close()

    async def _write(self) -> None:
        while self._outbox or not self._closed:
            while self._outbox:
                frame = self._outbox.popleft()
                await self._websocket.send_bytes(frame)
                self.backlog -= len(frame)
                self._room.set()
            if not self._closed:
                self._work.clear()
                await self._work.wait()


class WebSocketNetwork:
    def __init__(self, listener: socket.socket | None, dial_via: Mapping[str, str]) -> None:
        self._listener, self._dial_via = listener, dial_via
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout(total=None)
        )
        self._pumps: set[asyncio.Task[None]] = set()

    async def close(self) -> None:
        for pump in list(self._pumps):
            pump.cancel()
        await asyncio.gather(*self._pumps, return_exceptions=True)
        await self._session.close()

    async def dial(self, address: str, route: str) -> Channel:
        try:
            websocket = await self._session.ws_connect(
                f"http://{self._dial_via.get(address, address)}/v1/{route}",
                max_msg_size=MAX_FRAME_BYTES,
                timeout=aiohttp.ClientWSTimeout(ws_close=_LINGER_S),
            )
        except (aiohttp.ClientError, ValueError) as error:
            raise ConnectionError(f"cannot reach {address}: {error}") from None
        channel = WebSocketChannel(websocket, Peer(address))

        async def carry() -> None:
            try:
                await channel.pump()
            finally:
                with contextlib.suppress(OSError):
                    async with asyncio.timeout(_LINGER_S):
                        await websocket.close()

        pump = asyncio.create_task(carry())
        self._pumps.add(pump)
        pump.add_done_callback(self._pumps.discard)
        return channel

    async def serve(self, accept: Acceptor) -> None:
        async def handle(request: web.BaseRequest) -> web.StreamResponse:
            websocket = web.WebSocketResponse(max_msg_size=MAX_FRAME_BYTES, compress=False, timeout=_LINGER_S)
            # Agents send no Origin and browsers always do: a web page must not pose as an agent.
            if "Origin" in request.headers or not websocket.can_prepare(request).ok:
                return web.Response(status=400, text="This is moorage's RPC port, not its HTTP API.\n")
            await websocket.prepare(request)
            channel = WebSocketChannel(websocket, Peer(request.remote or ""))
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(channel.pump())
                try:
                    await accept(request.path.removeprefix("/v1/"), channel)
                finally:
                    channel.close()
            return websocket

        if self._listener is None:
            raise ValueError("this agent has no RPC port")
        runner = web.ServerRunner(web.Server(handle, access_log=None), shutdown_timeout=0.1)
        await runner.setup()
        try:
            await web.SockSite(runner, self._listener, backlog=1024).start()
            await asyncio.Future()
        finally:
            await runner.cleanup()
