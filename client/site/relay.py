"""Carrying a sibling's link to the servers, and having one's own carried.

The relay passes bare bytes to the server that it uses itself. The sibling names no address, so it can reach
nothing else, and it runs its own TLS, so the relay can delay or drop its link and nothing more.
"""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from functools import partial

from client.context import NodeContext
from client.interfaces.lan import Lan
from client.link.dialer import Dialed
from client.link.routes import first_answer
from client.site.frames import RelayRequest, Uplink
from client.site.mesh import Mesh
from client.wakeup import Wakeup
from fsm.world import Channel
from rpc.link.streams import splice

log = logging.getLogger(__name__)

# A sibling may have lost its uplink too, and not know it yet.
_STAGGER_S = 0.3
_CONNECT_S, _HANDSHAKE_S = 10.0, 60.0
_FIRST_RETRY_S, _LONGEST_RETRY_S = 0.5, 30.0
# Its link, and one that is to replace it.
_MOST_PER_SIBLING = 2


class SiblingRelays:
    """A `client.link.routes.Relays`. `own_server` is blank unless the node has a direct link."""

    def __init__(self, node: NodeContext, mesh: Mesh, lan: Lan, own_server: Callable[[], str]) -> None:
        self._node, self._mesh, self._lan, self._own_server = node, mesh, lan, own_server
        self._uplinks: dict[str, str] = {}
        self._carried: dict[str, list[Channel]] = {}
        self._changed = Wakeup()
        mesh.changed.listen(self._changed.notify)
        mesh.on(Uplink, self._take_uplink)
        mesh.serve(RelayRequest, self._carry)

    async def run(self) -> None:
        while True:
            self._mesh.publish(Uplink(self._own_server()))
            await self._node.changed.until_changed(self._own_server)

    @property
    def on_offer(self) -> bool:
        return bool(self._offers())

    async def dial(self) -> Dialed:
        while True:
            await self._changed.until(self._offers)
            async with self._changed.unless(partial(self._differ_from, offers := self._offers())):
                dials = [partial(self._dial_through, *offer) for offer in offers.items()]
                self._node.world.random.shuffle(dials)
                return await first_answer(dials, _STAGGER_S)

    def _offers(self) -> dict[str, str]:
        """By sibling, its server."""
        return {id_: self._uplinks[id_] for id_ in self._mesh.reachable() if self._uplinks.get(id_)}

    def _differ_from(self, offers: dict[str, str]) -> bool:
        return self._offers() != offers

    def _take_uplink(self, sibling_id: str, uplink: Uplink) -> None:
        self._uplinks[sibling_id] = uplink.server
        self._changed.notify()

    async def _dial_through(self, sibling_id: str, server: str) -> Dialed:
        clock, retry_s = self._node.world.clock, _FIRST_RETRY_S
        name = self._mesh.roster[sibling_id].name if sibling_id in self._mesh.roster else sibling_id
        while True:
            began_s = clock.monotonic()
            try:
                with contextlib.ExitStack() as undo:
                    async with asyncio.timeout(_HANDSHAKE_S):
                        channel = await self._lan.dial_through(
                            partial(self._connect, sibling_id, undo), server
                        )
                    undo.pop_all()
                return Dialed(server, channel, clock.monotonic() - began_s, name or sibling_id)
            except OSError as error:
                log.debug("cannot reach %s through the sibling %s: %s", server, name, error)
            await asyncio.sleep(retry_s)
            retry_s = min(2 * retry_s, _LONGEST_RETRY_S)

    async def _connect(self, sibling_id: str, undo: contextlib.ExitStack) -> Channel:
        carrier = undo.enter_context(contextlib.closing(self._mesh.open(sibling_id, RelayRequest())))
        # The relay says when it has connected.
        await carrier.receive()
        return carrier

    async def _carry(self, sibling_id: str, request: RelayRequest, stream: Channel) -> None:
        if not (server := self._own_server()):
            return
        carried = self._carried.setdefault(sibling_id, [])
        carried.append(stream)
        for surplus in carried[:-_MOST_PER_SIBLING]:
            surplus.close()
        # Siblings mostly share an uplink, so this node's may have failed too.
        self._node.beat_now.set()
        try:
            with contextlib.suppress(OSError):
                async with asyncio.timeout(_CONNECT_S):
                    upstream = await self._lan.connect_to_server(server)
                stream.send(b"")
                await splice(stream, upstream)
        finally:
            carried.remove(stream)
