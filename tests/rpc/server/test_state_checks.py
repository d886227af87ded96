"""Replicas compare their states, and one that stands apart is found, made to follow, and can be mended."""

import asyncio
from unittest import TestCase

from msgspec.structs import replace

from fsm import commands
from rpc.api.agent import health
from tests.rpc.server.harness import simulated, until
from tests.support.workbench import make_job


@simulated
async def test_equal_replicas_agree_though_one_came_from_a_snapshot(cluster):
    leader = await cluster.start(raft_snapshot_threshold=4)
    await cluster.node("n1", via=leader)
    for name in "abcdef":
        await cluster.submit(leader, commands.RegisterJob(make_job(name)))
    cluster.restart(cluster.follower(leader))
    store = cluster.servers[leader].store
    await until(lambda: len(store.digests) == 3, 120)
    assert len({row.digest for row in store.digests.values()}) == 1


@simulated
async def test_a_replica_that_differs_is_named_gives_up_the_lead_and_is_mended(cluster):
    wrong = await cluster.start()
    await cluster.submit(wrong, commands.RegisterJob(make_job("web")))
    store, other = cluster.servers[wrong].store, cluster.servers[cluster.follower(wrong)]
    version = store.current("web")
    store.versions.set_unlogged(version.index, replace(version, stable=True))

    with TestCase().assertLogs("moorage.server", "ERROR") as logs:
        await until(lambda: other.state_checker.mismatch.outvoted, 120)
        assert await cluster.leader(apart_from=wrong)
    assert any(f"the state of server {wrong} differs" in line for line in logs.output)
    assert {name: health(server)["server"]["ok"] for name, server in cluster.servers.items()} == {
        name: name != wrong for name in cluster.servers
    }

    cluster.hosts[wrong].kill()
    cluster.hosts[wrong].disk.files.clear()
    cluster.restart(wrong)
    await asyncio.sleep(700)
    assert len(other.store.digests) == 3
    assert not other.state_checker.mismatch.servers
