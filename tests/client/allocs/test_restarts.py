"""A restart is a stop and a start, and so is a reboot."""

import asyncio

import pytest
from msgspec.structs import replace

from client.interfaces.host import CheckResult, RestartCause, TaskHook
from fsm.records.base import SECOND
from fsm.records.job import Check, JobType, Service, Update
from rpc.link import protocol
from tests.client.bench import NO_RESTARTS, group, simulated, task
from tests.client.leader import until

WEB = (Service("web"),)
CHECKED = (Service("web", checks=(Check("up", "tcp", interval_ns=SECOND, timeout_ns=SECOND),)),)
ORDERED = (
    task("side", hook="prestart", sidecar=True, linger_s=1),
    task("plain", linger_s=4),
    task("lead", leader=True, linger_s=1, shutdown_delay_ns=2 * SECOND),
)


def listings(bench, alloc):
    """Each different list of its services that the servers were told, as whether each passes."""
    told = [frame.allocs[alloc] for frame in bench.leader.received(protocol.Update) if alloc in frame.allocs]
    lists = [[entry.passing for entry in seen.services] for seen in told]
    return [now for before, now in zip([[], *lists], lists, strict=False) if now != before]


@pytest.mark.parametrize("agent_dies", [False, True])
@simulated
async def test_a_restart_stops_as_a_stop_does_and_then_starts_in_order(bench, agent_dies):
    alloc = await bench.run(group(*ORDERED, services=WEB, shutdown_delay_ns=3 * SECOND))
    await asyncio.sleep(1)
    began = bench.now
    await bench.host.call(bench.agent.restart_alloc(alloc))
    await asyncio.sleep(1)
    assert len(bench.alive(alloc)) == 3 and not bench.leader.seen(alloc).services
    if agent_dies:
        began = bench.now
        await bench.start()
    await asyncio.sleep(20)
    (side, new_side), (plain, new_plain), (lead, new_lead) = (bench.lives(alloc, t.name) for t in ORDERED)
    assert [life.signalled - began for life in (lead, plain, side)] == pytest.approx([5, 6, 10], abs=0.2)
    assert side.ended <= new_side.started < min(new_plain.started, new_lead.started)
    assert bench.leader.seen(alloc).services


@simulated
async def test_a_restart_of_one_task_of_several_leaves_the_group_alone(bench):
    alloc = await bench.run(group(*ORDERED, services=WEB, shutdown_delay_ns=300 * SECOND))
    await asyncio.sleep(1)
    await bench.host.call(bench.agent.restart_alloc(alloc, "plain"))
    await asyncio.sleep(5)
    assert [len(bench.lives(alloc, each.name)) for each in ORDERED] == [1, 2, 1]
    assert listings(bench, alloc) == [[True]]


@simulated
async def test_a_hurried_stop_overtakes_a_restart(bench):
    alloc = await bench.run(group(*ORDERED, shutdown_delay_ns=300 * SECOND))
    await asyncio.sleep(1)
    await bench.host.call(bench.agent.restart_alloc(alloc))
    await asyncio.sleep(1)
    bench.leader.stop(alloc, skip_delay=True)
    assert await bench.leader.ended(alloc, timeout_s=7) == ("complete", "stopped")
    assert len(bench.lives(alloc)) == 3


@simulated
async def test_batch_work_that_finishes_during_its_shutdown_delay_is_finished(bench):
    alloc = await bench.run(group(task(run_s=5, shutdown_delay_ns=60 * SECOND)), JobType.BATCH)
    bench.leader.stop(alloc)
    assert await bench.leader.ended(alloc) == ("complete", "exited")


@pytest.mark.parametrize(("services", "expected"), [(WEB, [[True]]), (CHECKED, [[False], [True]])])
@simulated
async def test_a_groups_service_is_listed_from_its_prestart_task_on(bench, services, expected):
    alloc = await bench.run(group(task(), task("init", hook="prestart", run_s=10), services=services))
    await asyncio.sleep(5)
    assert (bench.alive(alloc), listings(bench, alloc)) == (["init"], expected[:1])
    await asyncio.sleep(10)
    assert (bench.alive(alloc), listings(bench, alloc)) == (["t"], expected)


class _Handles(TaskHook):
    async def running(self, handle) -> None:
        self.latest = handle


async def _warming_up(bench, where, warm_up_s):
    """An allocation whose check passes only some time after each start."""

    async def probe(check, address, port):
        return CheckResult(bench.now - bench.lives(alloc)[-1].started > warm_up_s[0])

    bench.machine.probe, bench.machine.hooks = probe, [handles := _Handles()]
    main = task(linger_s=2, services=CHECKED if where == "task" else ())
    spec = group(main, services=CHECKED if where == "group" else ())
    alloc = bench.leader.place(replace(spec, update=Update(healthy_deadline_ns=60 * SECOND)))
    await until(lambda: listings(bench, alloc) == [[False], [True]])
    return alloc, handles.latest


@pytest.mark.parametrize("where", ["group", "task"])
@pytest.mark.parametrize("cause", [RestartCause.CATALOG, RestartCause.REQUEST])
@simulated
async def test_only_a_restart_that_the_catalog_caused_leaves_the_catalog_as_it_is(bench, where, cause):
    alloc, handle = await _warming_up(bench, where, [10])
    handle.restart("news", cause)
    await asyncio.sleep(100)
    assert len(bench.lives(alloc)) == 2
    assert listings(bench, alloc)[2:] == ([] if cause is RestartCause.CATALOG else [[], [False], [True]])


@pytest.mark.parametrize("where", ["group", "task"])
@simulated
async def test_a_copy_that_never_recovers_from_such_a_restart_fails_by_its_healthy_deadline(bench, where):
    alloc, handle = await _warming_up(bench, where, warm_up_s := [1])
    warm_up_s[0] = 10_000
    handle.restart("news", RestartCause.CATALOG)
    await asyncio.sleep(62)
    assert listings(bench, alloc)[2:] == [[False]]


@pytest.mark.parametrize("job_type", [JobType.SYSTEM, JobType.BATCH])
@pytest.mark.parametrize("at_s", [0.5, 1.02, 5])
@simulated
async def test_after_a_reboot_prestart_tasks_run_again_first(bench, job_type, at_s):
    tasks = (
        task(run_s=999),
        task("init", hook="prestart", run_s=1),
        task("side", hook="prestart", sidecar=True),
    )
    alloc = await bench.run(group(*(replace(each, restart_policy=NO_RESTARTS) for each in tasks)), job_type)
    # The exit of "init" may then be known to the supervisor alone.
    await asyncio.sleep(min(at_s, 0.5) if at_s < 2 else at_s)
    bench.host.kill()
    await asyncio.sleep(at_s - 0.5 if at_s < 2 else 0)
    bench.power_off()
    booted = bench.now
    await bench.start()
    await until(lambda: "t" in bench.alive(alloc))
    main, init, side = (bench.lives(alloc, each.name)[-1] for each in tasks)
    assert booted < max(init.started, side.started) < init.ended <= main.started


@simulated
async def test_a_reboot_runs_no_prestart_task_for_work_that_has_finished(bench):
    alloc = await bench.run(group(task(run_s=5), task("init", hook="prestart", run_s=1)), JobType.BATCH)
    await asyncio.sleep(3)
    bench.host.kill()
    await asyncio.sleep(10)
    bench.power_off()
    await bench.start()
    assert await bench.leader.ended(alloc) == ("complete", "exited")
    assert [life.task for life in bench.lives(alloc)] == ["init", "t"]


@pytest.mark.parametrize("seed", range(6))
@simulated
async def test_work_that_a_shutdown_interrupts_runs_again_and_spends_no_attempt(bench, seed):
    alloc = await bench.run(group(task(run_s=20, restart_policy=NO_RESTARTS)), JobType.BATCH)
    bench.host.kill()
    bench.machine.supervisor.shut_down()
    bench.power_off()
    await bench.start()
    assert await bench.leader.ended(alloc) == ("complete", "exited")
    _, again = bench.lives(alloc)
    assert again.ended - again.started == pytest.approx(20, abs=0.1)
