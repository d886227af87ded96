"""The servers' part in one slot's lease: they found its voter set, change it, end it, and may have a vote.

A change takes two steps. First comes a joint set, which needs a majority of the old voters and one of the
new. It becomes the new set once a majority of the old voters have reported it, and all that they had granted
by then is over. So any two sets under which leases can be live have a voter in each pair of majorities.
"""

from collections.abc import Collection
from typing import NamedTuple

from msgspec.structs import replace

from fsm.lease.messages import Answer, Report, Request
from fsm.lease.voter import Voter
from fsm.records.base import Record
from fsm.records.voters import SERVERS, Seat, SetNumber, Term, VoterSet, is_majority


def voters_for(node_ids: Collection[str]) -> tuple[str, ...]:
    """The servers break ties."""
    breaks_ties = bool(node_ids) and len(node_ids) % 2 == 0
    return (*sorted(node_ids), *((SERVERS,) if breaks_ties else ()))


class Adoption(NamedTuple):
    """An outgoing voter's word that it has the joint set."""

    voter: str
    epoch: int
    # When all that it granted under earlier sets is over.
    clear_ns: int


class Registrar(Record, frozen=True):
    # The servers' own seat, which they keep even where they have no vote. None while the slot has no set.
    voter: Voter | None = None
    # After a restore, until every node of the site has reported. They then only listen.
    recovering: bool = False
    # Sorted. A new leader collects them again.
    adoptions: tuple[Adoption, ...] = ()

    @property
    def voter_set(self) -> VoterSet | None:
        return self.voter.seat.voter_set if self.voter else None

    def vote(self, request: Request, now_ns: int) -> tuple["Registrar", Answer | None]:
        if self.voter is None or self.recovering:
            return self, None
        own = self.voter.seat.voter_set
        if SERVERS not in own.everyone or request.voter_set.number > own.number:
            return self, None
        voter, answer = self.voter.vote(request, now_ns)
        return replace(self, voter=voter), answer

    def release(self, term: Term, now_ns: int) -> "Registrar":
        if self.voter is None or self.recovering:
            return self
        return replace(self, voter=self.voter.release(term, now_ns))

    def hear(self, voter: str, report: Report, now_ns: int) -> "Registrar":
        if self.recovering:
            return self._assume_the_worst(report.seat, now_ns)
        if self.voter is None:
            return self
        # A later set than the servers' own comes of a takeover.
        registrar = self._with_set(report.seat.voter_set)
        joint = report.seat.voter_set
        is_news = all(adoption.voter != voter for adoption in registrar.adoptions)
        if not (is_news and joint == registrar.voter_set and voter in joint.outgoing):
            return registrar
        adoption = Adoption(voter, report.seat.epoch, now_ns + report.left_ns)
        return replace(registrar, adoptions=tuple(sorted((*registrar.adoptions, adoption))))

    def recovered(self, generation: int, floor: int) -> "Registrar":
        """Only once every node of the site has been heard. `floor` is above what any has forgotten."""
        if self.voter is None:
            return Registrar()
        old = self.voter.seat.voter_set
        floor = max(floor, self.voter.highest_epoch)
        renumbered = replace(old, number=_next_number(old, generation), floor=floor)
        return Registrar(self.voter.learn(renumbered))

    def advance(self, wanted: tuple[str, ...], generation: int, floor: int, now_ns: int) -> "Registrar":
        """One step toward the `wanted` voters, if one is safe. `floor` is above all of any earlier set."""
        if self.recovering:
            return self
        if self.voter is None:
            founded = VoterSet(SetNumber(floor, generation), wanted, floor=floor)
            return Registrar(Voter(Seat(founded), now_ns)) if wanted else self
        old = self.voter.seat.voter_set
        number = _next_number(old, generation)
        if not old.outgoing:
            changes = old.voters and wanted != old.voters
            return self._with_set(VoterSet(number, wanted, old.voters, old.floor)) if changes else self
        if wanted and not old.voters:
            # A new copy may already have won under the set that was to end. None has granted a lease since.
            return self._with_set(VoterSet(number, old.outgoing, floor=old.floor))
        registrar = self.hear(SERVERS, self.voter.report(now_ns), now_ns)
        clear = {each.voter: each.epoch for each in registrar.adoptions if each.clear_ns <= now_ns}
        if not is_majority(old.outgoing, clear):
            return registrar
        return self._with_set(VoterSet(number, old.voters, floor=max(old.floor, *clear.values())))

    @property
    def is_given_up(self) -> bool:
        """No lease is live, and none can be granted. Its `floor` is the highest epoch that was ever won."""
        return self.voter is not None and not self.voter.seat.voter_set.everyone

    def lets_forget(self, node_id: str) -> bool:
        """Whether no set under which a lease can be live has that node as a voter."""
        return not self.recovering and (self.voter_set is None or node_id not in self.voter_set.everyone)

    def next_step_ns(self, now_ns: int) -> int | None:
        return min((each.clear_ns for each in self.adoptions if each.clear_ns > now_ns), default=None)

    def _with_set(self, voter_set: VoterSet) -> "Registrar":
        assert self.voter
        voter = self.voter.learn(voter_set)
        return self if voter is self.voter else Registrar(voter)

    def _assume_the_worst(self, heard: Seat, now_ns: int) -> "Registrar":
        """The lost history may have voted for any term that a node has, since each votes for itself first."""
        voter = self.voter.learn(heard.voter_set) if self.voter else Voter(heard, now_ns)
        own = voter.seat
        seat = Seat(own.voter_set, max(own.epoch, heard.epoch), None, max(own.wait_ns, heard.wait_ns))
        return replace(self, voter=Voter.started(seat, now_ns))


def _next_number(voter_set: VoterSet, generation: int) -> SetNumber:
    number = voter_set.number
    return SetNumber(number.founded, max(generation, number.generation), number.step + 1)
