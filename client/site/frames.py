"""What siblings say to each other. A new frame is a class here, and its name in `AnyFrame`."""

from typing import Annotated

import msgspec

from client.interfaces.sharing import Copy
from fsm.lease.protection import SlotStatus
from fsm.records.alloc import Alloc, SlotKey
from fsm.records.base import Record
from fsm.records.job import JobVersion
from fsm.records.levels import since
from fsm.records.node import Node
from rpc.link.failover import Gossip
from rpc.link.protocol import MalformedFrameError, ServiceInstance, StreamFrame

_Count = Annotated[int, msgspec.Meta(ge=0, le=2**62)]
_Seconds = Annotated[float, msgspec.Meta(ge=0)]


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


class Leaving(SiblingFrame, frozen=True, tag="Leaving"):
    """The sender's agent is stopping. Its tasks run on for at least this long, unless its machine stops."""

    within_s: _Seconds


class StreamPiece(SiblingFrame, frozen=True, tag="StreamPiece"):
    """A stream's first data is a frame, which says what the stream is for."""

    frame: StreamFrame


class Uplink(SiblingFrame, frozen=True, tag="Uplink"):
    # The one to which the sender has a direct link, or "".
    server: str = ""


class RelayRequest(SiblingFrame, frozen=True, tag="RelayRequest"):
    """Opens a stream to that server. The relay sends one empty piece, and then the server's bytes."""


class Instances(SiblingFrame, frozen=True, tag="Instances"):
    """All of the sender's."""

    instances: tuple[ServiceInstance, ...] = ()


class DownloadQuery(SiblingFrame, frozen=True, tag="DownloadQuery"):
    """Opens a stream, which carries one `DownloadStatus`."""

    kind: str
    topic: bytes
    # The sender has no link of its own to the servers, so it may not reach the source either.
    cut_off: bool = False


@since(2)
class Fetching(Record, frozen=True):
    steps: _Count = 0
    done_bytes: _Count = 0
    total_bytes: _Count = 0
    next_within_s: _Seconds = 0.0


class DownloadStatus(SiblingFrame, frozen=True, tag="DownloadStatus"):
    copy: Copy | None
    # Since the source last vouched for the copy. Infinite if that is not known.
    age_s: _Seconds
    # Set while the sender wants it too, and whether it has gone to the source for it.
    progress: Fetching | None = None
    is_fetching: bool = False
    cut_off: bool = False


class CopyRequest(SiblingFrame, frozen=True, tag="CopyRequest"):
    """Opens a stream, which carries the copy and then an empty piece."""

    kind: str
    topic: bytes
    # That the sender knows the key behind the topic.
    proof: bytes


class GossipFrame(SiblingFrame, frozen=True, tag="Gossip"):
    gossip: Gossip


@since(2)
class UnfinishedRun(Record, frozen=True):
    # Of the periodic job. The times are 0 for a launch out of turn.
    job_id: str
    period_ns: int = 0
    launched_ns: int = 0


class TimerNews(SiblingFrame, frozen=True, tag="TimerNews"):
    """All of the sender's per-site timers. See `client.timers.siblings`."""

    # By slot, the spans of time whose periods are used up.
    used: tuple[tuple[SlotKey, tuple[tuple[int, int], ...]], ...] = ()
    unfinished: tuple[UnfinishedRun, ...] = ()
    # The slots where it would launch a period now, each with its rank there.
    bids: tuple[tuple[SlotKey, int], ...] = ()
    bid_number: int = 0
    # By sibling, the number of the last bid that it has seen.
    echoes: dict[str, int] = {}


class HoldingsQuery(SiblingFrame, frozen=True, tag="HoldingsQuery"):
    """Opens a stream, which carries one `Holdings` in pieces and then an empty piece."""


class Holdings(SiblingFrame, frozen=True, tag="Holdings"):
    """All that one node has, for a person who asks another."""

    node: Node
    allocs: tuple[Alloc, ...] = ()
    # By allocation.
    versions: dict[str, JobVersion] = {}
    # The ids of the allocations whose end the servers have yet to record.
    unsettled: tuple[str, ...] = ()
    slots: tuple[SlotStatus, ...] = ()


class ApiRequest(SiblingFrame, frozen=True, tag="ApiRequest"):
    """Opens a stream, which carries one HTTP request; see `rpc.link.tunnel`."""


# fmt: off
AnyFrame = (
    Greeting | Ping | Leaving | StreamPiece
    | Uplink | RelayRequest | Instances
    | DownloadQuery | DownloadStatus | CopyRequest
    | GossipFrame | TimerNews
    | HoldingsQuery | Holdings | ApiRequest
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
