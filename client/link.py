"""The node's one link to the servers: dial, hold a session, and dial again."""

import asyncio
import logging
from dataclasses import dataclass

from client.context import NodeContext
from client.dialer import Dialer
from client.patience import Patience
from client.session import Session, SessionEndedError
from client.sync import Sync
from fsm.world import Channel, ChannelClosedError, TurnedAwayError

log = logging.getLogger(__name__)

LONGEST_DIAL_GAP_S = 1.5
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


class Link:
    def __init__(self, node: NodeContext, sync: Sync, configured: tuple[str, ...]) -> None:
        self._node, self._sync, self._configured = node, sync, configured
        world = node.world
        self._dialer = Dialer(world.network, world.clock, world.random, self._servers, self._dial_failed)
        self._patience = Patience()
        self._session: Session | None = None
        self._server, self._error = "", "no server has answered yet"
        self._refusals: set[str] = set()
        self._complained_s: float | None = None

    def status(self) -> LinkStatus:
        sync, heartbeat_ns = self._sync, self._node.record.now.heartbeat_ns
        error = "" if sync.connected else self._error
        return LinkStatus(
            sync.connected, self._server, sync.last_contact_ns, heartbeat_ns, self._servers(), error
        )

    def open_stream(self) -> Channel:
        if self._session is None or not self._sync.connected:
            raise ChannelClosedError(f"this node is cut off from the servers: {self._error}")
        return self._session.streams.open()

    async def run(self) -> None:
        world = self._node.world
        retry_s = _FIRST_RETRY_S
        if not self._servers():
            self._note("no server is configured: set `servers` in the `client` block")
        while True:
            gap_s = min(self._sync.beat_every_s() / 2, LONGEST_DIAL_GAP_S)
            dialed = await self._dialer.dial(gap_s)
            self._patience.dialed(dialed.took_s)
            self._server = dialed.address
            session = self._session = Session(
                dialed.channel, self._sync.hello(), self._sync, world.clock, self._patience
            )
            ending = await session.run()
            self._ended(session, ending)
            retry_s = _FIRST_RETRY_S if session.acknowledged else min(retry_s * 1.5, gap_s)
            longest_s = max(gap_s, _REFUSED_RETRY_S / len(self._servers())) if ending.lasting else retry_s
            await asyncio.sleep(longest_s * world.random.uniform(0.2, 1.0))

    def _servers(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self._configured, *self._node.record.now.servers)))

    def _ended(self, session: Session, ending: SessionEndedError) -> None:
        self._session = None
        self._dialer.move_on_from(self._server)
        if ending.silent and not session.acknowledged:
            self._patience.timed_out_early(welcomed=session.welcomed)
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
        self._error, now_s = error, self._node.world.clock.monotonic()
        if self._complained_s is None or now_s - self._complained_s >= _COMPLAIN_EVERY_S:
            self._complained_s = now_s
            log.warning("no link to the servers, trying on: %s", error)
