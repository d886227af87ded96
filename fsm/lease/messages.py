"""What voters, holders and the servers tell each other about one slot."""

from fsm.records.base import SECOND, Record
from fsm.records.levels import since
from fsm.records.voters import Seat, Term, VoterSet


def lease_wait_ns(lease_ns: int) -> int:
    """The lease with its margin: 5% for clocks that run at different rates, and a second for the kill."""
    return lease_ns + lease_ns // 20 + SECOND


@since(2)
class Length(Record, frozen=True, array_like=True):
    # From the sending of a request until the holder's tasks get their kill signal.
    lease_ns: int
    # From its receipt until they are certainly dead: the lease, the `kill_timeout` and the margin.
    wait_ns: int


@since(2)
class Request(Record, frozen=True):
    voter_set: VoterSet
    term: Term
    length: Length
    # On the sender's clock. Only the sender reads it, when an answer brings it back.
    sent_ns: int
    # The term has been won, and its lease had not run out when this was sent.
    renews: bool = False


@since(2)
class Answer(Record, frozen=True):
    request: Request
    granted: bool
    # With a refusal: the voter's seat, which may have a later set or a higher epoch.
    seat: Seat | None = None


@since(2)
class Report(Record, frozen=True):
    """For the servers. From now on the voter grants nothing under an earlier set than its seat's."""

    seat: Seat
    # Until every lease that it has granted is over.
    left_ns: int = 0
