import asyncio
import gc
import random

import pytest

from chaos.sim.host import SimHost
from chaos.sim.loop import CrashError, ProcessDiedError, SimLoop, StuckError
from chaos.sim.network import SimNetwork
from fsm.world import ChannelClosedError


@pytest.fixture
def network():
    return SimNetwork(SimLoop(), random.Random(1))


async def echo(world):
    async def accept(route, channel):
        try:
            while True:
                channel.send(await channel.receive())
        except ChannelClosedError:
            pass

    await world.network.serve(accept)


async def connect(network):
    server, client, worlds = SimHost(network, "s"), SimHost(network, "c"), []

    async def idle(world):
        worlds.append(world)
        await asyncio.Future()

    server.start(echo)
    client.start(idle)
    await asyncio.sleep(1)
    return server, worlds[0], await worlds[0].network.dial(server.address, "echo")


async def frames_within(channel, seconds):
    frames = []
    try:
        async with asyncio.timeout(seconds):
            while True:
                frames.append(await channel.receive())
    except TimeoutError:
        return frames


def test_a_killed_agent_runs_no_cleanup(network):
    host, cleaned = SimHost(network, "a"), []

    async def agent(world):
        try:
            await asyncio.sleep(10)
        finally:
            cleaned.append(True)

    async def main():
        host.start(agent)
        await asyncio.sleep(1)
        call = asyncio.create_task(host.call(asyncio.sleep(5)))
        await asyncio.sleep(1)
        host.kill()
        with pytest.raises(ProcessDiedError):
            await call
        await asyncio.sleep(3600)
        gc.collect()
        assert not cleaned

    network.loop.run(main())


def test_timers_follow_the_hosts_clock_and_wait_out_a_pause(network):
    host, woke = SimHost(network, "a", clock_rate=1.25), []

    async def agent(world):
        for _ in range(2):
            await asyncio.sleep(10)
            woke.append(network.loop.now)

    async def main():
        host.start(agent)
        await asyncio.sleep(9)
        host.pause()
        await asyncio.sleep(91)
        host.resume()
        await asyncio.sleep(1)

    network.loop.run(main())
    assert woke == pytest.approx([8, 100], abs=0.001)


@pytest.mark.parametrize("where", ["main", "task", "callback"])
def test_an_escaping_exception_fails_the_run(network, where):
    async def fail():
        raise KeyError("boom")

    async def agent(world):
        if where == "callback":
            asyncio.get_running_loop().call_soon({}.pop, "boom")
        await asyncio.wait([asyncio.create_task(fail())]) if where == "task" else await asyncio.sleep(1)
        if where == "main":
            await fail()
        await asyncio.Future()

    async def main():
        SimHost(network, "a").start(agent)
        await asyncio.sleep(60)

    with pytest.raises(CrashError, match=r"a raised KeyError\('boom'\)"):
        network.loop.run(main())


def test_a_run_that_cannot_go_on_says_so(network):
    with pytest.raises(StuckError):
        network.loop.run(asyncio.Event().wait())


@pytest.mark.parametrize(("dead_share", "expected"), [(0.0, [b"1", b"2"]), (1.0, [])])
def test_after_a_silent_cut_a_connection_resumes_in_order_or_stays_dead(network, dead_share, expected):
    network.dead_share, network.late_share = dead_share, 1.0

    async def main():
        _, _, channel = await connect(network)
        network.cut("c", "s")
        channel.send(b"1")
        assert await frames_within(channel, 60) == []
        network.heal("c", "s")
        channel.send(b"2")
        assert await frames_within(channel, 600) == expected

    network.loop.run(main())


def test_a_kill_closes_connections_but_a_power_cut_leaves_them_half_open(network):
    async def main():
        server, world, channel = await connect(network)
        server.kill()
        with pytest.raises(ChannelClosedError):
            await channel.receive()
        with pytest.raises(ConnectionRefusedError):
            await world.network.dial(server.address, "echo")
        server.start(echo)
        channel = await world.network.dial(server.address, "echo")
        server.power_off()
        channel.send(b"lost")
        assert await frames_within(channel, 60) == []
        server.start(echo)
        channel.send(b"answered with a reset")
        with pytest.raises(ChannelClosedError):
            await channel.receive()

    network.loop.run(main())


def test_a_power_cut_keeps_synced_writes_and_any_prefix_of_the_one_under_way(network):
    host, seen = SimHost(network, "a"), set()

    async def agent(world):
        await world.disk.replace("log", [b"synced"])
        network.loop.after(0, host.power_off)
        await asyncio.gather(world.disk.append("log", b"ab"), world.disk.append("log", b"never"))

    async def main():
        for _ in range(60):
            host.start(agent)
            await asyncio.sleep(1)
            seen.add(host.disk.read("log"))

    network.loop.run(main())
    assert seen == {b"synced", b"synceda", b"syncedab"}
