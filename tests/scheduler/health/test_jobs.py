import pytest

from fsm import commands
from scheduler.health.jobs import job_health
from scheduler.steps import finish
from tests.support.partitions import FENCED
from tests.support.shops import BAD, Shops, till
from tests.support.workbench import Bench, make_job, node_info

NO_RETRY = {"ReschedulePolicy": {"Attempts": 0, "Unlimited": False}}


def health(bench, job_id="web"):
    return finish(job_health(bench.store, bench.store.current(job_id)))


def verdict(bench, job_id="web"):
    return health(bench, job_id).status, health(bench, job_id).summary


def running(count, group=(), slots=1, **job):
    bench = Bench()
    for number in range(count):
        bench.join(node_info(f"n{number}", slots))
    bench.run(make_job("web", {"Count": count, **dict(group)}, **job))
    allocs = sorted(bench.store.allocs.values(), key=lambda alloc: alloc.slot)
    for alloc in allocs:
        bench.report(alloc, "healthy")
    bench.settle()
    return bench, allocs


def end(bench, alloc, how):
    bench.report(alloc, how)
    bench.settle()


def test_a_service_is_degraded_and_then_failed_as_its_copies_fail_for_good():
    bench, (one, other) = running(2, NO_RETRY)
    assert verdict(bench) == ("healthy", "2 of 2 running")
    end(bench, one, "failed")
    assert verdict(bench) == ("degraded", "1 of 2 running, 1 failed")
    end(bench, other, "failed")
    bench.collect()
    assert verdict(bench) == ("failed", "0 of 2 running, 2 failed")
    bench.must(commands.StopJob("web"))
    assert verdict(bench) == ("stopped", "")


def test_a_failure_that_has_been_replaced_no_longer_counts():
    bench, (alloc,) = running(1)
    end(bench, alloc, "failed")
    bench.wait("1m")
    end(bench, bench.store.allocs[bench.store.allocs[alloc.id].next_id], "healthy")
    assert verdict(bench) == ("healthy", "1 of 1 running")


@pytest.mark.parametrize("kind", ["batch", "sysbatch"])
@pytest.mark.parametrize(
    ("how", "expected"),
    [("finished", ("complete", "2 of 2 complete")), ("failed", ("failed", "1 of 2 complete, 1 failed"))],
)
def test_failed_batch_work_does_not_look_finished(kind, how, expected):
    bench, (one, other) = running(2, NO_RETRY if kind == "batch" else {"Count": 1}, Type=kind)
    end(bench, one, "finished")
    end(bench, other, how)
    assert verdict(bench) == expected


def test_a_fenced_copy_that_is_cut_off_still_counts():
    bench, allocs = running(3, {"Disconnect": FENCED})
    bench.silence(allocs[0].node_id)
    bench.settle()
    assert verdict(bench) == ("degraded", "2 of 3 running, 1 out of reach")
    bench.wait("2m")
    assert verdict(bench) == ("degraded", "2 of 3 running, 1 fenced")


def test_copies_with_no_room_are_counted_once():
    bench, allocs = running(2)
    bench.must(commands.ScaleJob("web", "g", 3))
    bench.settle()
    assert verdict(bench) == ("degraded", "2 of 3 running, 1 with nowhere to run")
    bench.silence(allocs[0].node_id)
    bench.settle()
    assert verdict(bench) == ("degraded", "1 of 3 running, 1 out of reach, 1 with nowhere to run")


def test_a_dark_site_is_routine_and_a_standby_is_no_copy():
    shops = Shops("a b", nodes=2)
    shops.deploy(till(group={"Disconnect": {"Failover": "site"}}))
    shops.go_dark("a")
    assert verdict(shops, "till") == ("healthy", "1 of 2 running, 1 in dark sites")
    shops.go_dark("b")
    assert verdict(shops, "till") == ("unknown", "0 of 2 running, 2 in dark sites")


def test_a_site_with_no_room_counts():
    shops = Shops("a")
    shops.open("b", slots=0)
    shops.deploy(till())
    assert verdict(shops, "till") == ("degraded", "1 of 2 running, 1 with nowhere to run")


def test_a_revert_says_so():
    shops = Shops("a b")
    for release in ("1", BAD):
        shops.deploy(till(release, update={"AutoRevert": True}))
    shops.pass_time("20m")
    assert health(shops, "till").notes == [
        "Version 2 is a revert to version 0, after the deployment of version 1 failed."
    ]
    assert verdict(shops, "till") == ("healthy", "2 of 2 running")


def test_a_failed_deployment_says_which_version_runs():
    update = {"Update": {"Canary": 1}}
    bench, _ = running(2, update, slots=2)
    bench.run(make_job("web", {"Count": 2, **update}, {"Env": {"NEW": "1"}}))
    assert (health(bench).status, health(bench).versions) == ("deploying", {0: 2, 1: 1})
    bench.must(commands.FailDeployment(bench.store.latest_deployment("web").id))
    bench.settle()
    assert (health(bench).status, health(bench).versions) == ("degraded", {0: 2})
    assert health(bench).notes[0].startswith("The deployment of version 1 failed")


def test_a_periodic_job_is_as_well_as_its_last_launch():
    bench = Bench()
    bench.join(node_info("n1"))
    bench.run(make_job("web", NO_RETRY, Type="batch", Periodic={"Specs": ["@yearly"]}))
    for how, expected in (("failed", "failed"), ("finished", "scheduled")):
        bench.wait("2s")
        bench.must(commands.LaunchPeriodic("web", bench.store.current("web").index))
        bench.settle()
        end(bench, next(alloc for alloc in bench.store.allocs.values() if alloc.wanted), how)
        assert health(bench).status == expected
