"""Who makes way for whom."""

import pytest

from fsm.commands import ConfigureScheduler, StopJob
from fsm.records.base import SECOND
from fsm.records.cluster import SchedulerSettings
from tests.support.workbench import SLOT, Bench, make_job, node_info

SERVICES_TOO = ConfigureScheduler(SchedulerSettings(("system", "service")))


def full(*jobs, nodes=1, slots=1, level=2):
    bench = Bench(level=level)
    for number in range(nodes):
        bench.join(node_info(f"n{number}", slots))
    for job in jobs:
        bench.run(job)
    prove(bench)
    return bench


def prove(bench):
    for alloc in [each for each in bench.store.allocs.values() if each.wanted]:
        bench.report(alloc, "healthy")
    bench.settle()


def wanted(bench):
    return sorted(alloc.job_id for alloc in bench.store.allocs.values() if alloc.wanted)


def test_a_system_job_takes_the_room_and_the_victim_returns_when_there_is_some():
    bench = full(make_job("filler", Priority=10))
    (victim,) = bench.store.allocs.values()
    bench.run(make_job("urgent", Type="system", Priority=90))
    assert wanted(bench) == ["urgent"]
    (urgent,) = bench.store.allocs_by_job["urgent"].values()
    assert "made way for urgent.g[0]" in bench.store.stories[victim.id].decisions[-1].text
    assert "in the room of filler.g[0]" in bench.store.stories[urgent.id].decisions[0].text
    bench.must(StopJob("urgent"))
    bench.settle()
    assert wanted(bench) == ["filler"]
    bench.check_replays()


@pytest.mark.parametrize(
    ("filler", "urgent", "level"),
    [
        ({"Priority": 81}, {"Type": "system"}, 2),
        ({}, {"Type": "service"}, 2),
        ({"group": {"EphemeralDisk": {"Sticky": True}}}, {"Type": "system"}, 2),
        ({}, {"Type": "system", "task": {"Resources": {"CPU": 2 * SLOT}}}, 2),
        ({}, {"Type": "system"}, 1),
    ],
)
def test_nothing_makes_way_in_vain_or_against_the_rules(filler, urgent, level):
    bench = full(make_job("filler", **{"Priority": 10} | filler), level=level)
    bench.run(make_job("urgent", Priority=90, **urgent))
    assert wanted(bench) == ["filler"]


def test_only_the_lowest_and_no_more_than_it_needs():
    bench = full(
        *(make_job(f"p{priority}", Priority=priority) for priority in (30, 10, 20, 40)), nodes=2, slots=2
    )
    bench.must(SERVICES_TOO)
    bench.run(make_job("urgent", Priority=90))
    assert wanted(bench) == ["p20", "p30", "p40", "urgent"]


def test_a_service_loses_its_copies_no_faster_than_it_regains_them():
    bench = full(make_job("filler", {"Count": 3}, Priority=10), nodes=3)
    bench.join(node_info("spare", 3, datacenter="other"))
    bench.run(make_job("urgent", Type="system", Priority=90, Datacenters=["dc1"]))
    for taken in (1, 2, 3):
        assert wanted(bench) == ["filler"] * 3 + ["urgent"] * taken
        prove(bench)


def test_a_fenced_victim_is_not_succeeded_before_it_has_ended():
    bench = full(make_job("filler", {"Disconnect": {"StopOnClientAfter": 60 * SECOND}}, Priority=10))
    (victim,) = bench.store.allocs.values()
    bench.join(node_info("spare", 1, datacenter="other"))
    bench.run(make_job("urgent", Type="system", Priority=90, Datacenters=["dc1"]))
    assert wanted(bench) == ["urgent"]
    bench.report(victim, "stopped")
    bench.settle()
    assert wanted(bench) == ["filler", "urgent"]
