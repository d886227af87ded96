"""The node's one link to the servers: dial, hold a session, and dial again.

A session that falls silent is kept while the node dials. If it was only stalled or slow, it goes on.
A session that a sibling carries is kept while the node looks for a way of its own.
"""

import asyncio
import contextlib
import logging
import math
import random
from dataclasses import dataclass
from typing import Protocol

from msgspec.structs import replace

from client.link import dialer
from client.link.dialer import Dialed, Dialer
from client.link.jobs import JobFetcher
from client.link.reports import ReportMemory
from client.link.routes import Relays, Routes
from client.link.session import Continuity, Listener, Session, SessionEndedError
from client.link.timeouts import ROUND_TRIPS_A_DIAL, ReplyTimeout
from client.wakeup import Wakeup
from fsm.records.base import SECOND
from fsm.world import Channel, ChannelClosedError, Clock, Network, TurnedAwayError
from jobspec.config import ServerConfig
from rpc.link.protocol import RECONNECT_ROUND_TRIPS, Hello, LinkStats

log = logging.getLogger(__name__)

_FIRST_RETRY_S = 0.05
_REFUSED_RETRY_S = 5.0
_COMPLAIN_EVERY_S = 300.0
_USUAL_HEARTBEAT_S = ServerConfig().min_heartbeat_ttl_ns / SECOND
_STREAMS_POLL_S = 1.0
_SILENT = "the server stopped answering"


@dataclass(frozen=True)
class LinkStatus:
    connected: bool
    # The one in use, or last used.
    server: str
    # 0 for never.
    last_contact_ns: int
    heartbeat_ns: int
    servers: tuple[str, ...]
    # Why it is not connected.
    error: str
    stats: LinkStats
    # The name of the sibling that carries it, or last did.
    relay: str = ""


class Linked(Listener, Protocol):
    """The node, as its link sees it from one session to the next."""

    last_contact_ns: int
    relayed_by: str

    @property
    def connected(self) -> bool: ...

    @property
    def heartbeat_ns(self) -> int: ...

    @property
    def level(self) -> int:
        """That of the last session, also under an earlier agent."""

    @property
    def servers(self) -> tuple[str, ...]:
        """Those that the last Welcome named."""

    def first_dialed(self, round_trip_s: float) -> None: ...

    def hello(self) -> Hello: ...

    def disconnected(self) -> None: ...

    def reconnected(self) -> None:
        """The same session has come back to life."""


class Link:
    def __init__(
        self,
        network: Network,
        clock: Clock,
        rng: random.Random,
        sync: Linked,
        configured: tuple[str, ...],
        relays: Relays | None = None,
    ) -> None:
        self._clock, self._rng, self._sync, self._configured = clock, rng, sync, configured
        self._dialer = Dialer(network, clock, rng, self)
        self._routes = Routes(self._dialer, relays, self, clock)
        self._kept = Continuity(ReplyTimeout(), ReportMemory(), JobFetcher(sync.held))
        self._changed = Wakeup()
        self._session: Session | None = None
        # The last session's connection, which a follower has kept open through a change of leader.
        self._kept_open: Dialed | None = None
        self._running: asyncio.Task[None] | None = None
        self._server, self._error = "", "no server has answered yet"
        self._retry_s, self._pause_s, self._worked_s = _FIRST_RETRY_S, 0.0, clock.monotonic()
        # A server that refuses for good may be one that cannot read level 2.
        self._speak_plainly = False
        self._sent_bytes = self._received_bytes = self._welcomes = 0
        self._refusals: set[str] = set()
        self._complained_s = -math.inf

    def status(self) -> LinkStatus:
        sync = self._sync
        return LinkStatus(
            sync.connected,
            self._server,
            sync.last_contact_ns,
            sync.heartbeat_ns,
            self.servers(),
            "" if sync.connected else self._error,
            self._stats(),
            sync.relayed_by,
        )

    def direct_server(self) -> str:
        """Blank unless it is connected by its own way."""
        return self._server if self._sync.connected and not self._sync.relayed_by else ""

    def open_stream(self, *, for_disk: bool = False) -> Channel:
        if self._session is None or not self._sync.connected:
            raise ChannelClosedError(f"this node is cut off from the servers: {self._error}")
        return self._session.streams.open(for_disk=for_disk)

    async def run(self) -> None:
        if not self.servers():
            self._note("no server is configured: set `servers` in the `client` block")
        async with asyncio.TaskGroup() as tasks:
            while True:
                await self._changed.until(lambda: self._needs_a_server() or self._sync.relayed_by)
                if self._session and not self._needs_a_server():
                    async with self._changed.unless(self._needs_a_server):
                        self._begin(await self._own_way(self._session), tasks)
                    continue
                async with self._changed.unless(lambda: not self._needs_a_server()):
                    pause_s, self._pause_s = self._pause_s, 0.0
                    await asyncio.sleep(pause_s)
                    self._begin(self._kept_open or await self._dial(), tasks)

    async def _dial(self) -> Dialed:
        return await self._routes.dial()

    @property
    def round_trip_s(self) -> float:
        return self._kept.timeout.round_trip_s

    @property
    def heartbeat_s(self) -> float:
        return self._sync.heartbeat_ns / SECOND if self._sync.last_contact_ns else _USUAL_HEARTBEAT_S

    def quick_gap_s(self) -> float:
        return dialer.quick_gap_s(self._sync.beat_every_s())

    def servers(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self._configured, *self._sync.servers)))

    def dial_failed(self, error: OSError) -> None:
        if self._needs_a_server():
            self._note(str(error), error.why if isinstance(error, TurnedAwayError) else "")

    def _needs_a_server(self) -> bool:
        return self._session is None or self._session.silent

    async def _own_way(self, session: Session) -> Dialed:
        """Returns when this session, which a sibling carries, can be replaced at no cost."""
        while True:
            while session.streams.in_use:
                await asyncio.sleep(_STREAMS_POLL_S)
            dialed = await self._routes.dial_own()
            with contextlib.ExitStack() as undo:
                undo.callback(dialed.channel.close)
                if self._is_quick_enough(dialed):
                    await session.renew()
                    if not session.streams.in_use:
                        undo.pop_all()
                        return dialed

    def _is_quick_enough(self, dialed: Dialed) -> bool:
        """No slower than the sibling's way, or quick enough to reconnect within a lease."""
        round_trip_s = dialed.took_s / ROUND_TRIPS_A_DIAL
        return round_trip_s <= max(
            2 * self.round_trip_s, 2 * self._sync.beat_every_s() / RECONNECT_ROUND_TRIPS
        )

    def _begin(self, dialed: Dialed, tasks: asyncio.TaskGroup) -> None:
        if self._session and self._running:
            self._running.cancel()
            self._ended(self._session, SessionEndedError(_SILENT) if self._session.silent else None)
        self._routes.began(dialed)
        self._sync.relayed_by = dialed.relay
        if not self.round_trip_s:
            self._sync.first_dialed(dialed.round_trip_s)
        if dialed is not self._kept_open:
            self._kept.timeout.dialed(dialed.took_s)
            if self._kept_open:
                self._kept_open.channel.close()
        self._kept_open = None
        self._server, self._pause_s = dialed.address, 0.0
        stats = replace(self._stats(), reconnects=self._welcomes)
        self._session = Session(dialed.channel, self._sync, self._clock, self._kept, self._silence_changed)
        level = 1 if self._speak_plainly else self._sync.level
        self._session.open(replace(self._sync.hello(), link=stats), level)
        self._running = tasks.create_task(self._hold(self._session))

    async def _hold(self, session: Session) -> None:
        self._ended(session, await session.run())

    def _silence_changed(self, session: Session) -> None:
        if session.silent:
            self._dialer.move_on_from(self._server)
            self._lost(session)
            self._note(f"{self._server}: {_SILENT}")
        elif session.welcomed:
            self._sync.reconnected()
        self._changed.notify()

    def _lost(self, session: Session) -> None:
        if self._sync.connected:
            self._sync.disconnected()
        if session.acknowledged:
            self._dialer.worked()
            self._worked_s, self._complained_s = self._clock.monotonic(), -math.inf
            self._refusals.clear()

    def _ended(self, session: Session, ending: SessionEndedError | None) -> None:
        """With no `ending`, it gives way to a better one."""
        session.close()
        self._session, self._speak_plainly = None, bool(ending and ending.lasting)
        self._sent_bytes += session.framer.sent_bytes
        self._received_bytes += session.framer.received_bytes
        self._welcomes += session.welcomed
        self._routes.ended(acknowledged=session.acknowledged)
        if ending is None:
            self._lost(session)
            return
        if ending.channel:
            self._kept_open = Dialed(self._server, ending.channel, 0.0, self._sync.relayed_by)
            self._lost(session)
        elif not session.silent:
            self._dialer.move_on_from(self._server)
            self._lost(session)
            self._pause_s = self._pause_after_s(session, ending)
        elif not session.acknowledged:
            self._kept.timeout.timed_out_early(welcomed=session.welcomed)
        self._note(f"{self._server}: {ending}", str(ending) if ending.lasting else "")
        self._changed.notify()

    def _pause_after_s(self, session: Session, ending: SessionEndedError) -> float:
        gap_s = self.quick_gap_s()
        self._retry_s = _FIRST_RETRY_S if session.acknowledged else min(self._retry_s * 1.5, gap_s)
        longest_s = max(gap_s, _REFUSED_RETRY_S / len(self.servers())) if ending.lasting else self._retry_s
        # Servers that have long had no leader are asked less often: each try costs a handshake.
        backoff_s = min((self._clock.monotonic() - self._worked_s) / 20, self.heartbeat_s, 60.0)
        return max(longest_s, backoff_s) * self._rng.uniform(0.2, 1.0)

    def _stats(self) -> LinkStats:
        sent, received, welcomes = self._sent_bytes, self._received_bytes, self._welcomes
        if session := self._session:
            sent, received = sent + session.framer.sent_bytes, received + session.framer.received_bytes
            welcomes += session.welcomed
        round_trip_ms = round(self.round_trip_s * 1000)
        return LinkStats(sent + self._dialer.spent_bytes, received, max(0, welcomes - 1), round_trip_ms)

    def _note(self, error: str, refusal: str = "") -> None:
        """A long cut gets a line every few minutes, not one for each dial. A new refusal gets one at once."""
        if refusal and refusal not in self._refusals:
            self._refusals.add(refusal)
            self._complained_s = -math.inf
        self._error, now_s = error, self._clock.monotonic()
        if now_s - self._complained_s >= _COMPLAIN_EVERY_S:
            self._complained_s = now_s
            log.warning("no link to the servers, trying on: %s", error)
