"""The node link: one connection from a node to any server, which relays it to the leader.

A session goes like this:

    node                            leader
    Hello (the full report)  --->   commits it
                             <---   Welcome, Desired (the whole set)     or Refused, and it closes
    Heartbeat                --->   confirms with a quorum that it leads
                             <---   Ack
    Update (one at a time)   --->   commits it
                             <---   Recorded
                             <---   Desired (differences), TemplateData, Roster
    FailoverFrame            <-->   see `rpc.link.failover`
    FetchJob                 --->
                             <---   JobPiece, ...
                             <---   Busy, while a Welcome or an Ack is long in coming

Either side ends a session by closing; the node then dials again, with a higher session number. A follower
that loses the leader may instead have the node begin its next session on the same connection.
`Welcome` names the session's format level. From then on neither side sends anything newer.

From level 2 on, nothing is sent that the other side has (`rpc.link.digests`), and frames share the
connection as `rpc.link.framing` describes.
"""

import hashlib
import math
from typing import Annotated, TypeVar

import msgspec

from fsm.records.acl import VariableAccess
from fsm.records.alloc import Alloc, Unclaimed
from fsm.records.base import Record
from fsm.records.history import Event
from fsm.records.job import JobVersion
from fsm.records.levels import since
from fsm.records.node import LocalDrain, Node, NodeInfo
from fsm.records.observation import Observation, ServiceEntry
from fsm.records.site import Site
from fsm.records.timer import TimerRun
from rpc.link.failover import AnyBody

NODE_ROUTE = "node"
LINK_VERSION = 1
MAX_EVENTS_PER_UPDATE = 25
# On a quick link a node waits this long for an answer, or a heartbeat interval if that is shorter.
REPLY_TIMEOUT_S = 3.0
MAX_FRAME_BYTES = 64 * 1024 * 1024
MAX_NODE_FRAME_BYTES = 16 * 1024 * 1024
MAX_BASES = 3
# To find a link silent, dial again and be answered.
RECONNECT_ROUND_TRIPS = 8

_Count = Annotated[int, msgspec.Meta(ge=0, le=2**62)]


def shortest_safe_fence_s(round_trip_s: float) -> int:
    """One that outlasts a reconnection, which has the two thirds of it that a heartbeat leaves."""
    return math.ceil(1.5 * RECONNECT_ROUND_TRIPS * round_trip_s)


class Frame(Record, frozen=True, tag_field="t"):
    pass


class Revision(Record, frozen=True, order=True, array_like=True):
    generation: int = 0
    index: int = 0


@since(2)
class LinkStats(Record, frozen=True, array_like=True):
    """As the node sees it, since its agent started. Bytes include an estimate of all headers."""

    sent_bytes: _Count = 0
    received_bytes: _Count = 0
    reconnects: _Count = 0
    round_trip_ms: _Count = 0


@since(2, "highest_epoch", "described", "generation", "desired_digest", "link", optional=True)
@since(2, "omitted", "info_omitted")
@since(2, "endorsement_digest", "revocations", "roster_digest", optional=True)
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
    # The highest fencing token among its allocations, which a restored state may not know of.
    highest_epoch: int = 0
    # Its unfenced copies, once a `Refused` has asked for them.
    described: tuple[Unclaimed, ...] | None = None
    # That of the last revision that it applied. It is ahead of a state that was restored elsewhere.
    generation: int = 0
    # The digest of what is left out for being on record: living allocations, and perhaps the `info`.
    omitted: bytes = b""
    info_omitted: bool = False
    # That of the last `Desired` that this agent applied.
    desired_digest: bytes = b""
    link: LinkStats | None = None
    # Of the `Endorsement` that it keeps, and that one's revocations once a `Refused` has asked.
    endorsement_digest: bytes = b""
    revocations: bytes = b""
    roster_digest: bytes = b""


@since(2)
class SendFullReport(Frame, frozen=True, tag="SendFullReport"):
    """What a `Hello` left out is not what is on record."""


@since(2, "level", "time_ns", optional=True)
class Welcome(Frame, frozen=True, tag="Welcome"):
    """The report is committed, and with it the node's fencing policy."""

    version: int
    cluster_id: str
    heartbeat_ns: int
    servers: tuple[str, ...] = ()
    # The lower of the node's format level and the cluster's.
    level: int = 1
    time_ns: int = 0


@since(2, "describe", "clone", optional=True)
class Refused(Frame, frozen=True, tag="Refused"):
    reason: str
    # Another server, or this one in a moment, may say yes.
    transient: bool = False
    # The node runs copies that a restore has taken out of the state. Its next `Hello` should describe them.
    describe: bool = False
    # Another machine has the node's identity.
    clone: bool = False


@since(2)
class Endorsement(Frame, frozen=True, tag="Endorsement"):
    """Signed by the cluster, for the node to keep and to show after a restore."""

    identity: bytes
    revocations: bytes = b""
    # The servers' `ca_file`, by which a node follows a rotation.
    authorities: str = ""

    @property
    def digest(self) -> bytes:
        whole = self.identity + self.revocations + self.authorities.encode()
        return hashlib.blake2b(whole, digest_size=8).digest()


@since(2)
class Sibling(Record, frozen=True):
    id: str
    name: str
    certificate: bytes
    address: str


@since(2)
class Roster(Frame, frozen=True, tag="Roster"):
    """The nodes of the receiver's site, itself included, by id. Revoked ones are left out."""

    site: str
    siblings: tuple[Sibling, ...] = ()
    generation: int = 0

    @property
    def digest(self) -> bytes:
        return hashlib.blake2b(encode(self), digest_size=8).digest()


@since(2, "patience_ms", optional=True)
class Busy(Frame, frozen=True, tag="Busy"):
    """A sign of life, and no more."""

    # To a node whose report is in a long queue: how long to wait for the next sign.
    patience_ms: Annotated[int, msgspec.Meta(ge=0, le=60_000)] = 0


@since(2, "round_trip_ms", optional=True)
class Heartbeat(Frame, frozen=True, tag="Heartbeat"):
    number: int = msgspec.field(name="n")
    round_trip_ms: _Count = msgspec.field(name="rt", default=0)


class Ack(Frame, frozen=True, tag="Ack"):
    """Renews, from the time that heartbeat was sent, the leases of the allocations listed at `revision`."""

    session: int = msgspec.field(name="s")
    number: int = msgspec.field(name="n")
    revision: Revision = msgspec.field(name="r")
    # Set when it differs from the last one given.
    heartbeat_ns: int = 0


@since(2, "timer_run")
@since(2, "events", optional=True)
class Update(Frame, frozen=True, tag="Update"):
    allocs: dict[str, Observation] = {}
    info: NodeInfo | None = None
    local_drain: LocalDrain | None = None
    # For the history, each with its age in place of its time.
    events: tuple[Event, ...] = ()
    # A run that the servers have yet to record. What was seen of it is in `allocs`.
    timer_run: TimerRun | None = None


@since(2, "run_unwanted")
class Recorded(Frame, frozen=True, tag="Recorded"):
    # The update's `timer_run` was turned down, and must stop.
    run_unwanted: bool = False


@since(2, "strays", "digest", "site", "access", optional=True)
@since(2, "job_digests")
class Desired(Frame, frozen=True, tag="Desired"):
    """What the node should have. Each allocation that the servers know on the node is in one of two lists.

    Only those in `allocs` have their leases renewed. A copy that no list names runs on, except at level 1,
    which has no `strays` and means them by their absence.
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
    # Those that the servers have no record of, and that must stop.
    strays: tuple[str, ...] = ()
    # By index, those `versions` whose job is a stand-in. The node fetches the real one unless it has it.
    job_digests: dict[int, bytes] = {}
    # Of the whole set. Where the `Hello` named the same, a session begins with no differences from it.
    digest: bytes = b""
    # These two come with `node`.
    site: Site | None = None
    access: VariableAccess = VariableAccess()


@since(2)
class FetchJob(Frame, frozen=True, tag="FetchJob"):
    index: int
    # The digests of other versions of the job that the node has, best first.
    bases: tuple[bytes, ...] = ()
    # What has come of an earlier request.
    packing: bytes = b""
    offset: int = 0


@since(2)
class JobPiece(Frame, frozen=True, tag="JobPiece"):
    """Part of a version's compressed job."""

    index: int
    # The digest of all the parts together.
    packing: bytes
    offset: int
    data: bytes
    last: bool = False
    # With the last: which of the `bases` it was compressed against, if any.
    base: bytes = b""


@since(2, "held", optional=True)
class Watch(Frame, frozen=True, tag="Watch"):
    """All that the node's templates read, replacing the last such list."""

    variables: tuple[str, ...] = ()
    services: tuple[str, ...] = ()
    # Counts the times that the node has dropped values. When it changes, all are sent again.
    forgotten: int = 0
    # In a session's first: digests of the values that the node has, by `rpc.link.digests.value_digests`.
    held: dict[str, bytes] = {}


class ServiceInstance(Record, frozen=True):
    alloc_id: str
    job_id: str
    node_id: str
    node_name: str
    datacenter: str
    entry: ServiceEntry
    group: str = ""


# A new list: each piece is an instance, or the start and end of a part of the last list.
ServiceEdit = tuple[tuple[int, int] | ServiceInstance, ...]


@since(2, "service_edits")
class TemplateData(Frame, frozen=True, tag="Facts"):
    """The current value of each watched thing that is newly watched or has changed."""

    # None for a variable that does not exist. One that none of the node's allocations may read is left out.
    variables: dict[str, dict[str, str] | None] = {}
    services: dict[str, tuple[ServiceInstance, ...]] = {}
    # See `rpc.link.service_edits`.
    service_edits: dict[str, ServiceEdit] = {}


@since(2, "for_disk")
class StreamFrame(Frame, frozen=True, tag="StreamFrame"):
    """A piece of one of the streams that carry API requests both ways; see `rpc.link.streams`."""

    stream: int
    opens: bool = False
    data: bytes | None = None
    credit: int = 0
    closes: bool = False
    # With `opens`: it carries a sticky disk instead; see `rpc.link.disks`.
    for_disk: bool = False


@since(2)
class FailoverFrame(Frame, frozen=True, tag="Failover"):
    body: AnyBody


FromNode = Hello | Heartbeat | Update | Watch | FetchJob | StreamFrame | FailoverFrame
FromServer = (
    Welcome
    | Refused
    | SendFullReport
    | Busy
    | Ack
    | Recorded
    | Desired
    | JobPiece
    | TemplateData
    | Endorsement
    | Roster
    | FailoverFrame
    | StreamFrame
)


class MalformedFrameError(ValueError):
    pass


_Decoded = TypeVar("_Decoded")
_from_node = msgspec.msgpack.Decoder(FromNode)
_from_server = msgspec.msgpack.Decoder(FromServer)
encode = msgspec.msgpack.Encoder().encode


def decode_from_node(data: bytes) -> FromNode:
    return _decode(_from_node, data)


def decode_from_server(data: bytes) -> FromServer:
    return _decode(_from_server, data)


def _decode(decoder: "msgspec.msgpack.Decoder[_Decoded]", data: bytes) -> _Decoded:
    try:
        return decoder.decode(data)
    except (ValueError, RecursionError) as error:
        raise MalformedFrameError(str(error)) from None
