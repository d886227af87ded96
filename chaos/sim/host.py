"""A simulated machine: a clock, a disk, a place on the network, and the agent that runs there."""

import asyncio
import contextlib
import random
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from chaos.sim.disk import SimDisk
from chaos.sim.loop import Process, ProcessDiedError, SimLoop
from chaos.sim.network import SimNetwork
from fsm.records.levels import LEVEL
from fsm.world import World

T = TypeVar("T")

RPC_PORT = 4647
# 2030-01-01, when every simulation begins.
START_WALL_NS = 1_893_456_000 * 10**9
_UPTIME_AT_BOOT_S = 5.0
_STOP_TIMEOUT_S = 10.0


class SimClock:
    """Runs `rate` times as fast as true time."""

    def __init__(self, loop: SimLoop, rate: float) -> None:
        self._loop, self.rate = loop, rate
        self._booted_at = loop.now
        self._wall_offset_ns = START_WALL_NS

    def monotonic(self) -> float:
        return (self._loop.now - self._booted_at) * self.rate + _UPTIME_AT_BOOT_S

    def wall_ns(self) -> int:
        """Drift is left out, as a time service would take it out; `step` is for when that fails."""
        return self._wall_offset_ns + int(self._loop.now * 1e9)

    def step(self, seconds: float) -> None:
        self._wall_offset_ns += int(seconds * 1e9)

    def reboot(self) -> None:
        self._booted_at = self._loop.now


class SimHost:
    def __init__(self, network: SimNetwork, name: str, *, clock_rate: float = 1.0) -> None:
        self.loop, self.network, self.name = network.loop, network, name
        self.address = f"{name}:{RPC_PORT}"
        self.chance = random.Random(network.chance.getrandbits(64))
        self.clock = SimClock(self.loop, clock_rate)
        self.disk = SimDisk(self.loop, name, self.chance)
        self.powered = True
        self.boots = 1
        self.level = LEVEL
        self._main: asyncio.Task[None] | None = None
        self._processes: list[Process] = []
        self.agent = self.new_process(name)
        self.agent.kill()

    def new_process(self, name: str) -> Process:
        """A process that dies with the machine's power."""
        process = Process(self.loop, name, self.clock.rate)
        self._processes = [*(other for other in self._processes if other.alive), process]
        return process

    def start(self, main: Callable[[World], Coroutine[Any, Any, object]]) -> asyncio.Task[None]:
        """Run `main` as a new agent, powering the machine on if need be. Its exception fails the run."""
        self.kill()
        self.power_on()
        agent = self.agent = self.new_process(self.name)
        agent.on_death(self.disk.interrupt)
        chance = random.Random(self.chance.getrandbits(64))
        world = World(self.clock, chance, self.disk, self.network.attach(self.name, agent), self.level)

        async def run() -> None:
            try:
                await main(world)
            except Exception as error:
                self.loop.crash(agent, error)
            finally:
                agent.kill()

        self._main = agent.spawn(run())
        return self._main

    async def terminate(self, last_words: Coroutine[Any, Any, None]) -> None:
        """End the agent in order, with its cleanup. One that takes too long is killed, as systemd would."""
        agent, main = self.agent, self._main

        async def shut_down() -> None:
            await last_words
            assert main is not None
            main.cancel()
            await asyncio.Event().wait()

        with contextlib.suppress(ProcessDiedError, TimeoutError), contextlib.closing(last_words):
            async with asyncio.timeout(_STOP_TIMEOUT_S):
                await agent.call(shut_down())
        agent.kill()

    async def call(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Run it inside the agent. Raises ProcessDiedError, and hangs while the agent is paused."""
        return await self.agent.call(coroutine)

    def kill(self) -> None:
        """`kill -9` the agent: no cleanup runs, but the kernel closes its connections."""
        self.agent.kill()

    def pause(self) -> None:
        self.agent.pause()

    def resume(self) -> None:
        self.agent.resume()

    def power_off(self) -> None:
        """Every process dies, and no peer is told."""
        self.powered = False
        self.network.power_off(self.name)
        for process in self._processes:
            process.kill()

    def power_on(self) -> None:
        if not self.powered:
            self.powered = True
            self.boots += 1
            self.clock.reboot()
            self.network.power_on(self.name)
