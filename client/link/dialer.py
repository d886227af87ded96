"""Finding a server that answers, without filling a thin link or running up the bill for a dead one.

A dial has two stages. Asking for a connection is one packet, so these overlap: one begun during a cut may
hang long after the heal. The handshake is kilobytes, so each server has one at a time.
Where the link may be slower than was known, an overdue one goes on beside the next.
"""

import asyncio
import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from client.link.timeouts import ROUND_TRIPS_A_DIAL
from client.wakeup import Wakeup
from fsm.world import Channel, Clock, Network
from rpc.link.protocol import NODE_ROUTE

# The first round is quick: one dead server must not cost a heartbeat.
_STAGGER_S = 0.2
_LONGEST_QUICK_GAP_S = 1.5
_UNKNOWN_LINK_GAP_S = 1.5
# Just before the kernel would ask again.
_CONNECT_S = 0.9
# Now and then a dial waits this long, in case the link has come back slower.
_PATIENT_CONNECT_S = 30.0
# A prime, so that those dials come round to every server.
_PATIENT_EVERY = 23
_FIRST_HANDSHAKE_S = 2.0
_LONGEST_HANDSHAKE_S = 60.0
_HANDSHAKE_ROUND_TRIPS = 8

# Estimates, with all headers.
_SYN_BYTES, _REFUSAL_BYTES, _FAILED_HANDSHAKE_BYTES, HANDSHAKE_BYTES = 74, 54, 1200, 2400
_MOST_SYNS = 9
# Dialling may cost this much at once, and after that what the node's heartbeats would have.
_BURST_BYTES = 30_000
_HEARTBEAT_BYTES = 250
_LONGEST_HEARTBEAT_S = 60.0
# A new leader waits no longer than this for its nodes.
_LONGEST_PAUSE_HEARTBEATS = 3


@dataclass(frozen=True)
class Dialed:
    address: str
    channel: Channel
    took_s: float
    # The name of the sibling that carries it, if one does.
    relay: str = ""
    # What both of its stages show, since either may have sat out a cut. 0 where that is not known.
    round_trip_s: float = 0.0


@dataclass(eq=False)
class _Handshake:
    address: str
    due_s: float = math.inf
    connected_in_s: float = 0.0
    # How many had hung, one after another, when it began.
    after_hung: int = 0

    def done(self, channel: Channel, took_s: float) -> Dialed:
        each_step_s = (took_s - self.connected_in_s) / (ROUND_TRIPS_A_DIAL - 1)
        # A connection that came much later than its handshake went has sat out a cut.
        took_s = min(took_s, ROUND_TRIPS_A_DIAL * each_step_s)
        return Dialed(self.address, channel, took_s, round_trip_s=min(self.connected_in_s, each_step_s))


class Caller(Protocol):
    """The link, as its dialer sees it."""

    @property
    def round_trip_s(self) -> float:
        """0 where it is not known."""

    @property
    def heartbeat_s(self) -> float: ...

    def quick_gap_s(self) -> float: ...

    def servers(self) -> Sequence[str]: ...

    def dial_failed(self, error: OSError) -> None: ...


def quick_gap_s(beat_s: float) -> float:
    return min(beat_s / 2, _LONGEST_QUICK_GAP_S)


def _handshake_s(handshake: _Handshake, round_trip_s: float) -> float:
    """A proxy connects at once however slow the link behind it is, so each one that hangs gets longer."""
    blind_s = _FIRST_HANDSHAKE_S * 3.0 ** min(handshake.after_hung, 4)
    return max(min(blind_s, _LONGEST_HANDSHAKE_S), _HANDSHAKE_ROUND_TRIPS * round_trip_s)


class Dialer:
    def __init__(self, network: Network, clock: Clock, rng: random.Random, caller: Caller) -> None:
        self._network, self._clock, self._rng, self._caller = network, clock, rng, caller
        # Spreads a fleet over the servers.
        self._turn = rng.randrange(1 << 16)
        self.spent_bytes = 0
        self._paid_off_s = -math.inf
        self._changed = Wakeup()
        self._answers: list[Dialed] = []
        self._handshakes: list[_Handshake] = []
        # Until then a handshake has the link to itself.
        self._taken_until_s = -math.inf
        self._failures = self._hung_handshakes = 0

    async def dial(self) -> Dialed:
        """Try each server in turn until one answers."""
        self._hung_handshakes = 0
        try:
            async with asyncio.TaskGroup() as group:
                attempts: list[asyncio.Task[None]] = []
                count = 0
                while not self._answers:
                    servers = self._caller.servers()
                    attempts = [attempt for attempt in attempts if not attempt.done()]
                    if address := self._next(servers):
                        is_new = count < len(servers) and not self._caller.round_trip_s
                        patient = is_new or count % _PATIENT_EVERY == 0
                        attempts.append(group.create_task(self._try(address, patient)))
                        count += 1
                    await self._pause(first_round=0 < count < len(servers), attempts=attempts)
                for attempt in attempts:
                    attempt.cancel()
            return self._answers.pop(0)
        finally:
            while self._answers:
                self._answers.pop().channel.close()

    def move_on_from(self, address: str) -> None:
        """Dial it last next time."""
        servers = self._caller.servers()
        if address in servers:
            self._turn = servers.index(address)

    def worked(self) -> None:
        """A session has got going, so the next cut starts afresh."""
        self._paid_off_s = -math.inf

    def _next(self, servers: Sequence[str]) -> str:
        for _ in servers:
            self._turn += 1
            if not self._is_busy(address := servers[self._turn % len(servers)]):
                return address
        return ""

    def _is_busy(self, address: str) -> bool:
        now_s = self._clock.monotonic()
        return any(each.address == address and now_s < each.due_s for each in self._handshakes)

    async def _pause(self, *, first_round: bool, attempts: list[asyncio.Task[None]]) -> None:
        caller, failures = self._caller, self._failures
        gap_s = min(caller.quick_gap_s(), _STAGGER_S) if first_round else caller.quick_gap_s()
        gap_s = max(gap_s, caller.round_trip_s) * self._rng.uniform(0.6, 1.0)
        await self._changed.until(lambda: self._answers or (first_round and self._failures > failures), gap_s)
        if not (first_round or caller.round_trip_s) and not all(attempt.done() for attempt in attempts):
            # Nothing says that this link is quick, so the answer may be on its way.
            await self._changed.until(lambda: self._answers or self._handshakes, _UNKNOWN_LINK_GAP_S)
        owed_s = self._paid_off_s - self._clock.monotonic() - _BURST_BYTES * self._seconds_a_byte()
        if not first_round and owed_s > 0:
            longest_s = _LONGEST_PAUSE_HEARTBEATS * min(caller.heartbeat_s, _LONGEST_HEARTBEAT_S) - gap_s
            await self._changed.until(lambda: self._answers, min(owed_s, longest_s))
            self._paid_off_s -= max(0.0, owed_s - longest_s)
        await self._until_link_is_free(lambda: self._answers)

    async def _until_link_is_free(self, or_else: Callable[[], object]) -> None:
        while self._handshakes and not or_else():
            if (left_s := self._taken_until_s - self._clock.monotonic()) < 0.001:
                return
            await self._changed.until(lambda: not self._handshakes or or_else(), left_s)

    async def _try(self, address: str, patient: bool) -> None:
        round_trip_s, loop = self._caller.round_trip_s, asyncio.get_running_loop()
        connect_s = max(_CONNECT_S, 3 * round_trip_s)
        self._spend(_SYN_BYTES * (min(math.ceil(connect_s), _MOST_SYNS) + _MOST_SYNS / _PATIENT_EVERY))
        began_s, shaking, handshake = self._clock.monotonic(), False, _Handshake(address)

        async def connected() -> None:
            nonlocal began_s, shaking
            took_s = self._clock.monotonic() - began_s
            if shaking:
                # A node that joins connects twice.
                began_s, took_s = self._clock.monotonic(), 0.0
            else:
                limit.reschedule(None)
                await self._begin_handshake(handshake, round_trip_s or min(took_s, _FIRST_HANDSHAKE_S))
                began_s, shaking = self._clock.monotonic() - took_s, True
            # A late connection may show a slow link, or may only have sat out a cut.
            handshake.after_hung = self._hung_in_a_row()
            usual_s = _handshake_s(handshake, max(round_trip_s, took_s if took_s <= connect_s else 0.0))
            handshake.due_s, handshake.connected_in_s = self._clock.monotonic() + usual_s, took_s
            if_slow_s = max(_HANDSHAKE_ROUND_TRIPS * took_s, 0.0 if round_trip_s else _LONGEST_HANDSHAKE_S)
            limit.reschedule(loop.time() + max(usual_s, if_slow_s))

        try:
            async with asyncio.timeout(max(connect_s, _PATIENT_CONNECT_S * patient)) as limit:
                channel = await self._network.dial(address, NODE_ROUTE, connected)
            self.spent_bytes += HANDSHAKE_BYTES
            self._answers.append(handshake.done(channel, self._clock.monotonic() - began_s))
        except _SurplusError:
            self._spend(4 * _SYN_BYTES)
        except OSError as error:
            self._failures += 1
            if shaking and limit.expired():
                self._hung_handshakes = max(self._hung_handshakes, handshake.after_hung + 1)
            self._spend(_FAILED_HANDSHAKE_BYTES if shaking else _REFUSAL_BYTES * (not limit.expired()))
            self._caller.dial_failed(error if str(error) else ConnectionError(f"{address} does not answer"))
        finally:
            if shaking:
                self._handshakes.remove(handshake)
            self._changed.notify()

    async def _begin_handshake(self, handshake: _Handshake, round_trip_s: float) -> None:
        await self._until_link_is_free(lambda: self._is_busy(handshake.address) or self._answers)
        if self._is_busy(handshake.address) or self._answers:
            raise _SurplusError
        self._handshakes.append(handshake)
        self._taken_until_s = self._clock.monotonic() + max(_STAGGER_S, 4 * round_trip_s)
        self._changed.notify()

    def _hung_in_a_row(self) -> int:
        """Those that hung side by side show no more than one does."""
        overdue = (each.after_hung + 1 for each in self._handshakes if each.due_s <= self._clock.monotonic())
        return max([self._hung_handshakes, *overdue])

    def _spend(self, size_bytes: float) -> None:
        self.spent_bytes += int(size_bytes)
        since_s = max(self._paid_off_s, self._clock.monotonic())
        self._paid_off_s = since_s + size_bytes * self._seconds_a_byte()

    def _seconds_a_byte(self) -> float:
        return min(self._caller.heartbeat_s, _LONGEST_HEARTBEAT_S) / _HEARTBEAT_BYTES


class _SurplusError(Exception):
    """Another dial has got there first."""
