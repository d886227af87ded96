"""Carrying a session's frames so that control traffic never waits behind bulk.

From level 2 on, a frame is compressed and cut into chunks. Control frames leave at once. All others wait
here, in lanes that take turns, until `rpc.link.window` has room. This runs between the node and the leader:
a follower passes the messages on unread.

A message's first byte says what it is:

    RECEIPT   another LEAST_CHUNK_BYTES or more of chunks has arrived
    EDIT      the last short control frame again, but for its middle: two lengths, then the new bytes
    RESTART   from a follower that has lost the leader: begin a new session here. The node echoes it first
    WHOLE     a frame in one chunk; with PACKED, a compressed one
    PIECE     a frame's number in four bytes, then a chunk of it; with LAST, the final one
    a map     a bare msgpack frame, which is all that level 1 knows
"""

import itertools
from collections import deque
from collections.abc import Hashable, Iterable, Iterator

from fsm.world import Channel, ChannelClosedError, Clock
from rpc.link import compression
from rpc.link.protocol import Frame, MalformedFrameError, StreamFrame, TemplateData, Update, Watch
from rpc.link.window import LEAST_CHUNK_BYTES, SendWindow

CONTROL = "control"
# The lane that goes before all other bulk.
REPORTS = "reports"
# What TLS, WebSocket, TCP and IP add to a packet, with its share of TCP's acknowledgements.
PACKET_OVERHEAD_BYTES = 110
_PACKET_BYTES = 1400

_RECEIPT, _EDIT, _WHOLE, _PIECE = 0, 1, 4, 8
RESTART = bytes([2])
_PACKED, _LAST = 1, 2
_FIRST_BARE = 0x80
_SHORT_BYTES = 96
# Charged for each unfinished frame, so that empty ones count too.
_PIECE_COST_BYTES = 256
# A peer that lets this much wait for it is not reading.
_MAX_WAITING_BYTES = 128 * 1024 * 1024


class RestartError(ChannelClosedError):
    """The session is over, but its connection can carry the next."""


def is_framed(message: bytes) -> bool:
    return bool(message) and message[0] < _FIRST_BARE


def lane_of(frame: Frame) -> Hashable:
    if isinstance(frame, StreamFrame):
        return frame.stream
    if isinstance(frame, TemplateData):
        return "template data"
    return REPORTS if isinstance(frame, Update | Watch) else CONTROL


class _Lane:
    def __init__(self) -> None:
        self.waiting: deque[bytes | Iterator[bytes]] = deque()
        # What is left of the frame under way.
        self.chunks: Iterator[bytes] = iter(())


class Framer:
    def __init__(self, channel: Channel, clock: Clock, max_frame_bytes: int) -> None:
        self.channel, self._clock, self._max_frame_bytes = channel, clock, max_frame_bytes
        # Set once the peer is known to be at level 2. Until then, frames are sent bare.
        self.chunking = False
        # With an estimate of all headers.
        self.sent_bytes = self.received_bytes = 0
        # Each shows that bytes still get through to the peer.
        self.receipts = 0
        self._released = False
        self._window = SendWindow()
        self._lanes: dict[Hashable, _Lane] = {}
        self._waiting_bytes = self._unmarked_bytes = self._unreceipted_bytes = self._unfinished_bytes = 0
        self._numbers = itertools.count()
        self._unfinished: dict[bytes, bytearray] = {}
        self._short_sent = self._short_received = b""

    def send(self, frame: bytes, lane: Hashable = CONTROL) -> None:
        """The frames of one lane arrive in order."""
        if not self.chunking:
            self._transmit(frame)
        elif lane != CONTROL:
            self._waiting_bytes += len(frame)
            self._enqueue(frame, lane)
        elif len(frame) <= _SHORT_BYTES:
            self._transmit(_edit(self._short_sent, frame))
            self._short_sent = frame
        else:
            for chunk in self._chunks(frame):
                self._transmit_chunk(chunk)
        if self._waiting_bytes + self._window.in_flight_bytes > _MAX_WAITING_BYTES:
            self.close()

    def release(self) -> Channel:
        """Answers a `RestartError`. Whatever this session still sends is dropped."""
        self._transmit(RESTART)
        self._released = True
        return self.channel

    def close(self) -> None:
        if not self._released:
            self.channel.close()

    def send_all(self, frames: Iterable[bytes], lane: Hashable) -> None:
        """Each is made only when its turn comes. For level 2 alone."""
        self._enqueue(iter(frames), lane)

    def drop(self, lane: Hashable) -> None:
        """Forget those of its frames that have not begun to leave."""
        if dropped := self._lanes.get(lane):
            self._waiting_bytes -= sum(len(each) for each in dropped.waiting if isinstance(each, bytes))
            dropped.waiting.clear()

    async def receive(self) -> bytes | None:
        """None for a message that ends no frame. Raises ChannelClosedError or MalformedFrameError."""
        message = await self.channel.receive()
        self.received_bytes += _on_the_wire(message)
        if not is_framed(message):
            return message
        if message == RESTART:
            raise RestartError("its server has lost the leader")
        self.chunking = True
        try:
            return self._take(message[0], message)
        except ValueError as error:
            raise MalformedFrameError(str(error)) from None

    def _take(self, kind: int, message: bytes) -> bytes | None:
        if kind == _RECEIPT:
            self.receipts += 1
            self._window.received(self._clock.monotonic())
            self._pump()
            return None
        if kind == _EDIT:
            self._short_received = _edited(self._short_received, message)
            return self._short_received
        if kind & ~_PACKED != _WHOLE and kind & ~(_PACKED | _LAST) != _PIECE:
            raise ValueError(f"a message of the unknown kind {kind}")
        self._unreceipted_bytes += len(message)
        if self._unreceipted_bytes >= LEAST_CHUNK_BYTES:
            self._unreceipted_bytes = 0
            self._transmit(bytes([_RECEIPT]))
        frame = self._join(message[1:5], message[5:], bool(kind & _LAST)) if kind & _PIECE else message[1:]
        if frame is not None and kind & _PACKED:
            return compression.decompress(frame, self._max_frame_bytes)
        return frame

    def _join(self, number: bytes, chunk: bytes, is_last: bool) -> bytes | None:
        self._unfinished_bytes += len(chunk) + _PIECE_COST_BYTES * (number not in self._unfinished)
        if self._unfinished_bytes > self._max_frame_bytes:
            raise ValueError("a frame is too large")
        self._unfinished.setdefault(number, bytearray()).extend(chunk)
        if not is_last:
            return None
        frame = bytes(self._unfinished.pop(number))
        self._unfinished_bytes -= len(frame) + _PIECE_COST_BYTES
        return frame

    def _enqueue(self, frames: bytes | Iterator[bytes], lane: Hashable) -> None:
        if lane not in self._lanes:
            self._lanes[lane] = _Lane()
        self._lanes[lane].waiting.append(frames)
        self._pump()

    def _pump(self) -> None:
        now_s = self._clock.monotonic()
        while self._lanes and self._window.has_room(now_s):
            name = REPORTS if REPORTS in self._lanes else next(iter(self._lanes))
            lane = self._lanes.pop(name)
            if chunk := self._next_chunk(lane):
                self._lanes[name] = lane
                self._transmit_chunk(chunk)

    def _next_chunk(self, lane: _Lane) -> bytes | None:
        while (chunk := next(lane.chunks, None)) is None and lane.waiting:
            if isinstance(head := lane.waiting[0], bytes):
                lane.waiting.popleft()
                self._waiting_bytes -= len(head)
                lane.chunks = self._chunks(head)
            elif (frame := next(head, None)) is not None:
                lane.chunks = self._chunks(frame)
            else:
                lane.waiting.popleft()
        return chunk

    def _chunks(self, frame: bytes) -> Iterator[bytes]:
        packed = compression.compress(frame)
        flags, data = (_PACKED, packed) if len(packed) < len(frame) else (0, frame)
        if len(data) <= self._window.chunk_bytes:
            yield bytes([_WHOLE | flags]) + data
            return
        number, start = (next(self._numbers) & 0xFFFFFFFF).to_bytes(4), 0
        while start < len(data):
            chunk = data[start : start + self._window.chunk_bytes]
            start += len(chunk)
            yield bytes([_PIECE | flags | _LAST * (start == len(data))]) + number + chunk

    def _transmit_chunk(self, chunk: bytes) -> None:
        # The receiver counts the same way, so a receipt need not say what it is for.
        self._unmarked_bytes += len(chunk)
        if self._unmarked_bytes >= LEAST_CHUNK_BYTES:
            self._window.sent(self._unmarked_bytes, self._clock.monotonic())
            self._unmarked_bytes = 0
        self._transmit(chunk)

    def _transmit(self, message: bytes) -> None:
        if not self._released:
            self.sent_bytes += _on_the_wire(message)
            self.channel.send(message)


def _on_the_wire(message: bytes) -> int:
    return len(message) + PACKET_OVERHEAD_BYTES * (1 + len(message) // _PACKET_BYTES)


def _edit(before: bytes, after: bytes) -> bytes:
    """One heartbeat or ack differs from the last in a byte or so."""
    head = _shared_bytes(before, after)
    tail = _shared_bytes(before[head:][::-1], after[head:][::-1])
    return bytes([_EDIT, head, tail]) + after[head : len(after) - tail]


def _shared_bytes(one: bytes, other: bytes) -> int:
    size = min(len(one), len(other))
    differing_bits = (int.from_bytes(one[:size]) ^ int.from_bytes(other[:size])).bit_length()
    return size - (differing_bits + 7) // 8


def _edited(before: bytes, message: bytes) -> bytes:
    _, head, tail = message[:3]
    if head + tail > len(before) or head + tail + len(message) - 3 > _SHORT_BYTES:
        raise ValueError("an edit that does not fit the frame before it")
    return before[:head] + message[3:] + before[len(before) - tail :]
