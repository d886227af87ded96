"""A follower holds its nodes' connections, and shares one line to the leader among them."""

import asyncio

import pytest

from rpc.link.protocol import Ack, Welcome
from tests.rpc.server import harness
from tests.support.slow_link import simulated, until


async def reach_a_follower(rig):
    await rig.start()
    # The first session may have begun before the follower had heard of level 2.
    await rig.reconnect()
    while rig.agent.link_status().server.startswith(rig.cluster.leader()):
        await rig.reconnect()


@pytest.mark.parametrize("servers", [3])
@simulated
async def test_a_relayed_node_resumes_on_its_connection_when_the_leader_dies(rig, servers):
    await reach_a_follower(rig)
    pids, old = await rig.run("web", fence_s=9), rig.cluster.leader()
    await asyncio.sleep(15)
    before = rig.agent.link_status()
    for name in rig.cluster.servers:
        if name != old:
            rig.network.cut(name, old)
            rig.network.reset(name, old)
    await until(lambda: rig.agent.link_status().stats.reconnects > before.stats.reconnects, 5)
    after = rig.agent.link_status()
    assert after.server == before.server
    # A handshake alone counts for more.
    assert after.stats.sent_bytes - before.stats.sent_bytes < 2000
    await asyncio.sleep(30)
    assert rig.cluster.leader() != old and rig.leader.counters["sessions_resumed"] == 1
    assert (rig.pids("web"), rig.disconnects) == (pids, 0)


@harness.simulated
async def test_relayed_nodes_are_answered_each_on_its_own_and_a_lost_leader_answers_none(servers):
    follower = servers.follower(leader := await servers.start())
    nodes = await asyncio.gather(*(servers.node(f"n{number}", follower) for number in range(12)))
    await asyncio.gather(*(node.beat(1 + number % 2) for number, node in enumerate(nodes)))
    assert [(len(node.got(Welcome)), len(node.got(Ack))) for node in nodes] == [(1, 1), (1, 2)] * 6
    assert servers.servers[leader].counters["shared_entries"]

    servers.isolate(leader)
    await nodes[0].beat(5)
    assert len(nodes[0].got(Ack)) == 1


@harness.simulated
async def test_a_failure_in_serving_one_link_ends_no_other(servers):
    follower = servers.follower(leader := await servers.start())
    await harness.until(lambda: servers.servers[follower].store.cluster.level > 1)
    good, bad = [await servers.node(name, follower) for name in ("good", "bad")]
    sessions = servers.servers[leader]._leadership.leader.sessions
    sessions._by_node["bad"].unacked = None
    await asyncio.gather(good.beat(2), bad.beat(1))
    assert (len(good.got(Ack)), good.closed, bad.closed) == (2, False, True)
    assert servers.servers[leader].counters["duty_errors"] == 1
