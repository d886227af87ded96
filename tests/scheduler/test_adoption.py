"""A restore harms nothing that runs: real servers and agents, judged by the tasks' processes."""

import asyncio

import pytest

from chaos.history.events import ProcessSignalled, ProcessStarted
from chaos.runner.cluster import Power
from fsm import commands
from fsm.records.base import SECOND
from tests.support.fleet import on_fleet

pytestmark = pytest.mark.parametrize("fresh", [False, True], ids=["in place", "on a fresh server"])


@on_fleet(nodes=2)
async def test_a_job_newer_than_the_snapshot_runs_on_and_is_adopted_when_it_is_run_again(fleet, fresh):
    saved = fleet.save()
    await fleet.run("web", {"Count": 2})
    before = fleet.pids()
    await fleet.restore(saved, fresh=fresh)
    assert [copy.slot.job_id for copy in fleet.store.unclaimed.values()] == ["web"] * 2
    assert sum(fleet.store.usage(node).cpu for node in fleet.store.nodes) == 200

    await fleet.run("web", {"Count": 3})
    assert not fleet.store.unclaimed
    assert fleet.pids()[:2] == before
    assert [alloc.observed.tasks["t"].state for alloc in fleet.store.allocs.values()] == ["running"] * 3
    assert fleet.store.latest_deployment("web").status == "successful"
    assert not fleet.events(ProcessSignalled)


@pytest.mark.parametrize("first", ["n1", "n2"])
@on_fleet(nodes=2)
async def test_a_replacement_made_since_the_snapshot_takes_its_slot(fleet, fresh, first):
    """Whichever node reports first."""
    await fleet.run("web")
    saved = fleet.save()
    await fleet.do(commands.StopAlloc(next(iter(fleet.store.allocs))))
    before = fleet.pids()
    await fleet.sim.set_power(late := "n2" if first == "n1" else "n1", Power.PAUSED)
    restoring = asyncio.create_task(fleet.restore(saved, fresh=fresh))
    await asyncio.sleep(5 * fresh + 2)
    await fleet.sim.set_power(late, Power.UP)
    await restoring
    assert fleet.pids() == before
    assert len(fleet.events(ProcessStarted)) == 2
    assert [alloc.client_status for alloc in fleet.store.allocs.values() if alloc.wanted] == ["running"]


@on_fleet(nodes=2)
async def test_a_version_that_the_restore_undid_is_rolled_back_one_copy_at_a_time(fleet, fresh):
    await fleet.run("web", {"Count": 3})
    saved = fleet.save()
    await fleet.run("web", {"Count": 3}, Env={"NEW": "1"})
    newer, running = fleet.pids(), []
    fleet.sim.history.listeners.append(lambda _: running.append(len(fleet.pids())))
    await fleet.restore(saved, fresh=fresh)
    assert len(fleet.pids()) == 3
    assert not set(newer) & set(fleet.pids())
    assert min(running) >= 2


@on_fleet(nodes=2)
async def test_an_operator_can_stop_what_is_unclaimed(fleet, fresh):
    saved = fleet.save()
    await fleet.run("one")
    await fleet.run("other")
    await fleet.restore(saved, fresh=fresh)
    await fleet.do(commands.StopJob("one"))
    assert len(fleet.pids()) == 1
    await fleet.do(commands.StopUnclaimed(*fleet.store.unclaimed))
    assert not fleet.pids()
    assert not any(node.strays or fleet.store.usage(node.id).cpu for node in fleet.store.nodes.values())


@on_fleet(nodes=2)
async def test_a_copy_whose_job_was_purged_while_its_node_was_away_stops(fleet, fresh):
    await fleet.run("older")
    saved = fleet.save()
    await fleet.run("newer")
    for node in ("n1", "n2"):
        fleet.sim.network.cut(node, "s1")
    await fleet.restore(saved, fresh=fresh)
    for job_id in ("older", "newer"):
        await fleet.do(commands.StopJob(job_id, purge=True))
    await fleet.sim.hosts["s1"].call(fleet.sim.servers["s1"].collect_garbage())
    await fleet.sim.hosts["s1"].call(fleet.sim.servers["s1"].collect_garbage())
    assert not fleet.store.allocs
    assert len(fleet.pids()) == 2
    fleet.sim.network.heal_all()
    await asyncio.sleep(60)
    assert not fleet.pids()


@on_fleet(nodes=2)
async def test_fencing_tokens_rise_and_fit_a_double_whatever_the_clock_says(fleet, fresh):
    await fleet.run("web", {"Disconnect": {"StopOnClientAfter": 30 * SECOND}})
    saved, tokens = fleet.save(), []
    for step_s in (400 * 86400, -400 * 86400, 0):
        fleet.sim.step_clock("s1", step_s)
        await fleet.restore(saved, fresh=fresh)
        (alloc,) = (alloc for alloc in fleet.store.allocs.values() if alloc.wanted)
        await fleet.do(commands.StopAlloc(alloc.id))
        tokens += [alloc.epoch for alloc in fleet.store.allocs.values() if alloc.wanted]
    assert tokens[0] < tokens[1] < tokens[2] < 2**53
