import asyncio

import pytest

from client.errors import NodeError, NotRunningError, UnknownTaskError
from client.interfaces.host import CheckResult, TaskError, TaskHook
from fsm.records.alloc import AssignedPort, SlotKey, Stop, StopCause
from fsm.records.base import SECOND
from fsm.records.job import Check, CheckRestart, JobType, Migrate, RestartPolicy, Service, Task, Update
from fsm.records.node import Room
from rpc.link.protocol import TemplateData, Watch
from tests.client.bench import NO_RESTARTS, STUBBORN_S, group, simulated, task
from tests.client.leader import until

ROLLING = Update(min_healthy_time_ns=10 * SECOND, healthy_deadline_ns=60 * SECOND)


@simulated
async def test_a_service_runs_until_it_is_stopped(bench):
    alloc = await bench.run(group())
    bench.leader.stop(alloc)
    assert await bench.leader.ended(alloc) == ("complete", "stopped")
    assert bench.leader.events(alloc) == [
        "Received",
        "Task Setup",
        "Started",
        "Killing",
        "Terminated",
        "Killed",
    ]
    assert not bench.alive(alloc)


@simulated
async def test_an_allocation_that_arrives_stopped_never_starts(bench):
    alloc = bench.leader.place(
        group(task(), task("after", hook="poststop")), stop=Stop(StopCause.NOT_NEEDED, "")
    )
    assert await bench.leader.ended(alloc) == ("complete", "stopped")
    assert not bench.lives(alloc)


@simulated
async def test_hooks_run_in_order_around_the_main_task(bench):
    tasks = (
        task("post", hook="poststop", run_s=1),
        task("hello", hook="poststart", run_s=1),
        task("main", run_s=5),
        task("side", hook="prestart", sidecar=True, linger_s=1),
        task("init", hook="prestart", run_s=2),
    )
    alloc = bench.leader.place(group(*tasks), JobType.BATCH)
    assert await bench.leader.ended(alloc) == ("complete", "exited")
    (post,), (hello,), (main,), (side,), (init,) = (bench.lives(alloc, each.name) for each in tasks)
    assert side.started < init.ended <= main.started <= hello.started < main.ended
    assert main.ended <= side.signalled < side.ended <= post.started
    assert "Main Tasks Dead" in bench.leader.events(alloc, "side")


@simulated
async def test_with_no_main_task_a_prestart_task_runs_to_its_end(bench):
    tasks = task("init", hook="prestart", run_s=20), task("side", hook="prestart", sidecar=True)
    alloc = bench.leader.place(group(*tasks))
    assert await bench.leader.ended(alloc) == ("complete", "exited")
    (init,), (side,) = (bench.lives(alloc, each.name) for each in tasks)
    assert init.ended - init.started == pytest.approx(20, abs=0.2)
    assert init.ended <= side.signalled


@simulated
async def test_a_failed_prestart_task_fails_the_allocation_before_main_starts(bench):
    init = task("init", hook="prestart", fail_s=1, restart_policy=NO_RESTARTS)
    alloc = bench.leader.place(group(task(), init, task("post", hook="poststop", run_s=1)))
    assert await bench.leader.ended(alloc) == ("failed", "exited")
    assert [life.task for life in bench.lives(alloc)] == ["init", "post"]
    assert "Sibling Task Failed" in bench.leader.events(alloc)


@simulated
async def test_the_leaders_end_ends_the_others(bench):
    alloc = bench.leader.place(group(task(leader=True, run_s=1), task("other", run_s=500)), JobType.BATCH)
    assert await bench.leader.ended(alloc) == ("complete", "exited")
    assert "Leader Task Dead" in bench.leader.events(alloc, "other")


@simulated
async def test_a_stop_waits_for_delays_and_takes_the_leader_first_and_sidecars_last(bench):
    tasks = (
        task("side", hook="prestart", sidecar=True),
        task("plain", linger_s=STUBBORN_S, kill_timeout_ns=4 * SECOND),
        task("lead", leader=True, linger_s=1, shutdown_delay_ns=2 * SECOND),
    )
    alloc = await bench.run(group(*tasks, shutdown_delay_ns=3 * SECOND))
    await asyncio.sleep(1)
    began = bench.now
    bench.leader.stop(alloc)
    await bench.leader.ended(alloc)
    signalled = [bench.lives(alloc, each.name)[0].signalled - began for each in tasks]
    assert signalled == pytest.approx([10, 6, 5], abs=0.2)


@simulated
async def test_a_later_stop_can_skip_the_delay(bench):
    alloc = await bench.run(group(task(shutdown_delay_ns=500 * SECOND), shutdown_delay_ns=500 * SECOND))
    bench.leader.stop(alloc)
    await asyncio.sleep(5)
    assert bench.alive(alloc)
    bench.leader.stop(alloc, skip_delay=True)
    await bench.leader.ended(alloc, timeout_s=1)


@simulated
async def test_a_failing_task_spends_its_attempts_and_then_fails(bench):
    policy = RestartPolicy(attempts=2, delay_ns=4 * SECOND)
    alloc = bench.leader.place(
        group(task(fail_s=1, restart_policy=policy), update=ROLLING), deployment_id="d1"
    )
    assert await bench.leader.ended(alloc) == ("failed", "exited")
    first, second, _ = bench.lives(alloc)
    assert 4 <= second.started - first.ended <= 5.1
    seen = bench.leader.seen(alloc)
    assert seen.tasks["t"].restarts == 2
    assert (
        seen.tasks["t"].events[-2].message
        == 'Exceeded allowed attempts 2 in interval 30m0s and mode is "fail"'
    )
    assert (seen.health.deployment_id, seen.health.healthy) == ("d1", False)


@simulated
async def test_delay_mode_waits_out_the_interval_and_never_fails(bench):
    policy = RestartPolicy(attempts=1, interval_ns=60 * SECOND, delay_ns=SECOND, mode="delay")
    alloc = bench.leader.place(group(task(fail_s=1, restart_policy=policy)))
    await asyncio.sleep(100)
    starts = [life.started for life in bench.lives(alloc)]
    assert len(starts) == 4
    assert starts[2] - starts[0] == pytest.approx(60, abs=0.2)
    assert bench.leader.seen(alloc).phase == "pending"


@simulated
async def test_a_service_that_exits_cleanly_is_restarted(bench):
    alloc = bench.leader.place(group(task(run_s=1, restart_policy=RestartPolicy(attempts=1))))
    assert await bench.leader.ended(alloc) == ("failed", "exited")
    assert len(bench.lives(alloc)) == 2


@pytest.mark.parametrize("seed", range(4))
@simulated
async def test_batch_work_that_is_stopped_is_not_finished_whatever_its_exit_code(bench, seed):
    alloc = await bench.run(group(task(run_s=100)), JobType.BATCH)
    bench.leader.stop(alloc)
    assert await bench.leader.ended(alloc) == ("complete", "stopped")


@simulated
async def test_a_missing_driver_is_named(bench):
    alloc = bench.leader.place(group(Task("t", "docker")))
    assert await bench.leader.ended(alloc) == ("failed", "exited")
    assert 'the driver "docker" is not enabled' in bench.leader.seen(alloc).tasks["t"].events[-2].message


@simulated
async def test_a_bug_in_a_hook_fails_the_task_and_not_the_agent(bench):
    class Broken(_WordHook):
        async def prestart(self, handle) -> None:
            raise KeyError("oops")

    bench.machine.hooks = [Broken()]
    alloc = bench.leader.place(group())
    assert await bench.leader.ended(alloc) == ("failed", "exited")
    assert bench.leader.seen(alloc).tasks["t"].events[-2].message == "internal error: KeyError('oops')"


@simulated
async def test_a_requested_restart_spends_no_attempt_and_can_rerun_hooks(bench):
    alloc = await bench.run(group(task(restart_policy=NO_RESTARTS), task("init", hook="prestart", run_s=1)))
    await asyncio.sleep(3)
    for all_tasks in (False, True):
        await bench.host.call(bench.agent.restart_alloc(alloc, all_tasks=all_tasks))
        await asyncio.sleep(3)
    assert [life.task for life in bench.lives(alloc)] == ["init", "t", "t", "init", "t"]
    assert bench.lives(alloc)[3].ended <= bench.lives(alloc)[4].started
    with pytest.raises(NotRunningError):
        await bench.agent.restart_alloc(alloc, "init")
    with pytest.raises(UnknownTaskError):
        await bench.agent.restart_alloc(alloc, "nope")
    with pytest.raises(NodeError, match='unknown signal "SIGNOPE"'):
        await bench.agent.signal_alloc(alloc, "SIGNOPE")


@pytest.mark.parametrize(
    ("clash", "waits"),
    [
        ({"ports": (AssignedPort("http", 80),)}, True),
        ({"slot": SlotKey("web", "g", 0)}, True),
        ({"room": Room(950, 1, 1)}, True),
        ({"room": Room(900, 1, 1)}, False),
    ],
)
@simulated
async def test_a_new_allocation_waits_for_what_a_stopping_one_holds(bench, clash, waits):
    """Nomad's bug 10446."""
    old = await bench.run(group(task(linger_s=4)), ports=(AssignedPort("web", 80),))
    bench.leader.stop(old)
    new = await bench.run(group(), **clash)
    await bench.leader.ended(old)
    assert (bench.lives(new)[0].started >= bench.lives(old)[0].ended) is waits


@simulated
async def test_one_port_on_two_addresses_is_no_reason_to_wait(bench):
    first, second = [
        await bench.run(group(), ports=(AssignedPort("http", 80, host_ip=address),))
        for address in ("10.0.0.1", "10.0.1.1")
    ]
    assert bench.alive(first) == bench.alive(second) == ["t"]


@simulated
async def test_each_deployment_gets_its_own_verdict_without_a_restart(bench):
    alloc = await bench.run(group(update=ROLLING), deployment_id="d1")
    for deployment_id in ("d1", "d2"):
        bench.leader.change(alloc, group(update=ROLLING), deployment_id=deployment_id)
        await asyncio.sleep(9)
        health = bench.leader.seen(alloc).health
        assert health is None or health.deployment_id != deployment_id
        await asyncio.sleep(2)
        health = bench.leader.seen(alloc).health
        assert (health.deployment_id, health.healthy) == (deployment_id, True)
    assert len(bench.lives(alloc)) == 1
    assert bench.leader.seen(alloc).version_index == bench.leader.allocs[alloc].version_index


@simulated
async def test_outside_a_deployment_health_follows_migrate_or_comes_at_once(bench):
    plain = await bench.run(group(update=ROLLING))
    migrating = await bench.run(group(migrate=Migrate(min_healthy_time_ns=3 * SECOND)))
    await asyncio.sleep(1)
    assert bench.leader.seen(plain).health.healthy
    assert bench.leader.seen(migrating).health is None
    await asyncio.sleep(3)
    assert bench.leader.seen(migrating).health.healthy


@simulated
async def test_a_task_that_keeps_restarting_misses_the_healthy_deadline(bench):
    flapping = task(fail_s=8, restart_policy=RestartPolicy(attempts=100, delay_ns=SECOND))
    alloc = await bench.run(group(flapping, update=ROLLING), deployment_id="d1")
    await asyncio.sleep(59)
    assert bench.leader.seen(alloc).health is None
    await asyncio.sleep(2)
    assert bench.leader.seen(alloc).health.healthy is False


@simulated
async def test_checks_gate_health_and_the_catalog_and_can_restart_the_task(bench):
    passing = False

    async def probe(check, address, port):
        return CheckResult(passing and (address, port) == ("10.0.0.1", 8080))

    bench.machine.probe = probe
    check = Check(
        "up", "tcp", interval_ns=SECOND, timeout_ns=SECOND, check_restart=CheckRestart(3, 15 * SECOND)
    )
    service = Service(
        "${NOMAD_JOB_NAME}", port_label="http", tags=("a",), canary_tags=("b",), checks=(check,)
    )
    alloc = await bench.run(
        group(task(restart_policy=RestartPolicy(delay_ns=SECOND)), services=(service,), update=ROLLING),
        ports=(AssignedPort("http", 8080, host_ip="10.0.0.1"),),
        deployment_id="d1",
        canary=True,
    )
    await asyncio.sleep(25)
    (entry,) = bench.leader.seen(alloc).services
    assert (entry.name, entry.address, entry.port, entry.tags, entry.passing) == (
        "web",
        "10.0.0.1",
        8080,
        ("b",),
        False,
    )
    assert bench.leader.seen(alloc).health is None
    assert len(bench.lives(alloc)) == 2
    passing = True
    bench.leader.change(alloc, canary=False)
    await asyncio.sleep(12)
    (entry,) = bench.leader.seen(alloc).services
    assert (entry.tags, entry.passing, bench.leader.seen(alloc).health.healthy) == (("a",), True, True)


@pytest.mark.parametrize(("number", "port"), [("8080", 8080), ("65536", 0), ("9" * 30, 0)])
@simulated
async def test_an_interpolated_port_out_of_range_is_no_port(bench, number, port):
    service = Service("web", port_label="${NOMAD_META_port}")
    alloc = await bench.run(group(services=(service,), meta={"port": number}))
    await until(lambda: bench.leader.seen(alloc).services)
    assert bench.leader.seen(alloc).services[0].port == port


@simulated
async def test_a_service_leaves_the_catalog_before_its_shutdown_delay(bench):
    alloc = await bench.run(group(services=(Service("web"),), shutdown_delay_ns=10 * SECOND))
    await until(lambda: bench.leader.seen(alloc).services)
    bench.leader.stop(alloc)
    await asyncio.sleep(1)
    assert bench.alive(alloc)
    assert not bench.leader.seen(alloc).services


class _WordHook(TaskHook):
    """What a template does: wait for a variable, and restart the task when it changes."""

    def __init__(self) -> None:
        self.rendered: list[str] = []

    async def prestart(self, handle) -> None:
        handle.watch(Watch(variables=("word",)))
        while "word" not in handle.template_data.variables:
            await handle.template_data_changed()
        if (items := handle.template_data.variables["word"]) is None:
            raise TaskError("no such variable", event="Template")
        self.rendered.append(items["is"])

    async def running(self, handle) -> None:
        await handle.template_data_changed()
        handle.restart("the template changed")


@simulated
async def test_a_hook_reads_data_that_outlasts_a_power_cut(bench):
    hook = _WordHook()
    bench.machine.hooks = [hook]
    alloc = bench.leader.place(group(lost_after_s=3600))
    await until(lambda: bench.leader.received(Watch))
    assert not bench.lives(alloc)
    for word in ("ahoy", "avast"):
        bench.leader.send(TemplateData(variables={"word": {"is": word}}))
        await asyncio.sleep(1)
    bench.cut()
    bench.power_off()
    await bench.start()
    await until(lambda: bench.alive(alloc))
    assert hook.rendered == ["ahoy", "avast", "avast"]


@simulated
async def test_a_hook_that_fails_or_hangs_does_not_hold_up_the_end(bench):
    bench.machine.hooks = [_WordHook()]
    stopped, failing = bench.leader.place(group()), bench.leader.place(group())
    await until(lambda: bench.leader.received(Watch))
    bench.leader.stop(stopped)
    assert await bench.leader.ended(stopped) == ("complete", "stopped")
    bench.leader.send(TemplateData(variables={"word": None}))
    assert await bench.leader.ended(failing) == ("failed", "exited")
    assert "Template" in bench.leader.events(failing)


@simulated
async def test_ended_allocations_go_when_the_servers_forget_them_or_there_are_too_many(bench):
    await bench.start(gc_max_allocs=2)
    await until(lambda: bench.agent.connected)
    allocs = []
    for _ in range(3):
        allocs.append(bench.leader.place(group(task(run_s=1)), JobType.BATCH))
        await asyncio.sleep(2)
    assert [alloc.id for alloc in bench.agent.allocs()] == allocs[1:]
    bench.leader.forget(allocs[2])
    await asyncio.sleep(1)
    assert [alloc.id for alloc in bench.agent.allocs()] == [allocs[1]]
    await bench.host.call(bench.agent.collect_garbage())
    await asyncio.sleep(1)
    assert (bench.agent.allocs(), bench.sql("SELECT id FROM allocs UNION SELECT digest FROM jobs")) == (
        [],
        [],
    )
