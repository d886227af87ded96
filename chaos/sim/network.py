"""A simulated network that behaves like TCP: frames arrive whole and in order, late, or never.

Hosts are known by name, and an address is "name:port".
"""

import asyncio
import random
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from chaos.sim.loop import Process, SimLoop
from fsm.world import Acceptor, Channel, ChannelClosedError, Connected, Peer
from rpc.link.protocol import NODE_ROUTE

_SOCKET_BUFFER_BYTES = 256 * 1024
_FIRST_SYN_RETRY_S = 1.0
_MAX_RETRANSMIT_S = 120.0
_LEAST_RETRANSMIT_S = 0.2
_PACKET_BYTES = 1400
_SYN_BYTES = 74
# Ethernet, IP and TCP, and then TLS and WebSocket.
_ACK_BYTES, _HEADER_BYTES = 66, 66 + 26
# What a node and a server say to each other in TLS's handshake, and then in the WebSocket's.
_HANDSHAKE_BYTES = ((520, 900), (400, 450))


@dataclass
class Queue:
    """What waits for a thin link. It is as deep as a modem's, and drops nothing."""

    free_at: float = 0.0


@dataclass
class Path:
    """One direction between two hosts. Set its delays freely; cut and heal it through the network."""

    latency_s: float
    jitter_s: float
    # 0 is unlimited.
    bytes_per_s: float = 0.0
    # The share of packets that have to be sent again.
    loss: float = 0.0
    cut_since: float | None = None
    refusing: bool = False
    # Asked before each frame arrives, for one that a faulty sender has put ahead of it.
    garble: Callable[[], bytes | None] | None = None
    queue: Queue = field(default_factory=Queue)
    # With all headers, whether they arrived or not.
    sent_bytes: int = 0


class SimChannel:
    """One end of a connection, with the frames that it has sent and that have not yet arrived."""

    other: "SimChannel"

    def __init__(self, network: "SimNetwork", host: str, process: Process, remote: str) -> None:
        self._network, self._loop = network, network.loop
        self.host, self.process, self.path = host, process, network.path(host, remote)
        self.peer = Peer(remote)
        # None ends the stream.
        self._in_flight: deque[bytes | None] = deque()
        self._inbox: deque[bytes] = deque()
        self._overdue = self._unread_bytes = 0
        self._last_due = 0.0
        self._reader: asyncio.Future[None] | None = None
        self._room = asyncio.Event()
        self.closed = self.vanished = False
        # Nothing gets through before this time, although the path is whole.
        self.stalled_until = 0.0

    @property
    def backlog(self) -> int:
        return max(0, self._unread_bytes - _SOCKET_BUFFER_BYTES)

    def send(self, frame: bytes) -> None:
        if not self.closed:
            self._unread_bytes += len(frame)
            self._transmit(frame)

    @property
    def is_closed(self) -> bool:
        return self.closed

    async def drained(self) -> None:
        while self.backlog and not self.closed:
            self._room.clear()
            await self._room.wait()

    async def receive(self) -> bytes:
        while not self._inbox:
            if self.closed:
                raise ChannelClosedError(f"the link with {self.peer.address} is closed")
            self._reader = self._loop.create_future()
            await self._reader
        frame, sender = self._inbox.popleft(), self.other
        if sender._unread_bytes > _SOCKET_BUFFER_BYTES:
            sender._room.set()
        sender._unread_bytes -= len(frame)
        return frame

    def close(self) -> None:
        if not self.closed:
            self.sever()
            self._transmit(None)

    def sever(self) -> None:
        """Close this end without a word to the other."""
        self.closed = True
        self._network.channels.pop(self, None)
        self._room.set()
        self._wake_reader()

    def vanish(self) -> None:
        """Its host has lost power, and with it whatever the network had not yet carried."""
        self.vanished = True
        self._in_flight.clear()
        self.sever()

    def deliver(self) -> None:
        if self.path.cut_since is not None or self._loop.now < self.stalled_until:
            self._network.stalled[self] = None
            return
        other = self.other
        while self._overdue and self._in_flight:
            self._overdue -= 1
            frame = self._in_flight.popleft()
            if other.vanished:
                other._answer_with_reset()
            elif frame is None:
                other.sever()
            elif not other.closed:
                if self.path.garble and (wrong := self.path.garble()):
                    self._unread_bytes += len(wrong)
                    other._inbox.append(wrong)
                other._inbox.append(frame)
                other._wake_reader()

    def _answer_with_reset(self) -> None:
        if self.host not in self._network.unpowered:
            self.vanished = False
            self._transmit(None)

    def _transmit(self, frame: bytes | None) -> None:
        path, now = self.path, self._loop.now
        size_bytes = len(frame) if frame else 0
        packets = 1 + size_bytes // _PACKET_BYTES
        size_bytes += packets * _HEADER_BYTES
        path.sent_bytes += size_bytes
        self.other.path.sent_bytes += packets * _ACK_BYTES // 2
        left = now
        if path.bytes_per_s:
            left = path.queue.free_at = max(now, path.queue.free_at) + size_bytes / path.bytes_per_s
        if path.loss:
            left += max(self._resending_s() for _ in range(packets))
        due = left + path.latency_s + path.jitter_s * self._network.chance.random()
        if due > self._last_due:
            self._last_due = due
        self._in_flight.append(frame)
        self._loop.after(self._last_due - now, self._arrive)

    def _resending_s(self) -> float:
        """How long one packet's losses hold up all that follows it."""
        waited_s, timeout_s = (
            0.0,
            _LEAST_RETRANSMIT_S + 1.25 * (self.path.latency_s + self.other.path.latency_s),
        )
        while self._network.chance.random() < self.path.loss:
            waited_s, timeout_s = waited_s + timeout_s, min(2 * timeout_s, _MAX_RETRANSMIT_S)
        return waited_s

    def hurry(self) -> None:
        """Its path has become quick, so what was queued no longer takes long."""
        self._last_due = self._loop.now + self.path.latency_s
        for _ in self._in_flight:
            self._loop.after(self.path.latency_s, self._arrive)

    def _arrive(self) -> None:
        if self._overdue < len(self._in_flight):
            self._overdue += 1
        self.deliver()

    def _wake_reader(self) -> None:
        if self._reader is not None and not self._reader.done():
            self._reader.set_result(None)


class SimNetwork:
    def __init__(
        self, loop: SimLoop, chance: random.Random, latency_s: float = 0.001, jitter_s: float = 0.001
    ) -> None:
        self.loop, self.chance = loop, chance
        self.latency_s, self.jitter_s = latency_s, jitter_s
        # What becomes of a connection when a silent cut heals. The rest resume at once.
        self.dead_share, self.late_share = 0.25, 0.35
        self.channels: dict[SimChannel, None] = {}
        self.stalled: dict[SimChannel, None] = {}
        self.unpowered: set[str] = set()
        # Hosts whose paths to the servers all go through one link: its queues outward and inward.
        self.uplinks: dict[str, tuple[Queue, Queue]] = {}
        self._paths: dict[tuple[str, str], Path] = {}
        self._listeners: dict[str, tuple[Process, Acceptor, asyncio.TaskGroup]] = {}

    def path(self, source: str, target: str) -> Path:
        if (source, target) not in self._paths:
            path = self._paths[source, target] = Path(self.latency_s, self.jitter_s)
            if (source in self.uplinks) != (target in self.uplinks):
                path.queue = self.uplinks[source][0] if source in self.uplinks else self.uplinks[target][1]
        return self._paths[source, target]

    def cut(self, one: str, other: str, *, one_way: bool = False) -> None:
        """Silently hold all that `one` sends to `other`, and the reverse unless `one_way`."""
        for path in (self.path(one, other),) if one_way else self._both_paths(one, other):
            if path.cut_since is None:
                path.cut_since = self.loop.now

    def refuse(self, one: str, other: str) -> None:
        """Reset the connections between the two, and refuse new ones."""
        for path in self._both_paths(one, other):
            path.refusing = True
        self.reset(one, other)

    def reset(self, one: str, other: str) -> None:
        for channel in self._between(one, other, self.channels):
            channel.vanish()

    def heal(self, one: str, other: str) -> None:
        """Undo cuts, refusals and delays between the two, both ways."""
        paths = self._both_paths(one, other)
        cut_s = max((self.loop.now - p.cut_since for p in paths if p.cut_since is not None), default=None)
        was_thin = any(path.bytes_per_s or path.loss for path in paths)
        for path in paths:
            path.cut_since, path.refusing, path.loss, path.queue.free_at = None, False, 0.0, 0.0
            path.latency_s, path.jitter_s, path.bytes_per_s = self.latency_s, self.jitter_s, 0.0
        for channel in self._between(one, other, self.channels) if was_thin else ():
            channel.hurry()
        if cut_s is not None:
            ends = self._between(one, other, self.channels | self.stalled)
            for channel in dict.fromkeys(end if end.host == one else end.other for end in ends):
                self._resume(channel, cut_s)

    def heal_all(self) -> None:
        for one, other in list(self._paths):
            self.heal(one, other)

    def attach(self, host: str, process: Process) -> "ProcessNetwork":
        process.on_death(lambda: self._close_sockets(host, process))
        return ProcessNetwork(self, host, process)

    def power_off(self, host: str) -> None:
        self.unpowered.add(host)
        for channel in list(self.channels | self.stalled):
            if channel.host == host:
                channel.vanish()

    def power_on(self, host: str) -> None:
        self.unpowered.discard(host)

    def _both_paths(self, one: str, other: str) -> tuple[Path, Path]:
        return self.path(one, other), self.path(other, one)

    @staticmethod
    def _between(one: str, other: str, channels: dict[SimChannel, None]) -> list[SimChannel]:
        return [c for c in channels if (c.host, c.other.host) in ((one, other), (other, one))]

    def _resume(self, channel: SimChannel, cut_s: float) -> None:
        """A sender backs off for about as long as the cut has lasted, and a NAT may forget it altogether."""
        fate = self.chance.random()
        late = fate < self.dead_share + self.late_share
        for end in (channel, channel.other):
            self.stalled.pop(end, None)
            if fate < self.dead_share:
                end.stalled_until = float("inf")
            elif end.stalled_until != float("inf"):
                wait_s = self.chance.uniform(0, min(cut_s, _MAX_RETRANSMIT_S)) if late else 0.0
                end.stalled_until = self.loop.now + wait_s
                self.loop.after(wait_s, end.deliver)

    def _close_sockets(self, host: str, process: Process) -> None:
        if host in self._listeners and self._listeners[host][0] is process:
            del self._listeners[host]
        for channel in list(self.channels):
            if channel.process is process:
                channel.close()

    async def dial(
        self, host: str, process: Process, address: str, route: str, connected: Connected | None
    ) -> Channel:
        remote = address.rpartition(":")[0] or address
        await self._connect(host, remote)
        if self.path(host, remote).refusing or remote not in self._listeners:
            raise ConnectionRefusedError(f"cannot reach {address}: connection refused")
        listener = self._listeners[remote]
        near, far = SimChannel(self, host, process, remote), SimChannel(self, remote, listener[0], host)
        near.other, far.other, near.peer = far, near, Peer(address)
        self.channels[near] = self.channels[far] = None
        listener[0].call_soon(self._accept, listener, route, far)
        try:
            if connected:
                await connected()
            # A paused process leaves this unanswered.
            for question_bytes, _ in _handshake(route):
                near.send(bytes(question_bytes))
                await near.receive()
        except BaseException:
            near.close()
            raise
        return near

    async def _connect(self, host: str, remote: str) -> None:
        there, back = self._both_paths(host, remote)
        retry_s = _FIRST_SYN_RETRY_S
        while True:
            there.sent_bytes += _SYN_BYTES
            is_whole = there.cut_since is None and back.cut_since is None and remote not in self.unpowered
            if is_whole and not any(path.loss and self.chance.random() < path.loss for path in (there, back)):
                back.sent_bytes += _SYN_BYTES
                queued_s = sum(max(0.0, path.queue.free_at - self.loop.now) for path in (there, back))
                await asyncio.sleep(there.latency_s + back.latency_s + queued_s)
                return
            await asyncio.sleep(retry_s)
            retry_s *= 2

    def _accept(
        self, listener: tuple[Process, Acceptor, asyncio.TaskGroup], route: str, channel: SimChannel
    ) -> None:
        _, accept, tasks = listener

        async def handle() -> None:
            try:
                for _, answer_bytes in _handshake(route):
                    await channel.receive()
                    channel.send(bytes(answer_bytes))
            except ChannelClosedError:
                return
            await accept(route, channel)

        if self._listeners.get(channel.host) is listener:
            tasks.create_task(handle()).add_done_callback(lambda _: channel.close())
        else:
            channel.close()

    async def serve(self, host: str, process: Process, accept: Acceptor) -> None:
        async with asyncio.TaskGroup() as tasks:
            self._listeners[host] = (process, accept, tasks)
            try:
                await self.loop.create_future()
            finally:
                self._listeners.pop(host, None)


def _handshake(route: str) -> tuple[tuple[int, int], ...]:
    return _HANDSHAKE_BYTES if route == NODE_ROUTE else ((0, 0),)


@dataclass(frozen=True)
class ProcessNetwork:
    """The `Network` of one process."""

    network: SimNetwork
    host: str
    process: Process

    async def dial(self, address: str, route: str, connected: Connected | None = None) -> Channel:
        return await self.network.dial(self.host, self.process, address, route, connected)

    async def serve(self, accept: Acceptor) -> None:
        await self.network.serve(self.host, self.process, accept)
