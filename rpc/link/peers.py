"""What a follower asks of the leader. Each connection's route says which of four kinds it is.

PEER_ROUTE carries `Question`s and their `Answer`s. RELAY_ROUTE is a node's link, after one `Relay` frame.
From level 2 on, TRUNK_ROUTE carries many such links at once.
STREAM_ROUTE is a stream to a node, after one `Reach` frame and its `Answer`.
"""

from typing import TypeVar

import msgspec

from fsm.commands import Command
from fsm.raft.api import Member
from fsm.records.base import Record
from fsm.records.cluster import Outcome
from fsm.records.history import Event
from fsm.records.levels import since
from rpc.link.protocol import LinkStats, MalformedFrameError

PEER_ROUTE = "peer"
RELAY_ROUTE = "relay"
TRUNK_ROUTE = "trunk"
STREAM_ROUTE = "stream"
PEER_VERSION = 1


class _Request(Record, frozen=True, tag_field="type"):
    pass


@since(2, "audit", optional=True)
class Submit(_Request, frozen=True, tag="Submit"):
    request_id: str
    asked_at_index: int
    command: Command
    audit: Event | None = None


class ReadIndex(_Request, frozen=True, tag="ReadIndex"):
    pass


@since(2, "link_of", optional=True)
class LastContacts(_Request, frozen=True, tag="LastContacts"):
    # A node whose link's figures are wanted too.
    link_of: str = ""


class ListPeers(_Request, frozen=True, tag="ListPeers"):
    pass


class CollectGarbage(_Request, frozen=True, tag="CollectGarbage"):
    pass


class RemovePeer(_Request, frozen=True, tag="RemovePeer"):
    member_id: str


class TransferLeadership(_Request, frozen=True, tag="TransferLeadership"):
    # None is anyone but `away_from`, the leader at the first try, so that a retry hands over no second time.
    member_id: str | None
    away_from: str


@since(2)
class ExchangeKeys(_Request, frozen=True, tag="ExchangeKeys"):
    """For any server, not only the leader. It stores these, and answers with all that it has."""

    keys: tuple[bytes, ...]


Request = (
    ExchangeKeys
    | Submit
    | ReadIndex
    | LastContacts
    | ListPeers
    | CollectGarbage
    | RemovePeer
    | TransferLeadership
)


class Opening(Record, frozen=True):
    version: int


class Question(Opening, frozen=True):
    number: int
    request: Request
    # The asker's Raft cluster. Whoever has the leader's address now may be of another.
    cluster_id: str = ""


class Relay(Opening, frozen=True):
    address: str
    identity: str


class Reach(Opening, frozen=True):
    node_id: str


@since(2, "links", "keys", optional=True)
class Answer(Record, frozen=True):
    number: int = 0
    # "not-leader" (nothing was done), "uncertain", or "refused" with a message.
    failure: str = ""
    message: str = ""
    outcome: Outcome = Outcome()
    contacts: dict[str, int] = {}
    members: tuple[Member, ...] = ()
    links: dict[str, LinkStats] = {}
    keys: tuple[bytes, ...] = ()


_Frame = TypeVar("_Frame", bound=Record)


def decode(data: bytes, kind: type[_Frame]) -> _Frame:
    try:
        frame = msgspec.msgpack.decode(data, type=kind)
    except (ValueError, RecursionError) as error:
        raise MalformedFrameError(str(error)) from None
    if isinstance(frame, Opening) and frame.version > PEER_VERSION:
        raise MalformedFrameError(f"its version is {frame.version}, and this server speaks {PEER_VERSION}")
    return frame
