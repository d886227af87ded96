import asyncio

import pytest

from fsm.records.base import SECOND
from fsm.records.job import JobType, RestartPolicy
from rpc.link.protocol import Ack, Heartbeat, Revision
from tests.client.bench import STUBBORN_S, group, simulated, task
from tests.client.leader import until

STUBBORN = task(linger_s=STUBBORN_S, kill_timeout_ns=3 * SECOND, shutdown_delay_ns=60 * SECOND)


@pytest.mark.parametrize("trouble", ["cut", "kill", "pause"])
@simulated
async def test_a_fenced_task_is_dead_by_its_deadline_and_stays_so(bench, trouble):
    alloc = await bench.run(group(STUBBORN, task("post", hook="poststop"), fence_s=6))
    await asyncio.sleep(20)
    began = bench.now
    bench.cut() if trouble == "cut" else getattr(bench.host, trouble)()
    await asyncio.sleep(20)
    (life,) = bench.lives(alloc)
    assert 5 - 0.1 <= life.signalled - began <= 6
    assert life.ended - life.signalled == pytest.approx(3, abs=0.01)
    bench.heal()
    await bench.start() if trouble == "kill" else bench.host.resume()
    assert await bench.leader.ended(alloc) == ("complete", "fenced")
    assert "Lease Expired" in bench.leader.events(alloc)
    assert len(bench.lives(alloc)) == 1


@simulated
async def test_a_short_lease_is_kept_under_slow_heartbeats(bench):
    """Nomad's bug 11943."""
    bench.leader.heartbeat_s = 30
    await bench.start()
    alloc = await bench.run(group(fence_s=1))
    await asyncio.sleep(120)
    assert bench.alive(alloc)


@simulated
async def test_a_return_between_the_signal_and_the_kill_renews_nothing(bench):
    alloc = await bench.run(group(STUBBORN, fence_s=4))
    bench.cut()
    await until(lambda: bench.lives(alloc)[0].signalled)
    bench.heal()
    assert await bench.leader.ended(alloc, timeout_s=4) == ("complete", "fenced")


@simulated
async def test_only_an_ack_for_this_session_and_an_applied_revision_grants_a_lease(bench):
    leader = bench.leader
    await asyncio.sleep(0.5)
    leader.acking = False
    alloc = leader.place(group(fence_s=30))
    await asyncio.sleep(0.1)
    number = leader.received(Heartbeat)[-1].number
    leader.send(Ack(leader.hello.session - 1, number, Revision(0, leader.index)))
    leader.send(Ack(leader.hello.session, number, Revision(0, leader.index + 1)))
    await asyncio.sleep(0.4)
    assert not bench.lives(alloc)
    assert leader.seen(alloc).version_index == 0
    leader.publish()
    await asyncio.sleep(0.1)
    assert bench.alive(alloc)
    # From when the heartbeat was sent, not from when it was answered.
    assert bench.agent.leases_left_s()[alloc] == pytest.approx(30 - 0.6, abs=0.05)


@simulated
async def test_a_fence_added_in_place_is_confirmed_only_once_it_is_enforced(bench):
    alloc = await bench.run(group())
    bench.leader.acking = False
    bench.leader.change(alloc, group(fence_s=5))
    await asyncio.sleep(20)
    await bench.start()
    assert bench.alive(alloc)
    assert bench.leader.seen(alloc).version_index == 1
    bench.leader.acking = True
    await until(lambda: bench.leader.seen(alloc).version_index == 2)
    bench.cut()
    await asyncio.sleep(5.1)
    assert not bench.alive(alloc)


@simulated
async def test_each_allocation_has_its_own_deadline_also_after_a_change_in_place(bench):
    """Nomad's bug 25946."""
    shortened, lengthened, lifted = [await bench.run(group(fence_s=20)) for _ in range(3)]
    for alloc, fence_s in ((shortened, 5), (lengthened, 40), (lifted, 0)):
        bench.leader.change(alloc, group(fence_s=fence_s))
    await asyncio.sleep(0.3)
    began = bench.now
    bench.cut()
    await bench.start()
    await asyncio.sleep(100)
    assert bench.lives(shortened)[0].signalled - began == pytest.approx(4.5, abs=0.5)
    assert bench.lives(lengthened)[0].signalled - began == pytest.approx(39.5, abs=0.5)
    assert bench.alive(lifted)


@simulated
async def test_a_lease_that_runs_out_between_restarts_ends_the_allocation(bench):
    alloc = await bench.run(
        group(task(fail_s=1, restart_policy=RestartPolicy(delay_ns=10 * SECOND)), fence_s=5)
    )
    bench.cut()
    await asyncio.sleep(30)
    bench.heal()
    assert await bench.leader.ended(alloc) == ("complete", "fenced")
    assert len(bench.lives(alloc)) == 1


@simulated
async def test_a_stopping_allocation_keeps_its_lease_for_its_delay(bench):
    alloc = await bench.run(group(task(shutdown_delay_ns=20 * SECOND), fence_s=3))
    bench.leader.stop(alloc)
    await asyncio.sleep(19)
    assert bench.lives(alloc)[0].signalled is None
    assert await bench.leader.ended(alloc) == ("complete", "stopped")


@simulated
async def test_work_that_finished_in_time_is_not_called_fenced(bench):
    alloc = await bench.run(group(task(run_s=2), fence_s=5), JobType.BATCH)
    bench.host.kill()
    await asyncio.sleep(30)
    await bench.start()
    assert await bench.leader.ended(alloc) == ("complete", "exited")


@simulated
async def test_a_new_policy_holds_before_the_servers_hear_of_it(bench):
    alloc = await bench.run(group(), JobType.SYSTEM)
    bench.cut()
    for _ in range(3):
        # Restarting the agent must not restart the countdown.
        await bench.start(fence_ns=10 * SECOND)
        assert bench.alive(alloc)
        await asyncio.sleep(3.5)
    assert not bench.alive(alloc)


@pytest.mark.parametrize("welcomed", [False, True])
@simulated
async def test_a_policy_is_relaxed_only_after_a_welcome(bench, welcomed):
    await bench.start(fence_ns=10 * SECOND)
    alloc = await bench.run(group())
    bench.leader.welcoming = welcomed
    await bench.start(fence_ns=0)
    await asyncio.sleep(2)
    assert bench.leader.hello.info.fence_ns == 0
    bench.cut()
    await asyncio.sleep(30)
    assert bool(bench.alive(alloc)) is welcomed
