"""Taking over a slot's sticky disk, from this node or another, and sending one to a successor elsewhere.

An allocation has the disk from when it is admitted until a successor on its node has moved the data away.
"""

import asyncio
import contextlib
import hashlib
import logging
from collections.abc import Callable, Iterator

from client.allocs.local_alloc import LocalAlloc
from client.interfaces.host import DamagedDiskError
from fsm import words
from fsm.records.alloc import DiskSource
from fsm.world import ChannelClosedError
from rpc.link import disks
from rpc.link.disks import DiskEnd, DiskPiece, DiskRequest, NoDisk, Verdict
from rpc.link.streams import Stream

log = logging.getLogger(__name__)

# From an allocation's id to that allocation, or to the one here that its disk has since passed to.
Lookup = Callable[[str], LocalAlloc | None]

# Stands for a task's name in the download progress.
_DISK = ""
_STALL_S = 30.0
_OWNERS_REMEMBERED = 64
_LONGEST_RETRY_S = 15.0
_SKIPPED_BYTES_PER_SIGN_OF_LIFE = 16 << 20


def why_not_given(source: LocalAlloc | None) -> NoDisk | None:
    if source is None or source.is_stand_in or source.record.disk_passed_on:
        return NoDisk(Verdict.LOST, "that node no longer has it")
    if not source.ended:
        return NoDisk(Verdict.LATER, "that allocation has yet to stop")
    return None if source.record.admitted else NoDisk(Verdict.ELSEWHERE, "that allocation never had it")


class DiskTaker:
    def __init__(self, local: LocalAlloc, lookup: Lookup) -> None:
        self._local, self._lookup, self._folders = local, lookup, local.node.host.folders
        # A copy that waits for a lost disk asks again for ever, which is no news.
        self._asked: set[str] = set()

    async def find(self) -> None:
        """Returns once the data is on this node, or is given up. It may be cancelled and repeated."""
        local = self._local
        if local.record.disk_from or not local.group.ephemeral_disk.is_kept:
            return
        if local.alloc.trial:
            local.emit_to_living("Task Setup", "A canary starts with an empty disk, which is not kept")
        if local.alloc.disk_loss:
            self._announce_loss(local.alloc.disk_loss)
        while loss := await self._search():
            if not local.group.ephemeral_disk.waits:
                self._announce_loss(loss)
                break
            local.downloads.fail(_DISK, f'on_loss = "wait": {loss}')
            await local.changed.until(lambda: not local.group.ephemeral_disk.waits, _LONGEST_RETRY_S)
        local.downloads.finish(_DISK)

    async def take(self) -> bool:
        """Moves the data in. Not to be cancelled, and a new agent finishes it, so that no disk is split."""
        local = self._local
        await local.durable.flush()
        while True:
            try:
                await self._folders.inherit(local.id, local.record.disk_from, local.group.tasks)
                break
            except OSError as error:
                local.downloads.fail(_DISK, f"its disk cannot be moved into place: {error}")
            if await local.changed.until(lambda: local.record.ending, _LONGEST_RETRY_S):
                return False
        local.downloads.finish(_DISK)
        if (source := self._lookup(local.record.disk_from)) and source is not local:
            local.durable.change(disk_owners=(*source.record.disk_owners, source.id)[-_OWNERS_REMEMBERED:])
            source.durable.change(disk_passed_on=True)
        return True

    async def _search(self) -> str:
        """The loss, if there is one."""
        local, loss = self._local, ""
        for source in self._sources():
            is_here = source.node_id == local.alloc.node_id
            refusal = await (self._await_here(source) if is_here else self._fetch(source))
            if refusal is None:
                if loss:
                    self._announce_loss(loss)
                return ""
            if refusal.verdict is Verdict.LOST and not self._never_arrived(source):
                where = f"the disk of {words.short(source.alloc_id)} was on {source.node_name}"
                loss = loss or f"{where}, and {refusal.reason}"
                if local.group.ephemeral_disk.waits:
                    break
        return loss or self._loss_left_behind()

    def _loss_left_behind(self) -> str:
        """The servers record a loss only for the newest source, which may turn out never to have had it."""
        alloc = self._local.alloc
        source = next((each for each in alloc.disk_sources if each.left_behind), None)
        if source is None or alloc.disk_loss:
            return ""
        return f"the disk of {words.short(source.alloc_id)} is on {source.node_name}, and could not follow it"

    def _never_arrived(self, source: DiskSource) -> bool:
        """It was replaced before this node heard of it, and one before it still has the disk."""
        here = [
            s
            for s in self._local.alloc.disk_sources
            if s.node_id == source.node_id == self._local.alloc.node_id
        ]
        earlier = (self._lookup(s.alloc_id) for s in here[here.index(source) + 1 :]) if source in here else ()
        return any(other and other.record.admitted and not other.record.disk_passed_on for other in earlier)

    def _sources(self) -> Iterator[DiskSource]:
        alloc = self._local.alloc
        yield from (source for source in alloc.disk_sources if not source.left_behind)
        # Servers at level 1 name only the predecessor.
        is_told = alloc.disk_sources or alloc.disk_loss or alloc.trial
        previous = None if is_told else self._lookup(alloc.previous_id)
        while previous:
            yield DiskSource(previous.id, alloc.node_id, alloc.node_name)
            previous = None if previous.record.admitted else self._lookup(previous.alloc.previous_id)

    async def _await_here(self, source: DiskSource) -> NoDisk | None:
        def refusal() -> NoDisk | None:
            return why_not_given(self._lookup(source.alloc_id))

        await self._local.node.changed.until(
            lambda: (now := refusal()) is None or now.verdict is not Verdict.LATER
        )
        if (final := refusal()) is None and (owner := self._lookup(source.alloc_id)):
            self._local.durable.change(disk_from=owner.id)
        return final

    async def _fetch(self, source: DiskSource) -> NoDisk | None:
        local, retry_s = self._local, 0.25
        if source.alloc_id not in self._asked:
            self._asked.add(source.alloc_id)
            text = f"Fetching the disk of {words.short(source.alloc_id)} from {source.node_name}"
            local.emit_to_living("Task Setup", text)
        while True:
            try:
                refusal = await self._receive(source)
            except (ChannelClosedError, DamagedDiskError) as error:
                refusal = NoDisk(Verdict.LATER, str(error))
            except OSError as error:
                # The data is safe where it is, so a full disk here is no reason to go without it.
                refusal = NoDisk(Verdict.LATER, f"it cannot be stored: {error}")
            if refusal is None or refusal.verdict is not Verdict.LATER:
                return refusal
            local.downloads.fail(_DISK, f"the disk on {source.node_name}: {refusal.reason}")
            await asyncio.sleep(retry_s)
            retry_s = min(2 * retry_s, _LONGEST_RETRY_S)

    async def _receive(self, source: DiskSource) -> NoDisk | None:
        local, folders = self._local, self._folders
        offset = await folders.received_bytes(local.id, source.alloc_id)
        with contextlib.closing(local.node.open_disk_stream()) as stream:
            stream.send(disks.encode(DiskRequest(local.id, source.alloc_id, offset)))
            while isinstance(answer := disks.decode_answer(await stream.receive()), DiskPiece):
                await folders.receive(local.id, source.alloc_id, answer.data)
                offset += len(answer.data)
                local.downloads.advance(_DISK, "disk", offset, max(offset, answer.total_bytes), _STALL_S)
        if isinstance(answer, NoDisk):
            return answer
        local.durable.change(disk_from=await folders.unpack(local.id, source.alloc_id, answer.sha256))
        return None

    def _announce_loss(self, loss: str) -> None:
        local = self._local
        if not local.observed.disk_loss:
            log.warning("%s (%s) starts without its data: %s", local.id[:8], local.alloc.slot.name, loss)
            local.emit_to_living("Disk Lost", f"Starting without its data: {loss}")
            local.observe(disk_loss=loss)


async def send_disk(stream: Stream, lookup: Lookup) -> None:
    """The leader has checked who asks."""
    request = disks.decode_request(await stream.receive())
    source = lookup(request.source_id)
    try:
        answer = why_not_given(source) or (source and await _send_pieces(stream, source, request.offset))
    except FileNotFoundError:
        answer = NoDisk(Verdict.LOST, "its folder is gone")
    except OSError as error:
        answer = NoDisk(Verdict.LATER, f"it cannot be read: {error}")
    stream.send(disks.encode(answer))
    await stream.drained()


async def _send_pieces(stream: Stream, source: LocalAlloc, offset: int) -> DiskEnd:
    """What was sent before is read again for the checksum, which so also shows that nothing has changed."""
    digest, position, heard_at = hashlib.sha256(), 0, 0
    total_bytes, chunks = await source.node.host.folders.pack(source.id, source.group.tasks)
    async with contextlib.aclosing(chunks):
        async for chunk in chunks:
            digest.update(chunk)
            news, position = chunk[max(0, offset - position) :], position + len(chunk)
            if news or position - heard_at >= _SKIPPED_BYTES_PER_SIGN_OF_LIFE:
                heard_at = position
                for start in range(0, len(news) or 1, disks.PIECE_BYTES):
                    if stream.is_closed:
                        raise ChannelClosedError("the successor has hung up")
                    stream.send(disks.encode(DiskPiece(news[start : start + disks.PIECE_BYTES], total_bytes)))
                    await stream.drained()
    return DiskEnd(digest.digest())
