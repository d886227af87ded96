"""A follower's line to the leader."""

import asyncio
import contextlib
import itertools

from fsm.world import Channel, ChannelClosedError, Network
from rpc.link import peers
from rpc.link.peers import PEER_ROUTE, PEER_VERSION, Answer, Question, Request
from rpc.link.protocol import MalformedFrameError, encode

NOT_LEADER = Answer(failure="not-leader")
UNCERTAIN = Answer(failure="uncertain")
_DIAL_TIMEOUT_S = 2.0


class Forwarding:
    def __init__(self, network: Network) -> None:
        self._network = network
        self._line: _Line | None = None

    def hang_up(self) -> None:
        """Whoever waits for an answer hears at once that none will come."""
        if self._line:
            self._line.close()
            self._line = None

    async def ask(self, address: str, cluster_id: str, request: Request, timeout_s: float) -> Answer:
        if self._line is None or self._line.closed or self._line.address != address:
            self.hang_up()
            self._line = _Line(self._network, address)
        return await self._line.ask(cluster_id, request, timeout_s)


class _Line:
    def __init__(self, network: Network, address: str) -> None:
        self.address, self.closed = address, False
        self._channel: Channel | None = None
        self._settled = asyncio.Event()
        self._numbers = itertools.count(1)
        self._waiting: dict[int, asyncio.Future[Answer]] = {}
        self._answers = 0
        self._task = asyncio.create_task(self._run(network))

    def close(self) -> None:
        self.closed = True
        self._task.cancel()
        self._settled.set()
        if self._channel:
            self._channel.close()
        for waiting in self._waiting.values():
            if not waiting.done():
                waiting.set_result(UNCERTAIN)

    async def ask(self, cluster_id: str, request: Request, timeout_s: float) -> Answer:
        await self._settled.wait()
        if self.closed or self._channel is None:
            return NOT_LEADER
        number, answers_before = next(self._numbers), self._answers
        self._waiting[number] = asyncio.get_running_loop().create_future()
        try:
            self._channel.send(encode(Question(PEER_VERSION, number, request, cluster_id)))
            async with asyncio.timeout(timeout_s):
                return await self._waiting[number]
        except TimeoutError:
            if self._answers == answers_before:
                # Nothing at all has come back, so the line may be half open.
                self.close()
            return UNCERTAIN
        finally:
            del self._waiting[number]

    async def _run(self, network: Network) -> None:
        with contextlib.closing(self), contextlib.suppress(OSError, ChannelClosedError, MalformedFrameError):
            async with asyncio.timeout(_DIAL_TIMEOUT_S):
                self._channel = await network.dial(self.address, PEER_ROUTE)
            self._settled.set()
            while True:
                answer = peers.decode(await self._channel.receive(), Answer)
                self._answers += 1
                if (waiting := self._waiting.get(answer.number)) and not waiting.done():
                    waiting.set_result(answer)
