"""Connections between servers: dialling, the handshake, and answers that wait for the disk."""

import asyncio
import contextlib
import logging
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Protocol

import msgspec

from fsm.alarm import Alarm
from fsm.raft import messages
from fsm.raft.api import RAFT_ROUTE, FatalError
from fsm.raft.log import RECOVERY_MARK, Log
from fsm.raft.messages import Hello, Message, Ping, Pong, Removed, Traffic
from fsm.raft.timing import Timing
from fsm.world import Channel, ChannelClosedError, World

logger = logging.getLogger(__name__)

_OF_THE_LINK = (Hello, Removed, Ping, Pong)
_FRAMES_PER_TURN = 16
_READ_CLOCKS_EVERY_S = 5.0
_REMEMBERED_COMPLAINTS = 256
_REJOIN = "To have it join as a new member, empty its data folder and start it again."


class _TurnedAwayError(Exception):
    pass


class Link:
    """A connection whose other end has said who it is."""

    def __init__(self, channel: Channel, peer: Hello, log: Log) -> None:
        self.peer = peer
        self.closed = False
        # When the oldest request went out that nothing has followed from the other end.
        self.asked_at: float | None = None
        # The other end's wall clock, and this end's monotonic one when that was read.
        self.clock_reading: tuple[int, float] | None = None
        self._channel, self._log = channel, log
        self._held: deque[tuple[int, Message]] = deque()

    def send(self, message: Message) -> None:
        self._channel.send(messages.encode(message))

    def expect_answer(self, now: float) -> None:
        if self.asked_at is None:
            self.asked_at = now

    def ping(self, now: float) -> None:
        self.send(Ping())
        self.expect_answer(now)

    def send_when_durable(self, message: Message) -> None:
        """For votes and acknowledgements: promises that must outlive a power cut."""
        self._held.append((self._log.version, message))
        self.release()

    def release(self) -> None:
        while self._held and self._held[0][0] <= self._log.durable_version:
            self.send(self._held.popleft()[1])

    def close(self) -> None:
        self.closed = True
        self._channel.close()


class Listener(Protocol):
    def on_message(self, link: Link, message: Traffic) -> None: ...

    def on_links_changed(self) -> None: ...

    def on_caller_gone(self, server_id: str) -> None: ...

    def redial_delay_s(self) -> float: ...


class _Dialler:
    def __init__(self) -> None:
        self.task: asyncio.Task[None] | None = None
        self.link: Link | None = None
        self.tried = False
        self.hurry = Alarm()


class Links:
    def __init__(self, world: World, timing: Timing, log: Log, hello: Hello, listener: Listener) -> None:
        self._world, self._timing, self._log, self._listener = world, timing, log, listener
        self._hello = hello
        self._diallers: dict[str, _Dialler] = {}
        self._clocks_read_at = 0.0
        self._complaints: dict[str, None] = {}
        # By server id: the links dialled at the peers' advertised addresses, and those taken from them.
        self.dialled: dict[str, Link] = {}
        self.callers: dict[str, Link] = {}

    def all(self) -> list[Link]:
        return [*self.callers.values(), *[each.link for each in self._diallers.values() if each.link]]

    def answer_at(self, address: str) -> Hello | None:
        dialler = self._diallers.get(address)
        return dialler.link.peer if dialler and dialler.link else None

    def all_tried(self) -> bool:
        return all(dialler.tried for dialler in self._diallers.values())

    def keep_dialling(self, addresses: Iterable[str], tasks: asyncio.TaskGroup) -> None:
        """Dial these, and no others."""
        wanted = dict.fromkeys(addresses)
        for address in [address for address in self._diallers if address not in wanted]:
            if task := self._diallers.pop(address).task:
                task.cancel()
        for address in wanted:
            if address not in self._diallers:
                dialler = self._diallers[address] = _Dialler()
                dialler.task = tasks.create_task(self._dial_for_ever(address, dialler))

    def hurry(self) -> None:
        for dialler in self._diallers.values():
            if dialler.link is None:
                dialler.hurry.ring()

    def announce(self, hello: Hello) -> None:
        """Tell everyone what has changed, and part with those who no longer belong."""
        changed, self._hello = hello != self._hello, hello
        for link in self.all():
            if changed:
                link.send(hello)
            with contextlib.suppress(_TurnedAwayError):
                self._check_peer(link)

    def release(self) -> None:
        for link in self.all():
            link.release()

    def close_silent(self, now: float) -> None:
        """A cut can leave a connection open and mute for ever."""
        for link in self.all():
            if link.asked_at is not None and now - link.asked_at > self._timing.peer_timeout_s:
                link.close()

    def read_clocks(self, now: float) -> None:
        if now - self._clocks_read_at >= _READ_CLOCKS_EVERY_S:
            self._clocks_read_at = now
            for link in self.dialled.values():
                link.send(Ping())

    def close(self) -> None:
        for link in self.all():
            link.close()

    async def accept(self, channel: Channel) -> None:
        with self._until_closed(channel):
            link = await self._shake_hands(channel)
            caller = link.peer.id
            if earlier := self.callers.get(caller):
                earlier.close()
            self.callers[caller] = link
            self._call_back(link.peer.address)
            try:
                await self._listen(channel, link)
            finally:
                if self.callers.get(caller) is link:
                    del self.callers[caller]
                    self._listener.on_caller_gone(caller)

    def _call_back(self, address: str) -> None:
        """A server that calls anew may have rebooted, which leaves the link to it half open."""
        if dialler := self._diallers.get(address):
            if dialler.link is None:
                dialler.hurry.ring()
            else:
                dialler.link.ping(self._world.clock.monotonic())

    async def _dial_for_ever(self, address: str, dialler: _Dialler) -> None:
        while True:
            began = self._world.clock.monotonic()
            with contextlib.suppress(OSError):
                async with asyncio.timeout(self._timing.peer_timeout_s):
                    channel = await self._world.network.dial(address, RAFT_ROUTE)
                await self._use(channel, address, dialler)
            if not dialler.tried:
                dialler.tried = True
                self._listener.on_links_changed()
            delay_s = began + self._listener.redial_delay_s() - self._world.clock.monotonic()
            await dialler.hurry.sleep(delay_s)

    async def _use(self, channel: Channel, address: str, dialler: _Dialler) -> None:
        with self._until_closed(channel):
            link = await self._shake_hands(channel)
            dialler.link, dialler.tried = link, True
            if link.peer.address == address and link.peer.id != self._hello.id:
                self.dialled[link.peer.id] = link
                link.send(Ping())
            try:
                await self._listen(channel, link)
            finally:
                dialler.link = None
                if self.dialled.get(link.peer.id) is link:
                    del self.dialled[link.peer.id]

    @contextlib.contextmanager
    def _until_closed(self, channel: Channel) -> Iterator[None]:
        try:
            yield
        except (ChannelClosedError, TimeoutError, _TurnedAwayError):
            pass
        except msgspec.DecodeError as error:
            self.complain(f"dropped a Raft link that sent something unreadable: {error}")
        finally:
            channel.close()

    async def _shake_hands(self, channel: Channel) -> Link:
        sent = self._hello
        channel.send(messages.encode(sent))
        async with asyncio.timeout(self._timing.peer_timeout_s):
            hello = messages.decode(await channel.receive())
        if not isinstance(hello, Hello):
            raise msgspec.DecodeError("it did not begin with a greeting")
        link = Link(channel, hello, self._log)
        if self._hello != sent:
            link.send(self._hello)
        self._check_peer(link)
        return link

    async def _listen(self, channel: Channel, link: Link) -> None:
        self._listener.on_links_changed()
        try:
            while True:
                for _ in range(_FRAMES_PER_TURN):
                    frame = await channel.receive()
                    if link.closed:
                        return
                    self._take(link, messages.decode(frame))
                await asyncio.sleep(0)
        finally:
            link.closed = True
            self._listener.on_links_changed()

    def _take(self, link: Link, message: Message) -> None:
        link.asked_at = None
        if not isinstance(message, _OF_THE_LINK):
            self._listener.on_message(link, message)
        elif isinstance(message, Hello):
            if message.id != link.peer.id:
                raise msgspec.DecodeError("it changed its id")
            link.peer = message
            self._check_peer(link)
            self._listener.on_links_changed()
        elif isinstance(message, Removed):
            raise FatalError(f"this server was removed from the cluster, says {link.peer.name}. {_REJOIN}")
        elif isinstance(message, Ping):
            link.send(Pong(self._world.clock.wall_ns()))
        else:
            link.clock_reading = (message.wall_ns, self._world.clock.monotonic()) if message.wall_ns else None

    def _check_peer(self, link: Link) -> None:
        peer, log = link.peer, self._log
        if _is_foreign(peer, log):
            self._stop_if_superseded(peer)
        if peer.version > messages.VERSION:
            reason = f"it speaks version {peer.version} of the protocol and this release {messages.VERSION}"
        elif _is_foreign(peer, log):
            reason = f"it belongs to cluster {peer.cluster_id}, and this server to {log.cluster_id}"
        elif peer.id in log.roster_at(log.settled_index).removed:
            reason = "it was removed from the cluster"
            link.send(Removed())
        elif twin := self._twin_of(peer):
            reason = f"the server at {twin} has the same id, so one data folder is a copy of the other"
        else:
            return
        self.complain(f"turned away server {peer.name} at {peer.address}: {reason}")
        link.close()
        raise _TurnedAwayError

    def _twin_of(self, peer: Hello) -> str | None:
        """Two servers with one id could vote twice in a term."""
        link = self.dialled.get(peer.id)
        known = self._hello if peer.id == self._hello.id else link.peer if link else peer
        if known.address == peer.address:
            return None
        if link:
            # Or the server has moved, and left this link half open.
            link.ping(self._world.clock.monotonic())
        return known.address

    def _stop_if_superseded(self, peer: Hello) -> None:
        ours, theirs = self._log.cluster_id, peer.cluster_id
        if theirs.startswith(ours + RECOVERY_MARK):
            raise FatalError(f"the cluster was recovered without this server, says {peer.name}. {_REJOIN}")
        claimed = peer.has_leader and self._hello.address in peer.addresses
        if claimed and len(self._log.roster.members) == 1 and not ours.startswith(theirs):
            raise FatalError(
                f"this server has founded a cluster of its own, but the living cluster of {peer.name} has a "
                f"member at its address. To join that cluster, name {peer.address} in retry_join and empty "
                "this server's data folder. To stay apart, remove this address from that cluster."
            )

    def complain(self, complaint: str) -> None:
        """Once each: the other end will be back every second."""
        if complaint not in self._complaints:
            if len(self._complaints) >= _REMEMBERED_COMPLAINTS:
                self._complaints.clear()
            self._complaints[complaint] = None
            logger.warning("%s", complaint)


def _is_foreign(peer: Hello, log: Log) -> bool:
    return bool(peer.cluster_id and log.cluster_id) and peer.cluster_id != log.cluster_id
