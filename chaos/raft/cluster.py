"""Raft replicas on simulated hosts, with nothing above them but a ledger."""

import asyncio
import dataclasses
import itertools
from collections.abc import Callable
from typing import Any, TypeVar

from chaos.raft.ledger import Ledger, Witness, name_of
from chaos.sim.host import SimHost
from chaos.sim.network import SimNetwork
from fsm.raft.api import FatalError, NotLeaderError, RaftSettings
from fsm.raft.replica import Replica
from fsm.world import World

T = TypeVar("T")

_POLL_S = 0.02


class NoProgressError(AssertionError):
    pass


async def until(what: str, probe: Callable[[], T | None], timeout_s: float = 30.0) -> T:
    """In simulated seconds."""
    for _ in range(round(timeout_s / _POLL_S)):
        if found := probe():
            return found
        await asyncio.sleep(_POLL_S)
    raise NoProgressError(f"waited {timeout_s:g} s for {what}")


class SimServer:
    """`replica` and `ledger` are those of its latest start."""

    def __init__(self, host: SimHost, settings: RaftSettings, witness: Witness) -> None:
        self.host, self.name, self.settings, self._witness = host, host.name, settings, witness
        self.ledger = Ledger(self.name, witness)
        # Why it last stopped of its own accord.
        self.fatal: str | None = None
        self._replica: Replica[int] | None = None

    @property
    def replica(self) -> Replica[int]:
        assert self._replica is not None
        return self._replica

    @property
    def up(self) -> bool:
        return self.host.agent.alive and self._replica is not None

    @property
    def leading(self) -> bool:
        return self.up and self.replica.leading

    def start(self) -> None:
        self.fatal = self._replica = None
        self.ledger = Ledger(self.name, self._witness)
        self.host.start(self._main)

    def wipe(self) -> None:
        self.host.kill()
        self.host.disk.files.clear()

    async def write(self, payload: bytes) -> int:
        return await self.host.call(self._write(payload))

    async def read(self) -> int:
        return await self.host.call(self._read())

    async def _write(self, payload: bytes) -> int:
        try:
            position = await self.replica.propose(payload)
        except NotLeaderError:
            self._witness.refused(name_of(payload))
            raise
        self._witness.acknowledge(name_of(payload), position)
        return position

    async def _read(self) -> int:
        acknowledged = self._witness.acknowledged
        await self.replica.confirm()
        self._witness.require(self.ledger.position >= acknowledged, f"R1: {self.name} served a stale read")
        return self.ledger.position

    async def _main(self, world: World) -> None:
        try:
            replica = self._replica = Replica(world, self.settings, self.ledger)
            replica.watch(self._report_leadership)
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(world.network.serve(lambda _, channel: replica.accept(channel)))
                await replica.run()
        except* FatalError as group:
            self.fatal = str(group.exceptions[0])

    def _report_leadership(self) -> None:
        if self.replica.leading:
            self._witness.leads(self.replica.me.id, self.replica.term)


class RaftCluster:
    """Starts `size` servers, named s1, s2... `settings` are fields of RaftSettings."""

    def __init__(self, network: SimNetwork, size: int, **settings: Any) -> None:
        self.network, self.witness = network, Witness()
        self.servers: list[SimServer] = []
        self._numbers, self._names = itertools.count(1), itertools.count(1)
        join = tuple(f"s{number}:4647" for number in range(1, size + 1))
        self._settings = dataclasses.replace(RaftSettings("", "", size, join), **settings)
        for _ in range(size):
            self.add(join=self._settings.join)

    def add(self, *, start: bool = True, **settings: Any) -> SimServer:
        host = SimHost(self.network, f"s{next(self._numbers)}")
        defaults = {"join": tuple(server.host.address for server in self.servers)}
        fields: dict[str, Any] = {"name": host.name, "address": host.address, **defaults, **settings}
        server = SimServer(host, dataclasses.replace(self._settings, **fields), self.witness)
        self.servers.append(server)
        if start:
            server.start()
        return server

    def others(self, server: SimServer) -> list[SimServer]:
        return [other for other in self.servers if other is not server]

    def isolate(self, server: SimServer) -> None:
        for other in self.others(server):
            self.network.cut(server.name, other.name)

    def payload(self, padding: int = 0) -> bytes:
        return b"w%d %s" % (next(self._names), bytes(padding))

    def latest_leader(self, among: list[SimServer] | None = None) -> SimServer | None:
        leaders = [server for server in among or self.servers if server.leading]
        return max(leaders, key=lambda server: server.replica.term, default=None)

    async def leader(self, among: list[SimServer] | None = None) -> SimServer:
        return await until("a leader", lambda: self.latest_leader(among))

    def all_vote(self, leader: SimServer) -> bool:
        """The leader's roster is exactly these servers, all as voters."""
        if not all(server.up for server in self.servers):
            return False
        roster = sorted((member.id, member.voter) for member in leader.replica.members)
        return roster == sorted((server.replica.me.id, True) for server in self.servers)

    async def settled(self, timeout_s: float = 30.0) -> SimServer:
        """Wait until every server votes, follows one leader and has applied all that anyone ever did."""

        def agreed() -> SimServer | None:
            leader = self.latest_leader()
            if leader is None or not self.all_vote(leader):
                return None
            goal = (_view(leader), len(self.witness.history))
            level = all((_view(server), server.ledger.position) == goal for server in self.servers)
            return leader if level else None

        return await until("every server to hold every write", agreed, timeout_s)


def _view(server: SimServer) -> object:
    return server.replica.leader, server.replica.members, server.replica.applied_index
