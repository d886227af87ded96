"""One real server and some real node agents, with default settings, under virtual time."""

import asyncio
import inspect

from chaos.history.setup import Setup
from chaos.runner.cluster import Power
from chaos.schedules.schedule import Schedule
from chaos.sim.cluster import SimCluster
from chaos.sim.loop import SimLoop
from fsm import commands, epochs, snapshot
from fsm.records.base import SECOND
from jobspec.config import ServerConfig
from tests.support.workbench import make_job

QUICK = {"Update": {"MinHealthyTime": SECOND}}


class Fleet:
    def __init__(self, loop, nodes):
        usual = ServerConfig()
        beats = {
            "heartbeat_s": usual.min_heartbeat_ttl_ns / SECOND,
            "grace_s": usual.heartbeat_grace_ns / SECOND,
        }
        self.sim = SimCluster(loop, Schedule("", Setup(servers=1, nodes=nodes, **beats), (), 0), 1)

    @property
    def now(self):
        return self.sim.history.now()

    @property
    def server(self):
        return self.sim.servers["s1"]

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

    def pids(self, *nodes):
        return sorted(
            pid for pid, each in self.sim.history.running.items() if not nodes or each.node in nodes
        )

    def events(self, kind):
        return [event for event in self.sim.history.events if isinstance(event, kind)]


def on_fleet(nodes):
    """Runs an async test whose first argument is a `Fleet`."""

    def decorate(test):
        def run(**arguments):
            fleet = Fleet(loop := SimLoop(), nodes)

            async def main():
                fleet.sim.start()
                await asyncio.sleep(10)
                await test(fleet, **arguments)

            loop.run(main())

        signature = inspect.signature(test)
        run.__signature__ = signature.replace(parameters=list(signature.parameters.values())[1:])
        return run

    return decorate
