"""Fetching the jobs that a `Desired` names only by their digests.

The rest of the node sees ordinary frames, with whole versions. Until its job and its fallback's have come,
a new allocation is held back, and one that is changed in place stays as it was. Stops and retirements
pass at once.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from fsm.records.alloc import Alloc
from fsm.records.canonical import canonical
from fsm.records.job import Group, Job, JobVersion
from rpc.link import compression
from rpc.link.digests import digest
from rpc.link.protocol import (
    MAX_BASES,
    MAX_FRAME_BYTES,
    Desired,
    FetchJob,
    JobPiece,
    MalformedFrameError,
    Revision,
)

# An allocation that is on the node, with the version that it has there.
Held = tuple[Alloc, JobVersion]


@dataclass
class _Transfer:
    # With a stand-in for its job.
    version: JobVersion
    digest: bytes
    # By their digests: the node's other versions of the job, newest first.
    bases: dict[bytes, bytes]
    packing: bytes = b""
    data: bytearray = field(default_factory=bytearray)
    asked: bool = False


class JobFetcher:
    """It outlasts sessions, so a transfer that is cut goes on where it stopped."""

    def __init__(self, held: Callable[[], Iterable[Held]]) -> None:
        self._held = held
        self._listed: dict[str, Alloc] = {}
        # By version, how many of those need it.
        self._users: dict[int, int] = {}
        self._versions: dict[int, JobVersion] = {}
        self._transfers: dict[int, _Transfer] = {}
        self._revision = Revision()

    def take(self, desired: Desired) -> Desired:
        """Raises MalformedFrameError."""
        earlier = {transfer.digest: transfer for transfer in self._transfers.values()}
        known = self._versions
        if desired.whole:
            self._listed, self._users, self._versions, self._transfers = {}, {}, {}, {}
        for version in desired.versions:
            wanted, old = desired.job_digests.get(version.index), known.get(version.index)
            # This spares working out the digest of each job after every cut.
            if wanted and old and self._is_same(old, version, desired.revision):
                version, wanted = old, None
            self._learn(version, wanted, earlier)
        perhaps_unused = [version.index for version in desired.versions]
        for alloc_id in (*desired.retired, *desired.removed):
            perhaps_unused += self._unlist(alloc_id)
        for alloc in desired.allocs:
            perhaps_unused += self._unlist(alloc.id)
            self._listed[alloc.id] = alloc
            for index in alloc.version_indexes:
                self._users[index] = self._users.get(index, 0) + 1
        for index in perhaps_unused:
            if not self._users.get(index):
                for by_index in (self._users, self._versions, self._transfers):
                    by_index.pop(index, None)
        self._revision = desired.revision
        return self._with_versions(desired)

    def requests(self, *, again: bool = False) -> Iterator[FetchJob]:
        """Those not yet made, or at the start of a session all."""
        for index, transfer in self._transfers.items():
            if again or not transfer.asked:
                transfer.asked = True
                yield FetchJob(index, tuple(transfer.bases), transfer.packing, len(transfer.data))

    def take_piece(self, piece: JobPiece) -> Desired | None:
        """With a job's last piece, the allocations that waited for it. Raises MalformedFrameError."""
        if (transfer := self._transfers.get(piece.index)) is None:
            return None
        if piece.offset == 0:
            transfer.packing, transfer.data = piece.packing, bytearray()
        if (piece.packing, piece.offset) != (transfer.packing, len(transfer.data)):
            # Left over from a request that a later one has replaced.
            return None
        transfer.data += piece.data
        if not piece.last and len(transfer.data) <= MAX_FRAME_BYTES:
            return None
        self._versions[piece.index] = replace(transfer.version, job=_unpack(transfer, piece.base))
        del self._transfers[piece.index]
        waited = tuple(alloc for alloc in self._listed.values() if piece.index in alloc.version_indexes)
        return self._with_versions(Desired(self._revision, allocs=waited))

    def _unlist(self, alloc_id: str) -> tuple[int, ...]:
        indexes = alloc.version_indexes if (alloc := self._listed.pop(alloc_id, None)) else ()
        for index in indexes:
            self._users[index] -= 1
        return indexes

    def _is_same(self, known: JobVersion, stand_in: JobVersion, revision: Revision) -> bool:
        """Only a restore can give an index to another job."""
        same_history = revision.generation == self._revision.generation
        return same_history and replace(known, job=stand_in.job) == stand_in

    def _learn(self, version: JobVersion, wanted: bytes | None, earlier: dict[bytes, _Transfer]) -> None:
        self._transfers.pop(version.index, None)
        if wanted is None:
            self._versions[version.index] = version
            return
        kin = {held.index: held.job for _, held in self._held() if held.job.id == version.job.id}
        jobs = [kin[index] for index in sorted(kin, reverse=True)]
        texts = {digest(text := canonical(job)): (job, text) for job in jobs}
        if wanted in texts:
            self._versions[version.index] = replace(version, job=texts[wanted][0])
        elif transfer := earlier.pop(wanted, None):
            self._transfers[version.index] = _Transfer(
                version, wanted, transfer.bases, transfer.packing, bytearray(transfer.data)
            )
        else:
            bases = {name: text for name, (_, text) in list(texts.items())[:MAX_BASES]}
            self._transfers[version.index] = _Transfer(version, wanted, bases)

    def _with_versions(self, desired: Desired) -> Desired:
        held = {pair[0].id: pair for pair in self._held()} if self._transfers else {}
        allocs, versions = [], {}
        for alloc in desired.allocs:
            if alloc.fallback and (fallback := self._versions.get(alloc.fallback.version_index)):
                versions[fallback.index] = fallback
            elif alloc.wanted and alloc.id not in held and alloc.version_indexes[-1] in self._transfers:
                continue
            if version := self._versions.get(alloc.version_index):
                versions[version.index] = version
            elif (transfer := self._transfers.get(alloc.version_index)) is None:
                raise MalformedFrameError(f"allocation {alloc.id} came without its job")
            elif alloc.id in held:
                before, version = held[alloc.id]
                alloc = replace(before, version_index=version.index, stop=alloc.stop, reach=alloc.reach)
                versions.setdefault(version.index, version)
            elif not alloc.wanted:
                # It has only to be reported as ended, for which it needs no tasks.
                job = replace(transfer.version.job, task_groups=(Group(alloc.slot.group, ()),))
                job = _with_groups_of(job, versions.get(alloc.version_index))
                versions[alloc.version_index] = replace(transfer.version, job=job)
            else:
                continue
            allocs.append(alloc)
        return replace(desired, allocs=tuple(allocs), versions=tuple(versions.values()), job_digests={})


def _with_groups_of(job: Job, other: JobVersion | None) -> Job:
    return replace(job, task_groups=job.task_groups + other.job.task_groups) if other else job


def _unpack(transfer: _Transfer, base: bytes) -> Job:
    packed, transfer.data = bytes(transfer.data), bytearray()
    try:
        text = compression.decompress(packed, MAX_FRAME_BYTES, transfer.bases.get(base, b""))
        if digest(text) != transfer.digest:
            raise ValueError("it does not match its digest")
        return msgspec.msgpack.decode(text, type=Job)
    except (ValueError, RecursionError) as error:
        transfer.bases, transfer.packing = {}, b""
        raise MalformedFrameError(f"the job {transfer.version.job.id}: {error}") from None
