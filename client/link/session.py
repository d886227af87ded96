"""One connection to the servers, from its Hello until it closes or goes silent."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import NamedTuple, NoReturn, Protocol

from client.link.timeouts import ReplyTimeout
from fsm.records.levels import downgrade
from fsm.world import Channel, ChannelClosedError, Clock
from rpc.link import protocol
from rpc.link.protocol import (
    Ack,
    Busy,
    Desired,
    Frame,
    Heartbeat,
    Hello,
    MalformedFrameError,
    Recorded,
    Refused,
    Revision,
    StreamFrame,
    TemplateData,
    Welcome,
)
from rpc.link.streams import Streams

_MOST_UNANSWERED = 64


class SessionEndedError(Exception):
    def __init__(self, reason: str, *, silent: bool = False, lasting: bool = False) -> None:
        super().__init__(reason)
        self.silent = silent
        # Dialling again at once would get the same answer.
        self.lasting = lasting


class _Beat(NamedTuple):
    sent_s: float
    limit_s: float


class Listener(Protocol):
    """The node, as a session sees it."""

    @property
    def revision(self) -> Revision:
        """The last one applied."""

    @property
    def beat_now(self) -> asyncio.Event: ...

    def beat_every_s(self) -> float: ...

    def refused(self, refused: Refused) -> None: ...

    def welcomed(self, welcome: Welcome) -> None: ...

    def desired(self, desired: Desired) -> None: ...

    def acknowledged(self, sent_s: float, heartbeat_ns: int) -> None: ...

    def recorded(self) -> None: ...

    def template_data(self, data: TemplateData) -> None: ...

    async def report(self, send: Callable[[Frame], None]) -> NoReturn:
        """Send what changes, for as long as the session lasts."""

    def accept_stream(self, stream: Channel) -> None: ...


class Session:
    def __init__(
        self, channel: Channel, hello: Hello, node: Listener, clock: Clock, timeout: ReplyTimeout
    ) -> None:
        self._channel = channel
        self._hello = hello
        self._node = node
        self._clock = clock
        self._timeout = timeout
        self.streams = Streams(channel.peer, self.send, node.accept_stream, odd=True)
        self.welcomed = self.acknowledged = self._synced = False
        self._beats = 0
        self._level = 1
        self._unanswered: dict[int, _Beat] = {}
        # One that names a revision still to come.
        self._early_ack: Ack | None = None
        self._silence = asyncio.timeout(None)
        self._listening = False
        self._helpers: list[asyncio.Task[NoReturn]] = []

    def send(self, frame: Frame) -> None:
        self._channel.send(protocol.encode(downgrade(frame, self._level)))

    async def run(self) -> SessionEndedError:
        """Returns why it ended."""
        try:
            async with asyncio.TaskGroup() as tasks:
                ending = await self._listen(tasks)
                for task in self._helpers:
                    task.cancel()
            return ending
        finally:
            self.streams.close()
            self._channel.close()

    async def _listen(self, tasks: asyncio.TaskGroup) -> SessionEndedError:
        self._channel.send(protocol.encode(self._hello))
        try:
            while True:
                frame = protocol.decode_from_server(await self._receive())
                if isinstance(frame, Welcome) and not self.welcomed:
                    self._welcome(frame)
                    self._helpers = [
                        tasks.create_task(self._beat()),
                        tasks.create_task(self._node.report(self.send)),
                    ]
                elif not isinstance(frame, Busy):
                    self._take(frame)
        except SessionEndedError as ending:
            return ending
        except ChannelClosedError:
            return SessionEndedError("the server closed the link")
        except MalformedFrameError as error:
            return SessionEndedError(f"the server sent a malformed frame: {error}", lasting=True)

    async def _receive(self) -> bytes:
        """Any frame is a sign of life, and so is the network taking what we had waiting."""
        while True:
            waiting = not self.welcomed or bool(self._unanswered)
            self._silence = asyncio.timeout(self._limit_s() if waiting else None)
            backlog, self._listening = self._channel.backlog, True
            try:
                async with self._silence:
                    return await self._channel.receive()
            except TimeoutError:
                if self._channel.backlog >= backlog:
                    raise SessionEndedError("the server stopped answering", silent=True) from None
            finally:
                self._listening = False

    def _limit_s(self) -> float:
        if self.welcomed:
            return self._timeout.limit_s(self._node.beat_every_s())
        return self._timeout.greeting_limit_s(self._node.beat_every_s(), len(protocol.encode(self._hello)))

    def _welcome(self, welcome: Welcome) -> None:
        if welcome.version > protocol.LINK_VERSION:
            raise SessionEndedError(f"the server speaks link version {welcome.version}", lasting=True)
        if self._hello.cluster_id not in ("", welcome.cluster_id):
            raise SessionEndedError("the server belongs to another cluster", lasting=True)
        self.welcomed, self._level = True, welcome.level
        self._node.welcomed(welcome)

    def _take(self, frame: protocol.FromServer) -> None:
        if isinstance(frame, Refused):
            self._node.refused(frame)
            raise SessionEndedError(f"refused: {frame.reason}", lasting=not frame.transient)
        if not self.welcomed:
            raise MalformedFrameError(f"{type(frame).__name__} before Welcome")
        match frame:
            case Desired():
                self._desired(frame)
            case Ack():
                self._ack(frame)
            case Recorded():
                self._node.recorded()
            case TemplateData():
                self._node.template_data(frame)
            case StreamFrame():
                self.streams.take(frame)

    def _desired(self, desired: Desired) -> None:
        if desired.revision < self._node.revision:
            if desired.whole:
                # The differences that follow would have nothing to stand on.
                raise SessionEndedError("the server's view is older than the node's", lasting=True)
            return
        if not (desired.whole or self._synced):
            raise MalformedFrameError("differences before the whole set")
        self._node.desired(desired)
        self._synced = True
        if self._early_ack:
            ack, self._early_ack = self._early_ack, None
            self._ack(ack)

    def _ack(self, ack: Ack) -> None:
        if ack.session != self._hello.session or ack.number not in self._unanswered:
            return
        if not self._synced or ack.revision > self._node.revision:
            self._early_ack = ack
            return
        sent_s, limit_s = self._unanswered[ack.number]
        self._unanswered = {number: beat for number, beat in self._unanswered.items() if number > ack.number}
        self.acknowledged = True
        # Any wait beyond the limit was a frozen agent's or a busy leader's, and says nothing of the path.
        self._timeout.answered(min(self._clock.monotonic() - sent_s, limit_s))
        self._node.acknowledged(sent_s, ack.heartbeat_ns)

    async def _beat(self) -> NoReturn:
        beat_now = self._node.beat_now
        while True:
            beat_now.clear()
            self._beats += 1
            self._unanswered[self._beats] = _Beat(self._clock.monotonic(), self._limit_s())
            self._unanswered.pop(self._beats - _MOST_UNANSWERED, None)
            self.send(Heartbeat(self._beats))
            if self._listening and self._silence.when() is None:
                self._silence.reschedule(asyncio.get_running_loop().time() + self._limit_s())
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._node.beat_every_s()):
                    await beat_now.wait()
