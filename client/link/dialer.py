"""Finding a server that answers."""

import asyncio
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fsm.world import Channel, Clock, Network
from rpc.link.protocol import NODE_ROUTE

DIAL_TIMEOUT_S = 10.0
# The first round is quick: one dead server must not cost a heartbeat.
_FIRST_ROUND_STAGGER_S = 0.2


@dataclass(frozen=True)
class Dialed:
    address: str
    channel: Channel
    took_s: float


class Dialer:
    """Dials overlap: one begun during a cut may hang long after the heal, while a slow one needs time."""

    def __init__(
        self,
        network: Network,
        clock: Clock,
        rng: random.Random,
        servers: Callable[[], Sequence[str]],
        failed: Callable[[OSError], None],
    ) -> None:
        self._network, self._clock, self._rng = network, clock, rng
        self._servers, self._failed = servers, failed
        # Spreads a fleet over the servers.
        self._turn = rng.randrange(1 << 16)

    async def dial(self, every_s: float) -> Dialed:
        """Begin a dial about this often, each to the next server, until one gets through."""
        answers: list[Dialed] = []
        wake = asyncio.Event()
        try:
            async with asyncio.TaskGroup() as group:
                attempts: list[asyncio.Task[None]] = []
                count = 0
                while not answers:
                    servers = self._servers()
                    self._turn, count = self._turn + 1, count + 1
                    attempts = [attempt for attempt in attempts if not attempt.done()]
                    if servers:
                        attempts.append(
                            group.create_task(self._try(servers[self._turn % len(servers)], answers, wake))
                        )
                    await self._pause(every_s, count < len(servers), answers, wake)
                for attempt in attempts:
                    attempt.cancel()
            return answers.pop(0)
        finally:
            for surplus in answers:
                surplus.channel.close()

    async def _pause(
        self, every_s: float, first_round: bool, answers: list[Dialed], wake: asyncio.Event
    ) -> None:
        pause_s = min(every_s, _FIRST_ROUND_STAGGER_S) if first_round else every_s
        try:
            async with asyncio.timeout(pause_s * self._rng.uniform(0.6, 1.0)):
                while not answers:
                    wake.clear()
                    await wake.wait()
                    if first_round:
                        return
        except TimeoutError:
            return

    async def _try(self, address: str, answers: list[Dialed], wake: asyncio.Event) -> None:
        began_s = self._clock.monotonic()
        try:
            async with asyncio.timeout(DIAL_TIMEOUT_S):
                channel = await self._network.dial(address, NODE_ROUTE)
        except OSError as error:
            self._failed(error if str(error) else ConnectionError(f"{address} does not answer"))
        else:
            answers.append(Dialed(address, channel, self._clock.monotonic() - began_s))
        wake.set()

    def move_on_from(self, address: str) -> None:
        """Dial it last next time."""
        servers = self._servers()
        if address in servers:
            self._turn = servers.index(address)
