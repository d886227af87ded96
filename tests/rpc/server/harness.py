"""Real servers under virtual time, and a node that says only what the test tells it to."""

import asyncio
import dataclasses
import random

from chaos.sim.host import SimHost
from chaos.sim.loop import SimLoop
from chaos.sim.network import SimNetwork
from fsm.records.base import SECOND
from fsm.world import ChannelClosedError
from jobspec.config import AgentConfig, ServerConfig
from rpc.link import protocol
from rpc.link.framing import Framer
from rpc.server.server import Server
from tests.support.workbench import node_info

NAMES = ("s1", "s2", "s3")


def simulated(test):
    """Runs an async test that takes a `Servers`."""

    def run():
        loop = SimLoop()
        try:
            loop.run(test(Servers(loop)))
        finally:
            loop.close()

    return run


async def until(condition, within_s=60):
    async with asyncio.timeout(within_s):
        while not (value := condition()):
            await asyncio.sleep(0.01)
    return value


class Servers:
    def __init__(self, loop):
        self.loop, self.network = loop, SimNetwork(loop, random.Random(1))
        self.hosts, self.servers = {}, {}

    async def start(self, names=NAMES, **settings):
        join = tuple(f"{name}:4647" for name in names)
        self.settings = ServerConfig(
            len(names), join, min_heartbeat_ttl_ns=SECOND, heartbeat_grace_ns=2 * SECOND, **settings
        )
        for name in names:
            self.restart(name)
        return await self.leader()

    def restart(self, name, **settings):
        host = self.hosts[name] = self.hosts.get(name) or SimHost(self.network, name)

        async def serve(world):
            server = dataclasses.replace(self.settings, **settings)
            self.servers[name] = Server(
                AgentConfig(name, "", rpc_advertise=host.address, server=server), world
            )
            await self.servers[name].run()

        host.start(serve)

    async def leader(self, apart_from=""):
        def find():
            ready = (n for n, s in self.servers.items() if s.raft.leading and s.store.cluster.id)
            return next((name for name in ready if name != apart_from), None)

        return await until(find)

    def follower(self, leader):
        return next(name for name in self.servers if name != leader)

    def isolate(self, name):
        for other in self.servers:
            if other != name:
                self.network.cut(name, other)

    async def submit(self, name, command):
        return await self.hosts[name].call(self.servers[name].submit(command))

    async def node(self, name, via, **hello):
        node = ScriptedNode(SimHost(self.network, name))
        self.hosts[name] = node.host
        await node.connect(via, **hello)
        return node


class ScriptedNode:
    def __init__(self, host):
        self.host, self.frames, self.closed = host, [], False
        self._beats = 0

    async def connect(self, via, cluster_id="", session=1, version=protocol.LINK_VERSION):
        async def link(world):
            self._channel = await world.network.dial(f"{via}:4647", protocol.NODE_ROUTE)
            self.send(protocol.Hello(version, cluster_id, session, node_info(self.host.name)))
            framer = Framer(self._channel, world.clock, protocol.MAX_FRAME_BYTES)
            try:
                while True:
                    if data := await framer.receive():
                        self.frames.append(protocol.decode_from_server(data))
            except ChannelClosedError:
                self.closed = True

        self.frames, self.closed = [], False
        self.host.start(link)
        await until(lambda: self.frames or self.closed)

    def send(self, frame):
        self._channel.send(protocol.encode(frame))

    def got(self, kind):
        return [frame for frame in self.frames if isinstance(frame, kind)]

    async def beat(self, for_s):
        for _ in range(for_s):
            self._beats += 1
            self.send(protocol.Heartbeat(self._beats))
            await asyncio.sleep(1)
