"""What servers say to each other. A request and its answer use the link that the asker dialled."""

import msgspec

from fsm.raft.api import Member
from fsm.raft.log import KINDS, Entry
from fsm.raft.roster import Roster
from fsm.records.levels import since

VERSION = 1


class _Message(msgspec.Struct, array_like=True, frozen=True):
    pass


@since(2, "level", "release", optional=True)
class Hello(_Message, frozen=True, tag=0):
    """First in each direction, and again whenever it changes. `version` stays the first field for ever."""

    version: int
    id: str
    name: str
    address: str
    cluster_id: str
    bootstrap_expect: int
    # Other servers that the sender knows of.
    addresses: tuple[str, ...]
    has_leader: bool = False
    level: int = 1
    release: str = "0.1.0"

    def member(self, *, voter: bool) -> Member:
        return Member(self.id, self.name, self.address, voter)


class Removed(_Message, frozen=True, tag=1):
    """The cluster has committed the removal of the server that gets this."""


class PreVoteRequest(_Message, frozen=True, tag=2):
    attempt: int
    last_term: int
    last_index: int


class PreVote(_Message, frozen=True, tag=3):
    term: int
    attempt: int
    granted: bool


class VoteRequest(_Message, frozen=True, tag=4):
    term: int
    last_term: int
    last_index: int


class Vote(_Message, frozen=True, tag=5):
    term: int
    granted: bool


class Append(_Message, frozen=True, tag=6):
    term: int
    # Counts the leader's fresh starts with this follower. Answers echo it.
    stream: int
    previous_index: int
    previous_term: int
    commit_index: int
    entries: list[Entry]

    def __post_init__(self) -> None:
        for index, entry in enumerate(self.entries, self.previous_index + 1):
            if entry[1] != index or entry[0][:1] not in KINDS:
                raise ValueError(f"entry {index} is out of order or of an unknown kind")


class Accepted(_Message, frozen=True, tag=7):
    """The follower's log matches the leader's up to `index`, and is durable that far."""

    term: int
    stream: int
    index: int


class Rejected(_Message, frozen=True, tag=8):
    term: int
    stream: int
    next_index: int


class Beat(_Message, frozen=True, tag=9):
    term: int
    # Never beyond what this follower has accepted.
    commit_index: int
    # 0 asks for no answer.
    round: int


class Echo(_Message, frozen=True, tag=10):
    term: int
    round: int


class SnapshotHead(msgspec.Struct, frozen=True):
    index: int
    term: int
    roster: Roster


class SnapshotPart(_Message, frozen=True, tag=11):
    term: int
    stream: int
    head: SnapshotHead
    number: int
    # Empty in the last part.
    chunk: bytes
    checksum: int


class PartTaken(_Message, frozen=True, tag=12):
    term: int
    stream: int


class TakeOver(_Message, frozen=True, tag=13):
    term: int


class Ping(_Message, frozen=True, tag=14):
    pass


@since(2, "wall_ns", optional=True)
class Pong(_Message, frozen=True, tag=15):
    wall_ns: int = 0


FromLeader = Append | Beat | SnapshotPart | TakeOver
ToLeader = Accepted | Rejected | Echo | PartTaken
Traffic = FromLeader | ToLeader | PreVoteRequest | PreVote | VoteRequest | Vote
Message = Hello | Removed | Ping | Pong | Traffic

_decoder: "msgspec.msgpack.Decoder[Message]" = msgspec.msgpack.Decoder(Message)
encode = msgspec.msgpack.Encoder().encode
decode = _decoder.decode
