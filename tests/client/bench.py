"""One real node agent on a simulated machine, facing a scripted leader, in virtual time."""

import dataclasses
import functools
import inspect
import itertools
import random
from dataclasses import dataclass
from types import SimpleNamespace

from chaos.history.events import ProcessEnded, ProcessSignalled, ProcessStarted
from chaos.history.setup import Setup
from chaos.schedules.jobs import Conduct
from chaos.sim.host import SimHost
from chaos.sim.loop import SimLoop
from chaos.sim.network import SimNetwork
from chaos.sim.tasks import SimNodeHost, Tasks
from client.agent import NodeAgent
from fsm.records.base import SECOND
from fsm.records.job import Disconnect, Group, Lifecycle, RestartPolicy, Task
from fsm.records.node import Room
from jobspec.config import AgentConfig, ClientConfig
from tests.client.leader import Leader, until

SERVERS = ("s1", "s2", "s3")
NO_RESTARTS = RestartPolicy(attempts=0)
STUBBORN_S = 10_000.0


def task(name="t", *, run_s=0.0, fail_s=0.0, linger_s=0.0, hook="", sidecar=False, **fields) -> Task:
    lifecycle = Lifecycle(hook, sidecar) if hook else None
    return Task(
        name, "raw_exec", env=Conduct(run_s, fail_s, linger_s).to_env(), lifecycle=lifecycle, **fields
    )


def group(*tasks: Task, fence_s=0.0, lost_after_s=0.0, replace=True, **fields) -> Group:
    disconnect = Disconnect(
        int(lost_after_s * SECOND), replace, stop_on_client_after_ns=int(fence_s * SECOND)
    )
    return Group("g", tasks or (task(),), disconnect=disconnect, **fields)


@dataclass
class Life:
    alloc: str
    task: str
    started: float
    signalled: float | None = None
    ended: float | None = None


class _Lives:
    """Takes the place of a chaos history."""

    began = SimpleNamespace(setup=Setup())

    def __init__(self, loop: SimLoop) -> None:
        self._loop = loop
        self.by_pid: dict[int, Life] = {}

    def now(self) -> float:
        return self._loop.now

    def add(self, event) -> None:
        if isinstance(event, ProcessStarted):
            self.by_pid[event.pid] = Life(event.alloc, event.task, event.t)
        elif isinstance(event, ProcessSignalled):
            self.by_pid[event.pid].signalled = event.t
        elif isinstance(event, ProcessEnded):
            self.by_pid[event.pid].ended = event.t


class Bench:
    def __init__(self, seed: int = 1) -> None:
        self.loop = SimLoop()
        self.network = SimNetwork(self.loop, random.Random(seed))
        self.leader = Leader()
        self.host = SimHost(self.network, "n1")
        self._lives = _Lives(self.loop)
        self.machine = SimNodeHost(
            self.host, Tasks(self._lives, itertools.count(1)), Room(1000, 1000, 1000), ["raw_exec"]
        )
        self.settings = ClientConfig(servers=tuple(f"{name}:4647" for name in SERVERS))
        self.agent: NodeAgent

    @property
    def now(self) -> float:
        return self.loop.now

    def lives(self, alloc_id: str, task_name: str = "") -> list[Life]:
        return [
            life
            for life in self._lives.by_pid.values()
            if life.alloc == alloc_id and task_name in ("", life.task)
        ]

    def alive(self, alloc_id: str) -> list[str]:
        return [life.task for life in self.lives(alloc_id) if life.ended is None]

    async def begin(self) -> None:
        for name in SERVERS:
            SimHost(self.network, name).start(lambda world: world.network.serve(self.leader.accept))
        await self.start()
        await until(lambda: self.agent.connected)

    async def start(self, **settings) -> None:
        """A new agent, after a `kill -9` of any old one."""
        self.settings = dataclasses.replace(self.settings, **settings)
        made = []

        async def main(world) -> None:
            self.agent = NodeAgent(AgentConfig("n1", "/data", client=self.settings), world, self.machine)
            made.append(self.agent)
            await self.agent.run()

        self.host.start(main)
        await until(lambda: made and self.agent.ready.is_set())

    async def run(self, *args, **fields) -> str:
        alloc_id = self.leader.place(*args, **fields)
        await self.leader.running(alloc_id)
        return alloc_id

    def sql(self, statement, *values):
        return self.machine.database.connection.execute(statement, values).fetchall()

    def cut(self, servers=SERVERS) -> None:
        for name in servers:
            self.network.cut("n1", name)

    def heal(self) -> None:
        self.network.heal_all()

    def power_off(self) -> None:
        self.host.power_off()
        self.machine.supervisor.lose_power()


def simulated(test):
    """Runs an async test whose first argument is a `Bench` with its node connected."""

    @functools.wraps(test)
    def run(**arguments) -> None:
        bench = Bench(arguments.get("seed", 1))

        async def main() -> None:
            await bench.begin()
            await test(bench, **arguments)

        bench.loop.run(main())

    signature = inspect.signature(test)
    run.__signature__ = signature.replace(parameters=list(signature.parameters.values())[1:])
    return run
