"""One term of leadership: proposals, replication, and proof that it still leads."""

import asyncio
import logging
from collections import deque
from typing import Any, Generic, TypeVar

from fsm.raft.api import NotLeaderError, OutcomeUnknownError
from fsm.raft.engine import Engine
from fsm.raft.links import Link, Links
from fsm.raft.log import Log
from fsm.raft.messages import Echo, ToLeader
from fsm.raft.progress import Progress
from fsm.raft.state import State
from fsm.raft.timing import Timing

logger = logging.getLogger(__name__)
Result = TypeVar("Result")

_PROPOSALS_PER_TURN = 256
# Further proposals wait outside the log, where a lost election leaves no doubt about them.
UNAPPLIED_BYTES = 4 << 20


class Leader(Generic[Result]):
    def __init__(
        self, timing: Timing, log: Log, engine: Engine, links: Links, state: State[Result], now: float
    ) -> None:
        self._timing, self._log, self._engine, self._links, self._state = timing, log, engine, links, state
        self.term = log.term
        # The library has just added the term's no-op.
        self._first_index = log.last_index
        self.followers: dict[str, Progress] = {}
        # Set during a handover, so that the successor can draw level.
        self.paused = False
        self.beat_due_at = now
        self._round = 0
        self._settled_index, self._moved_at = log.settled_index, now
        self._queued: deque[tuple[bytes, asyncio.Future[Result]]] = deque()
        self._proposed: dict[int, asyncio.Future[Result]] = {}
        # Each waits for a round to be echoed and an index to be applied.
        self._reads: deque[tuple[int, int, asyncio.Future[None]]] = deque()
        self.track_members(now)

    @property
    def established(self) -> bool:
        return self._state.applied_index >= self._first_index

    @property
    def can_submit(self) -> bool:
        if not self._queued or self.paused:
            return False
        return self._log.bytes_after(self._state.applied_index) < UNAPPLIED_BYTES

    def propose(self, command: bytes) -> asyncio.Future[Result]:
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._queued.append((command, future))
        return future

    def confirm(self) -> asyncio.Future[None]:
        """The read index of the Raft dissertation, section 6.4. It trusts no clock."""
        future: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._reads.append((self._round + 1, max(self._log.commit_index, self._first_index), future))
        return future

    def track_members(self, now: float) -> None:
        known, self.followers = self.followers, {}
        for member in self._log.roster.members:
            if member.id != self._log.server_id:
                follower = known.get(member.id) or Progress(member, self._log, self._engine, self._state, now)
                follower.member = member
                follower.use(self._links.dialled.get(member.id))
                self.followers[member.id] = follower
        self._voters = [follower for follower in self.followers.values() if follower.member.voter]

    def on_answer(self, link: Link, answer: ToLeader, now: float) -> None:
        follower = self.followers.get(link.peer.id)
        if follower is None or not self._is_current(follower, link, answer):
            return
        follower.heard_at = now
        if isinstance(answer, Echo):
            follower.echoed_round = max(follower.echoed_round, answer.round)
        else:
            follower.on_answer(answer)

    def advance(self) -> None:
        if self.can_submit:
            self._submit()
        if self._log.commit_index < self._log.last_index:
            self._count_copies()

    def replicate(self, now: float) -> None:
        if not self._term_is_durable():
            self.beat_due_at = now + self._timing.heartbeat_s
            return
        for follower in self.followers.values():
            follower.send_news(now)
        if now >= self.beat_due_at or (self._reads and self._reads[-1][0] > self._round):
            self._round += 1
            self.beat_due_at = now + self._timing.heartbeat_s
            for follower in self.followers.values():
                follower.send_beat(self._round, now)

    def on_applied(self, index: int, result: Result) -> None:
        future = self._proposed.pop(index, None)
        if future is not None and not future.done():
            future.set_result(result)

    def answer_reads(self) -> None:
        if not self._reads:
            return
        echoes = sorted([self._round, *[follower.echoed_round for follower in self._voters]])
        confirmed = echoes[-self._log.roster.quorum]
        while (
            self._reads and self._reads[0][0] <= confirmed and self._reads[0][1] <= self._state.applied_index
        ):
            future = self._reads.popleft()[2]
            if not future.done():
                future.set_result(None)

    def in_touch(self, follower: Progress, now: float) -> bool:
        return now - follower.heard_at < self._timing.peer_timeout_s

    def has_quorum(self, now: float) -> bool:
        return 1 + sum(self.in_touch(follower, now) for follower in self._voters) >= self._log.roster.quorum

    def log_absences(self, now: float) -> None:
        for follower in self.followers.values():
            if follower.missed == self.in_touch(follower, now):
                follower.missed = not follower.missed
                if follower.missed:
                    logger.warning("server %s does not answer", follower.member.name)
                else:
                    logger.info("server %s answers again", follower.member.name)

    def is_stuck(self, now: float) -> bool:
        """To be asked often. Heartbeats never wait for a disk, so they cannot show that one has hung."""
        settled_index = self._log.settled_index
        if settled_index != self._settled_index or settled_index == self._log.last_index:
            self._settled_index, self._moved_at = settled_index, now
        return now - self._moved_at > self._timing.stuck_s and bool(self._voters)

    def wanted_index(self) -> int | None:
        wanted = [follower.wanted_index for follower in self.followers.values()]
        return min((index for index in wanted if index is not None), default=None)

    def end(self) -> None:
        for proposed in self._proposed.values():
            if not proposed.done():
                proposed.set_exception(OutcomeUnknownError("leadership was lost before the write committed"))
        unwritten: list[asyncio.Future[Any]] = [future for _, future in self._queued]
        for waiting in unwritten + [future for _, _, future in self._reads]:
            if not waiting.done():
                waiting.set_exception(NotLeaderError("leadership was lost"))

    def _is_current(self, follower: Progress, link: Link, answer: ToLeader) -> bool:
        """An answer from an earlier term speaks of entries that may since have been replaced."""
        return answer.term == self.term and link is follower.link

    def _term_is_durable(self) -> bool:
        """A lone voter wins without asking anyone. After a power cut it could win the same term again."""
        return self._log.durable_term == self.term

    def _submit(self) -> None:
        commands: list[bytes] = []
        size_bytes = 0
        while self._queued and len(commands) < _PROPOSALS_PER_TURN and size_bytes < UNAPPLIED_BYTES:
            command, future = self._queued.popleft()
            if not future.done():
                commands.append(command)
                size_bytes += len(command)
                self._proposed[self._log.last_index + len(commands)] = future
        self._engine.submit(commands)

    def _count_copies(self) -> None:
        log = self._log
        # With no other voter, or with fewer than before, the copies already counted may be enough.
        may_commit = log.roster.quorum == 1 or log.roster_index > log.commit_index
        for follower in self._voters:
            if follower.match_index > follower.counted_index:
                follower.counted_index, may_commit = follower.match_index, True
                self._engine.count_copy(follower.member.id, follower.match_index)
        if may_commit:
            self._engine.advance()
