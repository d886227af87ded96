"""What siblings and servers tell each other about slots with failover.

A slot goes by the key of its main slot, whichever of its allocations the message is about.
"""

from fsm.lease.messages import Answer, Report, Request
from fsm.records.alloc import SlotKey
from fsm.records.base import Record
from fsm.records.levels import since
from fsm.records.voters import SetNumber, Term, VoterSet


@since(2)
class Holding(Record, frozen=True):
    """A copy that holds the slot, with the facts that choose between two."""

    term: Term
    leaving: bool = False
    running: bool = False
    sound: bool = False
    work: str = ""
    version_index: int = 0
    score: float = 0.0
    # By its node's date. It is only ever subtracted from `Gossip.time_ns`.
    started_ns: int = 0
    # The earlier terms that it has judged and won against, each with the reason.
    beats: tuple[tuple[Term, str], ...] = ()


@since(2)
class Vacancy(Record, frozen=True):
    """The copy that had this epoch has ended for good, and the servers have no successor on its way."""

    epoch: int
    # Completes a sentence about the copy.
    why: str


@since(2)
class Presence(Record, frozen=True):
    """Where one node stands in one slot."""

    slot: SlotKey
    # The highest that it knows of.
    epoch: int = 0
    holding: Holding | None = None
    vacancy: Vacancy | None = None
    # It could take the slot now. The next three say who goes first.
    ready: bool = False
    # The servers have placed it to be the holder.
    appointed: bool = False
    # The epoch that it held last, unless it has heard of another holder since.
    resumes: int = 0
    rank: int = 0

    @property
    def precedence(self) -> tuple[bool, int, int]:
        return self.appointed, self.resumes, -self.rank


@since(2)
class Body(Record, frozen=True, tag_field="t"):
    pass


class Gossip(Body, frozen=True, tag="Gossip"):
    """From a node to a sibling or to `SERVERS`, or back. A sibling or the leader may pass it on."""

    sender: str
    receiver: str
    # The sender's incarnation and a count, since by another way it may overtake an earlier one.
    number: tuple[int, int] = (0, 0)
    time_ns: int = 0
    presences: tuple[Presence, ...] = ()
    releases: tuple[tuple[SlotKey, Term], ...] = ()
    requests: tuple[tuple[SlotKey, Request], ...] = ()
    answers: tuple[tuple[SlotKey, Answer], ...] = ()


class Absent(Body, frozen=True, tag="Absent"):
    """The leader has no link to that node, so nothing more need be sent this way until it speaks."""

    node_id: str


@since(2)
class Standing(Record, frozen=True):
    slot: SlotKey
    members: tuple[str, ...] = ()
    # None where the node has no seat.
    report: Report | None = None


class Standings(Body, frozen=True, tag="Standings"):
    """What a node has on disk: all of it at the start of each session, and then what changes."""

    standings: tuple[Standing, ...] = ()
    whole: bool = False
    # With the whole. After a restore these may be nodes that the servers do not know to wait for.
    siblings: tuple[str, ...] = ()


@since(2)
class Assignment(Record, frozen=True):
    slot: SlotKey
    # The nodes with a copy or a standby. Empty once the receiver has no part in the slot.
    members: tuple[str, ...] = ()
    # Only this gives a node a seat. One that a sibling's request could make might be one that was given up.
    voter_set: VoterSet | None = None
    # The node may forget its seat, if that still has this set.
    dismisses: SetNumber | None = None


class Assignments(Body, frozen=True, tag="Assignments"):
    assignments: tuple[Assignment, ...]


AnyBody = Gossip | Absent | Standings | Assignments
