"""The world outside an agent: clocks, randomness, disk and network.

Agents wait with asyncio, and touch everything else through these, so that the simulator can run
the real code on a virtual-time loop.
"""

import random
import time
import uuid
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import Protocol

from fsm.records.levels import LEVEL


class Clock(Protocol):
    def monotonic(self) -> float:
        """Seconds on a clock that never steps and that counts suspend."""

    def wall_ns(self) -> int: ...


class SystemClock:
    def monotonic(self) -> float:
        return time.clock_gettime(time.CLOCK_BOOTTIME)

    def wall_ns(self) -> int:
        return time.time_ns()


class Disk(Protocol):
    """One flat folder. A change is durable once its call returns; changes apply in the order of their calls.

    Power lost during `append` may leave any prefix of the data. Failures raise OSError.
    """

    def describe(self, name: str) -> str:
        """How to name the file to an operator."""

    def names(self) -> list[str]:
        """Sorted."""

    def read(self, name: str, offset: int = 0, size: int = -1) -> bytes:
        """Raises FileNotFoundError."""

    async def append(self, name: str, data: bytes) -> None: ...

    async def replace(self, name: str, chunks: Iterable[bytes]) -> None:
        """All or nothing."""

    async def rename(self, name: str, new_name: str) -> None: ...

    async def remove(self, name: str) -> None:
        """A missing file is no error."""


class ChannelClosedError(ConnectionError):
    pass


class TurnedAwayError(ConnectionError):
    """A dial got through, and one side does not trust the other. Only an operator can mend that."""

    def __init__(self, address: str, why: str) -> None:
        super().__init__(f"{address}: {why}")
        self.why = why


@dataclass(frozen=True)
class Peer:
    address: str
    # Who it has proved to be: a server's name or a node's id. "" on a link without TLS.
    identity: str = ""


class Channel(Protocol):
    """Whole frames, in order, both ways. A cut may leave it open and silent for ever."""

    @property
    def peer(self) -> Peer: ...

    @property
    def backlog(self) -> int:
        """Bytes handed to `send` that the network has not yet taken."""

    @property
    def is_closed(self) -> bool:
        """By either side, as far as this one knows."""

    def send(self, frame: bytes) -> None:
        """Never blocks and never raises: on a closed channel the frame is dropped."""

    async def drained(self) -> None:
        """Wait until the backlog is small or the channel is closed."""

    async def receive(self) -> bytes:
        """Raises ChannelClosedError. One task at a time; cancelling it loses no frame."""

    def close(self) -> None:
        """Frames already sent are still delivered, if the network takes them soon."""


# Called with the route and the channel of each inbound connection, which is closed when it returns.
Acceptor = Callable[[str, Channel], Awaitable[None]]


# Awaited once the other side has taken a connection, and before the handshake is spent on it.
Connected = Callable[[], Awaitable[None]]


class Network(Protocol):
    async def dial(self, address: str, route: str, connected: Connected | None = None) -> Channel:
        """Raises OSError, or hangs on a silent cut: the caller sets the timeout."""

    async def serve(self, accept: Acceptor) -> None:
        """Take connections on this host's RPC port until cancelled."""


@dataclass(frozen=True)
class World:
    clock: Clock
    random: random.Random
    disk: Disk
    network: Network
    # The highest format level that this agent reads and writes. The simulator lowers it for an old agent.
    level: int = LEVEL

    def new_id(self) -> str:
        return str(uuid.UUID(int=self.random.getrandbits(128)))
