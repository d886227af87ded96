"""A node's claim to a slot: first as a candidate, and once a majority has voted for it, as the holder."""

from msgspec.structs import replace

from fsm.lease.messages import Answer, Length, Request
from fsm.records.base import Record
from fsm.records.voters import Term, VoterSet


class Claim(Record, frozen=True):
    term: Term
    # What it asks for. Votes count only if they were given for just this set and this length.
    voter_set: VoterSet
    length: Length
    # Sorted. For each voter, the end of the latest lease that it has granted.
    grants: tuple[tuple[str, int], ...] = ()
    # None until it has won. Once this has passed, the term is over for good.
    deadline_ns: int | None = None

    @property
    def has_won(self) -> bool:
        return self.deadline_ns is not None

    def is_over(self, now_ns: int) -> bool:
        return self.deadline_ns is not None and self.deadline_ns <= now_ns

    def asking(self, voter_set: VoterSet, length: Length) -> "Claim":
        """The lease that it has runs on."""
        if (voter_set, length) == (self.voter_set, self.length):
            return self
        return replace(self, voter_set=voter_set, length=length, grants=())

    def request(self, now_ns: int) -> Request:
        return Request(self.voter_set, self.term, self.length, now_ns, self.has_won)

    def take(self, voter: str, answer: Answer, now_ns: int) -> "Claim":
        request = answer.request
        fits = (request.term, request.voter_set, request.length) == (self.term, self.voter_set, self.length)
        if not (answer.granted and fits) or self.is_over(now_ns):
            return self
        # The voter's promise began no earlier than the request was sent, however late its answer is.
        until_ns, grants = request.sent_ns + self.length.lease_ns, dict(self.grants)
        if until_ns <= max(now_ns, grants.get(voter, now_ns)):
            return self
        claim = replace(self, grants=tuple(sorted({**grants, voter: until_ns}.items())))
        granted_ns = claim.granted_until_ns()
        return claim if granted_ns is None or granted_ns <= now_ns else replace(claim, deadline_ns=granted_ns)

    def voters_until(self, until_ns: int) -> list[str]:
        """Those whose grants last at least that long."""
        return [voter for voter, granted_ns in self.grants if granted_ns >= until_ns]

    def granted_until_ns(self) -> int | None:
        """By a majority, for what it now asks."""
        ends_ns = sorted((until_ns for _, until_ns in self.grants), reverse=True)
        return next((ns for ns in ends_ns if self.voter_set.has_majority(self.voters_until(ns))), None)

    def is_outbid(self, answer: Answer) -> bool:
        """Whether that voter will never let this term win, so that the node should stand again, higher."""
        if self.has_won or answer.request.term != self.term or (seat := answer.seat) is None:
            return False
        return self.term.epoch <= max(seat.epoch, seat.voter_set.floor)
