"""The log on disk: one file, which grows by a frame for each group commit and is replaced whole to shrink.

A journal that was cut short looks like one whose last write never finished. The seal tells them
apart: it is a second file that says, a moment later, how many frames are known to be durable.
"""

import asyncio
import contextlib
from collections.abc import Callable, Iterator

import msgspec

from fsm.alarm import Alarm
from fsm.raft import frames
from fsm.raft.disk_errors import reading, writing
from fsm.raft.frames import CutShortError, DamageError
from fsm.raft.log import Entry, Log
from fsm.raft.roster import Roster
from fsm.world import Disk

JOURNAL = "raft-journal"
SEAL = "raft-seal"
_JOURNAL_KIND = b"moorage journal"
_SEAL_KIND = b"moorage seal"

_FRAME_BYTES = 1 << 20
_SEAL_DELAY_S = 0.25
_LAST_SEAL_TIMEOUT_S = 1.0


class _Head(msgspec.Struct):
    server_id: str
    base_index: int
    base_term: int
    roster: Roster
    # Batches are numbered through all rewrites. When it was made, this file held those in between.
    starts_after: int
    reaches: int


class _Batch(msgspec.Struct, array_like=True):
    cluster_id: str
    term: int
    vote: str | None
    commit_index: int
    # The entries replace whatever the log held after this index.
    after_index: int
    entries: list[Entry]


class _Seal(msgspec.Struct):
    server_id: str
    reaches: int
    commit_index: int


class Journal:
    def __init__(self, disk: Disk, new_id: Callable[[], str]) -> None:
        self._disk = disk
        self._reaches = 0
        self._changed, self._unsealed = Alarm(), Alarm()
        if any(name.startswith("raft-") for name in disk.names()):
            self.log = self._load()
        else:
            self.log = Log(new_id())
            self.log.needs_rewrite = True
        self.log.on_change = self._changed.ring
        # What was read may have come from the page cache of a process that died before its fsync.
        self.log.touch()

    async def keep_writing(self, on_durable: Callable[[], None]) -> None:
        while True:
            await self._changed.sleep()
            # A leader's frames go out first: the followers' disks are further away than its own.
            await asyncio.sleep(0)
            if self.log.version > self.log.durable_version:
                await self.write()
                on_durable()
                self._unsealed.ring()

    async def keep_sealing(self) -> None:
        while True:
            await self._unsealed.sleep()
            await asyncio.sleep(_SEAL_DELAY_S)
            await self.seal()

    async def write(self) -> None:
        """Make durable, with one fsync, all that has changed so far."""
        log = self.log
        version, term, rewrite = log.version, log.term, log.needs_rewrite
        batches = self._batches_after(log.base_index if rewrite else log.written_index)
        reaches = self._reaches + len(batches)
        log.written_index, log.needs_rewrite = log.last_index, False
        with writing(self._disk, JOURNAL):
            if rewrite:
                _, index, base_term = log.entries[0]
                head = _Head(log.server_id, index, base_term, log.roster_at(index), self._reaches, reaches)
                await self._disk.replace(JOURNAL, _whole_file(head, batches))
            else:
                await self._disk.append(JOURNAL, b"".join(map(frames.pack, batches)))
        self._reaches = reaches
        log.durable_version, log.durable_term, log.durable_index = version, term, log.written_index

    async def seal(self) -> None:
        seal = _Seal(self.log.server_id, self._reaches, self.log.settled_index)
        with writing(self._disk, SEAL):
            await self._disk.replace(SEAL, [frames.preamble(_SEAL_KIND), frames.pack(seal), frames.END])

    async def seal_on_leaving(self) -> None:
        if self.log.durable_version:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_LAST_SEAL_TIMEOUT_S):
                    await self.seal()

    def _batches_after(self, index: int) -> list[_Batch]:
        log = self.log
        batches: list[_Batch] = []
        while not batches or index < log.last_index:
            entries = log.batch(index + 1, _FRAME_BYTES)
            commit_index = min(log.commit_index, index + len(entries))
            batches.append(_Batch(log.cluster_id, log.term, log.vote, commit_index, index, entries))
            index += len(entries)
        return batches

    def _load(self) -> Log:
        seal = self._read_seal()
        with reading(self._disk, JOURNAL):
            data = self._disk.read(JOURNAL)
            read = frames.reader(data)
            frames.check_preamble(read, _JOURNAL_KIND)
            body, offset = frames.read_frame(read, frames.FIRST_FRAME)
            head = frames.unpack(body, _Head)
            if seal and seal.server_id != head.server_id:
                raise DamageError(f"it belongs to another server than {SEAL} does")
            log = Log(head.server_id)
            log.reset_to(head.base_index, head.base_term, head.roster)
            self._reaches = head.starts_after
            required = max(head.reaches, seal.reaches if seal else 0)
            while offset < len(data) or self._reaches < required:
                try:
                    body, offset = frames.read_frame(read, offset)
                except DamageError as error:
                    if self._reaches < required or not _is_unfinished(error, data[offset:]):
                        raise
                    break
                _replay(frames.unpack(body, _Batch), log)
                self._reaches += 1
        log.commit_index = min(max(log.commit_index, seal.commit_index if seal else 0), log.last_index)
        # What the seal does not vouch for may have failed its fsync. Linux keeps such pages in its cache and
        # never writes them, whatever a later fsync says.
        log.written_index, log.needs_rewrite = log.last_index, offset < len(data) or self._reaches > required
        return log

    def _read_seal(self) -> _Seal | None:
        if SEAL not in self._disk.names():
            return None
        with reading(self._disk, SEAL):
            read = frames.reader(self._disk.read(SEAL))
            frames.check_preamble(read, _SEAL_KIND)
            return frames.unpack(b"".join(frames.bodies_to_end(read, frames.FIRST_FRAME)), _Seal)


def _is_unfinished(error: DamageError, rest: bytes) -> bool:
    # Some file systems lengthen a file before its data lands, and show zeros after a power cut.
    return isinstance(error, CutShortError) or not any(rest[-512:])


def _replay(batch: _Batch, log: Log) -> None:
    if not log.commit_index <= batch.after_index <= log.last_index:
        raise DamageError(f"its entries do not join up at index {batch.after_index}")
    log.cut_from(batch.after_index + 1)
    for entry in batch.entries:
        if entry[1] != log.last_index + 1:
            raise DamageError(f"entry {entry[1]} follows entry {log.last_index}")
        try:
            log.add(entry)
        except ValueError as error:
            raise DamageError(f"entry {entry[1]} cannot be read ({error})") from None
    log.cluster_id, log.term, log.vote = batch.cluster_id, batch.term, batch.vote
    log.commit_index = max(log.commit_index, batch.commit_index)


def _whole_file(head: _Head, batches: list[_Batch]) -> Iterator[bytes]:
    """Lazy, so that the encoding happens on the disk's thread."""
    yield frames.preamble(_JOURNAL_KIND)
    yield frames.pack(head)
    yield from map(frames.pack, batches)
