"""A node's address changes under its tasks, and its clock is wrong."""

import asyncio

import pytest

from chaos.history.events import ProcessStarted
from chaos.history.setup import node_address
from chaos.runner.cluster import Power
from fsm.records.base import SECOND
from tests.support.fleet import on_fleet

LISTED = {
    "Networks": [{"ReservedPorts": [{"Label": "http", "Value": 8080}]}],
    "Services": [{"Name": "till", "PortLabel": "http", "Provider": "nomad"}],
}
YEAR_S = 365 * 86_400


def catalog(fleet):
    return [entry.address for alloc in fleet.store.allocs.values() for entry in alloc.observed.services]


def given(fleet, job):
    return [start.address for start in fleet.events(ProcessStarted) if start.name.startswith(job)]


@on_fleet(nodes=1)
async def test_tasks_with_ports_and_the_catalog_follow_and_the_port_stays_taken(fleet):
    await fleet.run("till", LISTED | {"RestartPolicy": {"Attempts": 0, "Mode": "fail"}})
    await fleet.run("portless")
    await fleet.sim.readdress("n1")
    await asyncio.sleep(30)
    assert given(fleet, "till") == [node_address(0), node_address(1)]
    assert catalog(fleet) == [node_address(1)]
    assert len(given(fleet, "portless")) == 1
    await fleet.run("rival", LISTED)
    assert not fleet.store.allocs_by_job["rival"]


@pytest.mark.parametrize("left", ["", "127.0.0.1", "169.254.3.4", "2001:db8::7"])
@on_fleet(nodes=1)
async def test_an_address_that_goes_and_comes_back_costs_nothing(fleet, left):
    await fleet.run("till", LISTED)
    addresses, pids = fleet.sim.agents["n1"].host.addresses, fleet.pids()
    for address in (left, node_address(0)):
        addresses.set(address)
        await asyncio.sleep(30)
    assert (fleet.pids(), catalog(fleet)) == (pids, [node_address(0)])


@on_fleet(nodes=1)
async def test_with_no_address_a_task_serves_its_own_machine_and_is_not_listed(fleet):
    await fleet.run("till", LISTED)
    addresses = fleet.sim.agents["n1"].host.addresses
    await fleet.sim.set_power("n1", Power.OFF)
    addresses.set("")
    await fleet.sim.set_power("n1", Power.UP)
    await asyncio.sleep(30)
    assert (given(fleet, "till")[1:], catalog(fleet)) == (["127.0.0.1"], [])
    addresses.set("10.9.9.9")
    await asyncio.sleep(30)
    assert (given(fleet, "till")[2:], catalog(fleet)) == (["10.9.9.9"], ["10.9.9.9"])


@pytest.mark.parametrize("years", [-60, 2, 6])
@on_fleet(nodes=1)
async def test_a_wrong_clock_shows_and_costs_no_lease(fleet, years):
    await fleet.run("fenced", {"Disconnect": {"StopOnClientAfter": 30 * SECOND}})
    pids = fleet.pids()
    for step_s, offset_s in ((years * YEAR_S, years * YEAR_S), (-years * YEAR_S, 0)):
        fleet.sim.step_clock("n1", step_s)
        await asyncio.sleep(120)
        (node,) = fleet.store.nodes.values()
        assert (node.info.clock_offset_ns // SECOND, fleet.pids()) == (offset_s, pids)
