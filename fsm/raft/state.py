"""Keeps the state machine in step with the log: applies entries, takes snapshots, installs a leader's."""

import logging
from collections import deque
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

from fsm.alarm import Alarm
from fsm.raft import snapshots
from fsm.raft.api import FatalError, RaftSettings, StateMachine
from fsm.raft.disk_errors import reading
from fsm.raft.engine import Engine
from fsm.raft.frames import DamageError
from fsm.raft.links import Link
from fsm.raft.log import DATA, Log
from fsm.raft.messages import Accepted, PartTaken, Rejected, SnapshotHead, SnapshotPart
from fsm.raft.snapshots import Arrival, Draft
from fsm.world import Disk

logger = logging.getLogger(__name__)
Result = TypeVar("Result")

APPLY_BYTES = 32 * 1024
# Few entries may be many bytes, so each limit in entries has one in bytes beside it.
_SNAPSHOT_AFTER_BYTES = 32 << 20
_TRAILING_BYTES = 16 << 20
# The log waits for a follower that is catching up, until it is this large.
_MOST_LOG_BYTES = 256 << 20


def align(disk: Disk, log: Log) -> SnapshotHead | None:
    """Make the log agree with the newest snapshot. A crash can fall between the writing of the two."""
    head = snapshots.newest(disk)
    if log.base_index > (head.index if head else 1):
        with reading(disk, "raft-snapshot-*"):
            raise DamageError(f"the snapshot that covers the entries up to {log.base_index} is missing")
    if head is not None:
        if not log.holds(head.index, head.term):
            log.reset_to(head.index, head.term, head.roster)
        log.commit_index = max(log.commit_index, head.index)
    return head


class State(Generic[Result]):
    def __init__(self, disk: Disk, settings: RaftSettings, log: Log, machine: StateMachine[Result]) -> None:
        self._disk, self._settings, self._log, self._machine = disk, settings, log, machine
        self._work = Alarm()
        self._parts: deque[tuple[Link, SnapshotPart]] = deque()
        self._arrival: Arrival | None = None
        self._compact_through = 0
        # The lowest index that a follower in touch with this server has yet to get beyond.
        self.wanted_index: Callable[[], int | None] = lambda: None
        self.snapshot = align(disk, log)
        self.applied_index = 1
        if self.snapshot is not None:
            loader = machine.loader()
            for chunk in snapshots.chunks(disk, self.snapshot):
                loader.feed(chunk)
            loader.finish()
            self.applied_index = self.snapshot.index

    @property
    def is_behind(self) -> bool:
        return self.applied_index < self._log.settled_index

    def apply_some(self) -> Iterator[tuple[int, Result]]:
        """Outside the library, which would apply an entry again if anything raised."""
        settled_index = self._log.settled_index
        for command, index, term in self._log.batch(self.applied_index + 1, APPLY_BYTES):
            if index > settled_index:
                break
            self.applied_index = index
            if command.startswith(DATA):
                yield index, self._apply(index, term, command[1:])
        if self._snapshot_is_due():
            self._work.ring()

    def compact(self) -> None:
        self._compact_through = self.applied_index
        self._work.ring()

    def stored_chunks(self, head: SnapshotHead) -> Iterator[bytes]:
        return snapshots.chunks(self._disk, head)

    def receive(self, link: Link, part: SnapshotPart) -> None:
        self._parts.append((link, part))
        self._work.ring()

    async def keep_snapshots(self, engine: Engine, on_installed: Callable[[], None]) -> None:
        """One task does both jobs, so that they never share the draft file."""
        while True:
            await self._work.sleep()
            while self._parts:
                if await self._take_part(*self._parts.popleft(), engine):
                    on_installed()
            if self._snapshot_is_due():
                await self._take_snapshot()

    def _apply(self, index: int, term: int, payload: bytes) -> Result:
        try:
            return self._machine.apply(term, payload)
        except FatalError:
            raise
        except Exception as error:
            raise FatalError(
                f"entry {index} cannot be applied on this machine ({error!r}). Nothing is lost: "
                "the server applies it again at its next start"
            ) from error

    def _snapshot_is_due(self) -> bool:
        since = self.snapshot.index if self.snapshot else 1
        if since < self._compact_through:
            return True
        size_bytes = self._log.bytes_after(since) - self._log.bytes_after(self.applied_index)
        if (
            self.applied_index - since < self._settings.snapshot_threshold
            and size_bytes < _SNAPSHOT_AFTER_BYTES
        ):
            return False
        # A follower that is still being sent the present snapshot would have to begin again.
        wanted = self.wanted_index()
        return wanted is None or wanted >= self._log.base_index or size_bytes > _MOST_LOG_BYTES

    async def _take_snapshot(self) -> None:
        log, index = self._log, self.applied_index
        self._arrival = None
        draft = Draft(self._disk, SnapshotHead(index, log.term_at(index) or 0, log.roster_at(index)))
        for chunk in self._machine.snapshot():
            await draft.add(chunk)
        await draft.finish()
        self.snapshot = draft.head
        log.trim_to(min(index, max(self._new_base(index), self._compact_through)))
        await snapshots.remove_all_but(self._disk, draft.head)
        logger.debug("took a snapshot of %d bytes at index %d", draft.size_bytes, index)

    def _new_base(self, snapshot_index: int) -> int:
        """Keep a tail, so that a follower a little behind needs no snapshot."""
        base = max(snapshot_index - self._settings.trailing_logs, self._log.index_leaving(_TRAILING_BYTES))
        if (wanted := self.wanted_index()) is not None and wanted >= self._log.base_index:
            base = min(base, max(wanted, self._log.index_leaving(_MOST_LOG_BYTES)))
        return base

    async def _take_part(self, link: Link, part: SnapshotPart, engine: Engine) -> bool:
        """True if it completed a snapshot."""
        head = part.head
        if self._is_covered(head):
            self._arrival = None
            link.send_when_durable(Accepted(part.term, part.stream, head.index))
            return False
        if part.number == 0:
            self._arrival = Arrival(self._disk, part, self._machine.loader())
        arrival = self._arrival
        if arrival is None or not arrival.continues_with(part):
            link.send(Rejected(part.term, part.stream, self._log.commit_index + 1))
            return False
        await arrival.add(part)
        if part.chunk:
            link.send(PartTaken(part.term, part.stream))
            return False
        self._arrival = None
        # Asked again, since another leader may have filled the log while the disk was busy.
        if not self._is_covered(head):
            arrival.loader.finish()
            self._log.reset_to(head.index, head.term, head.roster)
            self.applied_index, self.snapshot = head.index, head
            engine.restart()
            await snapshots.remove_all_but(self._disk, head)
            logger.info("installed a snapshot of %d bytes from %s", arrival.draft.size_bytes, link.peer.name)
        link.send_when_durable(Accepted(part.term, part.stream, head.index))
        return True

    def _is_covered(self, head: SnapshotHead) -> bool:
        """Installing such a snapshot would drop the entries after it, which may have been acknowledged."""
        return self._log.holds(head.index, head.term)
