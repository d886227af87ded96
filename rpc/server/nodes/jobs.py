"""Jobs as nodes fetch them: compressed, as differences where that can be, and in pieces."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from fsm.records.canonical import canonical
from fsm.store import Store
from rpc.link import compression
from rpc.link.digests import digest
from rpc.link.protocol import MAX_BASES, FetchJob, JobPiece, encode
from rpc.link.window import LEAST_CHUNK_BYTES

# What a cut loses at most. With its frame around it, it fills four chunks.
_PIECE_BYTES = 4 * LEAST_CHUNK_BYTES - 100
# How much of its jobs a frame brings along, to spare the node a round trip. Acks wait behind this.
_INLINE_BYTES = 3072
# Small jobs are much alike, but not beyond this many times.
_BEST_COMPRESSION = 20
_DESCRIBED_VERSIONS = 4096
# A rollout has many nodes ask for the same few.
_PACKED_VERSIONS = 16


class JobText(NamedTuple):
    digest: bytes
    size_bytes: int


class JobSource:
    """It lasts for one leader's term, in which a version's index always names the same job."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.describe = lru_cache(_DESCRIBED_VERSIONS)(self._describe)
        self._packed = lru_cache(_PACKED_VERSIONS)(self._pack)

    def inline(self, indexes: list[int]) -> set[int]:
        """Those of these versions whose jobs go along with the allocations."""
        sizes = {
            index: size for index in indexes if (size := self.describe(index).size_bytes) <= _INLINE_BYTES
        }
        if _INLINE_BYTES < sum(sizes.values()) <= _BEST_COMPRESSION * _INLINE_BYTES:
            jobs = [self._store.versions[index].job for index in sizes]
            if len(compression.compress(encode(jobs))) <= _INLINE_BYTES:
                return set(sizes)
        chosen, room_bytes = set(), _INLINE_BYTES
        for index, size in sizes.items():
            if size <= room_bytes:
                chosen.add(index)
                room_bytes -= size
        return chosen

    def pieces(self, request: FetchJob) -> Iterator[JobPiece]:
        kin = self._store.versions_by_job[self._store.versions[request.index].job.id]
        offered = request.bases[:MAX_BASES]
        indexes = {self.describe(index).digest: index for index in sorted(kin)} if offered else {}
        base = next((each for each in offered if each in indexes), b"")
        packed, packing = self._packed(request.index, indexes.get(base))
        # Another leader, or another base, may have packed it otherwise.
        start = request.offset if packing == request.packing and 0 <= request.offset < len(packed) else 0
        return (
            JobPiece(request.index, packing, at, packed[at : at + _PIECE_BYTES], last, base if last else b"")
            for at in range(start, len(packed), _PIECE_BYTES)
            for last in [at + _PIECE_BYTES >= len(packed)]
        )

    def _text(self, index: int) -> bytes:
        return canonical(self._store.versions[index].job)

    def _describe(self, index: int) -> JobText:
        return JobText(digest(text := self._text(index)), len(text))

    def _pack(self, index: int, base_index: int | None) -> tuple[bytes, bytes]:
        packed = compression.compress(
            self._text(index), b"" if base_index is None else self._text(base_index)
        )
        return packed, digest(packed)[:8]
