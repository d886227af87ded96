"""One connection between two siblings."""

import logging
from collections.abc import Callable

from client.interfaces.lan import MAX_FRAME_BYTES
from client.site import frames
from client.site.frames import Greeting, SiblingFrame, StreamPiece
from fsm.records.levels import downgrade, too_new
from fsm.world import Channel
from rpc.link.protocol import MalformedFrameError
from rpc.link.streams import Stream, Streams

log = logging.getLogger(__name__)


class Connection:
    def __init__(
        self, channel: Channel, greeting: Greeting, accept: Callable[[Stream], None], *, odd: bool
    ) -> None:
        self.channel, self.greeting = channel, greeting
        self.streams = Streams(channel.peer, lambda piece: self.send(StreamPiece(piece)), accept, odd=odd)

    def encode(self, frame: SiblingFrame) -> bytes | None:
        """None for one that the sibling's release cannot read."""
        level = self.greeting.level
        return None if too_new(frame, level) else frames.encode(downgrade(frame, level))

    def send(self, frame: SiblingFrame) -> None:
        if (data := self.encode(frame)) is None:
            return
        if len(data) > MAX_FRAME_BYTES:
            log.error("not sent to a sibling: %s of %d bytes", type(frame).__name__, len(data))
        else:
            self.channel.send(data)

    def close(self) -> None:
        self.channel.close()
        self.streams.close()


async def greet(channel: Channel, own: Greeting, *, decides: bool) -> Greeting:
    """Returns the other's.

    Both may dial at once, and each keeps the connection that was greeted last. The side that `decides`
    speaks second, so that both see the same order.
    """
    if not decides:
        channel.send(frames.encode(own))
    if not isinstance(theirs := frames.decode(await channel.receive()), Greeting):
        raise MalformedFrameError("the first frame must be Greeting")
    return theirs
