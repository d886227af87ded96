import asyncio
import hashlib

import pytest

from chaos.history.marks import DOWNLOAD_S, RELEASE
from chaos.runner.cluster import Power
from client.interfaces.sharing import ARTIFACTS
from client.site.frames import CopyRequest
from fsm.commands import RegisterJob
from fsm.world import ChannelClosedError
from tests.support.sites import in_sites
from tests.support.slow_link import until
from tests.support.workbench import make_job

KEY, STEPS = "web 1", 8


async def register(rig):
    rig.cluster.calm()
    task = {"Env": {DOWNLOAD_S: "4", RELEASE: "1"}}
    await rig.submit(RegisterJob(make_job("web", {}, task, Type="system")))


def downloads(rig, node):
    return rig.agents[node].host.downloads


def from_the_source(rig):
    return {node: downloads(rig, node).steps.get(KEY, 0) for node in rig.setup.node_names}


@pytest.mark.parametrize("seed", range(4))
@in_sites(nodes=6, sites=2)
async def test_what_all_want_at_once_crosses_each_uplink_once(rig, seed):
    await register(rig)
    await until(lambda: len(rig.running("web")) == 6, 6)
    assert sorted(from_the_source(rig).values()) == [0, 0, 0, 0, STEPS, STEPS]


@in_sites()
async def test_another_takes_over_from_a_sibling_that_dies(rig):
    await register(rig)
    await asyncio.sleep(2)
    await rig.power(Power.OFF, max(steps := from_the_source(rig), key=steps.get))
    await until(lambda: len(rig.running("web")) == 2, 10)
    assert list(from_the_source(rig).values()).count(STEPS) == 1


@in_sites(nodes=2)
async def test_a_wrong_copy_costs_only_a_download(rig):
    downloads(rig, "n1").whole[KEY] = b"something else"
    await register(rig)
    await until(lambda: len(rig.running("web")) == 2, 6)
    assert downloads(rig, "n2").whole == {KEY: KEY.encode()}


@in_sites(nodes=2)
async def test_a_copy_goes_only_to_who_knows_its_key(rig):
    downloads(rig, "n1").whole[KEY] = b"secret"
    request = CopyRequest(ARTIFACTS, hashlib.sha256(KEY.encode()).digest(), b"a guess")
    with pytest.raises(ChannelClosedError):
        await rig.agents["n2"].mesh.open(rig.agents["n1"].node_id, request).receive()


@in_sites(nodes=2)
async def test_a_node_whose_download_hangs_takes_a_siblings_copy(rig):
    downloads(rig, "n1").download = lambda *_: asyncio.Event().wait()
    await rig.power(Power.KILLED, "n2")
    await register(rig)
    await asyncio.sleep(5)
    await rig.power(Power.UP, "n2")
    await until(lambda: len(rig.running("web")) == 2, 35)


@pytest.mark.parametrize("node", ["n1", "n2"])
@in_sites(nodes=2)
async def test_a_node_with_no_uplink_leaves_the_download_to_its_sibling(rig, node):
    rig.cut_uplink(node)
    await until(lambda: rig.agents[node].link_status().relay and rig.agents[node].connected, 10)
    await asyncio.sleep(1)
    await register(rig)
    await until(lambda: len(rig.running("web")) == 2, 6)
    assert from_the_source(rig)[node] == 0
