"""Real servers and one real node with default timings, in virtual time, joined by a link of any kind."""

import asyncio
import base64
import functools
import inspect
import random

from chaos.history.setup import Setup
from chaos.runner.cluster import Flow
from chaos.schedules.profiles import Profile
from chaos.schedules.schedule import Schedule
from chaos.sim.cluster import SimCluster
from chaos.sim.loop import SimLoop
from fsm.commands import RegisterJob
from fsm.records.base import SECOND
from jobspec.config import ServerConfig
from tests.support.workbench import make_job

QUICK, WORST = Profile(0.002, 1e6), Profile(10, 9.6, jitter_s=0.5, loss=0.1)
BIG = base64.encodebytes(random.Random(1).randbytes(148_000)).decode()


async def until(condition, within_s):
    async with asyncio.timeout(within_s):
        while not condition():
            await asyncio.sleep(0.1)


class Rig:
    def __init__(self, seed=1, servers=1):
        usual = ServerConfig()
        # The servers' own chatter is most of what a simulated hour costs.
        setup = Setup(
            servers,
            nodes=1,
            node_cpu=100_000,
            heartbeat_s=usual.min_heartbeat_ttl_ns / SECOND,
            grace_s=usual.heartbeat_grace_ns / SECOND,
            raft_multiplier=10 if servers == 1 else 1,
        )
        self.loop, self._names = SimLoop(), setup.server_names
        self.cluster = SimCluster(self.loop, Schedule("by hand", setup, (), 0), seed)
        self.network = self.cluster.network

    @property
    def agent(self):
        return self.cluster.agents["n1"]

    @property
    def leader(self):
        return self.cluster.servers[self.cluster.leader()]

    @property
    def carried_bytes(self):
        """Both ways, with all headers."""
        pairs = [pair for name in self._names for pair in (("n1", name), (name, "n1"))]
        return sum(self.network.path(*pair).sent_bytes for pair in pairs)

    @property
    def disconnects(self):
        return sum(server.counters["disconnects"] for server in self.cluster.servers.values())

    def pids(self, job):
        return {p.pid for p in self.cluster.history.running.values() if p.name.startswith(f"{job}.")}

    async def start(self, profile=QUICK, within_s=300):
        await self.shape(profile)
        self.cluster.start()
        await until(lambda: "n1" in self.cluster.agents and self.agent.connected, within_s)

    async def shape(self, profile):
        for name in self._names:
            await self.cluster.set_link("n1", name, flow := Flow().through(profile), flow)

    def cut(self):
        for name in self._names:
            self.network.cut("n1", name)

    async def reconnect(self, within_s=60):
        before = self.agent.link_status().stats.reconnects
        for name in self._names:
            self.network.reset("n1", name)
        await until(lambda: self.agent.link_status().stats.reconnects > before, within_s)

    async def submit(self, command):
        return await self.cluster.hosts[self.cluster.leader()].call(self.leader.submit(command))

    async def register(self, name, *, fence_s=0, padding="", argument="1", group=(), **task):
        group = {"Update": {"MaxParallel": 0}, **dict(group)}
        if fence_s:
            group["Disconnect"] = {"StopOnClientAfter": fence_s * SECOND}
        env = {"PADDING": padding, "ARGUMENT": argument}
        await self.submit(RegisterJob(make_job(name, group, {"Env": env, **task})))

    async def run(self, name, within_s=60, **options):
        before = self.pids(name)
        await self.register(name, **options)
        await until(lambda: self.pids(name) - before, within_s)
        return self.pids(name)


def simulated(test):
    """Runs an async test whose first argument is a `Rig` that has yet to be started."""

    @functools.wraps(test)
    def run(**arguments):
        rig = Rig(arguments.get("seed", 1), arguments.get("servers", 1))
        rig.loop.run(test(rig, **arguments))

    signature = inspect.signature(test)
    run.__signature__ = signature.replace(parameters=list(signature.parameters.values())[1:])
    return run
