"""What siblings say to each other. A new frame is a class here, and its name in `AnyFrame`."""

import msgspec

from fsm.records.base import Record
from fsm.records.levels import since
from rpc.link.protocol import MalformedFrameError, ServiceInstance, StreamFrame


@since(2)
class SiblingFrame(Record, frozen=True, tag_field="t"):
    pass


class Greeting(SiblingFrame, frozen=True, tag="Greeting"):
    """The first frame each way."""

    level: int
    address: str
    # Tells two machines with copies of one data folder apart.
    machine: str = ""


class Ping(SiblingFrame, frozen=True, tag="Ping"):
    # The sender has lately heard nothing of the receiver.
    deaf: bool = False


class StreamPiece(SiblingFrame, frozen=True, tag="StreamPiece"):
    """A stream's first data is a frame, which says what the stream is for."""

    frame: StreamFrame


class Uplink(SiblingFrame, frozen=True, tag="Uplink"):
    # The one to which the sender has a direct link, or "".
    server: str = ""


class RelayRequest(SiblingFrame, frozen=True, tag="RelayRequest"):
    """Opens a stream to that server. The relay sends one empty piece, and then the server's bytes."""


class Instances(SiblingFrame, frozen=True, tag="Instances"):
    """All of the sender's that are per-site."""

    instances: tuple[ServiceInstance, ...] = ()


# fmt: off
AnyFrame = (
    Greeting | Ping | StreamPiece
    | Uplink | RelayRequest | Instances
)
# fmt: on

_decoder = msgspec.msgpack.Decoder(AnyFrame)
encode = msgspec.msgpack.Encoder().encode


def decode(data: bytes) -> SiblingFrame:
    try:
        frame: SiblingFrame = _decoder.decode(data)
    except (ValueError, RecursionError) as error:
        raise MalformedFrameError(str(error)) from None
    return frame
