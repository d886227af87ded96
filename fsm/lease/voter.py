"""A voter promises the slot to one term at a time."""

from msgspec.structs import replace

from fsm.lease.messages import Answer, Report, Request
from fsm.records.base import Record
from fsm.records.voters import Seat, SetNumber, Term, VoterSet

# More epochs than the missing voters can have handed out.
TAKEOVER_MARGIN = 2**20


class Voter(Record, frozen=True):
    seat: Seat
    # When its promise ends. A renewal changes only this, so it needs no disk.
    until_ns: int
    # The promised term is over, and a late request must not revive it.
    released: bool = False

    @classmethod
    def started(cls, seat: Seat, now_ns: int) -> "Voter":
        """It cannot know when it last renewed its promise, so it takes that to be now."""
        return cls(seat, now_ns + seat.wait_ns)

    @property
    def highest_epoch(self) -> int:
        return max(self.seat.epoch, self.seat.voter_set.floor)

    def is_free(self, now_ns: int) -> bool:
        return self.until_ns <= now_ns

    def lets_stand(self, node_id: str, now_ns: int) -> bool:
        """Of a node's own seat."""
        return self.is_free(now_ns) and node_id in self.seat.voter_set.everyone

    def learn(self, voter_set: VoterSet) -> "Voter":
        """Its promise holds under the new set too."""
        if voter_set.number <= self.seat.voter_set.number:
            return self
        return replace(self, seat=replace(self.seat, voter_set=voter_set))

    def vote(self, request: Request, now_ns: int) -> tuple["Voter", Answer]:
        voter = self.learn(request.voter_set)
        seat, wait_ns = voter.seat, request.length.wait_ns
        if not voter._may_grant(request, now_ns):
            return voter, Answer(request, False, seat)
        # The holder may still be on an earlier, longer lease.
        longest_ns = max(wait_ns, seat.wait_ns) if request.term == seat.promised else wait_ns
        seat = Seat(
            seat.voter_set,
            max(seat.epoch, request.term.epoch),
            request.term,
            longest_ns,
            seat.voter_set.number,
        )
        return Voter(seat, max(voter.until_ns, now_ns + wait_ns)), Answer(request, True)

    def release(self, term: Term, now_ns: int) -> "Voter":
        return Voter(self.seat, min(self.until_ns, now_ns), True) if term == self.seat.promised else self

    def report(self, now_ns: int) -> Report:
        return Report(self.seat, max(0, self.until_ns - now_ns))

    def take_over(self, node_id: str, floor: int = 0) -> "Voter":
        """Founds a set of one. Only a person's word that the other machines are off makes this safe."""
        floor = max(floor, self.highest_epoch + TAKEOVER_MARGIN)
        return self.learn(VoterSet(SetNumber(floor), (node_id,), floor=floor))

    def _may_grant(self, request: Request, now_ns: int) -> bool:
        seat, epoch = self.seat, request.term.epoch
        is_promised = request.term == seat.promised
        if request.voter_set != seat.voter_set or (
            self.released if is_promised else not self.is_free(now_ns)
        ):
            return False
        if request.renews:
            # A renewal counts only while the lease is unbroken, and then no other term can have won. So the
            # epoch of a candidate that failed must not cost a working holder this vote.
            return True
        if request.term.node_id not in seat.voter_set.everyone:
            return False
        # A candidate may ask again. But a node that is voted out forgets its seat, and once it is back, under
        # a later set, it might stand with a term that it has won before.
        asks_again = is_promised and epoch == seat.epoch and seat.promised_under == seat.voter_set.number
        return epoch > seat.voter_set.floor and (epoch > seat.epoch or asks_again)
