"""The node's one link to the servers: dial, hold a session, and dial again."""

import asyncio
import logging
import random
from dataclasses import dataclass
from typing import Protocol

from client.link.dialer import Dialer
from client.link.session import Listener, Session, SessionEndedError
from client.link.timeouts import ReplyTimeout
from fsm.world import Channel, ChannelClosedError, Clock, Network, TurnedAwayError
from rpc.link.protocol import Hello

log = logging.getLogger(__name__)

_LONGEST_DIAL_GAP_S = 1.5
_FIRST_RETRY_S = 0.05
_REFUSED_RETRY_S = 5.0
_COMPLAIN_EVERY_S = 300.0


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


class Linked(Listener, Protocol):
    """The node, as its link sees it from one session to the next."""

    connected: bool
    last_contact_ns: int

    @property
    def heartbeat_ns(self) -> int: ...

    @property
    def servers(self) -> tuple[str, ...]:
        """Those that the last Welcome named."""

    def hello(self) -> Hello: ...

    def disconnected(self) -> None: ...


class Link:
    def __init__(
        self, network: Network, clock: Clock, rng: random.Random, sync: Linked, configured: tuple[str, ...]
    ) -> None:
        self._clock, self._rng, self._sync, self._configured = clock, rng, sync, configured
        self._dialer = Dialer(network, clock, rng, self._servers, self._dial_failed)
        self._timeout = ReplyTimeout()
        self._session: Session | None = None
        self._server, self._error = "", "no server has answered yet"
        self._refusals: set[str] = set()
        self._complained_s: float | None = None

    def status(self) -> LinkStatus:
        sync = self._sync
        error = "" if sync.connected else self._error
        return LinkStatus(
            sync.connected, self._server, sync.last_contact_ns, sync.heartbeat_ns, self._servers(), error
        )

    def open_stream(self) -> Channel:
        if self._session is None or not self._sync.connected:
            raise ChannelClosedError(f"this node is cut off from the servers: {self._error}")
        return self._session.streams.open()

    async def run(self) -> None:
        retry_s = _FIRST_RETRY_S
        if not self._servers():
            self._note("no server is configured: set `servers` in the `client` block")
        while True:
            gap_s = min(self._sync.beat_every_s() / 2, _LONGEST_DIAL_GAP_S)
            dialed = await self._dialer.dial(gap_s)
            self._timeout.dialed(dialed.took_s)
            self._server = dialed.address
            session = self._session = Session(
                dialed.channel, self._sync.hello(), self._sync, self._clock, self._timeout
            )
            ending = await session.run()
            self._ended(session, ending)
            retry_s = _FIRST_RETRY_S if session.acknowledged else min(retry_s * 1.5, gap_s)
            longest_s = max(gap_s, _REFUSED_RETRY_S / len(self._servers())) if ending.lasting else retry_s
            await asyncio.sleep(longest_s * self._rng.uniform(0.2, 1.0))

    def _servers(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self._configured, *self._sync.servers)))

    def _ended(self, session: Session, ending: SessionEndedError) -> None:
        self._session = None
        self._dialer.move_on_from(self._server)
        if ending.silent and not session.acknowledged:
            self._timeout.timed_out_early(welcomed=session.welcomed)
        if session.welcomed:
            self._sync.disconnected()
        if session.acknowledged:
            self._complained_s = None
            self._refusals.clear()
        self._note(f"{self._server}: {ending}", str(ending) if ending.lasting else "")

    def _dial_failed(self, error: OSError) -> None:
        self._note(str(error), error.why if isinstance(error, TurnedAwayError) else "")

    def _note(self, error: str, refusal: str = "") -> None:
        """A long cut gets a line every few minutes, not one for each dial. A new refusal gets one at once."""
        if refusal and refusal not in self._refusals:
            self._refusals.add(refusal)
            self._complained_s = None
        self._error, now_s = error, self._clock.monotonic()
        if self._complained_s is None or now_s - self._complained_s >= _COMPLAIN_EVERY_S:
            self._complained_s = now_s
            log.warning("no link to the servers, trying on: %s", error)
