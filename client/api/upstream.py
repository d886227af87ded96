"""The way from a node's port to the servers."""

import asyncio
import contextlib
import math

from aiohttp import web

from client.agent import NodeAgent
from client.api.call import Call
from fsm.records.base import SECOND
from fsm.world import ChannelClosedError
from rpc.http.errors import NOTHING_DONE, OUTCOME_UNKNOWN, ApiError
from rpc.http.server_api import ServerApi
from rpc.link import tunnel
from rpc.link.streams import MAX_STREAMS
from rpc.views.common import timestamp

# Callers, who need no token to wait, must leave streams for the servers and for the node itself.
MAX_RELAYED = MAX_STREAMS * 3 // 4
_GREETING_S, _GREETING_ROUND_TRIPS = 4.0, 4
# The limits where the node has an answer of its own to fall back on.
_HURRIED_GREETING_S = 1.5
_HURRIED_REPLY_S = 4.0
# One command makes several requests. Only the first should wait to learn that the link is silent.
_REMEMBER_SILENCE_S = 3.0
_ELECTION_S = 2.0
_POLL_S = 0.05


class Upstream:
    """Through the server in this process if there is one, and else over the node's link."""

    def __init__(self, agent: NodeAgent, server: ServerApi | None) -> None:
        self._agent, self._server = agent, server
        self._silent_until = -math.inf
        self._relaying = 0

    async def ask(self, call: Call) -> web.StreamResponse:
        if self._server:
            return await self._server.handle(call.request)
        round_trip_s = self._agent.link_status().stats.round_trip_ms / 1000
        return await self._relay(call, _GREETING_S + _GREETING_ROUND_TRIPS * round_trip_s, None)

    async def ask_in_a_hurry(self, call: Call) -> web.StreamResponse | None:
        """None unless the servers answer promptly. A write may have reached them all the same."""
        clock = self._agent.world.clock
        if call.request.method != "GET":
            await self._outwait_an_election()
        elif clock.monotonic() < self._silent_until:
            return None
        if not self._agent.connected:
            return None
        if (response := await self._try(call)) is None:
            self._silent_until = clock.monotonic() + _REMEMBER_SILENCE_S
        return response

    async def _outwait_an_election(self) -> None:
        """A change of leader drops the link for a moment. A drain should not turn local for that."""
        link = self._agent.link_status()
        silent_ns = self._agent.world.clock.wall_ns() - link.last_contact_ns
        if silent_ns < link.heartbeat_ns + _ELECTION_S * SECOND:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_ELECTION_S):
                    while not self._agent.connected:
                        await asyncio.sleep(_POLL_S)

    async def _try(self, call: Call) -> web.StreamResponse | None:
        if self._server:
            return await self.ask(call) if await self._leader_answers(self._server) else None
        # Read now, so that it is still there for the node's own handler.
        await call.raw_body()
        reply_s = _HURRIED_REPLY_S + (call.wait_s() if call.number("index") else 0)
        try:
            return await self._relay(call, _HURRIED_GREETING_S, reply_s)
        except ApiError as error:
            if error.status not in (NOTHING_DONE, OUTCOME_UNKNOWN):
                raise
        return None

    async def _leader_answers(self, server: ServerApi) -> bool:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_HURRIED_GREETING_S):
                return await server.reaches_leader()
        return False

    async def _relay(self, call: Call, greeting_s: float, reply_s: float | None) -> web.StreamResponse:
        if self._relaying >= MAX_RELAYED:
            raise ApiError(429, f"This node is already passing {MAX_RELAYED} requests on to the servers")
        self._relaying += 1
        try:
            return await tunnel.relay(call, self._agent.open_stream(), greeting_s=greeting_s, reply_s=reply_s)
        except (ChannelClosedError, tunnel.NotSentError) as error:
            raise ApiError(NOTHING_DONE, self._cut_off(str(error))) from None
        except tunnel.TunnelError as error:
            if call.request.method == "GET":
                raise ApiError(NOTHING_DONE, self._cut_off(str(error))) from None
            raise ApiError(OUTCOME_UNKNOWN, f"The servers may or may not have acted: {error}") from None
        finally:
            self._relaying -= 1

    def _cut_off(self, why: str) -> str:
        link = self._agent.link_status()
        contact = timestamp(link.last_contact_ns)
        return (
            f"This request needs the servers, and node {self._agent.info.name} is cut off from them "
            f"({why if link.connected else link.error or why}; last contact: "
            f"{contact[:19] + 'Z' if contact else 'never'})"
        )
