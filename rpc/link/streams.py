"""Many channels over one session, each with its own credit, so that a slow reader holds up only itself."""

import asyncio
from collections.abc import Callable

from fsm.alarm import Alarm
from fsm.world import Channel, ChannelClosedError, Peer
from rpc.link.protocol import StreamFrame

WINDOW_BYTES = 128 * 1024
MAX_STREAMS = 256
# Charged for each frame, so that empty ones use up the window too.
_FRAME_COST = 64
# A peer that lets this much wait for it is not reading.
_MAX_BACKLOG_BYTES = 128 * 1024 * 1024


class Stream:
    """A `Channel`."""

    def __init__(self, streams: "Streams", number: int, for_disk: bool) -> None:
        self._streams, self._number, self.for_disk = streams, number, for_disk
        # A leader has a stream for each relayed node, and an empty deque or event takes 0.8 KB.
        self._inbox: list[bytes] = []
        self._outbox: list[bytes] = []
        self._credit = WINDOW_BYTES
        self._unread = self._owed = 0
        self._closed = False
        self._readable = Alarm()
        self._writable: asyncio.Event | None = None
        self.peer = streams.peer
        self.backlog = 0

    @property
    def is_closed(self) -> bool:
        return self._closed

    def send(self, frame: bytes) -> None:
        if self.backlog > _MAX_BACKLOG_BYTES:
            self._outbox.clear()
            self.close()
        if not self._closed:
            self._outbox.append(frame)
            self.backlog += len(frame)
            self._flush()

    async def drained(self) -> None:
        while self._outbox:
            self._writable = self._writable or asyncio.Event()
            await self._writable.wait()

    async def receive(self) -> bytes:
        while not self._inbox:
            if self._closed:
                raise ChannelClosedError("the stream is closed")
            await self._readable.sleep()
        frame = self._inbox.pop(0)
        self._unread -= len(frame) + _FRAME_COST
        self._owed += len(frame) + _FRAME_COST
        if self._owed >= WINDOW_BYTES // 2 and not self._closed:
            self._streams.send(StreamFrame(self._number, credit=self._owed))
            self._owed = 0
        return frame

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._readable.ring()
            self._flush()

    def take(self, frame: StreamFrame) -> None:
        if frame.data is not None and not self._closed:
            if self._unread > WINDOW_BYTES:
                self._outbox.clear()
                self.close()
                return
            self._unread += len(frame.data) + _FRAME_COST
            self._inbox.append(frame.data)
            self._readable.ring()
        if frame.closes:
            self.sever()
        elif frame.credit:
            self._credit += frame.credit
            self._flush()

    def sever(self) -> None:
        self._closed = True
        self._outbox.clear()
        self.backlog = 0
        self._readable.ring()
        self._wake_writers()
        self._streams.forget(self._number)

    def _wake_writers(self) -> None:
        if self._writable:
            self._writable.set()
            self._writable = None

    def _flush(self) -> None:
        while self._outbox and self._credit > 0:
            frame = self._outbox.pop(0)
            self._credit -= len(frame) + _FRAME_COST
            self.backlog -= len(frame)
            self._streams.send(StreamFrame(self._number, data=frame))
        if not self._outbox:
            self._wake_writers()
            if self._closed:
                self._streams.send(StreamFrame(self._number, closes=True))
                self.sever()


class Streams:
    """One session's streams. The node numbers its own odd and the server even."""

    def __init__(
        self,
        peer: Peer,
        send: Callable[[StreamFrame], None],
        accept: Callable[[Stream], None],
        *,
        odd: bool,
        most: int = MAX_STREAMS,
    ) -> None:
        self.peer, self.send, self._accept = peer, send, accept
        self._most = most
        self._last = -1 if odd else 0
        self._open: dict[int, Stream] = {}
        self._closed = False

    @property
    def in_use(self) -> int:
        return len(self._open)

    def open(self, *, for_disk: bool = False) -> Channel:
        if self._closed:
            raise ChannelClosedError("the link is closed")
        if len(self._open) >= self._most:
            raise ChannelClosedError(f"the link already carries {self._most} streams")
        self._last += 2
        stream = self._open[self._last] = Stream(self, self._last, for_disk)
        self.send(StreamFrame(self._last, opens=True, for_disk=for_disk))
        return stream

    def take(self, frame: StreamFrame) -> None:
        if stream := self._open.get(frame.stream):
            stream.take(frame)
        elif frame.opens and (len(self._open) >= self._most or frame.stream % 2 == self._last % 2):
            self.send(StreamFrame(frame.stream, closes=True))
        elif frame.opens:
            stream = self._open[frame.stream] = Stream(self, frame.stream, frame.for_disk)
            self._accept(stream)

    def forget(self, number: int) -> None:
        self._open.pop(number, None)

    def close(self) -> None:
        self._closed = True
        for stream in list(self._open.values()):
            stream.sever()


async def splice(one: Channel, other: Channel) -> None:
    """Carry frames both ways until either side closes, then close both."""

    async def carry(source: Channel, sink: Channel) -> None:
        try:
            while True:
                sink.send(await source.receive())
                await sink.drained()
        except ChannelClosedError:
            pass
        finally:
            source.close()
            sink.close()

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(carry(one, other))
        tasks.create_task(carry(other, one))
