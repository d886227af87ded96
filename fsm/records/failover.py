"""What the servers store for fenced failover. It outlives purges and collection: silence proves nothing."""

from fsm.records.alloc import SlotKey
from fsm.records.base import Record
from fsm.records.levels import since
from fsm.records.voters import Seat


@since(2)
class ServerSeat(Record, frozen=True):
    """A slot's voter set, and the servers' own promise."""

    slot: SlotKey
    seat: Seat
    modify_index: int = 0


@since(2)
class SiteRecovery(Record, frozen=True):
    """After a restore, the servers neither vote nor found a voter set in a site until its nodes report."""

    site: str
    # The cluster's, when they last all had.
    generation: int = 0
    # Until then: nodes to wait for even if they are purged, and those that a person has vouched for.
    awaited: tuple[str, ...] = ()
    excused: tuple[str, ...] = ()
    # Also until then: the nodes that have told of their seats, and the slots known to have had voters.
    heard: tuple[str, ...] = ()
    fenced: tuple[SlotKey, ...] = ()
