import pytest

from fsm import commands
from scheduler.health.sites import SiteStatus, site_problems, site_reach
from tests.support.shops import Shops, till
from tests.support.workbench import Bench, make_job, node_info


@pytest.fixture
def bench():
    bench = Bench()
    for name in ("a1", "a2"):
        bench.join(node_info(name, site="a"))
    bench.run(make_job("till", Type="system"))
    for alloc in list(bench.store.allocs.values()):
        bench.report(alloc, "healthy")
    return bench


def problems(bench):
    return [problem.text for problem in site_problems(bench.store, "a")]


def test_one_silent_node_needs_a_person_and_a_dark_site_does_not(bench):
    assert (site_reach(bench.store, "a").status, problems(bench)) == (SiteStatus.READY, [])
    bench.silence("a1")
    assert site_reach(bench.store, "a").status is SiteStatus.DEGRADED
    assert problems(bench) == ["a1 is silent, although its site is in reach"]
    bench.silence("a2")
    assert site_reach(bench.store, "a") == (SiteStatus.DARK, bench.store.nodes["a2"].last_heard_ns)
    assert problems(bench) == []


@pytest.mark.parametrize(
    ("what", "said"), [("failed", "has failed"), ("stopped-locally", "was stopped on its node")]
)
def test_a_copy_that_is_down_needs_a_person_until_its_job_is_stopped(bench, what, said):
    bench.report(bench.store.allocs_by_node.sorted("a1")[0], what)
    assert problems(bench) == [f"till.g[0] on a1 {said}"]
    bench.must(commands.StopJob("till"))
    assert problems(bench) == []


def test_a_site_that_is_only_described_is_empty_and_goes_with_its_description(bench):
    bench.must(commands.ChangeSite("b", {"region": "north"}))
    bench.must(commands.ChangeSite("b", time_zone="Europe/Oslo"))
    assert (bench.store.site("b").meta, site_reach(bench.store, "b").status) == ({"region": "north"}, "empty")
    bench.must(commands.ChangeSite("b", {"region": None}, "UTC"))
    assert "b" not in bench.store.sites


def test_a_site_with_no_room_for_its_copy_needs_a_person_until_it_has_some():
    shops = Shops("b")
    shops.open("a", slots=0)
    shops.deploy(till())
    assert (problems(shops), list(site_problems(shops.store, "b"))) == (["till.g has no node with room"], [])
    shops.join(node_info("a.2", site="a"))
    shops.work()
    assert problems(shops) == []
