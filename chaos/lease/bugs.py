"""Bugs to plant, which show that the explorer can find what it looks for."""

from msgspec.structs import replace

from chaos.lease.steps import Rules
from chaos.lease.world import NOW
from fsm.lease.claim import Claim
from fsm.lease.messages import Answer, Request
from fsm.lease.registrar import Registrar
from fsm.lease.voter import Voter
from fsm.records.voters import Seat


class ForgetsItsPromise(Rules):
    """A voter that has restarted takes itself to be free."""

    def started(self, seat: Seat) -> Voter:
        return Voter(seat, NOW)


class CountsFromTheAck(Rules):
    """A lease runs from the answer's arrival."""

    def take(self, claim: Claim, voter: str, answer: Answer) -> Claim:
        return super().take(claim, voter, replace(answer, request=replace(answer.request, sent_ns=NOW)))


class ChangesTwoVotersAtOnce(Rules):
    """The new voters take the place of the old with no joint set between."""

    def advance(self, servers: Registrar, wanted: tuple[str, ...], generation: int, floor: int) -> Registrar:
        after = super().advance(servers, wanted, generation, floor)
        if after.voter is None:
            return after
        seat = replace(after.voter.seat, voter_set=replace(after.voter.seat.voter_set, outgoing=()))
        return replace(after, voter=replace(after.voter, seat=seat))


class RefillsOnSilence(Rules):
    """Servers that have heard nothing of the old voters found a new set."""

    def advance(self, servers: Registrar, wanted: tuple[str, ...], generation: int, floor: int) -> Registrar:
        if (old := servers.voter_set) and old.outgoing and not servers.adoptions:
            servers, floor = Registrar(), old.floor + 100
        return super().advance(servers, wanted, generation, floor)


class VotesAfterARestore(Rules):
    """The servers vote on what the snapshot says."""

    def servers_vote(self, servers: Registrar, request: Request) -> tuple[Registrar, Answer | None]:
        voted, answer = super().servers_vote(replace(servers, recovering=False), request)
        return replace(voted, recovering=servers.recovering), answer


BUGS: dict[str, type[Rules]] = {
    "forgets-its-promise": ForgetsItsPromise,
    "counts-from-the-ack": CountsFromTheAck,
    "changes-two-voters": ChangesTwoVotersAtOnce,
    "refills-on-silence": RefillsOnSilence,
    "votes-after-a-restore": VotesAfterARestore,
}
