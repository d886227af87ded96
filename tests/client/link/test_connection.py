import asyncio
import copy

import pytest

from chaos.sim.network import ProcessNetwork
from fsm.records.job import Group, JobType
from fsm.records.levels import LEVEL
from fsm.records.observation import Observation
from fsm.world import ChannelClosedError
from rpc.link.protocol import Ack, Busy, Desired, Heartbeat, Hello, Recorded, Refused, Revision, Update
from tests.client.bench import SERVERS, group, simulated, task
from tests.client.leader import until


@pytest.mark.parametrize(("heartbeat_s", "within_s"), [(1, 0.6), (10, 1.6)])
@pytest.mark.parametrize("seed", range(5))
@simulated
async def test_a_node_is_back_soon_after_a_cut_of_any_length(bench, seed, heartbeat_s, within_s, caplog):
    bench.leader.heartbeat_s = heartbeat_s
    await bench.start()
    await asyncio.sleep(2)
    bench.cut()
    await until(lambda: not bench.agent.connected, timeout_s=heartbeat_s + min(heartbeat_s, 3) + 0.1)
    await asyncio.sleep(7.3 * 3**seed)
    bench.heal()
    await until(lambda: bench.agent.connected, timeout_s=within_s)
    assert len(caplog.records) <= 4


@pytest.mark.parametrize("seed", range(10))
@simulated
async def test_one_server_in_reach_is_enough_to_be_heard_in_time(bench, seed):
    await asyncio.sleep(1 + seed / 10)
    using = bench.agent.link_status().server.partition(":")[0]
    spare = [name for name in SERVERS if name != using][seed % 2]
    bench.cut([name for name in SERVERS if name != spare])
    await until(lambda: len(bench.leader.received(Hello)) == 2, timeout_s=2.5)


@simulated
async def test_servers_learned_from_a_welcome_are_remembered(bench):
    bench.leader.servers = ("s1:4647", "s2:4647")
    await bench.start(servers=("s1:4647",))
    await asyncio.sleep(1)
    bench.cut(["s1"])
    await bench.start()
    await until(lambda: bench.agent.connected, timeout_s=2)
    assert bench.agent.link_status().server == "s2:4647"


@pytest.mark.parametrize("slowness", [{"latency_s": 2.0}, {"bytes_per_s": 2000.0}])
@simulated
async def test_a_slow_link_settles_into_one_session(bench, slowness):
    for name in SERVERS:
        for path in (bench.network.path("n1", name), bench.network.path(name, "n1")):
            for setting, value in slowness.items():
                setattr(path, setting, value)
    alloc = bench.leader.place(Group("g", (task(),), meta={"padding": "x" * 20_000}))
    await until(lambda: bench.leader.seen(alloc).phase == "running", timeout_s=120)
    await asyncio.sleep(60)
    sessions = len(bench.leader.received(Hello))
    await asyncio.sleep(120)
    assert bench.agent.connected
    assert len(bench.leader.received(Hello)) == sessions


@simulated
async def test_a_dial_that_hung_once_does_not_pass_for_a_slow_link(bench, monkeypatch):
    await asyncio.sleep(1)
    bench.leader.welcoming = False
    dial = ProcessNetwork.dial

    async def hang_for_nine_seconds(network, *args):
        await asyncio.sleep(9)
        monkeypatch.undo()
        return await dial(network, *args)

    monkeypatch.setattr(ProcessNetwork, "dial", hang_for_nine_seconds)
    bench.leader.channel.close()
    await until(lambda: len(bench.leader.received(Hello)) == 2)
    bench.leader.welcoming = True
    await until(lambda: bench.agent.connected, timeout_s=1.5)


@simulated
async def test_heartbeats_that_waited_out_one_freeze_do_not_pass_for_a_slow_link(bench):
    bench.leader.heartbeat_s = 3
    await bench.start()
    await asyncio.sleep(1)
    bench.leader.acking, beats = False, len(bench.leader.received(Heartbeat))
    while len(bench.leader.received(Heartbeat)) < beats + 2:
        await asyncio.sleep(0.1)
        bench.leader.send(Busy())
    bench.host.pause()
    for beat in bench.leader.received(Heartbeat)[beats:]:
        bench.leader.send(Ack(bench.leader.hello.session, beat.number, Revision(0, bench.leader.index)))
    await asyncio.sleep(40)
    bench.cut()
    bench.host.resume()
    # Four round trips of the 3 s that it was prepared to wait, and one heartbeat interval.
    await until(lambda: not bench.agent.connected, timeout_s=4 * 3 + 3.1)


@simulated
async def test_a_link_that_turns_narrow_keeps_its_session_through_large_frames(bench):
    """At level 1, where frames are not cut into chunks."""
    bench.leader.level = 1
    await bench.start()
    await asyncio.sleep(5)
    for name in SERVERS:
        bench.network.path("n1", name).bytes_per_s = bench.network.path(name, "n1").bytes_per_s = 1000
    sessions = []
    for _ in range(10):
        bench.leader.place(Group("g", (task(),), meta={"padding": "x" * 5000}))
        await asyncio.sleep(30)
        sessions.append(len(bench.leader.received(Hello)))
    assert len(set(sessions[-3:])) == 1, sessions


@simulated
async def test_a_large_frame_that_sat_out_a_cut_does_not_hide_the_next_cut(bench):
    def cut():
        for name in SERVERS:
            bench.network.cut("n1", name)

    bench.leader.level, bench.network.dead_share, bench.network.late_share = 1, 0, 0
    await bench.start()
    await asyncio.sleep(5)
    cut()
    bench.leader.place(Group("g", (task(),), meta={"padding": "x" * 30_000}))
    await asyncio.sleep(20)
    bench.network.heal_all()
    await asyncio.sleep(20)
    assert bench.agent.connected
    cut()
    await until(lambda: not bench.agent.connected, timeout_s=10)


@simulated
async def test_servers_that_were_long_mute_are_not_waited_on_for_long(bench):
    bench.leader.welcoming = False
    bench.leader.channel.close()
    await asyncio.sleep(600)
    bench.leader.welcoming = True
    await until(lambda: bench.agent.connected, timeout_s=3.6)


@simulated
async def test_a_closed_session_is_replaced_at_once_with_a_higher_number(bench):
    await asyncio.sleep(1)
    bench.leader.channel.close()
    await until(lambda: len(bench.leader.received(Hello)) == 2, timeout_s=0.15)
    bench.power_off()
    await bench.start()
    await until(lambda: bench.agent.connected)
    sessions = [divmod(hello.session, 1 << 32) for hello in bench.leader.received(Hello)]
    assert [incarnation for incarnation, _ in sessions] == [2, 2, 4]
    first, second, on_another_boot = (number for _, number in sessions)
    assert second == first + 1
    assert abs(on_another_boot - first) > 1000, "a copy of the data folder must not take turns with this one"
    assert len({hello.info.id for hello in bench.leader.received(Hello)}) == 1


@pytest.mark.parametrize("fence_s", [0, 30])
@simulated
async def test_a_full_report_names_what_is_not_yet_on_disk_but_says_nothing_of_it(bench, fence_s):
    bench.host.disk.full = True
    alloc = bench.leader.place(group(fence_s=fence_s))
    await asyncio.sleep(2)
    bench.leader.channel.close()
    await until(lambda: len(bench.leader.received(Hello)) == 2)
    assert bench.leader.hello.allocs == {alloc: Observation()}
    bench.host.disk.full = False
    await bench.leader.running(alloc)


@simulated
async def test_a_refusal_is_shown_and_stops_nothing(bench):
    alloc = await bench.run(group())
    bench.leader.send(Refused("wrong cluster"))
    await until(lambda: not bench.agent.connected)
    assert "wrong cluster" in bench.agent.link_status().error
    with pytest.raises(ChannelClosedError, match="cut off"):
        bench.agent.open_stream()
    await until(lambda: bench.agent.connected)
    assert bench.alive(alloc)


@pytest.mark.parametrize("frame", [Desired(Revision(0, 0), whole=True), b"\xc1 not msgpack"])
@simulated
async def test_a_stale_or_malformed_frame_stops_nothing(bench, frame):
    """Nomad's bug 18269."""
    alloc = await bench.run(group())
    bench.leader.channel.send(frame) if isinstance(frame, bytes) else bench.leader.send(frame)
    await asyncio.sleep(10)
    assert bench.alive(alloc)
    assert bench.agent.connected


@simulated
async def test_a_copy_that_is_merely_not_listed_runs_on(bench):
    alloc = await bench.run(group())
    bench.leader.forget(alloc, stop=False)
    await asyncio.sleep(60)
    assert bench.alive(alloc)


@pytest.mark.parametrize("level", [1, LEVEL])
@simulated
async def test_a_stray_stops_in_good_order_and_is_reported_to_its_end(bench, level):
    bench.leader.level = level
    await bench.start()
    await until(lambda: bench.agent.connected)
    alloc = await bench.run(group(task(linger_s=2, shutdown_delay_ns=10**10)))
    told_s = bench.now
    bench.leader.forget(alloc, stop=level > 1)
    await asyncio.sleep(0.5)
    bench.leader.channel.close()
    assert await bench.leader.ended(alloc) == ("complete", "stopped")
    assert bench.lives(alloc)[0].signalled == pytest.approx(told_s + 10, abs=0.1)
    assert bench.leader.hello.allocs[alloc].phase == "running"
    await until(lambda: not bench.agent.allocs())


@simulated
async def test_updates_go_one_at_a_time_and_are_merged_meanwhile(bench):
    bench.leader.recording = False
    allocs = []
    for _ in range(4):
        allocs.append(bench.leader.place(group()))
        await asyncio.sleep(0.5)
    assert len(bench.leader.received(Update)) == 1
    bench.leader.send(Recorded())
    await asyncio.sleep(0.5)
    assert list(bench.leader.received(Update)[1].allocs)[-3:] == allocs[1:]


@simulated
async def test_an_end_is_reported_until_the_servers_retire_it(bench):
    bench.leader.recording = False
    alloc = bench.leader.place(group(task(run_s=1)), JobType.BATCH)
    await asyncio.sleep(3)
    for reported in (True, False):
        await bench.start()
        await asyncio.sleep(1)
        assert (alloc in bench.leader.hello.allocs) is reported
    # As after a restore from a snapshot.
    del bench.leader.observed[alloc]
    bench.leader.recording = True
    # For the update that told of the agent's restart.
    bench.leader.send(Recorded())
    bench.leader.publish()
    assert await bench.leader.ended(alloc) == ("complete", "exited")
    assert len(bench.lives(alloc)) == 1


@simulated
async def test_a_return_is_a_task_event(bench):
    alloc = await bench.run(group())
    for _ in range(2):
        bench.leader.change(alloc, returned_ns=5)
        await asyncio.sleep(1)
    assert bench.leader.events(alloc).count("Reconnected") == 1


@simulated
async def test_an_idle_node_sends_only_heartbeats(bench):
    await bench.run(group())
    await asyncio.sleep(5)
    bench.leader.frames[1:] = []
    files, rows = copy.deepcopy(bench.host.disk.files), bench.sql("SELECT total_changes()")
    await asyncio.sleep(100)
    assert len(bench.leader.received(Heartbeat)) == len(bench.leader.frames) - 1 == 100
    assert (bench.host.disk.files, bench.sql("SELECT total_changes()")) == (files, rows)


@simulated
async def test_a_busy_leader_keeps_its_node_for_as_long_as_it_says_so(bench):
    await asyncio.sleep(2)
    bench.leader.acking = False
    for _ in range(20):
        bench.leader.send(Busy())
        await asyncio.sleep(0.5)
    assert len(bench.leader.received(Hello)) == 1
    await until(lambda: len(bench.leader.received(Hello)) == 2, timeout_s=1.5)
