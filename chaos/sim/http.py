"""A call of a simulated server's real HTTP API, as bytes on a channel that stays inside its process."""

import asyncio
import http.client
import io
from collections import deque

import orjson

from chaos.history.events import Answer, Request
from chaos.runner.calls import answer_to
from chaos.sim.enrolment import MANAGEMENT_TOKEN
from fsm.world import ChannelClosedError, Peer
from rpc.link.tunnel import GREETING
from rpc.server.server import Server

# It also keeps a request out of the instant of a fault. Simulated servers share the lock by which requests
# take turns, and one that was killed while it held that would stop them all.
_ARRIVAL_S = 0.0007


class _Caller:
    """A `Channel` that says these frames, and keeps what comes back."""

    peer, backlog = Peer("operator"), 0

    def __init__(self, *frames: bytes) -> None:
        self._frames, self._closed = deque(frames), asyncio.Event()
        self.heard = bytearray()

    @property
    def is_closed(self) -> bool:
        return self._closed.is_set()

    def send(self, frame: bytes) -> None:
        self.heard += frame

    async def drained(self) -> None:
        """It takes everything at once."""

    async def receive(self) -> bytes:
        if self._frames:
            return self._frames.popleft()
        await self._closed.wait()
        raise ChannelClosedError("the reply is complete")

    def close(self) -> None:
        self._closed.set()


async def call(server: Server, request: Request) -> Answer:
    """With HTTP/1.0, a reply has no chunks and ends with the connection."""
    await asyncio.sleep(_ARRIVAL_S)
    body = b"" if request.body is None else orjson.dumps(request.body)
    head = f"{request.method} /v1/{request.path} HTTP/1.0\r\n"
    token = request.value if request.verb == "use-token" else MANAGEMENT_TOKEN
    head += f"X-Nomad-Token: {token}\r\nContent-Length: {len(body)}\r\n\r\n"
    caller = _Caller(GREETING, head.encode() + body)
    await server.serve_node_stream(caller, "")
    reply = io.BytesIO(caller.heard.removeprefix(GREETING))
    status = int(reply.readline().split()[1])
    return answer_to(request, status, dict(http.client.parse_headers(reply)), reply.read())
