"""The leader's scheduling loop, on the workbench's state and under virtual time."""

import asyncio
from collections import Counter
from types import SimpleNamespace
from unittest import mock

from msgspec.structs import replace

from fsm.commands import DrainNode, RegisterJob, StopJob
from fsm.records.base import SECOND
from fsm.records.node import DrainSpec
from rpc.server.leader.scheduling import Scheduling
from rpc.server.turns import STEPS_PER_TURN
from scheduler.planning.planner import JobPlanner
from scheduler.reconciler import group
from tests.rpc.server.harness import simulated, until
from tests.support.workbench import SLOT, Bench, make_job, node_info


def start_scheduling(bench, loop):
    async def write(command, term):
        return bench.apply(command)

    world = SimpleNamespace(random=bench.rng, clock=SimpleNamespace(monotonic=loop.time))
    log = SimpleNamespace(
        store=bench.store, write=write, now_ns=lambda: bench.now_ns, counters=Counter(), world=world
    )
    scheduling = Scheduling(log, 1)
    bench.machine.watch(scheduling.changed)
    return asyncio.create_task(scheduling.run()), log.counters


@simulated
async def test_many_blocked_jobs_are_not_retried_for_every_node_that_joins(servers):
    bench, jobs = Bench(), 50
    for number in range(200):
        bench.join(node_info(f"small{number}", slots=1))
    for number in range(jobs):
        bench.must(RegisterJob(make_job(f"job{number}", task={"Resources": {"CPU": 200, "MemoryMB": 200}})))
    running, counters = start_scheduling(bench, servers.loop)

    for number in range(20):
        await asyncio.sleep(0.1)
        bench.join(node_info(f"late{number}", slots=1))
    assert counters["plans_committed"] <= 7 * jobs

    bench.join(node_info("large", slots=2 * jobs))
    await until(lambda: len(bench.store.allocs) == jobs, within_s=1)
    running.cancel()


def sized_job(name, slots, **fields):
    task = {"Resources": {"CPU": slots * SLOT, "MemoryMB": slots * SLOT}}
    return RegisterJob(make_job(name, task=task, **fields))


def crowded_bench(blocked_jobs):
    bench = Bench()
    for number in range(200):
        bench.join(node_info(f"small{number}", slots=1))
    for number in range(blocked_jobs):
        bench.must(sized_job(f"huge{number}", slots=3))
    return bench


@simulated
async def test_room_that_appears_between_retries_goes_to_the_higher_priority(servers):
    bench = crowded_bench(blocked_jobs=100)
    bench.join(node_info("large", slots=2))
    bench.must(sized_job("holder", slots=2))
    running, _ = start_scheduling(bench, servers.loop)
    await asyncio.sleep(1)
    bench.must(sized_job("urgent", slots=2, Priority=100))
    await asyncio.sleep(5)

    bench.join(node_info("late", slots=1))
    await asyncio.sleep(0.15)
    bench.must(StopJob("holder"))
    await asyncio.sleep(0.1)
    bench.must(sized_job("low", slots=2, Priority=1))
    await asyncio.sleep(5)
    assert [alloc.slot.job_id for alloc in bench.store.allocs.values() if alloc.wanted] == ["urgent"]
    running.cancel()


async def jobs_placed_after_a_scramble(loop, blocked, meanwhile):
    """Just after a retry, room for one job appears, `meanwhile` happens, and a lowly job arrives."""
    bench = Bench()
    bench.join(node_info("large", slots=2))
    bench.run(sized_job("holder", slots=2).job)
    bench.join(node_info("small", slots=1))
    bench.run(sized_job("rolling", slots=1, Priority=95).job)
    for command in [sized_job("impossible", slots=9, Priority=100), *blocked]:
        bench.must(command)
    running, _ = start_scheduling(bench, loop)
    await asyncio.sleep(1)

    bench.join(node_info("late", slots=1))
    for command in [StopJob("holder"), *meanwhile, sized_job("low", slots=2, Priority=1)]:
        await asyncio.sleep(0.01)
        bench.must(command)
    await asyncio.sleep(5)
    running.cancel()
    return {alloc.job_id for alloc in bench.store.allocs.values() if alloc.wanted}


@simulated
async def test_a_job_that_gives_way_keeps_its_rank_when_the_first_in_line_leaves(servers):
    meanwhile = [sized_job("urgent", slots=2, Priority=90), StopJob("impossible")]
    assert await jobs_placed_after_a_scramble(servers.loop, [], meanwhile) == {"rolling", "urgent"}


@simulated
async def test_a_blocked_job_keeps_its_rank_when_the_retry_itself_makes_more_room(servers):
    urgent = sized_job("urgent", slots=2, Priority=90)
    update = RegisterJob(make_job("rolling", task={"Config": {"command": "new"}}, Priority=95))
    assert await jobs_placed_after_a_scramble(servers.loop, [urgent], [update]) == {"rolling", "urgent"}


@simulated
async def test_a_job_that_gives_way_neither_hastens_the_retries_nor_starves(servers):
    bench, jobs = crowded_bench(blocked_jobs=50), 50
    running, counters = start_scheduling(bench, servers.loop)
    await asyncio.sleep(1)
    counters.clear()

    for number in range(20):
        bench.join(node_info(f"late{number}", slots=1))
        bench.must(sized_job(f"low{number}", slots=1, Priority=1))
        await asyncio.sleep(0.1)
        assert len(bench.store.allocs) > number - 6
    assert counters["plans_committed"] <= 7 * jobs
    await until(lambda: len(bench.store.allocs) == 20, within_s=0.6)
    running.cancel()


@simulated
async def test_a_placement_that_uses_up_max_parallel_leaves_nothing_for_the_sweep(servers):
    def system_job(slots):
        task = {"Resources": {"CPU": slots * SLOT, "MemoryMB": slots * SLOT}}
        return RegisterJob(make_job("agent", {"Update": {"MaxParallel": 1}}, task, Type="system"))

    bench = Bench()
    bench.join(node_info("small", slots=1))
    bench.join(large := node_info("large", slots=2))
    bench.silence(large.id)
    bench.must(system_job(slots=1))
    bench.settle()
    bench.must(system_job(slots=2))
    running, _ = start_scheduling(bench, servers.loop)
    await asyncio.sleep(1)

    bench.join(large)
    await asyncio.sleep(1)
    assert len(bench.store.allocs) == 2
    assert not bench.plan("agent").acts
    running.cancel()


@simulated
async def test_a_drains_timer_ends_with_the_copy_that_an_update_takes_away(servers):
    def batch_job(command):
        return RegisterJob(make_job("report", task={"Config": {"command": command}}, Type="batch"))

    bench = Bench()
    bench.join(node_info("draining"))
    bench.must(batch_job("old"))
    bench.settle()
    bench.join(node_info("spare"))
    bench.must(DrainNode("draining", DrainSpec(3600 * SECOND)))
    bench.settle()
    assert [bool(e.wait_until_ns) for e in bench.store.open_evals_by_job["report"].values()] == [True]
    running, _ = start_scheduling(bench, servers.loop)

    bench.must(batch_job("new"))
    await asyncio.sleep(1)
    assert [alloc.node_id for alloc in bench.store.allocs.values() if alloc.wanted] == ["spare"]
    assert not bench.store.open_evals_by_job["report"]
    running.cancel()


def test_a_wide_job_is_planned_over_many_turns_and_holds_no_other_up(monkeypatch):
    bench, slots_seen, slots_by_turn = Bench(), [], []
    bench.join(node_info("small", slots=1))
    job = sized_job("wide", slots=2, Priority=100).job
    groups = tuple(replace(job.task_groups[0], name=f"g{number}", count=50) for number in range(300))
    bench.must(RegisterJob(replace(job, task_groups=groups)))
    bench.must(sized_job("tiny", slots=1))
    refill = group.refill
    monkeypatch.setattr(group, "refill", lambda *args: slots_seen.append(args[3]) or refill(*args))

    async def watch(servers):
        running, _ = start_scheduling(bench, servers.loop)
        while not bench.store.summary("wide")["g0"]["queued"]:
            slots_by_turn.append(len(slots_seen))
            slots_seen.clear()
            assert bench.store.allocs or len(slots_by_turn) < 5
            await asyncio.sleep(0)
        running.cancel()

    simulated(watch)()
    assert sum(slots_by_turn) > 300 * 50
    assert max(slots_by_turn) <= STEPS_PER_TURN


def test_a_job_that_crashes_the_planner_backs_off_alone(monkeypatch, caplog):
    first = JobPlanner.first
    monkeypatch.setattr(JobPlanner, "first", lambda self: 1 / 0 if self._job_id == "bad" else first(self))

    async def watch(servers):
        bench = Bench()
        bench.join(node_info("large", slots=100))
        running, counters = start_scheduling(bench, servers.loop)
        for number in range(60):
            bench.must(sized_job("bad", slots=1))
            bench.must(sized_job(f"good{number}", slots=1))
            await asyncio.sleep(1)
            bench.now_ns += SECOND
            assert len(bench.store.allocs) == number + 1
        assert 5 <= counters["scheduler_errors"] <= 12
        running.cancel()

    simulated(watch)()
    assert "the scheduling of job 'bad'" in caplog.text


@simulated
async def test_a_new_leader_takes_up_an_update_that_the_budget_holds(servers):
    bench = Bench()
    bench.join(node_info("large"))
    bench.run(make_job("web", {"Count": 2}))
    for alloc in list(bench.store.allocs.values()):
        bench.report(alloc, "healthy")
    bench.run(make_job("web", {"Count": 2}, {"Env": {"new": "1"}}))
    (new,) = (alloc for alloc in bench.store.allocs.values() if alloc.job_version == 1)
    bench.report(new, "healthy")
    bench.report(new, "restarting")
    bench.settle()
    running, counters = start_scheduling(bench, servers.loop)
    await asyncio.sleep(1)
    assert len(bench.store.allocs) == 3

    # No evaluation comes of this.
    bench.report(new, "started")
    await until(lambda: len(bench.store.allocs) == 4, within_s=1)
    assert not counters["sweep_found"]
    running.cancel()


@simulated
async def test_a_blocked_job_is_retried_only_when_it_could_use_the_new_room(servers):
    bench = Bench()
    bench.join(node_info("A", slots=3))
    for name in ("one", "two", "three"):
        bench.must(sized_job(name, 1))
        bench.settle()
    bench.must(sized_job("wide", 2))
    running, _ = start_scheduling(bench, servers.loop)
    await asyncio.sleep(1)

    with mock.patch.object(JobPlanner, "first", autospec=True, side_effect=JobPlanner.first) as planned:
        bench.must(StopJob("one"))
        await asyncio.sleep(1)
    assert {call.args[0]._job_id for call in planned.call_args_list} == {"one"}
    bench.must(StopJob("two"))
    await until(lambda: bench.store.allocs_by_job["wide"], within_s=1)
    running.cancel()
