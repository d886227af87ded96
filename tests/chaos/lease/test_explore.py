import pytest

from chaos.lease.bugs import BUGS
from chaos.lease.explore import explore
from chaos.lease.scenarios import SMALL

SCENARIOS = {scenario.name: scenario for scenario in SMALL}
SHOWN_BY = {
    "forgets-its-promise": "three machines, restarts",
    "counts-from-the-ack": "two machines, late messages",
    "changes-two-voters": "a third machine joins",
    "refills-on-silence": "the only machine is purged",
    "votes-after-a-restore": "two machines, restores",
}


@pytest.mark.parametrize("name", SCENARIOS)
def test_no_history_has_two_copies_or_a_token_that_falls(name):
    found = explore(SCENARIOS[name])
    assert (found.violation, found.history) == ("", ())
    assert found.complete and found.takeovers > 100


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_found(bug):
    found = explore(SCENARIOS[SHOWN_BY[bug]], BUGS[bug]())
    assert found.violation.startswith("two copies run") and len(found.history) < 10


def test_a_search_that_is_cut_short_says_so():
    assert not explore(SMALL[0], max_states=100).complete
