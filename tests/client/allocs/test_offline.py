import asyncio
import random

import pytest

from client.agent import NodeAgent
from client.errors import NodeError
from fsm.records.alloc import AssignedPort, Reach
from fsm.records.base import SECOND
from fsm.records.job import JobType, RestartPolicy, Service
from fsm.records.node import DrainSpec
from fsm.records.observation import Ending
from fsm.world import World
from jobspec.config import AgentConfig
from tests.client.bench import NO_RESTARTS, group, simulated, task
from tests.client.leader import until


@simulated
async def test_a_new_agent_keeps_processes_and_learns_of_exits(bench):
    service = await bench.run(group())
    batch = await bench.run(group(task(run_s=5)), JobType.BATCH)
    failing = await bench.run(group(task(fail_s=5, restart_policy=NO_RESTARTS)))
    bench.host.kill()
    await asyncio.sleep(10)
    await bench.start()
    await until(lambda: bench.agent.connected)
    assert await bench.leader.ended(batch) == ("complete", "exited")
    assert await bench.leader.ended(failing) == ("failed", "exited")
    assert [len(bench.lives(alloc)) for alloc in (service, batch, failing)] == [1, 1, 1]
    assert bench.leader.events(service) == ["Received", "Task Setup", "Started"]


@simulated
async def test_a_service_restored_before_the_servers_answer_runs_on_and_is_listed(bench):
    """Nomad's bug 15140."""
    alloc = await bench.run(group(services=(Service("web"),), lost_after_s=3600))
    bench.cut()
    await bench.start()
    await asyncio.sleep(60)
    bench.leader.observed.clear()
    bench.heal()
    await until(lambda: bench.leader.seen(alloc).services)
    assert [life.ended for life in bench.lives(alloc)] == [None]


@pytest.mark.parametrize("power_cut", [False, True])
@pytest.mark.parametrize("seed", range(40))
@simulated
async def test_a_crash_at_any_moment_never_repeats_finished_work(bench, seed, power_cut):
    tasks = (
        task("init", hook="prestart", run_s=0.01),
        task(run_s=0.01),
        task("post", hook="poststop", run_s=0.01),
    )
    alloc = bench.leader.place(group(*tasks), JobType.BATCH)
    await asyncio.sleep(seed * 0.002)
    cut_short = bench.alive(alloc) if power_cut else []
    set_up = power_cut and bool(bench.lives(alloc, "init"))
    done = any(life.ended for life in bench.lives(alloc, "t"))
    bench.power_off() if power_cut else bench.host.kill()
    await bench.start()
    assert await bench.leader.ended(alloc) == ("complete", "exited")
    assert len(bench.lives(alloc, "t")) == 1 + ("t" in cut_short)
    assert len(bench.lives(alloc, "init")) == 1 + (set_up and not done)
    assert len(bench.lives(alloc, "post")) in ((0, 1, 1 + ("post" in cut_short)) if power_cut else (1,))


@pytest.mark.parametrize(
    ("job_type", "settings", "off_s", "step_s", "offline", "on_return"),
    [
        (JobType.SYSTEM, {}, 10, 0, True, "running"),
        (JobType.SERVICE, {"lost_after_s": 100}, 60, 0, True, "running"),
        (JobType.SERVICE, {"lost_after_s": 100}, 120, 0, False, "vanished"),
        (JobType.SERVICE, {"lost_after_s": 100}, 120, -86_400, True, "running"),
        (JobType.SERVICE, {}, 1, 0, False, "vanished"),
        (JobType.SERVICE, {"replace": False}, 86_400, 0, True, "running"),
        (JobType.SERVICE, {"replace": False, "lost_after_s": 100}, 120, 0, False, "vanished"),
        (JobType.SERVICE, {"replace": False, "fence_s": 600}, 1, 0, False, "vanished"),
        (JobType.BATCH, {"lost_after_s": 100}, 1, 0, False, "running"),
        (JobType.SYSBATCH, {}, 1, 0, False, "running"),
        (JobType.SYSTEM, {"fence_s": 600}, 1, 0, False, "vanished"),
    ],
)
@simulated
async def test_what_returns_after_a_power_cut_with_no_server(
    bench, job_type, settings, off_s, step_s, offline, on_return
):
    alloc = await bench.run(group(task(run_s=9999, restart_policy=NO_RESTARTS), **settings), job_type)
    await asyncio.sleep(300)
    bench.power_off()
    bench.cut()
    await asyncio.sleep(off_s)
    bench.host.clock.step(step_s)
    await bench.start()
    await asyncio.sleep(1)
    # A crash of the agent must not make it forget the power cut.
    await bench.start()
    await asyncio.sleep(4.5)
    assert not bench.alive(alloc)
    await asyncio.sleep(1)
    assert bool(bench.alive(alloc)) is offline
    bench.heal()
    await asyncio.sleep(3)
    seen = bench.leader.seen(alloc)
    assert (seen.ending or seen.phase) == on_return
    assert bool(bench.alive(alloc)) is (on_return == "running")


@simulated
async def test_after_a_power_cut_the_servers_decide_if_they_are_in_reach(bench):
    wanted, unwanted = await bench.run(group()), await bench.run(group(lost_after_s=3600))
    fenced = await bench.run(group(fence_s=600))
    bench.power_off()
    bench.leader.stop(unwanted)
    await bench.start()
    await asyncio.sleep(1)
    assert bench.leader.hello.allocs[wanted].phase == "pending"
    assert [len(bench.lives(alloc)) for alloc in (wanted, unwanted, fenced)] == [2, 1, 1]
    assert await bench.leader.ended(unwanted) == ("complete", "stopped")
    assert await bench.leader.ended(fenced) == ("complete", "vanished")


@simulated
async def test_after_a_power_cut_a_copy_with_a_rival_waits_for_the_verdict(bench):
    alloc = await bench.run(group(lost_after_s=3600))
    bench.power_off()
    bench.leader.change(alloc, reach=Reach.RECONNECTING)
    await bench.start()
    await asyncio.sleep(10)
    assert not bench.alive(alloc)
    bench.leader.change(alloc, reach=Reach.REACHABLE)
    await until(lambda: bench.alive(alloc), timeout_s=1)


@simulated
async def test_restart_attempts_work_offline_and_outlast_the_agent(bench):
    alloc = await bench.run(
        group(task(fail_s=1, restart_policy=RestartPolicy(attempts=3, delay_ns=5 * SECOND)))
    )
    bench.cut()
    for _ in range(20):
        await asyncio.sleep(2)
        await bench.start()
    assert len(bench.lives(alloc)) == 4
    assert bench.agent.alloc(alloc).client_status == "failed"


@simulated
async def test_a_local_stop_outlasts_a_power_cut_and_reaches_the_servers(bench):
    alloc = await bench.run(group(task(shutdown_delay_ns=60 * SECOND), lost_after_s=3600))
    bench.cut()
    await bench.host.call(bench.agent.stop_alloc(alloc))
    bench.power_off()
    await bench.start()
    await asyncio.sleep(30)
    assert bench.agent.alloc(alloc).desired_status == "stop"
    bench.heal()
    assert await bench.leader.ended(alloc) == ("complete", "stopped-locally")
    assert len(bench.lives(alloc)) == 1


@simulated
async def test_a_local_drain_stops_services_then_batch_then_system_jobs(bench):
    kinds = (JobType.SERVICE, JobType.BATCH, JobType.SYSTEM)
    allocs = [await bench.run(group(task(run_s=9999)), kind) for kind in kinds]
    bench.cut()
    await bench.host.call(bench.agent.drain(DrainSpec(deadline_ns=30 * SECOND)))
    await asyncio.sleep(10)
    await bench.start()
    assert [bool(bench.alive(alloc)) for alloc in allocs] == [False, True, True]
    assert not bench.agent.node().eligible
    await asyncio.sleep(21)
    assert not any(bench.alive(alloc) for alloc in allocs)
    bench.heal()
    await until(lambda: bench.agent.connected)
    assert bench.leader.hello.local_drain.spec == DrainSpec(deadline_ns=30 * SECOND)
    # The servers have it now, and may end it.
    assert bench.alive(await bench.run(group()))


@simulated
async def test_dynamic_meta_reaches_the_servers_and_outlasts_the_agent(bench):
    await bench.start(meta={"rack": "1", "row": "2"})
    await bench.host.call(bench.agent.set_meta({"rack": None, "floor": "3"}))
    await bench.start()
    await until(lambda: bench.agent.connected)
    assert bench.leader.hello.info.meta == {"row": "2", "floor": "3"}


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE allocs SET body = substr(body, 2) WHERE id = ?",
        "UPDATE allocs SET body = NULL WHERE id = ?",
        "UPDATE jobs SET checksum = 0 WHERE digest IN (SELECT job FROM allocs WHERE id = ?)",
        "DELETE FROM allocs WHERE id = ?",
    ],
)
@simulated
async def test_a_lost_record_is_stopped_and_never_started_again(bench, damage, caplog):
    alloc, other = await bench.run(group(task(linger_s=2))), await bench.run(group())
    bench.host.kill()
    bench.sql(damage, alloc)
    await bench.start()
    assert await bench.leader.ended(alloc) == ("complete", "vanished")
    assert (bench.alive(alloc), len(bench.lives(alloc)), bench.alive(other)) == ([], 1, ["t"])
    assert damage.startswith("DELETE") or f"{alloc} in n1:state.db is damaged" in caplog.text


@pytest.mark.parametrize("record", ["lost", "lost and sent again"])
@simulated
async def test_a_port_is_not_reused_early_whatever_became_of_its_holders_record(bench, record):
    ports = (AssignedPort("http", 80),)
    old = await bench.run(group(task(linger_s=4), shutdown_delay_ns=20 * SECOND), ports=ports)
    await asyncio.sleep(1)
    bench.leader.stop(old)
    new = bench.leader.place(group(), ports=ports)
    await until(lambda: new in bench.machine.database.alloc_ids())
    await asyncio.sleep(1)
    bench.host.kill()
    bench.sql("DELETE FROM allocs WHERE id = ?", old)
    if record != "lost and sent again":
        bench.cut()
    await bench.start()
    await asyncio.sleep(10)
    bench.heal()
    await bench.leader.ended(old)
    await bench.leader.running(new)
    assert bench.lives(new)[0].started >= bench.lives(old)[0].ended


@simulated
async def test_a_lost_record_does_not_lift_the_fence(bench):
    alloc = await bench.run(
        group(task(linger_s=999, kill_timeout_ns=SECOND), task("done", hook="poststop"), fence_s=2)
    )
    bench.cut()
    bench.sql("DELETE FROM allocs WHERE id = ?", alloc)
    await bench.start()
    await asyncio.sleep(3)
    assert not bench.alive(alloc)
    bench.heal()
    assert await bench.leader.ended(alloc) == ("complete", "vanished")
    await bench.start()
    assert bench.agent.alloc(alloc).dead


@pytest.mark.parametrize(("offset", "message"), [(13, "newer release"), (16, "n1:node is damaged")])
@simulated
async def test_an_unreadable_node_file_is_refused_untouched(bench, offset, message):
    bench.host.kill()
    files = bench.host.disk.files
    content = bytearray(files["node"])
    content[offset] ^= 0x40
    files["node"] = content
    world = World(bench.host.clock, random.Random(), bench.host.disk, None)
    with pytest.raises(NodeError, match=message):
        NodeAgent(AgentConfig("n1", "/data", client=bench.settings), world, bench.machine)
    assert files["node"] == content


@simulated
async def test_a_node_that_lost_its_identity_stops_the_old_ones_tasks(bench):
    alloc, old_id = await bench.run(group(lost_after_s=3600)), bench.agent.node_id
    bench.cut()
    del bench.host.disk.files["node"]
    await bench.start()
    await asyncio.sleep(10)
    assert bench.agent.node_id != old_id
    assert not bench.alive(alloc)


@simulated
async def test_a_full_disk_holds_up_starts_and_reports_but_not_stops(bench):
    old = await bench.run(group())
    bench.host.disk.full = True
    new = bench.leader.place(group())
    bench.leader.stop(old)
    await asyncio.sleep(5)
    assert (bench.alive(old), bench.lives(new), bench.leader.seen(old).dead) == ([], [], False)
    bench.host.disk.full = False
    await bench.leader.ended(old)
    await bench.leader.running(new)


@simulated
async def test_a_collected_allocation_does_not_hide_one_that_has_its_id(bench):
    alloc = await bench.run(group())
    allocs = bench.agent._allocs
    old = allocs.runner(alloc).local
    as_received = old.record
    old.end(Ending.STOPPED)
    await until(lambda: old in allocs.collectable())
    await allocs.collect(alloc)
    allocs.launch(as_received)
    old.changed.notify()
    assert [(local.id, local is old) for local in allocs.living()] == [(alloc, False)]
