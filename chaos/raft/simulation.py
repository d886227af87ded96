"""One seeded run: writes and reads, under random faults and changes of membership, then a check of all."""

import asyncio
import contextlib
import dataclasses
import logging
import random
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from chaos.raft.cluster import NoProgressError, RaftCluster, SimServer, until
from chaos.sim.loop import CrashError, ProcessDiedError, SimLoop, StuckError, current_process
from chaos.sim.network import SimNetwork
from fsm.raft.api import MembershipError, NotLeaderError, OutcomeUnknownError

FAULTY_S = 60.0
_RECOVERY_S = 60.0
_CLIENTS = 3
_MOST_SERVERS = 5
_EXPECTED = (NotLeaderError, OutcomeUnknownError, MembershipError, ProcessDiedError, TimeoutError)


@dataclass
class Verdict:
    seed: int
    violations: list[str]
    # What happened, by kind: proof that the run did something.
    counts: Counter[str]
    simulated_s: float
    digest: str


def simulate(seed: int) -> Verdict:
    loop = SimLoop()
    run = _Run(loop, random.Random(seed))
    try:
        loop.run(run.main())
    except (CrashError, StuckError, NoProgressError) as error:
        run.cluster.witness.violations.append(str(error))
    witness = run.cluster.witness
    run.counts.update({"leaders": witness.terms_led, "snapshots loaded": witness.installs})
    return Verdict(seed, witness.violations, run.counts, loop.now, witness.hashes[-1].hex())


def with_log(seed: int, show: Callable[[str], None]) -> Verdict:
    """Simulate, showing what the servers log, with the simulated time."""

    class Show(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if process := current_process():
                show(f"{process.loop.now:8.3f} {process.name}: {record.getMessage()}")

    logger, handler = logging.getLogger("fsm.raft"), Show()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        return simulate(seed)
    finally:
        logger.removeHandler(handler)
        logger.setLevel(logging.NOTSET)


class _Run:
    def __init__(self, loop: SimLoop, chance: random.Random) -> None:
        self._loop, self._chance = loop, chance
        self._network = SimNetwork(loop, chance, latency_s=chance.choice([0.0005, 0.002, 0.03]))
        self.counts: Counter[str] = Counter()
        self.cluster = RaftCluster(
            self._network,
            chance.choice([1, 3, 3, 3, 5]),
            snapshot_threshold=chance.choice([5, 50, 8192]),
            trailing_logs=chance.choice([0, 5, 100]),
        )
        self._leaving: SimServer | None = None

    async def main(self) -> None:
        clients = [asyncio.create_task(self._client()) for _ in range(_CLIENTS)]
        operator = asyncio.create_task(self._operator())
        await self._make_trouble()
        self._mend_all()
        await until("the last change of members", operator.done, _RECOVERY_S)
        operator.result()
        before = self.counts["writes"]
        await until("a write after the faults", lambda: self.counts["writes"] > before, _RECOVERY_S)
        for client in clients:
            client.cancel()
        await self.cluster.settled(_RECOVERY_S)
        # Only what is on the disks is left after this.
        for server in self.cluster.servers:
            server.host.power_off()
        self._mend_all()
        await self.cluster.settled(_RECOVERY_S)

    # Clients.

    async def _client(self) -> None:
        chance = self._chance
        while True:
            await asyncio.sleep(chance.expovariate(10))
            # A deposed leader that does not know it yet is the most interesting server to ask.
            if leaders := [server for server in self.cluster.servers if server.leading]:
                server = chance.choice(leaders)
                burst = chance.choice([1, 1, 1, 1, 2, 12])
                await asyncio.gather(*(self._request(server) for _ in range(burst)))

    async def _request(self, server: SimServer) -> None:
        with contextlib.suppress(*_EXPECTED):
            async with asyncio.timeout(self._chance.choice([0.01, 1, 5, 5])):
                if not server.up:
                    return
                if self._chance.random() < 0.25:
                    await server.read()
                    self.counts["reads"] += 1
                else:
                    await server.write(self.cluster.payload(70_000 * (self._chance.random() < 0.02)))
                    self.counts["writes"] += 1

    # An operator, who makes one change at a time but takes no notice of the faults.

    async def _operator(self) -> None:
        while True:
            await asyncio.sleep(self._chance.uniform(2, 12))
            await self._at_leader(self.cluster.all_vote)
            if self._loop.now > FAULTY_S:
                return
            size, victim = len(self.cluster.servers), self._chance.choice(self.cluster.servers)
            change = self._chance.choice(["add", "remove", "wipe"])
            if change == "add" and size < _MOST_SERVERS:
                self.cluster.add()
                self.counts["servers added"] += 1
            elif change == "remove" and size > 1:
                await self._remove(victim)
                self.counts["servers removed"] += 1
            elif change == "wipe" and size > 2:
                join = tuple(other.host.address for other in self.cluster.others(victim))
                victim.settings = dataclasses.replace(victim.settings, join=join)
                victim.wipe()
                victim.start()
                self.counts["disks emptied"] += 1

    async def _at_leader(self, holds: Callable[[SimServer], bool]) -> None:
        """Wait until this is true of a leader, and a later write shows that its roster is committed."""
        while not await self._is_committed(holds):
            await asyncio.sleep(0.1)

    async def _is_committed(self, holds: Callable[[SimServer], bool]) -> bool:
        with contextlib.suppress(*_EXPECTED):
            if (leader := self.cluster.latest_leader()) and holds(leader):
                async with asyncio.timeout(5):
                    replica, term = leader.replica, leader.replica.term
                    await leader.write(self.cluster.payload())
                    return leader.up and leader.replica is replica and replica.term == term
        return False

    async def _remove(self, victim: SimServer) -> None:
        await until("a server to remove", lambda: victim.up, _RECOVERY_S)
        self._leaving, victim_id = victim, victim.replica.me.id

        def gone(leader: SimServer) -> bool:
            return all(member.id != victim_id for member in leader.replica.members)

        while not await self._is_committed(gone):
            with contextlib.suppress(*_EXPECTED):
                if leader := self.cluster.latest_leader():
                    async with asyncio.timeout(5):
                        await leader.host.call(leader.replica.remove_member(victim_id))
            await asyncio.sleep(0.1)
        # It is left running, to make what trouble it can.
        self.cluster.servers.remove(victim)

    # Faults.

    async def _make_trouble(self) -> None:
        chance = self._chance
        faults = [
            self._kill,
            self._power_cut,
            self._blackout,
            self._pause,
            self._isolation,
            self._one_way_cut,
            self._split,
            self._reset,
            self._slow_link,
            self._slow_disk,
            self._full_disk,
            self._handover,
        ]
        # A run with few kinds of fault goes deeper into each.
        mix, gap_s = chance.sample(faults, chance.randint(2, len(faults))), chance.choice([0.4, 1.0, 2.5])
        while self._loop.now < FAULTY_S:
            await asyncio.sleep(chance.expovariate(1 / gap_s))
            leader = self.cluster.latest_leader() if chance.random() < 0.5 else None
            fault = chance.choice(mix)
            self.counts[fault.__name__.strip("_").replace("_", " ")] += 1
            fault(leader or chance.choice(self.cluster.servers))

    def _soon(self, mend: Callable[..., object], *args: object) -> None:
        delay_s = self._chance.uniform(0, self._chance.choice([0.05, 1, 3, 8]))
        self._loop.after(min(delay_s, max(0.0, FAULTY_S - self._loop.now)), mend, *args)

    def _any_other(self, server: SimServer) -> str:
        return self._chance.choice(self.cluster.others(server) or [server]).name

    def _kill(self, server: SimServer) -> None:
        server.host.kill()
        self._soon(self._revive, server)

    def _power_cut(self, server: SimServer) -> None:
        server.host.power_off()
        self._soon(self._revive, server)

    def _blackout(self, _: SimServer) -> None:
        for server in self.cluster.servers:
            self._power_cut(server)

    def _pause(self, server: SimServer) -> None:
        server.host.pause()
        self._soon(server.host.resume)

    def _isolation(self, server: SimServer) -> None:
        self.cluster.isolate(server)
        for other in self.cluster.others(server):
            self._soon(self._network.heal, server.name, other.name)

    def _one_way_cut(self, server: SimServer) -> None:
        ends = self._chance.sample([server.name, self._any_other(server)], 2)
        self._network.cut(*ends, one_way=True)
        self._soon(self._network.heal, *ends)

    def _split(self, server: SimServer) -> None:
        side = [server.name, self._any_other(server)]
        for other in self.cluster.servers:
            for name in side * (other.name not in side):
                self._network.cut(name, other.name)
        self._soon(self._network.heal_all)

    def _reset(self, server: SimServer) -> None:
        self._network.reset(server.name, self._any_other(server))

    def _slow_link(self, server: SimServer) -> None:
        other = self._any_other(server)
        path = self._network.path(server.name, other)
        path.latency_s, path.bytes_per_s = self._chance.uniform(0.05, 1.0), 200_000
        self._soon(self._network.heal, server.name, other)

    def _slow_disk(self, server: SimServer) -> None:
        server.host.disk.latency_s = self._chance.choice([0.05, 0.3, 1.0])
        self._soon(setattr, server.host.disk, "latency_s", 0.002)

    def _full_disk(self, server: SimServer) -> None:
        server.host.disk.full = True
        self._soon(self._free_disk, server)

    def _handover(self, server: SimServer) -> None:
        async def hand_over() -> None:
            with contextlib.suppress(*_EXPECTED):
                await server.replica.transfer_leadership(None)

        if server.up:
            server.host.agent.spawn(hand_over())

    def _free_disk(self, server: SimServer) -> None:
        server.host.disk.full = False
        self._soon(self._revive, server)
        # A server that has met the full disk may take a moment to stop.
        self._loop.after(2.0, self._revive, server)

    def _revive(self, server: SimServer) -> None:
        if server.host.agent.alive or server not in self.cluster.servers:
            return
        reason = server.fatal or ""
        excused = "No space left" in reason or ("was removed" in reason and server is self._leaving)
        self.cluster.witness.require(excused or not reason, f"{server.name} stopped: {reason}")
        server.start()

    def _mend_all(self) -> None:
        self._network.heal_all()
        for server in self.cluster.servers:
            server.host.resume()
            self._revive(server)
