import pytest

from fsm.commands import StopAlloc, StopJob
from fsm.records.observation import Ending, Observation
from tests.support.workbench import Bench, make_job, node_info


@pytest.fixture
def bench():
    bench = Bench()
    bench.join(node_info("n1"))
    return bench


def only_alloc(bench):
    (alloc,) = bench.store.allocs.values()
    return alloc


@pytest.mark.parametrize("hurry", [False, True])
@pytest.mark.parametrize("whole_job", [False, True])
def test_a_later_stop_hurries_an_earlier_one_only_if_its_command_says_so(bench, whole_job, hurry):
    bench.run(make_job("web"))
    bench.report(only_alloc(bench), "started")
    bench.must(StopJob("web"))
    bench.settle()
    first = only_alloc(bench)
    bench.must(StopJob("web", False, True, hurry) if whole_job else StopAlloc(first.id, True, hurry))
    stop = only_alloc(bench).stop
    assert (stop.skip_shutdown_delay, stop.cause) == (hurry, first.stop.cause)


@pytest.mark.parametrize(("received", "ending"), [(False, None), (True, Ending.VANISHED)])
def test_a_copy_with_no_lease_yet_has_vanished_only_if_its_node_once_had_it(bench, received, ending):
    bench.run(make_job("web", {"Disconnect": {"StopOnClientAfter": 30 * 10**9}}))
    bench.observed["n1"] = {only_alloc(bench).id: Observation(received=received)}
    bench.join(node_info("n1"))
    bench.observed["n1"] = {}
    bench.join(node_info("n1"))
    assert only_alloc(bench).observed.ending is ending
