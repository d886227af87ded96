"""When most nodes fall silent together, the servers suspect their own link. All settings are the defaults."""

import asyncio
import itertools

import pytest

from chaos.history.events import ProcessSignalled
from fsm import commands
from fsm.records.base import SECOND
from scheduler.explain import explain_job
from scheduler.steps import finish
from tests.support.fleet import on_fleet

SPREAD = {"Spreads": [{"Attribute": "${node.unique.name}", "Weight": 100}]}
HOLD_S = 260


async def cut(fleet, *nodes, group=()):
    await fleet.run("web", {"Count": len(fleet.store.nodes), **SPREAD, **dict(group)})
    assert len(fleet.store.allocs_by_node) == len(fleet.store.nodes)
    for node in nodes:
        fleet.sim.network.cut(node, "s1")
    return fleet.now


def replacements(fleet):
    """When each was placed, on the fleet's clock."""
    ago_ns = (fleet.server.now_ns() - a.create_ns for a in fleet.store.allocs.values() if a.previous_id)
    return sorted(fleet.now - ns / SECOND for ns in ago_ns)


@pytest.mark.parametrize("seed", range(6))
@on_fleet(nodes=3)
async def test_an_outage_of_most_nodes_replaces_and_kills_nothing(fleet, seed):
    # A restart sets each node's heartbeats out of step with the others'.
    for node in ("n1", "n2"):
        await asyncio.sleep(3 + 2 * seed)
        fleet.sim.network.reset(node, "s1")
    await cut(fleet, "n1", "n2", group={"Disconnect": {"LostAfter": 60 * SECOND}} if seed % 2 else ())
    await asyncio.sleep(HOLD_S)
    assert len(fleet.store.braked_nodes) == 2
    waits = finish(explain_job(fleet.store, "web", fleet.server.now_ns())).waits
    assert sum(wait.reason.startswith("the outage brake") for wait in waits) == 2
    fleet.sim.network.heal_all()
    await asyncio.sleep(120)
    assert not (fleet.store.braked_nodes or replacements(fleet) or fleet.events(ProcessSignalled))


@on_fleet(nodes=5)
async def test_after_the_hold_nodes_are_replaced_one_at_a_time(fleet):
    cut_s = await cut(fleet, "n1", "n2", "n3", "n4")
    await asyncio.sleep(HOLD_S + 120)
    times = replacements(fleet)
    assert len(times) == 4
    assert times[0] > cut_s + HOLD_S
    assert [round(later - earlier) for earlier, later in itertools.pairwise(times)] == [10] * 3


@on_fleet(nodes=5)
async def test_a_minority_is_replaced_at_once_and_nodes_long_dark_do_not_make_it_a_majority(fleet):
    await cut(fleet, "n1", "n2")
    await asyncio.sleep(60)
    assert len(fleet.pids("n3", "n4", "n5")) == 5
    await asyncio.sleep(120)
    fleet.sim.network.cut("n3", "s1")
    await asyncio.sleep(60)
    assert not fleet.store.braked_nodes
    assert len(fleet.pids("n4", "n5")) == 5


@on_fleet(nodes=5)
async def test_an_operator_releases_it_for_the_whole_outage(fleet):
    await cut(fleet, "n1", "n2", "n3", "n4")
    while not fleet.store.braked_nodes:
        await asyncio.sleep(0.1)
    await fleet.do(commands.ReleaseBrake(None, "an operator released it"), 40)
    assert len(fleet.pids("n5")) == 5


@on_fleet(nodes=5)
async def test_a_node_that_stays_away_is_replaced_once_the_others_are_back(fleet):
    await cut(fleet, "n1", "n2", "n3", "n4")
    await asyncio.sleep(60)
    for node in ("n1", "n2", "n3"):
        fleet.sim.network.heal(node, "s1")
    await asyncio.sleep(120)
    assert len(replacements(fleet)) == 1


@on_fleet(nodes=3)
async def test_the_first_node_back_from_a_long_outage_is_not_given_everything(fleet):
    await cut(fleet, "n1", "n2", "n3")
    await asyncio.sleep(3 * HOLD_S)
    fleet.sim.network.heal_all()
    await asyncio.sleep(120)
    assert not replacements(fleet)


@on_fleet(nodes=3)
async def test_fenced_work_is_replaced_whatever_the_brake_says(fleet):
    await cut(fleet, "n1", "n2", group={"Disconnect": {"StopOnClientAfter": 60 * SECOND}})
    await asyncio.sleep(100)
    assert fleet.store.braked_nodes
    assert len(fleet.pids("n3")) == len(fleet.pids()) == 3
