"""The node link: one connection from a node to any server, which relays it to the leader.

One connection is one session:

    node                            leader
    Hello (the full report)  --->   commits it
                             <---   Welcome, Desired (the whole set)     or Refused, and it closes
    Heartbeat                --->   confirms with a quorum that it leads
                             <---   Ack
    Update (one at a time)   --->   commits it
                             <---   Recorded
                             <---   Desired (differences), Facts
                             <---   Busy, while a Welcome or an Ack is long in coming

Either side ends a session by closing; the node then dials again, with a higher session number.
Frames of unknown tags are skipped, so that releases can add some.
"""

from typing import TypeVar

import msgspec

from fsm.records.alloc import Alloc
from fsm.records.base import Record
from fsm.records.job import JobVersion
from fsm.records.node import LocalDrain, Node, NodeInfo
from fsm.records.observation import Observation, ServiceEntry

NODE_ROUTE = "node"
LINK_VERSION = 1
# On a quick link a node waits this long for an answer, or a heartbeat interval if that is shorter.
REPLY_TIMEOUT_S = 3.0


class Frame(Record, frozen=True, tag_field="t"):
    pass


class Revision(Record, frozen=True, order=True, array_like=True):
    generation: int = 0
    index: int = 0


class Hello(Frame, frozen=True, tag="Hello"):
    version: int
    # "" until the node has first been welcomed.
    cluster_id: str
    # Rises with every connection, across restarts too: the agent's incarnation is its upper half.
    session: int
    info: NodeInfo
    # Every allocation that the node holds, saved or not, but for ended ones that a `Desired` has retired.
    allocs: dict[str, Observation] = {}
    local_drain: LocalDrain | None = None


class Welcome(Frame, frozen=True, tag="Welcome"):
    """The report is committed, and with it the node's fencing policy."""

    version: int
    cluster_id: str
    heartbeat_ns: int
    servers: tuple[str, ...] = ()


class Refused(Frame, frozen=True, tag="Refused"):
    reason: str
    # Another server, or this one in a moment, may say yes.
    transient: bool = False


class Busy(Frame, frozen=True, tag="Busy"):
    """A sign of life, and no more."""


class Heartbeat(Frame, frozen=True, tag="Heartbeat"):
    number: int = msgspec.field(name="n")


class Ack(Frame, frozen=True, tag="Ack"):
    """Renews, from the time that heartbeat was sent, the leases of the allocations listed at `revision`."""

    session: int = msgspec.field(name="s")
    number: int = msgspec.field(name="n")
    revision: Revision = msgspec.field(name="r")
    # Set when it differs from the last one given.
    heartbeat_ns: int = 0


class Update(Frame, frozen=True, tag="Update"):
    allocs: dict[str, Observation] = {}
    info: NodeInfo | None = None
    local_drain: LocalDrain | None = None


class Recorded(Frame, frozen=True, tag="Recorded"):
    pass


class Desired(Frame, frozen=True, tag="Desired"):
    """What the node should have. Each allocation that the servers know on the node is in one of two lists.

    Whatever runs there and is not in `allocs` must stop at once, and its lease is not renewed.
    """

    revision: Revision
    # The whole set, or else the differences from the frame before.
    whole: bool = False
    # Those that may still run, with observations left out. Run those that are `wanted`; stop the others.
    allocs: tuple[Alloc, ...] = ()
    # Those whose end is on record, or whose lease has expired. Only their folders are still of use.
    retired: tuple[str, ...] = ()
    # Those that the servers have collected since the frame before.
    removed: tuple[str, ...] = ()
    # The job versions of `allocs`, but for those of allocations already listed on this connection.
    versions: tuple[JobVersion, ...] = ()
    # The node's own row, when the servers' part of it has changed.
    node: Node | None = None


class Watch(Frame, frozen=True, tag="Watch"):
    """All that the node's templates read, replacing the last such list."""

    variables: tuple[str, ...] = ()
    services: tuple[str, ...] = ()
    # Counts the times that the node has dropped values. When it changes, all are sent again.
    forgotten: int = 0


class ServiceInstance(Record, frozen=True):
    alloc_id: str
    job_id: str
    node_id: str
    node_name: str
    datacenter: str
    entry: ServiceEntry
    group: str = ""


class TemplateData(Frame, frozen=True, tag="Facts"):
    """The current value of each watched thing that is newly watched or has changed."""

    # None for a variable that does not exist. One that none of the node's allocations may read is left out.
    variables: dict[str, dict[str, str] | None] = {}
    services: dict[str, tuple[ServiceInstance, ...]] = {}


class StreamFrame(Frame, frozen=True, tag="StreamFrame"):
    """A piece of one of the streams that carry API requests both ways; see `rpc.link.streams`."""

    stream: int
    opens: bool = False
    data: bytes | None = None
    credit: int = 0
    closes: bool = False


FromNode = Hello | Heartbeat | Update | Watch | StreamFrame
FromServer = Welcome | Refused | Busy | Ack | Recorded | Desired | TemplateData | StreamFrame


class MalformedFrameError(ValueError):
    pass


class _AnyFrame(Record, frozen=True):
    t: str


_Decoded = TypeVar("_Decoded")
_KNOWN_TAGS = frozenset(frame.__struct_config__.tag for frame in Frame.__subclasses__())
_from_node = msgspec.msgpack.Decoder(FromNode)
_from_server = msgspec.msgpack.Decoder(FromServer)
encode = msgspec.msgpack.Encoder().encode


def decode_from_node(data: bytes) -> FromNode | None:
    """None for a kind of frame that a newer release added."""
    return _decode(_from_node, data)


def decode_from_server(data: bytes) -> FromServer | None:
    """None for a kind of frame that a newer release added."""
    return _decode(_from_server, data)


def _decode(decoder: "msgspec.msgpack.Decoder[_Decoded]", data: bytes) -> _Decoded | None:
    try:
        return decoder.decode(data)
    except (ValueError, RecursionError) as error:
        if _is_of_a_newer_kind(data):
            return None
        raise MalformedFrameError(str(error)) from None


def _is_of_a_newer_kind(data: bytes) -> bool:
    try:
        return msgspec.msgpack.decode(data, type=_AnyFrame).t not in _KNOWN_TAGS
    except (ValueError, RecursionError):
        return False
