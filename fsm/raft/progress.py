"""What a leader knows about one follower, and what it sends there next."""

import zlib
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from fsm.raft.api import Member
from fsm.raft.engine import Engine
from fsm.raft.links import Link
from fsm.raft.log import Log, weight
from fsm.raft.messages import Accepted, Beat, PartTaken, Rejected, SnapshotHead, SnapshotPart
from fsm.raft.state import State

# The most that may be on its way to one follower, unanswered.
WINDOW_BYTES = 1 << 20
WINDOW_PARTS = 4


@dataclass
class _Shipment:
    head: SnapshotHead
    chunks: Iterator[bytes]
    sent: int = 0
    taken: int = 0
    complete: bool = False


class Progress:
    def __init__(self, member: Member, log: Log, engine: Engine, state: State[Any], now: float) -> None:
        self.member = member
        self._log, self._engine, self._state = log, engine, state
        self.link: Link | None = None
        self.heard_at = now
        self.missed = False
        self.match_index = 0
        self.echoed_round = 0
        # How much of `match_index` the library has been told of.
        self.counted_index = 0
        self._stream = 0
        self._told_commit_index = 0
        self._next_index = log.last_index + 1
        # One append at a time, until one is accepted.
        self._probing = True
        # The last index and the weight of each append that is unanswered.
        self._in_flight: deque[tuple[int, int]] = deque()
        self._in_flight_bytes = 0
        self._shipment: _Shipment | None = None

    @property
    def wanted_index(self) -> int | None:
        """The log should keep what follows this. Below the log's base, a snapshot is on its way."""
        if self.link is None:
            return None
        return 0 if self._shipment else self.match_index or self._next_index - 1

    def use(self, link: Link | None) -> None:
        if link is not self.link:
            # Whatever was on the old link may or may not have arrived.
            self.link, self.match_index, self._told_commit_index = link, 0, 0
            self._restart(self._log.last_index + 1)

    def on_answer(self, answer: Accepted | Rejected | PartTaken) -> None:
        if self._is_outdated(answer):
            return
        if isinstance(answer, Rejected):
            self._restart(min(answer.next_index, self._log.last_index + 1))
        elif isinstance(answer, PartTaken):
            if self._shipment:
                self._shipment.taken += 1
        else:
            self.match_index = max(self.match_index, answer.index)
            if self._shipment:
                self._restart(answer.index + 1)
            self._probing = False
            while self._in_flight and self._in_flight[0][0] <= answer.index:
                self._in_flight_bytes -= self._in_flight.popleft()[1]

    def send_news(self, now: float) -> None:
        link = self.link
        if link is None:
            return
        if self._next_index <= self._log.base_index:
            self._send_snapshot(link)
            link.expect_answer(now)
            return
        while self._may_append():
            append = self._engine.next_append(
                self.member.id, voter=self.member.voter, next_index=self._next_index, stream=self._stream
            )
            link.send(append)
            link.expect_answer(now)
            self._next_index += len(append.entries)
            size_bytes = sum(map(weight, append.entries))
            self._in_flight.append((self._next_index - 1, size_bytes))
            self._in_flight_bytes += size_bytes
            self._told_commit_index = min(append.commit_index, self._next_index - 1)
        if self._commit_index() > self._told_commit_index:
            self.send_beat(0, now)

    def send_beat(self, round_number: int, now: float) -> None:
        if self.link is not None:
            self._told_commit_index = self._commit_index()
            self.link.send(Beat(self._log.term, self._told_commit_index, round_number))
            if round_number:
                self.link.expect_answer(now)

    def _commit_index(self) -> int:
        """Beyond what it has accepted, a follower may hold a deposed leader's entries at the same indexes."""
        return min(self._log.settled_index, self.match_index)

    def _is_outdated(self, answer: Accepted | Rejected | PartTaken) -> bool:
        """Once the cursor has moved, answers to what was sent before would only move it back."""
        return answer.stream != self._stream

    def _may_append(self) -> bool:
        if self._probing:
            return not self._in_flight
        return self._next_index <= self._log.last_index and self._in_flight_bytes < WINDOW_BYTES

    def _send_snapshot(self, link: Link) -> None:
        head = self._state.snapshot
        assert head is not None
        if self._shipment is None or self._shipment.head is not head:
            self._restart(self._next_index)
            self._shipment = _Shipment(head, self._state.stored_chunks(head))
        shipment = self._shipment
        while not shipment.complete and shipment.sent - shipment.taken < WINDOW_PARTS:
            chunk = next(shipment.chunks, b"")
            link.send(
                SnapshotPart(self._log.term, self._stream, head, shipment.sent, chunk, zlib.crc32(chunk))
            )
            shipment.sent += 1
            shipment.complete = not chunk

    def _restart(self, next_index: int) -> None:
        self._stream += 1
        self._next_index, self._probing, self._shipment = next_index, True, None
        self._in_flight.clear()
        self._in_flight_bytes = 0
