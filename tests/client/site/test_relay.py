import asyncio

import pytest

from chaos.history.events import Request
from chaos.runner.cluster import Power
from client.site.frames import RelayRequest
from fsm.commands import PurgeNode, RegisterJob
from fsm.records.base import SECOND
from fsm.world import ChannelClosedError
from tests.support.sites import in_sites
from tests.support.slow_link import until
from tests.support.workbench import make_job

USUAL = {"heartbeat_s": 16, "grace_s": 10}


async def run_fenced(rig, count):
    group = {"Disconnect": {"StopOnClientAfter": 10 * SECOND}}
    await rig.submit(RegisterJob(make_job("web", group, Type="system")))
    await until(lambda: len(rig.running("web")) == count, 30)
    await asyncio.sleep(5)
    return rig.running("web")


def relay_of(rig, node):
    return rig.leader.store.nodes[rig.agents[node].node_id].info.relayed_by


@pytest.mark.parametrize("seed", range(3))
@in_sites(**USUAL)
async def test_a_fence_survives_the_way_through_a_sibling_and_back(rig, seed):
    before = await run_fenced(rig, 3)
    await asyncio.sleep(seed * 1.1)
    rig.cut_uplink("n1", "n2")
    await asyncio.sleep(25)
    assert [relay_of(rig, node) for node in ("n1", "n2", "n3")] == ["n3", "n3", ""]
    rig.network.heal_all()
    await until(lambda: relay_of(rig, "n1") == relay_of(rig, "n2") == "", 60)
    await asyncio.sleep(12)
    assert rig.running("web") == before
    assert rig.leader.counters["disconnects"] == 0


@in_sites(**USUAL)
async def test_a_fence_survives_the_death_of_the_relay(rig):
    before = await run_fenced(rig, 3)
    rig.cut_uplink("n1")
    await until(lambda: relay_of(rig, "n1"), 10)
    await rig.power(Power.OFF, dead := relay_of(rig, "n1"))
    await asyncio.sleep(15)
    assert rig.running("web") == {pid: node for pid, node in before.items() if node != dead}


@in_sites(nodes=2)
async def test_an_open_stream_puts_off_the_return(rig):
    rig.cut_uplink("n1")
    await until(lambda: relay_of(rig, "n1"), 10)
    await asyncio.sleep(1)
    stream = rig.agents["n1"]._link.open_stream(for_disk=True)
    rig.network.heal_all()
    await asyncio.sleep(8)
    assert relay_of(rig, "n1") == "n2"
    stream.close()
    await until(lambda: not relay_of(rig, "n1"), 15)


@in_sites(nodes=2, servers=3, raft_multiplier=1)
async def test_a_sibling_is_used_when_the_only_server_in_reach_has_no_leader(rig):
    stranded, *others = sorted(rig.setup.server_names, key=lambda name: name == rig.cluster.leader())
    for server in others:
        rig.network.cut(stranded, server)
        rig.network.cut("n1", server)
    await until(lambda: relay_of(rig, "n1") == "n2", 20)


@in_sites(nodes=2)
async def test_a_node_with_no_link_of_its_own_carries_nothing(rig):
    rig.cut_uplink("n1")
    await until(lambda: relay_of(rig, "n1"), 10)
    with pytest.raises(ChannelClosedError):
        await rig.agents["n2"].mesh.open(rig.agents["n1"].node_id, RelayRequest()).receive()


@in_sites(nodes=2)
async def test_a_node_that_a_restore_forgot_reports_again_through_its_sibling(rig):
    await rig.power(Power.KILLED, "n1")
    await rig.submit(PurgeNode(rig.agents["n1"].node_id))
    await rig.cluster.request("s1", Request("save"), None)
    await rig.power(Power.UP, "n1")
    await asyncio.sleep(3)
    rig.cut_uplink("n1")
    await until(lambda: relay_of(rig, "n1"), 10)
    await rig.power(Power.PAUSED, "n1")
    await rig.cluster.request("s1", Request("restore"), None)
    await asyncio.sleep(10)
    assert len(rig.leader.store.nodes) == 1
    await rig.power(Power.UP, "n1")
    await until(lambda: len(rig.leader.store.nodes) == 2, 20)
