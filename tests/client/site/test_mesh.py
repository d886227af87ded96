import asyncio

import pytest

from chaos.runner.cluster import Power
from client.site.frames import Greeting
from fsm.commands import PurgeNode
from tests.support.sites import in_sites
from tests.support.slow_link import until


@in_sites(nodes=5, sites=2)
async def test_a_roster_has_one_site_alone(rig):
    assert sorted(each.name for each in rig.agents["n1"].mesh.roster.values()) == ["n2", "n3"]
    assert rig.reach("n5") == ["n4"]


@in_sites()
async def test_a_dead_sibling_is_noticed_in_about_a_second(rig):
    await rig.power(Power.OFF, "n2")
    await until(lambda: rig.reach("n1") == ["n3"], 1.35)


@in_sites()
async def test_a_sibling_that_cannot_hear_is_out_of_reach_for_both(rig):
    rig.network.cut("n1", "n2", one_way=True)
    await until(lambda: rig.reach("n1") == rig.reach("n2") == ["n3"], 1.5)
    rig.network.heal_all()
    await until(rig.meshed, 3)


@pytest.mark.parametrize("seed", range(3))
@in_sites()
async def test_siblings_meet_in_the_dark_after_a_power_cut_that_changed_every_address(rig, seed):
    await asyncio.sleep(1)
    rig.cut_uplink()
    await rig.power(Power.OFF, "n1", "n2", "n3")
    for node in rig.setup.node_names:
        await rig.cluster.readdress(node)
    await rig.power(Power.UP, "n1", "n2", "n3")
    await asyncio.sleep(0.5)
    assert rig.reach("n1") == []
    await until(rig.meshed, 3)


@in_sites()
async def test_a_purged_node_is_refused(rig):
    for other in ("s1", "n1", "n2"):
        rig.network.cut("n3", other)
    await rig.submit(PurgeNode(rig.agents["n3"].node_id))
    await asyncio.sleep(1)
    for other in ("n1", "n2"):
        rig.network.heal("n3", other)
    await asyncio.sleep(10)
    assert (rig.reach("n1"), rig.reach("n3")) == (["n2"], [])


@in_sites(nodes=2)
async def test_what_is_published_reaches_a_sibling_that_connects_later(rig):
    one, other, got = rig.agents["n1"].mesh, rig.agents["n2"].mesh, []
    other.on(Greeting, lambda sender, frame: got.append((sender, frame.address)))
    rig.network.refuse("n1", "n2")
    await until(lambda: not rig.reach("n1"), 2)
    one.publish(Greeting(2, "old"))
    one.publish(Greeting(2, "new"))
    rig.network.heal_all()
    await until(rig.meshed, 3)
    assert set(got) == {(rig.agents["n1"].node_id, "new")}
