"""A restore harms nothing that runs: real servers and agents, judged by the tasks' processes."""

import asyncio

import pytest

from chaos.history.events import ProcessSignalled, ProcessStarted
from chaos.history.setup import Setup
from chaos.runner.cluster import Power
from chaos.schedules.schedule import Schedule
from chaos.sim.cluster import SimCluster
from chaos.sim.loop import SimLoop
from fsm import commands, epochs, snapshot
from fsm.records.base import SECOND
from tests.support.workbench import make_job

QUICK = {"Update": {"MinHealthyTime": SECOND}}


class Fleet:
    def __init__(self, loop):
        self.sim = SimCluster(loop, Schedule("", Setup(servers=1, nodes=2), (), 0), 1)

    @property
    def store(self):
        return self.sim.servers["s1"].store

    async def do(self, command, wait_s=20):
        outcome = await self.sim.hosts["s1"].call(self.sim.servers["s1"].submit(command))
        assert outcome.refusal is None, outcome.message
        await asyncio.sleep(wait_s)

    async def run(self, name, group=(), **task):
        await self.do(commands.RegisterJob(make_job(name, QUICK | dict(group), task)))

    def save(self):
        return list(snapshot.chunks(self.store))

    async def restore(self, chunks, *, fresh=False):
        if fresh:
            await self.sim.set_power("s1", Power.OFF)
            self.sim.hosts["s1"].disk.files.clear()
            await self.sim.set_power("s1", Power.UP)
            await asyncio.sleep(5)
        floor = epochs.floor_at(self.sim.servers["s1"].now_ns())
        for number, chunk in enumerate(chunks):
            await self.do(commands.RestorePart("id", number, chunk, chunk is chunks[-1], floor), 0)
        await asyncio.sleep(60)

    def pids(self):
        return sorted(self.sim.history.running)

    def events(self, kind):
        return [event for event in self.sim.history.events if isinstance(event, kind)]


def on_a_fleet(test):
    def run(fresh):
        fleet = Fleet(loop := SimLoop())

        async def main():
            fleet.sim.start()
            await asyncio.sleep(10)
            await test(fleet, fresh)

        loop.run(main())

    return pytest.mark.parametrize("fresh", [False, True], ids=["in place", "on a fresh server"])(run)


@on_a_fleet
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


@on_a_fleet
async def test_a_replacement_made_since_the_snapshot_takes_its_slot(fleet, fresh):
    await fleet.run("web")
    saved = fleet.save()
    await fleet.do(commands.StopAlloc(next(iter(fleet.store.allocs))))
    before = fleet.pids()
    await fleet.restore(saved, fresh=fresh)
    assert fleet.pids() == before
    assert len(fleet.events(ProcessStarted)) == 2
    assert [alloc.client_status for alloc in fleet.store.allocs.values() if alloc.wanted] == ["running"]


@on_a_fleet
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


@on_a_fleet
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


@on_a_fleet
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


@on_a_fleet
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
