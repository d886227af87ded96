"""With real servers and nodes, whose heartbeats are out of step."""

import asyncio

import pytest

from chaos.runner.cluster import Power
from fsm.commands import RegisterJob
from tests.support.shops import till
from tests.support.sites import in_sites
from tests.support.slow_link import until

USUAL = {"nodes": 2, "heartbeat_s": 10, "grace_s": 10}


async def started(rig):
    await rig.submit(RegisterJob(till()))
    await until(lambda: rig.running("till"), 30)
    await asyncio.sleep(15)
    return rig.running("till")


@pytest.mark.parametrize("cut_s", [19, 23, 45])
@in_sites(**USUAL)
async def test_a_cut_of_any_length_places_nothing(rig, cut_s):
    before = await started(rig)
    rig.cut_uplink()
    await asyncio.sleep(cut_s)
    rig.network.heal_all()
    await asyncio.sleep(45)
    assert rig.running("till") == before
    assert [alloc.client_status for alloc in rig.leader.store.allocs.values()] == ["running"]


@in_sites(**USUAL)
async def test_a_copy_starts_again_after_a_reboot_in_the_dark_and_moves_only_once_its_site_is_back(rig):
    (holder,) = (await started(rig)).values()
    rig.cut_uplink()
    await asyncio.sleep(30)
    await rig.power(Power.OFF, holder)
    await rig.power(Power.UP, holder)
    await until(lambda: list(rig.running("till").values()) == [holder], 30)
    await rig.power(Power.OFF, holder)
    rig.network.heal_all()
    await until(lambda: set(rig.running("till").values()) - {holder}, 60)
