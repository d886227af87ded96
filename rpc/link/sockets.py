"""Channels over plain connections: of whole frames, or of whatever bytes have come."""

import asyncio
import contextlib

from fsm.world import ChannelClosedError, Peer

_LENGTH_BYTES = 4
_PIECE_BYTES = 32 * 1024
# A peer that lets this much wait for it is not reading.
_MAX_BACKLOG_BYTES = 64 * 1024 * 1024
# How long a closed channel may take to get its last frames out.
_LINGER_S = 2.0


class ByteChannel:
    """A `Channel` that keeps no boundaries between what is sent."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, peer: Peer) -> None:
        self._reader, self._writer, self.peer = reader, writer, peer
        self._closed = False

    @property
    def backlog(self) -> int:
        return 0 if self._closed else self._writer.transport.get_write_buffer_size()

    def send(self, frame: bytes) -> None:
        if not self._closed and (self._writer.is_closing() or self.backlog > _MAX_BACKLOG_BYTES):
            self.close()
        if not self._closed:
            self._writer.write(frame)

    @property
    def is_closed(self) -> bool:
        return self._closed

    async def drained(self) -> None:
        if not self._closed:
            with contextlib.suppress(OSError):
                await self._writer.drain()

    async def receive(self) -> bytes:
        with contextlib.suppress(OSError):
            if data := await self._reader.read(_PIECE_BYTES):
                return data
        raise self._ended()

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._writer.close()
            asyncio.get_running_loop().call_later(_LINGER_S, self._writer.transport.abort)

    def _ended(self) -> ChannelClosedError:
        self.close()
        return ChannelClosedError(f"the connection with {self.peer.address} is closed")


class FrameChannel(ByteChannel):
    """Each frame follows its length. One that is too long ends the connection."""

    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, peer: Peer, max_frame_bytes: int
    ) -> None:
        super().__init__(reader, writer, peer)
        self._max_frame_bytes = max_frame_bytes
        self._length: int | None = None

    def send(self, frame: bytes) -> None:
        super().send(len(frame).to_bytes(_LENGTH_BYTES) + frame)

    async def receive(self) -> bytes:
        with contextlib.suppress(OSError, EOFError):
            if self._length is None:
                self._length = int.from_bytes(await self._reader.readexactly(_LENGTH_BYTES))
            if self._length <= self._max_frame_bytes:
                frame, self._length = await self._reader.readexactly(self._length), None
                return frame
        raise self._ended()


def streams_on(transport: asyncio.Transport) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    """For a transport whose protocol has read nothing."""
    reader = asyncio.StreamReader()
    transport.set_protocol(protocol := asyncio.StreamReaderProtocol(reader))
    protocol.connection_made(transport)
    if transport.is_closing():
        reader.feed_eof()
    return reader, asyncio.StreamWriter(transport, protocol, reader, asyncio.get_running_loop())
