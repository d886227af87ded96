"""The format level rises once every member supports it, and nothing newer is written before."""

import asyncio
from unittest import mock

import pytest
from msgspec.structs import replace

from fsm import commands
from fsm.raft import discovery
from fsm.records.levels import LEVEL
from rpc.link.protocol import Welcome
from tests.rpc.server.harness import simulated, until
from tests.support.workbench import make_job

NEW = commands.StopUnclaimed("any")


def on_the_old_release(names):
    """As the others see them. They never lead, since they would write like the new release."""
    greeting = discovery.greeting

    def old_greeting(settings, *arguments, **keywords):
        hello = greeting(settings, *arguments, **keywords)
        return replace(hello, level=1, release="0.1.0") if settings.name in names else hello

    return mock.patch.object(discovery, "greeting", old_greeting)


@simulated
async def test_a_new_cluster_begins_at_the_highest_level(cluster):
    leader = await cluster.start()
    assert cluster.servers[leader].store.cluster.level == LEVEL
    node = await cluster.node("n1", via=leader)
    assert node.got(Welcome)[0].level == LEVEL


@simulated
async def test_an_old_member_holds_the_level_back_even_while_it_is_stopped(cluster):
    old = {"s1", "s2", "s3"}
    with on_the_old_release(old):
        leader = await cluster.start()
        laggard, upgraded = (name for name in cluster.servers if name != leader)
        old -= {leader, upgraded}
        cluster.restart(upgraded)
        await asyncio.sleep(5)
        node = await cluster.node("n1", via=leader)
        assert node.got(Welcome)[0].level == cluster.servers[leader].store.nodes["n1"].info.level == 1
        for name in (leader, upgraded):
            assert (await cluster.submit(name, NEW)).message.endswith(f"remove: {laggard} (runs 0.1.0)")

        cluster.hosts[laggard].kill()
        await asyncio.sleep(30)
        assert (await cluster.submit(leader, NEW)).message.endswith(f"remove: {laggard} (is out of reach)")

        old.clear()
        cluster.restart(laggard)
        await until(lambda: all(server.store.cluster.level == LEVEL for server in cluster.servers.values()))
    assert (await cluster.submit(upgraded, NEW)).refusal == "not-found"
    # Its session ends, so that it can agree on the new level.
    await until(lambda: node.closed)


@simulated
async def test_an_old_server_is_not_taken_into_a_cluster_above_its_level(cluster):
    leader = await cluster.start()
    with on_the_old_release({"s4"}):
        cluster.restart("s4")
        await asyncio.sleep(30)
    assert len(cluster.servers[leader].raft.members) == 3
    cluster.restart("s4")
    await until(lambda: len(cluster.servers[leader].raft.members) == 4)


@pytest.mark.parametrize("kept", [2, 6])
def test_the_leader_s_setting_decides_what_every_replica_keeps(kept):
    @simulated
    async def check(cluster):
        leader = await cluster.start(job_tracked_versions=kept)
        follower = cluster.follower(leader)
        cluster.restart(follower, job_tracked_versions=4)
        for priority in range(10, 20):
            await cluster.submit(leader, commands.RegisterJob(make_job("web", Priority=priority)))
        await asyncio.sleep(5)
        assert [len(server.store.history("web")) for server in cluster.servers.values()] == [kept] * 3

    check()
