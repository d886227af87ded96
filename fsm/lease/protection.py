"""Whether a slot with failover would survive the loss of one more machine."""

from collections.abc import Collection

from fsm.records.alloc import SlotKey
from fsm.records.base import Record
from fsm.records.levels import since
from fsm.records.voters import SERVERS, VoterSet


@since(2)
class SlotStatus(Record, frozen=True):
    """Nodes go by their ids."""

    slot: SlotKey
    fenced: bool
    # Empty where no copy has lately been heard of. A tolerant slot can briefly have several.
    holders: tuple[str, ...]
    token: int
    members: tuple[str, ...]
    # Those that could take over now, best first.
    ready_standbys: tuple[str, ...]
    voters: tuple[str, ...]
    # The members and voters that whoever made this can hear, itself included.
    in_reach: tuple[str, ...]
    # Why the loss of one more machine would not be survived, or "".
    unprotected: str


def why_unprotected(
    holder: str, ready_standbys: Collection[str], voter_set: VoterSet | None, in_reach: Collection[str]
) -> str:
    """Empty if it would. `voter_set` is None for tolerant failover. `in_reach` may have `SERVERS`."""
    if voter_set and not voter_set.has_majority(in_reach):
        return "no majority of its voters is in reach"
    if not holder:
        return "no copy holds it"
    if not any(standby in in_reach for standby in ready_standbys):
        return "no standby is ready and in reach"
    for lost in (voter for voter in in_reach if voter != SERVERS):
        if voter_set and not voter_set.has_majority([voter for voter in in_reach if voter != lost]):
            return "the loss of one more machine would leave its voters with no majority"
    return ""
