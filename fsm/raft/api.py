"""What the Raft layer asks of a state machine, and what it offers a server."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol, TypeVar

from fsm.records.levels import LEVEL
from fsm.world import Channel

RAFT_ROUTE = "raft"
# Two entries must fit in one frame of a link.
MAX_PAYLOAD_BYTES = 30 << 20

Result_co = TypeVar("Result_co", covariant=True)


class NotLeaderError(Exception):
    """Nothing was written."""


class OutcomeUnknownError(Exception):
    """The entry was proposed and leadership was then lost. It may commit yet."""


class MembershipError(Exception):
    """A change of members or of leader was refused. The message says why."""


class FatalError(Exception):
    """This server must stop. The message names the cause and the way to recover."""


class Loader(Protocol):
    def feed(self, chunk: bytes) -> None:
        """Take the next chunk of a snapshot, in bounded time. The current state is untouched."""

    def finish(self) -> None:
        """Replace the state with what was fed."""


class StateMachine(Protocol[Result_co]):
    @property
    def level(self) -> int:
        """The format level that a server must support to join."""

    def apply(self, term: int, payload: bytes) -> Result_co:
        """Whatever it raises stops this server, as for an entry that a newer release wrote."""

    def snapshot(self) -> Iterator[bytes]:
        """Capture the state now. Each chunk is encoded when asked for, in bounded time."""

    def loader(self) -> Loader: ...


@dataclass(frozen=True)
class Member:
    id: str
    name: str
    address: str
    voter: bool = True


@dataclass(frozen=True)
class Build:
    version: str
    # The highest format level that it supports.
    level: int


@dataclass(frozen=True)
class RaftSettings:
    name: str
    address: str
    bootstrap_expect: int
    join: tuple[str, ...] = ()
    join_interval_s: float = 1.0
    # Scales every Raft timeout, for servers that are far apart.
    multiplier: float = 1.0
    snapshot_threshold: int = 8192
    trailing_logs: int = 2048
    # The highest format level that this server supports.
    level: int = LEVEL


class Raft(Protocol[Result_co]):
    """One server's part in the cluster. `fsm.raft.replica.Replica(world, settings, machine)` is one."""

    @property
    def me(self) -> Member: ...

    @property
    def cluster_id(self) -> str:
        """Of the log, so a restore keeps it and a recovery changes it. Empty until this server has joined."""

    @property
    def members(self) -> tuple[Member, ...]: ...

    @property
    def committed_members(self) -> tuple[Member, ...]:
        """`members` counts a change from the moment it is in this server's log. It may yet be undone."""

    @property
    def leader(self) -> Member | None: ...

    @property
    def term(self) -> int: ...

    @property
    def leading(self) -> bool:
        """This server is the leader and has applied the first entry of its own term."""

    def build_of(self, member_id: str) -> Build | None:
        """None while it is out of reach: it may have been put back to an older release meanwhile."""

    def peer_clocks_ns(self) -> list[int]:
        """What the wall clocks of the other members in reach read now."""

    def compact(self) -> None:
        """Soon leave nothing on this server's disk of the entries that it has applied, but their effect."""

    def watch(self, changed: Callable[[], None]) -> None:
        """Be called, outside the library, whenever the leader, the term or `leading` changes."""

    async def run(self) -> None:
        """Until cancelled. Raises FatalError."""

    async def accept(self, channel: Channel) -> None:
        """Serve an inbound connection on RAFT_ROUTE."""

    async def propose(self, payload: bytes) -> Result_co:
        """Commit and apply, in the order of the calls. Raises NotLeaderError or OutcomeUnknownError."""

    async def confirm(self) -> None:
        """Return once a quorum round that began after this call has shown that this server still leads.

        All that was committed before the call has then been applied here. Raises NotLeaderError.
        """

    async def remove_member(self, member_id: str) -> None:
        """Raises NotLeaderError, OutcomeUnknownError or MembershipError."""

    async def transfer_leadership(self, member_id: str | None) -> None:
        """Hand over, to the best follower if none is named. Raises NotLeaderError or MembershipError."""
