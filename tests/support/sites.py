"""Real servers and real nodes in sites, in virtual time."""

import functools
import inspect

from chaos.history.setup import Setup
from chaos.runner.cluster import Power
from chaos.schedules.schedule import Schedule
from chaos.sim.cluster import SimCluster
from chaos.sim.loop import SimLoop
from tests.support.slow_link import until


class SiteRig:
    def __init__(self, seed=1, **setup):
        self.setup = Setup(**{"servers": 1, "nodes": 3, "sites": 1, "raft_multiplier": 10} | setup)
        self.loop = SimLoop()
        self.cluster = SimCluster(self.loop, Schedule("by hand", self.setup, (), 0), seed)
        self.network, self.agents = self.cluster.network, self.cluster.agents

    @property
    def leader(self):
        return self.cluster.servers[self.cluster.leader()]

    async def start(self):
        self.cluster.start()
        await until(
            lambda: self.meshed() and sum(a.connected for a in self.agents.values()) == self.setup.nodes, 120
        )

    def reach(self, node):
        """The names of the siblings that it has in reach."""
        mesh = self.agents[node].mesh if node in self.agents else None
        return sorted(mesh.roster[node_id].name for node_id in mesh.reachable()) if mesh else []

    def meshed(self):
        return all(self.reach(node) == self.setup.siblings_of(node) for node in self.setup.node_names)

    def cut_uplink(self, *nodes):
        for node in nodes or self.setup.node_names:
            for server in self.setup.server_names:
                self.network.cut(node, server)

    async def power(self, power: Power, *nodes):
        for node in nodes:
            await self.cluster.set_power(node, power)

    async def stop_agent(self, node):
        """As SIGTERM does."""
        agent = self.agents[node]
        await self.cluster.hosts[node].call(agent.mesh.leave(agent.leases_left_s))
        await self.power(Power.KILLED, node)

    async def submit(self, command):
        return await self.cluster.hosts[self.cluster.leader()].call(self.leader.submit(command))

    def running(self, job):
        """By pid, the node of each of its processes."""
        return {p.pid: p.node for p in self.cluster.history.running.values() if p.name.startswith(f"{job}.")}


def in_sites(**setup):
    """Runs an async test whose first argument is a `SiteRig` that has been started."""

    def decorate(test):
        @functools.wraps(test)
        def run(**arguments):
            rig = SiteRig(arguments.get("seed", 1), **setup)

            async def main():
                await rig.start()
                await test(rig, **arguments)

            rig.loop.run(main())

        signature = inspect.signature(test)
        run.__signature__ = signature.replace(parameters=list(signature.parameters.values())[1:])
        return run

    return decorate
