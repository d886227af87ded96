"""One connection between a follower and the leader that carries the links of all the follower's nodes.

Each link is a stream with its own credit. What they send at about the same time travels in one message.
"""

import asyncio
import contextlib
from collections.abc import Callable

from fsm.alarm import Alarm
from fsm.records.base import Record
from fsm.records.levels import since
from fsm.world import Channel, ChannelClosedError
from rpc.link import peers
from rpc.link.protocol import MalformedFrameError, StreamFrame, encode
from rpc.link.streams import Stream, Streams

_MAX_LINKS = 1_000_000
# The receiver takes one batch in a turn of its loop.
_BATCH_FRAMES, _BATCH_BYTES = 100, 256 * 1024
# Between batches, so that heartbeats share them: 10 ms for 3,300 links, and none for a few hundred.
_REST_PER_LINK_S, _LEAST_REST_S, _LONGEST_REST_S = 3e-6, 0.001, 0.05


@since(2)
class Batch(Record, frozen=True):
    frames: tuple[StreamFrame, ...]


class Trunk:
    def __init__(self, channel: Channel, accept: Callable[[Stream], None] | None = None) -> None:
        """The leader's end has `accept`, and the follower's opens the streams."""
        self._channel, self._accept = channel, accept
        self._streams = Streams(channel.peer, self._send, self._opened, odd=accept is None, most=_MAX_LINKS)
        self._waiting: list[StreamFrame] = []
        self._alarm = Alarm()
        self._unanswered: asyncio.TimerHandle | None = None
        self.closed = False

    def open(self, answer_within_s: float) -> Channel:
        """A cut may have left the connection open and dead, so it is closed if nothing comes back."""
        stream = self._streams.open()
        self._unanswered = self._unanswered or asyncio.get_running_loop().call_later(
            answer_within_s, self.close
        )
        return stream

    def close(self) -> None:
        self.closed = True
        self._channel.close()
        self._streams.close()

    async def run(self) -> None:
        """Until the connection ends."""
        async with asyncio.TaskGroup() as tasks:
            sender = tasks.create_task(self._keep_sending())
            with contextlib.closing(self), contextlib.suppress(ChannelClosedError, MalformedFrameError):
                while not self.closed:
                    self._take(peers.decode(await self._channel.receive(), Batch))
                    await asyncio.sleep(0)
            sender.cancel()

    def _take(self, batch: Batch) -> None:
        if self._unanswered:
            self._unanswered.cancel()
            self._unanswered = None
        for frame in () if self.closed else batch.frames:
            self._streams.take(frame)

    def _opened(self, stream: Stream) -> None:
        if self._accept is None:
            stream.close()
        else:
            # It names no stream, and is only a sign of life.
            self._send(StreamFrame(0))
            self._accept(stream)

    def _send(self, frame: StreamFrame) -> None:
        self._waiting.append(frame)
        self._alarm.ring()

    async def _keep_sending(self) -> None:
        while True:
            await self._alarm.sleep()
            frames, self._waiting = self._waiting, []
            first = size_bytes = 0
            for count, frame in enumerate(frames, 1):
                size_bytes += len(frame.data or b"")
                if count in (first + _BATCH_FRAMES, len(frames)) or size_bytes >= _BATCH_BYTES:
                    self._channel.send(encode(Batch(tuple(frames[first:count]))))
                    first, size_bytes = count, 0
            if (rest_s := self._streams.in_use * _REST_PER_LINK_S) >= _LEAST_REST_S:
                await asyncio.sleep(min(rest_s, _LONGEST_REST_S))
