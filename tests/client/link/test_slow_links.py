"""Slow, thin and lossy links, with default settings. The byte counts are the simulated network's."""

import asyncio
import contextlib
import dataclasses
import math
import random

import pytest

from chaos.runner.cluster import Power
from chaos.schedules.profiles import PROFILES, Profile
from fsm.commands import StopJob
from fsm.records.base import MINUTE, SECOND
from fsm.world import ChannelClosedError
from tests.support.slow_link import BIG, QUICK, WORST, simulated, until

THIN = Profile(0.3, 9.6)


@pytest.mark.parametrize("seed", range(3))
@simulated
async def test_on_the_worst_link_a_node_joins_stays_ready_and_takes_updates(rig, seed):
    await rig.start(WORST)
    fenced = await rig.run("fenced", 200, fence_s=300)
    await rig.run("big", 1200, padding=BIG)
    await rig.run("big", 300, padding=BIG, argument="2")
    await asyncio.sleep(1000)
    assert (rig.disconnects, rig.pids("fenced")) == (0, fenced)


@pytest.mark.parametrize(("profile", "servers"), [(THIN, 1), (PROFILES["2g"], 1), (PROFILES["congested"], 3)])
@simulated
async def test_a_large_job_holds_up_neither_a_lease_nor_a_stop(rig, profile, servers):
    await rig.start(profile)
    fenced, _ = await rig.run("fenced", fence_s=30), await rig.run("other")
    before_bytes, began_s = rig.carried_bytes, rig.loop.now
    await rig.register("big", padding=BIG)
    await asyncio.sleep(10)
    await rig.submit(StopJob("other"))
    await until(lambda: not rig.pids("other"), 8)
    assert not rig.pids("big")
    await until(lambda: rig.pids("big"), 200)
    assert rig.pids("fenced") == fenced and rig.carried_bytes - before_bytes < 210_000
    assert profile.loss > 0.05 or rig.loop.now - began_s < 1.5 * 150_000 / (profile.kbps * 125)


@pytest.mark.parametrize("upward", [True, False])
@simulated
async def test_a_full_stream_holds_up_neither_a_lease_nor_another_stream(rig, upward):
    await rig.start(THIN)
    fenced, noise = await rig.run("fenced", fence_s=15), random.Random(1)

    async def answer(stream, *_):
        size = int(await stream.receive())
        while True:
            stream.send(noise.randbytes(size))
            await stream.drained()
            await asyncio.sleep(0.1)

    async def ask(size):
        stream = await rig.leader.open_node_stream(rig.agent.node_id) if upward else rig.agent.open_stream()
        stream.send(b"%d" % size)
        return stream

    async def read(stream):
        with contextlib.suppress(ChannelClosedError):
            while True:
                await stream.receive()

    rig.agent.serve_stream = rig.leader.serve_node_stream = answer
    reading = asyncio.create_task(read(bulk := await ask(16_000)))
    await asyncio.sleep(100)
    async with asyncio.timeout(6):
        await (small := await ask(10)).receive()
    small.close()
    bulk.close()
    await reading
    before_bytes = rig.carried_bytes
    await asyncio.sleep(100)
    assert rig.carried_bytes - before_bytes < 30_000, "what was queued for a closed stream is not sent"
    assert (rig.disconnects, rig.pids("fenced")) == (0, fenced)


@simulated
async def test_a_cut_transfer_goes_on_and_an_edit_is_a_difference(rig):
    await rig.start(Profile(0.1, 64))
    before_bytes = rig.carried_bytes
    await rig.register("big", padding=BIG)
    for _ in range(3):
        await asyncio.sleep(5)
        assert not rig.pids("big")
        await rig.reconnect()
    await until(lambda: rig.pids("big"), 20)
    await asyncio.sleep(20)
    assert rig.carried_bytes - before_bytes < 235_000, "each start from nothing would add 35 KB"
    before_bytes = rig.carried_bytes
    await rig.run("big", 3, padding=BIG, argument="2")
    await asyncio.sleep(1)
    assert rig.carried_bytes - before_bytes < 5000


@simulated
async def test_what_is_stopped_before_its_job_has_come_never_starts_and_costs_no_more(rig):
    await rig.start(THIN)
    await rig.register("big", padding=BIG)
    await asyncio.sleep(10)
    await rig.submit(StopJob("big"))
    await until(lambda: all(alloc.dead for alloc in rig.leader.store.allocs.values()), 10)
    await asyncio.sleep(200)
    assert not rig.pids("big") and rig.carried_bytes < 50_000


@simulated
async def test_a_change_in_place_waits_for_its_job_under_the_old_lease(rig):
    await rig.start(THIN)
    pids = await rig.run("web", fence_s=20)
    constraint = {"LTarget": "${node.unique.name}", "Operand": "!=", "RTarget": BIG[:80_000]}
    await rig.register("web", fence_s=15, Constraints=[constraint])
    await asyncio.sleep(30)
    [alloc] = rig.leader.store.allocs.values()
    assert alloc.observed.version_index != alloc.version_index and alloc.lease_ns == 25 * SECOND
    await until(lambda: rig.leader.store.allocs[alloc.id].lease_ns == 20 * SECOND, 100)
    assert rig.pids("web") == pids


@simulated
async def test_a_reconnect_costs_the_same_whatever_runs_and_a_new_agent_fetches_nothing(rig):
    async def cost_of_a_reconnect():
        await asyncio.sleep(20)
        before_bytes = rig.carried_bytes
        await rig.reconnect()
        await asyncio.sleep(1)
        return rig.carried_bytes - before_bytes

    await rig.start()
    empty_bytes = await cost_of_a_reconnect()
    for number in range(20):
        await rig.run(f"job{number}", padding=BIG[number * 5000 :][:5000])
    assert await cost_of_a_reconnect() < empty_bytes + 100
    before_bytes = rig.carried_bytes
    await rig.cluster.set_power("n1", Power.KILLED)
    await rig.cluster.set_power("n1", Power.UP)
    await asyncio.sleep(5)
    assert rig.agent.connected and rig.carried_bytes - before_bytes < 10_000


@simulated
async def test_a_stall_or_a_sudden_long_round_trip_costs_no_session(rig):
    await rig.start()
    rig.network.dead_share = rig.network.late_share = 0
    for _ in range(5):
        rig.cut()
        await asyncio.sleep(9)
        await rig.shape(QUICK)
        await asyncio.sleep(4)
    await rig.shape(Profile(10, 9.6))
    await asyncio.sleep(300)
    stats = rig.leader.link_stats()[rig.agent.node_id]
    assert (rig.disconnects, stats.reconnects, stats.round_trip_ms // 1000) == (0, 0, 10)
    assert stats.sent_bytes + stats.received_bytes == pytest.approx(rig.carried_bytes, rel=0.4)


@pytest.mark.parametrize("trouble", ["cut", "refused", "mute server"])
@simulated
async def test_a_dead_link_is_cheap_and_may_come_back_slower(rig, trouble):
    await rig.start()
    await asyncio.sleep(1)
    if trouble == "mute server":
        await rig.cluster.set_power("s1", Power.PAUSED)
    else:
        rig.cut() if trouble == "cut" else rig.network.refuse("n1", "s1")
    before_bytes = rig.carried_bytes
    await asyncio.sleep(3600)
    assert rig.carried_bytes - before_bytes < 100_000
    await rig.cluster.set_power("s1", Power.UP)
    await rig.shape(Profile(10, 9.6))
    await until(lambda: rig.agent.connected, 400)


@pytest.mark.parametrize("servers", [3])
@simulated
async def test_a_new_leader_waits_for_a_node_with_a_long_heartbeat(rig, servers, monkeypatch):
    usual = rig.cluster._config

    def metered(name):
        client = (config := usual(name)).client
        return dataclasses.replace(
            config, client=client and dataclasses.replace(client, heartbeat_interval_ns=2 * MINUTE)
        )

    monkeypatch.setattr(rig.cluster, "_config", metered)
    await rig.start()
    await asyncio.sleep(5)
    assert rig.agent.link_status().heartbeat_ns == 2 * MINUTE
    for name in {rig.cluster.leader()}:
        await rig.cluster.set_power(name, Power.OFF)
    await asyncio.sleep(140)
    assert rig.agent.connected and rig.disconnects == 0


@simulated
async def test_a_fence_too_short_for_the_link_is_reported_with_the_figures(rig):
    await rig.start(Profile(3, 64))
    await rig.run("short", fence_s=20)
    await rig.run("long", fence_s=60)
    await asyncio.sleep(60)
    warnings = [
        (alloc.job_id, event.message)
        for alloc in rig.leader.store.allocs.values()
        for event in alloc.observed.tasks["t"].events
        if event.type == "Fence Too Short"
    ]
    [(job, message)] = warnings
    assert job == "short" and "fence of 20s" in message and "round trip is 3." in message


@simulated
async def test_a_cut_that_swallows_a_new_agents_first_handshake_costs_only_seconds(rig):
    await rig.start(Profile(0.1, 1000))
    rig.network.dead_share = 1
    await rig.cluster.set_power("n1", Power.KILLED)
    await rig.cluster.set_power("n1", Power.UP)
    await until(lambda: any(channel.host == "n1" for channel in rig.network.channels), 1)
    rig.cut()
    await asyncio.sleep(1)
    await rig.shape(QUICK)
    assert not rig.agent.connected
    await until(lambda: rig.agent.connected, 4)


@pytest.mark.parametrize("servers", [1, 3])
@simulated
async def test_a_new_agent_gets_through_a_proxy_that_hides_a_slow_link(rig, servers, monkeypatch):
    async def connect_at_once(*_):
        pass

    monkeypatch.setattr(rig.network, "_connect", connect_at_once)
    await rig.start(Profile(10, 9.6), within_s=40)
    assert rig.carried_bytes < 30_000, "what dialling may cost at once"


@simulated
async def test_a_connection_that_sat_out_a_cut_earns_its_handshake_no_longer_turn(rig):
    await rig.start()
    rig.network.dead_share = 1
    await asyncio.sleep(1)
    rig.cut()
    await until(lambda: not rig.agent.connected, 30)
    await asyncio.sleep(10)
    # Only the dial that has waited since the cut began is patient enough for this link.
    await rig.shape(Profile(2, 1000))
    before = set(rig.network.channels)
    await until(lambda: set(rig.network.channels) - before, 30)
    rig.cut()
    await asyncio.sleep(1)
    await rig.shape(QUICK)
    assert not rig.agent.connected
    await until(lambda: rig.agent.connected, 4)


@simulated
async def test_a_nodes_first_report_tells_of_its_slow_link(rig):
    await rig.start(Profile(3, 64))
    assert rig.leader.store.nodes[rig.agent.node_id].info.round_trip_ns == 4 * SECOND


@simulated
async def test_a_frame_on_a_connection_that_carries_nothing_up_calls_off_no_dial(rig):
    await rig.start(Profile(1, 1000))
    await asyncio.sleep(30)
    (upward,) = (each for each in rig.network.channels if each.host == "n1")
    upward.stalled_until = math.inf
    await until(lambda: not rig.agent.connected, 30)
    await asyncio.sleep(1)
    await rig.register("web")
    await until(lambda: rig.pids("web"), 2)
    await until(lambda: upward.closed, 4)


@simulated
async def test_frames_that_keep_coming_down_do_not_hide_that_nothing_goes_up(rig):
    await rig.start()
    await asyncio.sleep(30)
    (upward,) = (each for each in rig.network.channels if each.host == "n1")
    upward.stalled_until = math.inf
    for number in range(20):
        await rig.register(f"web{number}")
        await asyncio.sleep(2)
    assert upward.closed and rig.disconnects == 0


@simulated
async def test_an_upload_on_a_link_that_turns_slow_is_no_stall(rig):
    await rig.start(Profile(0.1, 2000))
    noise = random.Random(1)

    async def upload(stream, *_):
        await stream.receive()
        while True:
            stream.send(noise.randbytes(16_000))
            await stream.drained()
            await asyncio.sleep(0.05)

    async def read():
        while True:
            await stream.receive()

    rig.agent.serve_stream = upload
    stream = await rig.leader.open_node_stream(rig.agent.node_id)
    stream.send(b"go")
    reading = asyncio.create_task(read())
    await asyncio.sleep(15)
    await rig.shape(Profile(0.3, 64))
    for _ in range(120):
        await asyncio.sleep(0.5)
        assert rig.agent.connected
    reading.cancel()
