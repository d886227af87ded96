"""An open WebSocket as a `Channel`, and the two halves of the handshake that opens it.

A server holds thousands. With aiohttp's, each would keep four tasks and its HTTP request alive, and each
message would wake two of those tasks.
"""

import asyncio
import base64
import hashlib
import os
from collections.abc import Callable, Mapping
from http import HTTPStatus

from fsm.world import ChannelClosedError, Peer
from rpc.link.protocol import MAX_FRAME_BYTES
from rpc.link.websocket_frames import BINARY, CLOSE, PING, PONG, FrameReader, frame

# A peer that lets this much wait for it is not reading.
_MAX_BACKLOG_BYTES = 2 * MAX_FRAME_BYTES
_SMALL_BACKLOG_BYTES = 256 * 1024
# Few, so that a reader who falls behind slows the sender down, and a flood does not hold up the loop.
_MAX_UNREAD_FRAMES = 16
_MAX_UNREAD_BYTES = 1024 * 1024
# How long a closed channel may take to get its last frames out.
_LINGER_S = 2.0
_NORMAL_CLOSURE = (1000).to_bytes(2)
_KEY_SUFFIX = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
_MAX_REPLY_BYTES = 64 * 1024


class WebSocketChannel(asyncio.Protocol):
    def __init__(
        self, transport: asyncio.Transport, peer: Peer, max_frame_bytes: int, mask: Callable[[], bytes]
    ) -> None:
        """It takes the transport over from its protocol."""
        self._transport, self.peer, self._mask = transport, peer, mask
        self._loop, self._reader = asyncio.get_running_loop(), FrameReader(max_frame_bytes)
        # What is sent in one turn of the loop leaves in one write.
        self._outbox: list[bytes] = []
        self._inbox: list[bytes] = []
        self._outbox_bytes = self._inbox_bytes = 0
        self._receiver: asyncio.Future[None] | None = None
        self._room: asyncio.Event | None = None
        # While there is no room, only the latest ping is owed an answer, so pings cannot fill the memory.
        self._ping: bytes | None = None
        self._linger: asyncio.TimerHandle | None = None
        self._is_paused = self.is_closed = False
        # Done when the connection has gone.
        self.gone: asyncio.Future[None] = self._loop.create_future()
        transport.set_protocol(self)
        transport.set_write_buffer_limits(_SMALL_BACKLOG_BYTES)
        transport.resume_reading()

    @property
    def backlog(self) -> int:
        return 0 if self.gone.done() else self._outbox_bytes + self._transport.get_write_buffer_size()

    def send(self, frame: bytes) -> None:
        self._send(BINARY, frame)

    async def drained(self) -> None:
        if self._outbox_bytes > _SMALL_BACKLOG_BYTES:
            # The turn in which they are written.
            await asyncio.sleep(0)
        if self._room and not self.is_closed:
            await self._room.wait()

    async def receive(self) -> bytes:
        while not self._inbox:
            if self.is_closed:
                raise ChannelClosedError(f"the link with {self.peer.address} is closed")
            self._receiver = self._loop.create_future()
            await self._receiver
        message = self._inbox.pop(0)
        self._inbox_bytes -= len(message)
        if self._is_paused and not self._inbox:
            self._loop.call_soon(self._read)
        return message

    def close(self) -> None:
        if self.is_closed:
            return
        # The connection stays until the peer answers. Closing it on unread data would lose the last frames.
        self._outbox.append(frame(CLOSE, _NORMAL_CLOSURE, self._mask()))
        self._end()
        self._flush()
        if not self.gone.done():
            self._linger = self._loop.call_later(_LINGER_S, self._transport.abort)
        if self._is_paused:
            self._loop.call_soon(self._read)

    def abort(self) -> None:
        self.close()
        if not self.gone.done():
            self._transport.abort()

    def data_received(self, data: bytes) -> None:
        self._reader.unread += data
        if not self._is_paused:
            self._read()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._linger:
            self._linger.cancel()
        self.gone.set_result(None)
        self.resume_writing()
        if not self._is_paused:
            self._end()

    def pause_writing(self) -> None:
        self._room = asyncio.Event()

    def resume_writing(self) -> None:
        if self._room:
            self._room.set()
            self._room = None
            self._answer_ping()

    def _answer_ping(self) -> None:
        if self._ping is not None and not self._room:
            self._send(PONG, self._ping)
            self._ping = None

    def _send(self, opcode: int, payload: bytes) -> None:
        if not self.is_closed:
            if not self._outbox:
                self._loop.call_soon(self._flush)
            self._outbox.append(frame(opcode, payload, self._mask()))
            self._outbox_bytes += len(payload)

    def _flush(self) -> None:
        frames, self._outbox, self._outbox_bytes = self._outbox, [], 0
        if frames and not (self.gone.done() or self._transport.is_closing()):
            is_stuck = self._transport.get_write_buffer_size() > _MAX_BACKLOG_BYTES
            self._transport.write(b"".join(frames))
            if is_stuck:
                self.close()

    def _read(self) -> None:
        try:
            has_more = self._take_frames()
        except ValueError:
            self._hang_up()
            return
        if self._inbox:
            self._wake_receiver()
        if has_more and (self.is_closed or not self._inbox):
            self._loop.call_soon(self._read)
        was_paused, self._is_paused = self._is_paused, has_more
        if self.gone.done():
            if not has_more:
                self._end()
        elif has_more != was_paused:
            (self._transport.pause_reading if has_more else self._transport.resume_reading)()

    def _take_frames(self) -> bool:
        """Whether it has left off before the end of what has arrived."""
        for _ in range(_MAX_UNREAD_FRAMES - (0 if self.is_closed else len(self._inbox))):
            if self._inbox_bytes > _MAX_UNREAD_BYTES and not self.is_closed:
                break
            if (taken := self._reader.next()) is None:
                return False
            opcode, payload = taken
            if opcode == BINARY and not self.is_closed:
                self._inbox.append(payload)
                self._inbox_bytes += len(payload)
            elif opcode == PING:
                self._ping = payload
                self._answer_ping()
            elif opcode == CLOSE:
                self._hang_up()
        return True

    def _hang_up(self) -> None:
        self._reader.unread.clear()
        self.close()
        if not (self.gone.done() or self._transport.is_closing()):
            self._transport.close()

    def _end(self) -> None:
        self.is_closed = True
        self._wake_receiver()
        self.resume_writing()

    def _wake_receiver(self) -> None:
        if (receiver := self._receiver) and not receiver.done():
            receiver.set_result(None)


class RefusedUpgradeError(ConnectionError):
    def __init__(self, status: int, headers: Mapping[str, str]) -> None:
        """The headers' names are in lower case. The status is 0 for an answer that is not HTTP."""
        super().__init__(f"it answered {status}")
        self.status, self.headers = status, headers


class HungUpError(ConnectionError):
    def __init__(self) -> None:
        super().__init__("it hung up")


def acceptance(key: str) -> bytes:
    """The answer to a request that has this `Sec-WebSocket-Key`."""
    return _head("HTTP/1.1 101 Switching Protocols", {"Sec-WebSocket-Accept": _proof(key)})


class Upgrade(asyncio.Protocol):
    """The dialling side's handshake. It is the transport's protocol until the answer has come."""

    def __init__(self, open_channel: Callable[[asyncio.Transport], WebSocketChannel]) -> None:
        self._open_channel = open_channel
        self._key = base64.b64encode(os.urandom(16)).decode()
        self._reply = b""
        self._transport: asyncio.Transport | None = None
        self._outcome: asyncio.Future[WebSocketChannel | OSError]
        self._outcome = asyncio.get_running_loop().create_future()

    async def ask(
        self, transport: asyncio.Transport, host: str, path: str, headers: Mapping[str, str]
    ) -> WebSocketChannel:
        """Raises OSError, or ValueError for a header that cannot be sent."""
        own = {"Host": host, "Sec-WebSocket-Version": "13", "Sec-WebSocket-Key": self._key}
        if not self._outcome.done():
            self._transport = transport
            transport.write(_head(f"GET {path} HTTP/1.1", {**own, **headers}))
        if isinstance(outcome := await self._outcome, OSError):
            raise outcome
        return outcome

    def data_received(self, data: bytes) -> None:
        if self._outcome.done():
            return
        self._reply += data
        head, end, rest = self._reply.partition(b"\r\n\r\n")
        if not (self._transport and b"HTTP/".startswith(head[:5])) or len(head) > _MAX_REPLY_BYTES:
            self._outcome.set_result(RefusedUpgradeError(0, {}))
        elif end:
            first, *lines = head.decode("latin-1").split("\r\n")
            status = int(first[9:12]) if first[9:12].isdecimal() else 0
            pairs = (line.partition(":") for line in lines)
            headers = {name.lower(): value.strip() for name, _, value in pairs}
            is_proved = headers.get("sec-websocket-accept") == _proof(self._key)
            if status == HTTPStatus.SWITCHING_PROTOCOLS and is_proved:
                self._outcome.set_result(channel := self._open_channel(self._transport))
                channel.data_received(rest)
            else:
                self._outcome.set_result(RefusedUpgradeError(status, headers))

    def connection_lost(self, exc: Exception | None) -> None:
        if not self._outcome.done():
            self._outcome.set_result(exc if isinstance(exc, OSError) else HungUpError())


def _proof(key: str) -> str:
    digest = hashlib.sha1((key + _KEY_SUFFIX).encode(), usedforsecurity=False).digest()
    return base64.b64encode(digest).decode()


def _head(first_line: str, headers: Mapping[str, str]) -> bytes:
    lines = [first_line, "Upgrade: websocket", "Connection: Upgrade", *map(": ".join, headers.items())]
    if not all(line.isprintable() for line in lines):
        raise ValueError("a header has a control character")
    return "\r\n".join([*lines, "", ""]).encode()
