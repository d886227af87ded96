"""One node's vote and claim in one fenced slot: `fsm.lease`, with its disk and its timers. No I/O."""

from fsm.lease.claim import Claim
from fsm.lease.messages import Answer, Length, Request
from fsm.lease.voter import Voter
from fsm.records.base import MILLISECOND
from fsm.records.voters import Seat, Term, VoterSet

# A lease is renewed this many times in its length, so that one lost round costs nothing.
BEATS_PER_WINDOW = 4
_FIRST_RETRY_NS = 250 * MILLISECOND


class Ballot:
    def __init__(self, node_id: str, seat: Seat | None, now_ns: int) -> None:
        self._node_id = node_id
        self.voter = Voter.started(seat, now_ns) if seat else None
        self.claim: Claim | None = None
        # To send. Answers are by the node that asked.
        self.releases: list[Term] = []
        self._answers: dict[str, tuple[Answer, Seat]] = {}
        self._highest_heard = self._asked_ns = self._tries = 0
        self._is_outbid = self._asks_at_once = False

    @property
    def seat(self) -> Seat | None:
        return self.voter.seat if self.voter else None

    def take_seat(self, voter_set: VoterSet, now_ns: int) -> None:
        self.voter = self.voter.learn(voter_set) if self.voter else Voter(Seat(voter_set), now_ns)

    def vote(self, request: Request, now_ns: int) -> None:
        if self.voter:
            self.voter, answer = self.voter.vote(request, now_ns)
            self._answers[request.term.node_id] = answer, self.voter.seat

    def answers(self, saved: Seat | None) -> list[tuple[str, Answer]]:
        """Those that may be sent. A grant waits for the disk, and is dropped if the seat moves on first."""
        due = [(to, each) for to, (each, seat) in self._answers.items() if seat == saved or not each.granted]
        self._answers = {
            to: (each, seat)
            for to, (each, seat) in self._answers.items()
            if each.granted and saved != seat == self.seat
        }
        return due

    def hear_release(self, term: Term, now_ns: int) -> None:
        self.voter = self.voter and self.voter.release(term, now_ns)
        self._asks_at_once = self.claim is not None and not self.claim.has_won

    def hear_answer(self, voter: str, answer: Answer, now_ns: int) -> None:
        if self.voter and answer.seat:
            self.voter = self.voter.learn(answer.seat.voter_set)
            self._highest_heard = max(self._highest_heard, answer.seat.epoch)
        if self.claim:
            self._is_outbid |= self.claim.is_outbid(answer)
            self.claim = self.claim.take(voter, answer, now_ns)

    def stand(self, length: Length, known_epoch: int, now_ns: int) -> None:
        """Once its own promise allows. One that has been outbid stands again when its retry is due."""
        is_restanding = self._is_outbid and self.claim is not None and not self.claim.has_won
        if is_restanding and now_ns >= self.next_request_ns(now_ns):
            self.give_up(now_ns)
        if self.claim is None and self.voter and self.voter.lets_stand(self._node_id, now_ns):
            epoch = max(self.voter.highest_epoch, self._highest_heard, known_epoch) + 1
            self.claim = Claim(Term(epoch, self._node_id), self.voter.seat.voter_set, length)
            self._is_outbid, self._asks_at_once = False, True
            self._tries *= is_restanding

    def resume(self, term: Term, length: Length, deadline_ns: int) -> None:
        """For a new agent, whose supervisor has kept the copy and its deadline."""
        if self.voter:
            self.claim = Claim(term, self.voter.seat.voter_set, length, deadline_ns=deadline_ns)
            self._asks_at_once = True

    def give_up(self, now_ns: int) -> None:
        """Only once no process of the term is left."""
        if self.claim:
            self.voter = self.voter and self.voter.release(self.claim.term, now_ns)
            self.releases.append(self.claim.term)
        self.claim = None

    def is_short(self, now_ns: int) -> bool:
        """A round has gone by with no majority."""
        if (claim := self.claim) is None or claim.deadline_ns is None:
            return self._tries > 1
        return claim.deadline_ns - now_ns < claim.length.lease_ns * 0.6

    def next_request_ns(self, now_ns: int) -> int:
        """Apart from the site's regular beat."""
        assert self.claim
        lease_ns = self.claim.length.lease_ns
        if self.claim.deadline_ns is None:
            return self._asked_ns + min(_FIRST_RETRY_NS << min(self._tries // 8, 8), lease_ns // 2)
        return max(self.claim.deadline_ns - int(lease_ns * 0.6) + 1, self._asked_ns + lease_ns // 10)

    def request(self, length: Length, saved: Seat | None, now_ns: int, *, is_beat: bool) -> Request | None:
        """The one that is due, once this node's own vote for it is on disk."""
        if self.claim is None or self.voter is None or self.claim.is_over(now_ns):
            return None
        before = self.claim
        self.claim = claim = before.asking(self.voter.seat.voter_set, length)
        self._asks_at_once |= claim is not before
        if not (self._asks_at_once or (is_beat and claim.has_won) or now_ns >= self.next_request_ns(now_ns)):
            return None
        self.voter, own = self.voter.vote(claim.request(now_ns), now_ns)
        self._asked_ns, self._asks_at_once = now_ns, own.granted and self.voter.seat != saved
        self._is_outbid |= claim.is_outbid(own)
        if not own.granted or self._asks_at_once:
            return None
        self._tries += 1
        self.claim = claim.take(self._node_id, own, now_ns)
        return own.request
