"""What a node saw, cut off or not, ends up in the servers' history once."""

import asyncio

from chaos.runner.cluster import Flow, Power
from fsm.commands import RecordEvent
from fsm.records.base import SECOND
from fsm.records.history import Event
from tests.support.fleet import on_fleet


def kinds(fleet):
    return [event.kind for event in sorted(fleet.store.node_events.values(), key=lambda e: e.time_ns)]


@on_fleet(nodes=1)
async def test_a_night_of_trouble_is_told_in_order_and_at_its_own_times(fleet):
    await fleet.run("web")
    await fleet.sim.set_link("n1", "s1", Flow(cut=True), Flow(cut=True))
    await asyncio.sleep(600)
    crashed_ns = fleet.server.now_ns()
    await fleet.sim.kill_task(fleet.pids()[0])
    await asyncio.sleep(600)
    await fleet.sim.set_power("n1", Power.OFF)
    await fleet.sim.set_power("n1", Power.UP)
    await asyncio.sleep(600)
    fleet.sim.calm()
    await fleet.sim.set_link("n1", "s1", Flow(), Flow())
    await asyncio.sleep(120)
    assert kinds(fleet) == ["cut", "crash", "reboot", "return"]
    crash = next(event for event in fleet.store.node_events.values() if event.kind == "crash")
    assert (crash.job_id, crash.node_name) == ("web", "n1")
    assert abs(crash.time_ns - crashed_ns) < 5 * SECOND


@on_fleet(nodes=1)
async def test_a_restore_keeps_what_happened_since_the_snapshot(fleet):
    saved = fleet.save()
    await fleet.do(RecordEvent(Event("exec", "rm -rf", "dana")), 0)
    await fleet.restore(saved)
    assert [event.text for event in fleet.store.requests.values()] == ["rm -rf"]
