"""Carrying a sticky disk between nodes, on a stream that the leader joins to one to the other node.

The successor's node sends one `DiskRequest`. The answer is `DiskPiece`s and a `DiskEnd`, or one `NoDisk`.
"""

from enum import StrEnum
from typing import Annotated

import msgspec

from fsm.records.base import Record
from fsm.world import ChannelClosedError

PIECE_BYTES = 32 * 1024


class DiskRequest(Record, frozen=True):
    alloc_id: str
    source_id: str
    # What has come of earlier requests.
    offset: Annotated[int, msgspec.Meta(ge=0)] = 0


class DiskPiece(Record, frozen=True, tag="DiskPiece"):
    """With no data it is a sign of life, while the source reads what was sent before."""

    data: bytes
    total_bytes: int


class DiskEnd(Record, frozen=True, tag="DiskEnd"):
    sha256: bytes


class Verdict(StrEnum):
    LATER = "later"
    # That copy never took the disk, so an earlier one has it.
    ELSEWHERE = "elsewhere"
    LOST = "lost"


class NoDisk(Record, frozen=True, tag="NoDisk"):
    verdict: Verdict
    reason: str


DiskAnswer = DiskPiece | DiskEnd | NoDisk
encode = msgspec.msgpack.encode
_answers = msgspec.msgpack.Decoder(DiskAnswer)


def decode_request(data: bytes) -> DiskRequest:
    try:
        return msgspec.msgpack.decode(data, type=DiskRequest)
    except (ValueError, RecursionError) as error:
        raise ChannelClosedError(f"a malformed request for a disk: {error}") from None


def decode_answer(data: bytes) -> DiskAnswer:
    try:
        answer: DiskAnswer = _answers.decode(data)
    except (ValueError, RecursionError) as error:
        raise ChannelClosedError(f"a malformed piece of a disk: {error}") from None
    return answer
