"""What the voters of a slot with fenced failover store. `fsm.lease` has the rules."""

from collections.abc import Collection

from fsm.records.base import Record
from fsm.records.levels import since

# The voter that all the servers are together. Every other voter goes by its node's id.
SERVERS = "(servers)"


def is_majority(voters: Collection[str], among: Collection[str]) -> bool:
    return 2 * sum(voter in among for voter in voters) > len(voters)


@since(2)
class SetNumber(Record, frozen=True, order=True, array_like=True):
    """Orders the voter sets of one slot."""

    # The epoch at which the servers, or a person's takeover, made the first of this line of sets.
    founded: int = 0
    # The cluster's, so that a set made after a restore is later than any that the restore lost.
    generation: int = 0
    step: int = 0


@since(2)
class VoterSet(Record, frozen=True):
    number: SetNumber
    # Empty while the slot is being given up. Then nothing is a majority.
    voters: tuple[str, ...]
    # During a change, the voters from before it. A lease then needs a majority of each.
    outgoing: tuple[str, ...] = ()
    # Every epoch that is won under this set is higher.
    floor: int = 0

    @property
    def everyone(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.voters + self.outgoing))

    def has_majority(self, among: Collection[str]) -> bool:
        return is_majority(self.voters, among) and (not self.outgoing or is_majority(self.outgoing, among))

    def can_go_on(self, among: Collection[str]) -> bool:
        """Whether those are enough to grant a lease or, while the slot is being given up, to finish that."""
        return self.has_majority(among) if self.voters else is_majority(self.outgoing, among)


@since(2)
class Term(Record, frozen=True, order=True, array_like=True):
    """One node's attempt to hold the slot. If it wins, the epoch is its fencing token."""

    epoch: int
    node_id: str


@since(2)
class Seat(Record, frozen=True):
    """All that a voter has on disk. It outlives the allocations of successive job versions."""

    voter_set: VoterSet
    # The highest that it has voted for.
    epoch: int = 0
    # Its latest promise, and the longest that this had to be kept after a request.
    promised: Term | None = None
    wait_ns: int = 0
    # The set under which it was last asked for that promise.
    promised_under: SetNumber | None = None
