"""What the explorer's small bounds do not reach, and what is about staying up."""

from fsm.lease.messages import Length, Request
from fsm.lease.voter import Voter
from fsm.records.voters import Seat, SetNumber, Term, VoterSet

SET = VoterSet(SetNumber(), ("a", "b", "c"))


def granted(voter, term, now_ns=0, *, renews=False):
    return voter.vote(Request(SET, term, Length(1, 2), now_ns, renews), now_ns)[1].granted


def test_only_a_voter_may_stand():
    assert [granted(Voter(Seat(SET), 0), Term(1, node_id)) for node_id in "ad"] == [True, False]


def test_a_candidate_that_failed_does_not_cost_the_holder_a_vote():
    voter = Voter(Seat(SET, 9, Term(9, "b"), 2), 2).release(Term(9, "b"), 0)
    assert granted(voter, Term(1, "a"), renews=True)
    assert not granted(voter, Term(2, "a")) and not granted(voter, Term(9, "b"))
