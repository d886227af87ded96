"""A connection to each sibling, for as long as both are in the roster that the servers last gave.

Nothing here needs a server or a date. Whoever misses a sibling dials every address that it knows for it,
and announces itself on its subnet, so two nodes meet if either one can find the other.
"""

import asyncio
import contextlib
import logging
import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from client.context import NodeContext
from client.interfaces.lan import Lan, SiblingKey, fingerprint
from client.site import discovery, frames
from client.site.connection import Connection, greet
from client.site.frames import Greeting, Leaving, Ping, SiblingFrame, StreamPiece
from client.site.key import load_key
from client.state.files import DurableFile
from client.wakeup import Wakeup
from fsm.records.levels import LEVEL
from fsm.world import Channel, ChannelClosedError
from rpc.link.protocol import MalformedFrameError, Sibling
from rpc.link.streams import Stream

log = logging.getLogger(__name__)

_PING_S = 0.3
# Beyond ten siblings the pings slow down, so that they cost a node no more.
_PING_S_PER_SIBLING = 0.03
_SILENT_PINGS = 3
# A silent connection is kept this long unless a new one replaces it, so that a stall costs no stream.
_GIVE_UP_S = 30.0
_DIAL_EVERY_S = 1.0
_HANDSHAKE_S = 5.0
_ANNOUNCE_EVERY_S = 3.0
_REMEMBER_S = 600.0
# How long an agent that has said goodbye may take to come back, and how long its machine may go unseen.
_RESTART_S = 30.0
_UNSEEN_S = 4.0
# For a last round of votes, and for the goodbye to get out.
_LAST_WORDS_S = 0.15

_Frame = TypeVar("_Frame", bound=SiblingFrame)


@dataclass(eq=False)
class _Peer:
    listed: Sibling
    connection: Connection | None = None
    heard_s: float = -math.inf
    # This node hears it, and it hears this node.
    heard: bool = False
    hears: bool = False
    # Where an announcement says that it is. Anyone can make one, so it never displaces another address.
    hint: str = ""
    greeting: bool = False
    # Since its agent said goodbye: when its machine was last seen to be up, and how long that counts.
    restarting_s: float = -math.inf
    awaited_until_s: float = -math.inf

    @property
    def in_reach(self) -> bool:
        return self.heard and self.hears


class Mesh:
    def __init__(self, node: NodeContext, lan: Lan) -> None:
        self._node, self._lan, self._clock = node, lan, node.world.clock
        # Notified when the roster changes, and when a sibling comes into reach or leaves it.
        self.changed = Wakeup()
        # By node id, in order, without this node.
        self.roster: dict[str, Sibling] = {}
        self._peers: dict[str, _Peer] = {}
        self._by_fingerprint: dict[str, _Peer] = {}
        self._handlers: dict[type, Callable[[str, Any], None]] = {}
        self._servers: dict[type, Callable[[str, Any, Stream], Awaitable[None]]] = {}
        self._published: dict[type, SiblingFrame] = {}
        self._listed: object = None
        self._key: DurableFile[SiblingKey] | None = None
        self._tasks = asyncio.TaskGroup()

    async def prepare(self) -> None:
        """Before the node first describes itself, and before `run`."""
        self._key = await load_key(self._node, self._lan)
        self._follow_roster()
        self._node.changed.listen(self._follow_roster)

    async def run(self) -> None:
        assert self._key, "it is prepared"
        try:
            async with self._tasks as tasks:
                tasks.create_task(self._key.keep_saved())
                tasks.create_task(self._lan.serve(self._converse))
                tasks.create_task(self._lan.listen(self._take_announcement))
                tasks.create_task(self._keep_pinging())
                tasks.create_task(self._keep_dialing())
                tasks.create_task(self._drop_forgotten())
        finally:
            for peer in self._peers.values():
                self._hang_up(peer)

    @property
    def certificate(self) -> bytes:
        return self._key.now.certificate if self._key else b""

    def in_reach(self, node_id: str) -> bool:
        """Each of the two has lately heard the other."""
        return node_id in self._peers and self._peers[node_id].in_reach

    def reachable(self) -> list[str]:
        return [node_id for node_id, peer in self._peers.items() if peer.in_reach]

    def heard_s(self, node_id: str) -> float:
        """On the monotonic clock. Minus infinity if this agent has never heard it."""
        return self._peers[node_id].heard_s if node_id in self._peers else -math.inf

    def restarting_s(self, node_id: str) -> float:
        """When it was last known to run its tasks with no agent. Minus infinity if it has not."""
        return self._peers[node_id].restarting_s if node_id in self._peers else -math.inf

    async def leave(self, leases_left_s: Callable[[], dict[str, float]]) -> None:
        """Before the agent stops. Its tasks run on, until the first of their leases ends."""
        if self.reachable():
            # On which those leases are renewed.
            self.changed.notify()
            await asyncio.sleep(_LAST_WORDS_S)
            self.broadcast(Leaving(min([_RESTART_S, *leases_left_s().values()])))
            await asyncio.sleep(_LAST_WORDS_S)

    def send(self, node_id: str, frame: SiblingFrame) -> None:
        """Never blocks. The frame may be lost, or come late, but never twice or after a later one."""
        if (peer := self._peers.get(node_id)) and peer.connection:
            peer.connection.send(frame)

    def broadcast(self, frame: SiblingFrame) -> None:
        for node_id in self._peers:
            self.send(node_id, frame)

    def publish(self, frame: SiblingFrame) -> None:
        """Every sibling gets the latest frame of this type: now if it is news, and on each new connection."""
        if self._published.get(type(frame)) != frame:
            self._published[type(frame)] = frame
            self.broadcast(frame)

    def on(self, kind: type[_Frame], handler: Callable[[str, _Frame], None]) -> None:
        """The one handler of such frames, which also gets the sender's id."""
        self._handlers[kind] = handler

    def open(self, node_id: str, request: SiblingFrame) -> Channel:
        """A stream to whatever `serve`s such requests there. Raises ChannelClosedError."""
        connection = self._peers[node_id].connection if self.in_reach(node_id) else None
        if connection is None or (data := connection.encode(request)) is None:
            raise ChannelClosedError("the sibling is out of reach")
        stream = connection.streams.open()
        stream.send(data)
        return stream

    def serve(self, kind: type[_Frame], server: Callable[[str, _Frame, Stream], Awaitable[None]]) -> None:
        """The stream is closed when `server` returns."""
        self._servers[kind] = server

    def _follow_roster(self) -> None:
        info, record = self._node.info, self._node.record.now
        roster, forgotten = record.roster, record.forgotten_siblings
        if (roster, forgotten) == self._listed or self._key is None:
            return
        self._listed, before = (roster, forgotten), self._peers
        siblings = roster.siblings + forgotten if roster and roster.site == info.site else ()
        self.roster = {
            each.id: each for each in sorted(siblings, key=lambda each: each.id) if each.id != info.id
        }
        self._peers = {}
        for node_id, sibling in self.roster.items():
            known = node_id in before and before[node_id].listed.certificate == sibling.certificate
            peer = self._peers[node_id] = before.pop(node_id) if known else _Peer(sibling)
            peer.listed = sibling
        for peer in before.values():
            self._hang_up(peer)
        self._by_fingerprint = {fingerprint(peer.listed.certificate): peer for peer in self._peers.values()}
        self._lan.trust(self._key.now, [each.certificate for each in self.roster.values()])
        self.changed.notify()

    async def _drop_forgotten(self) -> None:
        """After a restore, once they have had their time to report. They may also have been purged."""
        record = self._node.record
        while True:
            await self._node.changed.until(lambda: record.now.forgotten_siblings)
            await asyncio.sleep(_REMEMBER_S)
            record.change(forgotten_siblings=())

    def _hang_up(self, peer: _Peer) -> None:
        if peer.connection:
            peer.connection.close()
        peer.connection = None
        self._set_reach(peer, heard=False, hears=False)

    def _set_reach(self, peer: _Peer, *, heard: bool, hears: bool) -> None:
        if (heard, hears) == (peer.heard, peer.hears):
            return
        was_heard, was_in_reach = peer.heard, peer.in_reach
        peer.heard, peer.hears = heard, hears
        if heard != was_heard and peer.connection:
            peer.connection.send(Ping(deaf=not heard))
        if peer.in_reach != was_in_reach:
            log.info("the sibling %s is %s reach", peer.listed.name, "in" if peer.in_reach else "out of")
        self.changed.notify()

    async def _keep_pinging(self) -> None:
        while True:
            await self.changed.until(lambda: any(peer.connection for peer in self._peers.values()))
            every_s, began_s = max(_PING_S, _PING_S_PER_SIBLING * len(self._peers)), self._clock.monotonic()
            await asyncio.sleep(every_s)
            now_s = self._clock.monotonic()
            # An agent that was itself held up has yet to read what came meanwhile.
            may_judge = now_s - began_s < 2 * every_s
            for peer in list(self._peers.values()):
                silent_s = now_s - peer.heard_s if may_judge else 0.0
                if silent_s > _GIVE_UP_S:
                    self._hang_up(peer)
                elif silent_s > _SILENT_PINGS * every_s:
                    self._set_reach(peer, heard=False, hears=peer.hears)
                self.send(peer.listed.id, Ping(deaf=not peer.heard))

    async def _keep_dialing(self) -> None:
        def missing() -> list[_Peer]:
            return [peer for peer in self._peers.values() if not peer.heard]

        announced_s = -math.inf
        while True:
            await self.changed.until(missing)
            for peer in missing():
                for address in self._addresses_of(peer):
                    self._tasks.create_task(self._dial(peer, address))
            await asyncio.sleep(_DIAL_EVERY_S * self._node.world.random.uniform(0.7, 1.0))
            if missing() and self._clock.monotonic() - announced_s >= _ANNOUNCE_EVERY_S:
                announced_s = self._clock.monotonic()
                addresses = [address for peer in missing() for address in self._addresses_of(peer)]
                discovery.announce(self._lan, self._node.info, addresses)

    def _addresses_of(self, peer: _Peer) -> list[str]:
        told = self._node.record.now.sibling_addresses.get(peer.listed.id, "")
        return list(dict.fromkeys(filter(None, (told, peer.listed.address, peer.hint))))

    def _take_announcement(self, host: str, data: bytes) -> None:
        if (found := discovery.read(host, data)) and (peer := self._by_fingerprint.get(found.fingerprint)):
            peer.hint = found.address

    async def _dial(self, peer: _Peer, address: str) -> None:
        try:
            async with asyncio.timeout(_HANDSHAKE_S):
                channel = await self._lan.dial(address)
        except OSError as error:
            log.debug("cannot reach the sibling %s at %s: %r", peer.listed.name, address, error)
            if isinstance(error, ConnectionRefusedError) and address != peer.hint:
                self._saw_machine(peer)
            return
        with contextlib.closing(channel):
            # Dials overlap. And siblings may have swapped addresses, so any of them may have answered.
            found = self._by_fingerprint.get(channel.peer.identity)
            if found and not found.heard and not found.greeting:
                await self._converse(channel)

    def _saw_machine(self, peer: _Peer) -> None:
        """Only a machine that is up refuses a dial. One that was unseen for a while has been down."""
        now_s = self._clock.monotonic()
        if now_s < min(peer.restarting_s + _UNSEEN_S, peer.awaited_until_s):
            peer.restarting_s = now_s
            self.changed.notify()

    async def _converse(self, channel: Channel) -> None:
        if (peer := self._by_fingerprint.get(channel.peer.identity)) is None:
            return
        connection = None
        try:
            if connection := await self._begin(peer, channel):
                while peer.connection is connection:
                    data = await channel.receive()
                    if peer.connection is connection:
                        self._take(peer, connection, frames.decode(data))
        except MalformedFrameError as error:
            log.warning("the sibling %s sent a malformed frame: %s", peer.listed.name, error)
        except (ChannelClosedError, TimeoutError):
            pass
        finally:
            if connection and peer.connection is connection:
                self._hang_up(peer)

    async def _begin(self, peer: _Peer, channel: Channel) -> Connection | None:
        info, node_id = self._node.info, peer.listed.id
        own, decides = Greeting(LEVEL, info.sibling_address, info.machine), info.id < node_id
        peer.greeting = True
        try:
            async with asyncio.timeout(_HANDSHAKE_S):
                theirs = await greet(channel, own, decides=decides)
        finally:
            peer.greeting = False
        old = peer.connection
        is_clone = peer.heard and old and old.greeting.machine != theirs.machine
        if is_clone or self._peers.get(node_id) is not peer:
            return None
        if decides:
            channel.send(frames.encode(own))
        if old:
            old.close()
        connection = peer.connection = Connection(
            channel, theirs, partial(self._accept, node_id), odd=decides
        )
        for frame in self._published.values():
            connection.send(frame)
        self._remember_address(node_id, theirs.address)
        peer.heard_s, peer.awaited_until_s = self._clock.monotonic(), -math.inf
        # Its first ping follows what it has published, so one that comes into reach has told all.
        self._set_reach(peer, heard=True, hears=peer.in_reach)
        connection.send(Ping())
        return connection

    def _remember_address(self, node_id: str, address: str) -> None:
        told = self._node.record.now.sibling_addresses | {node_id: address}
        self._node.record.change(sibling_addresses={id_: told[id_] for id_ in self.roster if id_ in told})

    def _take(self, peer: _Peer, connection: Connection, frame: SiblingFrame) -> None:
        peer.heard_s = self._clock.monotonic()
        self._set_reach(peer, heard=True, hears=not frame.deaf if isinstance(frame, Ping) else peer.hears)
        if isinstance(frame, StreamPiece):
            connection.streams.take(frame.frame)
        elif isinstance(frame, Leaving):
            peer.restarting_s = peer.heard_s
            peer.awaited_until_s = peer.heard_s + min(frame.within_s, _RESTART_S)
        elif handler := self._handlers.get(type(frame)):
            handler(peer.listed.id, frame)

    def _accept(self, node_id: str, stream: Stream) -> None:
        self._tasks.create_task(self._serve_stream(node_id, stream))

    async def _serve_stream(self, node_id: str, stream: Stream) -> None:
        try:
            request = frames.decode(await stream.receive())
            if server := self._servers.get(type(request)):
                await server(node_id, request, stream)
        except (OSError, MalformedFrameError) as error:
            log.debug("a request from the sibling %s failed: %s", node_id[:8], error)
        finally:
            stream.close()
