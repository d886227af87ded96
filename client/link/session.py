"""One connection to the servers, from its Hello until it closes or is given up."""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple, NoReturn, Protocol

from msgspec.structs import replace

from client.link.jobs import Held, JobFetcher
from client.link.reports import ReportMemory
from client.link.timeouts import ReplyTimeout
from fsm.records.levels import downgrade
from fsm.world import Channel, ChannelClosedError, Clock
from rpc.link import protocol
from rpc.link.failover import AnyBody
from rpc.link.framing import Framer, RestartError, lane_of
from rpc.link.protocol import (
    Ack,
    Busy,
    Desired,
    Endorsement,
    FailoverFrame,
    Frame,
    Heartbeat,
    Hello,
    JobPiece,
    MalformedFrameError,
    Recorded,
    Refused,
    Revision,
    Roster,
    SendFullReport,
    StreamFrame,
    TemplateData,
    Update,
    Watch,
    Welcome,
)
from rpc.link.service_edits import ServiceLists
from rpc.link.streams import Streams
from rpc.link.window import SLOWEST_BYTES_PER_S

_MOST_UNANSWERED = 64
_LARGE_BYTES = 4096
# A silent session is given up after this long, or this many times its reply timeout, if none replaces it.
_GIVE_UP_S, _GIVE_UP_TIMEOUTS = 30.0, 4


class SessionEndedError(Exception):
    def __init__(self, reason: str, *, lasting: bool = False, channel: Channel | None = None) -> None:
        super().__init__(reason)
        # Dialling again at once would get the same answer.
        self.lasting = lasting
        # Its connection, if that can carry the next session.
        self.channel = channel


@dataclass
class Continuity:
    """What one session leaves to the next."""

    timeout: ReplyTimeout
    reports: ReportMemory
    jobs: JobFetcher
    # That of the last `Desired` applied.
    desired_digest: bytes = b""


class _Beat(NamedTuple):
    sent_s: float
    limit_s: float
    # On the connection, until then.
    received_bytes: int


class Listener(Protocol):
    """The node, as a session sees it."""

    @property
    def revision(self) -> Revision:
        """The last one applied."""

    @property
    def beat_now(self) -> asyncio.Event: ...

    def beat_every_s(self) -> float: ...

    def held(self) -> Iterable[Held]: ...

    def refused(self, refused: Refused) -> None: ...

    def welcomed(self, welcome: Welcome) -> None: ...

    def linked(self, send: Callable[[Frame], None]) -> None:
        """Just after `welcomed`, before any other frame is taken."""

    def failover(self, body: AnyBody) -> None: ...

    def desired(self, desired: Desired) -> None: ...

    def acknowledged(self, sent_s: float, heartbeat_ns: int) -> None: ...

    def measured(self, round_trip_s: float) -> None: ...

    def recorded(self, *, run_unwanted: bool) -> None: ...

    def endorsed(self, endorsement: Endorsement) -> None: ...

    def roster(self, roster: Roster) -> None: ...

    def template_data(self, data: TemplateData) -> None: ...

    async def report(self, send: Callable[[Frame], None]) -> NoReturn:
        """Send what changes, for as long as the session lasts."""

    def accept_stream(self, stream: Channel) -> None: ...


class Session:
    def __init__(
        self,
        channel: Channel,
        node: Listener,
        clock: Clock,
        kept: Continuity,
        silence_changed: Callable[["Session"], None],
    ) -> None:
        self._node, self._clock, self._kept, self._silence_changed = node, clock, kept, silence_changed
        self.framer = Framer(channel, clock, protocol.MAX_FRAME_BYTES)
        self.streams = Streams(channel.peer, self.send, node.accept_stream, odd=True)
        self.welcomed = self.acknowledged = self._synced = False
        # An answer is overdue.
        self.silent = False
        self._answered = asyncio.Event()
        self._level, self._patience_s = 1, 0.0
        self._hello: Hello
        self._hello_bytes = self._beats = self._receipts = self._told_round_trip_ms = 0
        self._beaten_s = self._sampled_s = self._progress_s = clock.monotonic()
        self._unanswered: dict[int, _Beat] = {}
        # One that names a revision still to come.
        self._early_ack: Ack | None = None
        self._silence = asyncio.timeout(None)
        self._service_lists = ServiceLists()
        self._listening = False
        self._helpers: list[asyncio.Task[NoReturn]] = []

    def open(self, hello: Hello, level: int) -> None:
        """`level` is what the servers are known to read."""
        self._hello, self.framer.chunking = (
            replace(hello, desired_digest=self._kept.desired_digest),
            level >= 2,
        )
        self._kept.reports.sent(hello)
        self._greet(self._kept.reports.abridge(self._hello) if level >= 2 else self._hello)

    def send(self, frame: Frame) -> None:
        if isinstance(frame, Update):
            self._kept.reports.sent(frame)
        elif isinstance(frame, Watch):
            self._service_lists.keep_only(frame.services)
        self.framer.send(protocol.encode(downgrade(frame, self._level)), lane_of(frame))

    async def run(self) -> SessionEndedError:
        """Returns why it ended."""
        try:
            async with asyncio.TaskGroup() as tasks:
                ending = await self._listen(tasks)
                self.close()
            return ending
        finally:
            self.close()

    async def renew(self) -> None:
        """Returns once a heartbeat has been answered, when the leases have the longest to run."""
        self._answered.clear()
        self._node.beat_now.set()
        await self._answered.wait()

    def close(self) -> None:
        for task in self._helpers:
            task.cancel()
        self.framer.close()
        self.streams.close()

    def _greet(self, hello: Hello) -> None:
        self._hello_bytes = len(data := protocol.encode(hello))
        self.framer.send(data)
        # Not waiting for the Welcome renews the leases a round trip sooner.
        self._beat()

    async def _listen(self, tasks: asyncio.TaskGroup) -> SessionEndedError:
        try:
            while True:
                if (data := await self._receive()) is None:
                    continue
                frame = protocol.decode_from_server(data)
                if isinstance(frame, Welcome) and not self.welcomed:
                    self._welcome(frame)
                    self._helpers = [
                        tasks.create_task(self._keep_beating()),
                        tasks.create_task(self._node.report(self.send)),
                    ]
                elif isinstance(frame, SendFullReport) and not self.welcomed:
                    self._greet(self._hello)
                elif isinstance(frame, Busy):
                    self._patience_s, self._progress_s = frame.patience_ms / 1000, self._clock.monotonic()
                    self._set_silent(False)
                else:
                    self._take(frame)
        except SessionEndedError as ending:
            return ending
        except RestartError as error:
            return SessionEndedError(str(error), channel=None if self.silent else self.framer.release())
        except ChannelClosedError:
            return SessionEndedError("the server closed the link")
        except MalformedFrameError as error:
            return SessionEndedError(f"the server sent a malformed frame: {error}", lasting=True)

    async def _receive(self) -> bytes | None:
        """Any message is a sign of life, and so is the network taking what we had waiting."""
        channel, began_s = self.framer.channel, self._clock.monotonic()
        while True:
            waiting = not self.welcomed or bool(self._unanswered)
            self._silence = asyncio.timeout(self._limit_s() if waiting else None)
            backlog, self._listening = channel.backlog, True
            try:
                async with self._silence:
                    data = await self.framer.receive()
            except TimeoutError:
                if channel.backlog < backlog:
                    continue
                if self.silent:
                    raise SessionEndedError("the server stopped answering") from None
                self._set_silent(True)
            else:
                if data and len(data) > _LARGE_BYTES and self._unanswered and self._level < 2:
                    oldest = next(iter(self._unanswered.values()))
                    took_s = self._clock.monotonic() - max(began_s, oldest.sent_s)
                    self._kept.timeout.crawled(took_s, len(data))
                self._heard()
                return data
            finally:
                self._listening = False

    def _heard(self) -> None:
        if self.framer.receipts > self._receipts:
            # Its heartbeat is behind bulk that is still getting through.
            self._receipts, self._progress_s = self.framer.receipts, self._clock.monotonic()
            self._set_silent(False)
        self._set_silent(self._goes_unheard())
        if self.silent and self._beat_is_due():
            self._beat()

    def _goes_unheard(self) -> bool:
        """A connection may stall one way. From level 2, a frame holds an ack up only by its bytes."""
        if not (self.welcomed and self._unanswered) or self._level < 2:
            return False
        oldest = next(iter(self._unanswered.values()))
        held_up_s = (self.framer.received_bytes - oldest.received_bytes) / SLOWEST_BYTES_PER_S
        waited_s = self._clock.monotonic() - max(oldest.sent_s, self._progress_s)
        return self.silent or waited_s > oldest.limit_s + held_up_s

    def _beat_is_due(self) -> bool:
        return self._clock.monotonic() - self._beaten_s >= self._node.beat_every_s()

    def _set_silent(self, silent: bool) -> None:
        if silent != self.silent:
            self.silent = silent
            self._silence_changed(self)
            if not silent and self._beat_is_due():
                self._node.beat_now.set()

    def _limit_s(self) -> float:
        timeout, beat_s = self._kept.timeout, self._node.beat_every_s()
        limit_s = (
            timeout.limit_s(beat_s)
            if self.welcomed
            else max(self._patience_s, timeout.greeting_limit_s(beat_s, self._hello_bytes))
        )
        return max(_GIVE_UP_S, _GIVE_UP_TIMEOUTS * limit_s) if self.silent else limit_s

    def _welcome(self, welcome: Welcome) -> None:
        if welcome.version > protocol.LINK_VERSION:
            raise SessionEndedError(f"the server speaks link version {welcome.version}", lasting=True)
        if self._hello.cluster_id not in ("", welcome.cluster_id):
            raise SessionEndedError("the server belongs to another cluster", lasting=True)
        self.welcomed, self._level = True, welcome.level
        self.framer.chunking |= welcome.level >= 2
        self._kept.reports.recorded()
        self._node.welcomed(welcome)
        self._node.linked(self.send)

    def _take(self, frame: protocol.FromServer) -> None:
        if isinstance(frame, Refused):
            self._node.refused(frame)
            raise SessionEndedError(f"refused: {frame.reason}", lasting=not frame.transient)
        if not self.welcomed:
            raise MalformedFrameError(f"{type(frame).__name__} before Welcome")
        match frame:
            case Desired():
                self._desired(frame)
            case JobPiece() if self._synced:
                if waited := self._kept.jobs.take_piece(frame):
                    self._node.desired(waited)
            case Ack():
                self._ack(frame)
            case Recorded():
                self._kept.reports.recorded()
                self._node.recorded(run_unwanted=frame.run_unwanted)
            case Endorsement():
                self._node.endorsed(frame)
            case FailoverFrame():
                self._node.failover(frame.body)
            case Roster():
                self._node.roster(frame)
            case TemplateData():
                self._node.template_data(self._service_lists.unpack(frame))
            case StreamFrame():
                if frame.closes:
                    self.framer.drop(lane_of(frame))
                self.streams.take(frame)

    def _desired(self, desired: Desired) -> None:
        kept = self._kept
        if desired.revision < self._node.revision:
            if desired.whole or not self._synced:
                # The differences that follow would have nothing to stand on.
                raise SessionEndedError("the server's view is older than the node's", lasting=True)
            return
        if not (desired.whole or self._synced or b"" != desired.digest == kept.desired_digest):
            raise MalformedFrameError("differences before the whole set")
        # Should it prove malformed, the next session starts from the whole set.
        kept.desired_digest = b""
        self._node.desired(kept.jobs.take(desired))
        kept.desired_digest = desired.digest
        for request in kept.jobs.requests(again=not self._synced):
            self.send(request)
        self._synced = True
        if self._early_ack:
            ack, self._early_ack = self._early_ack, None
            self._ack(ack)

    def _ack(self, ack: Ack) -> None:
        if ack.session != self._hello.session or ack.number not in self._unanswered:
            return
        self._set_silent(False)
        if not self._synced or ack.revision > self._node.revision:
            self._early_ack = ack
            return
        sent_s, limit_s, _ = self._unanswered[ack.number]
        self._unanswered = {number: beat for number, beat in self._unanswered.items() if number > ack.number}
        self.acknowledged = True
        self._answered.set()
        # Heartbeats that were on their way together may all have waited out one stall.
        if sent_s >= self._sampled_s:
            self._sampled_s = self._clock.monotonic()
            # Any wait beyond the limit may be a frozen agent's or a busy leader's, and not the path's.
            self._kept.timeout.answered(min(self._sampled_s - sent_s, limit_s))
            self._node.measured(self._kept.timeout.round_trip_s)
        self._node.acknowledged(sent_s, ack.heartbeat_ns)

    async def _keep_beating(self) -> NoReturn:
        beat_now = self._node.beat_now
        wait_s = self._beaten_s + self._node.beat_every_s() - self._clock.monotonic()
        while True:
            timer = asyncio.get_running_loop().call_later(wait_s, beat_now.set)
            try:
                await beat_now.wait()
            finally:
                timer.cancel()
            beat_now.clear()
            # A node that can be heard but cannot hear must not keep its work from being replaced.
            if not self.silent:
                self._beat()
            wait_s = self._node.beat_every_s()

    def _beat(self) -> None:
        self._node.beat_now.clear()
        self._beats, self._beaten_s = self._beats + 1, self._clock.monotonic()
        self._unanswered[self._beats] = _Beat(self._beaten_s, self._limit_s(), self.framer.received_bytes)
        self._unanswered.pop(self._beats - _MOST_UNANSWERED, None)
        round_trip_ms = round(self._kept.timeout.round_trip_s * 1000)
        if self.welcomed and abs(round_trip_ms - self._told_round_trip_ms) > 2 + round_trip_ms // 8:
            self._told_round_trip_ms = round_trip_ms
        self.send(Heartbeat(self._beats, self._told_round_trip_ms))
        if self._listening and self._silence.when() is None:
            self._silence.reschedule(asyncio.get_running_loop().time() + self._limit_s())
