"""Choosing between the node's own way to the servers and a sibling's. Its own is preferred."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Iterable
from typing import Protocol

from client.link.dialer import Caller, Dialed, Dialer
from fsm.world import Clock

# How long the preferred way has to itself, beside its round trips.
_HEAD_START_S, _HEAD_START_ROUND_TRIPS = 0.6, 4
_LONGEST_HEAD_START_S = 5.0
# How long a node stays with a sibling before it tries its own way. It doubles while that keeps failing.
_FIRST_STAY_S, _LONGEST_STAY_S = 2.0, 60.0


class Relays(Protocol):
    @property
    def on_offer(self) -> bool:
        """A sibling in reach has a link of its own."""

    async def dial(self) -> Dialed:
        """Waits for as long as it takes."""


class Routes:
    def __init__(self, dialer: Dialer, relays: Relays | None, caller: Caller, clock: Clock) -> None:
        self._dialer, self._relays, self._caller, self._clock = dialer, relays, caller, clock
        self._relay_was_on_offer = self._relay_first = False
        self._stay_s, self._returned_s = _FIRST_STAY_S, -math.inf

    async def dial(self) -> Dialed:
        if self._relays is None:
            return await self._dialer.dial()
        ways = [self._dialer.dial, self._relays.dial]
        round_trips_s = _HEAD_START_ROUND_TRIPS * self._caller.round_trip_s
        head_start_s = min(_HEAD_START_S + round_trips_s, _LONGEST_HEAD_START_S)
        return await first_answer(reversed(ways) if self._relay_first else ways, head_start_s)

    async def dial_own(self) -> Dialed:
        """For a node whose link a sibling carries."""
        is_flapping = self._clock.monotonic() - self._returned_s < 2 * _LONGEST_STAY_S
        self._stay_s = min(2 * self._stay_s, _LONGEST_STAY_S) if is_flapping else _FIRST_STAY_S
        await asyncio.sleep(self._stay_s)
        dialed = await self._dialer.dial()
        self._returned_s = self._clock.monotonic()
        return dialed

    def began(self, dialed: Dialed) -> None:
        self._relay_was_on_offer = not dialed.relay and bool(self._relays and self._relays.on_offer)

    def ended(self, *, acknowledged: bool) -> None:
        """Its own way may lead to a server that answers, and yet to no leader."""
        still_on_offer = bool(self._relays and self._relays.on_offer)
        self._relay_first = self._relay_was_on_offer and still_on_offer and not acknowledged


async def first_answer(dials: Iterable[Callable[[], Awaitable[Dialed]]], stagger_s: float) -> Dialed:
    """Each begins a while after the one before. They must not raise."""
    answers: list[Dialed] = []
    answered = asyncio.Event()

    async def attempt(dial: Callable[[], Awaitable[Dialed]], delay_s: float) -> None:
        await asyncio.sleep(delay_s)
        answers.append(await dial())
        answered.set()

    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(attempt(dial, n * stagger_s)) for n, dial in enumerate(dials)]
            await answered.wait()
            for task in tasks:
                task.cancel()
        return answers.pop(0)
    finally:
        for surplus in answers:
            surplus.channel.close()
