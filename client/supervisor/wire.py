"""The frames on the supervisor's socket: a length, then msgpack. Each request gets one `Reply`, in order.

A supervisor outlives upgrades of its agent, so frames may gain fields, but never change or lose one.
"""

import struct

import msgspec

from client.interfaces.supervisor import Inventory, Launch, Lease, Run, TaskKey
from fsm.records.base import Record

WIRE_VERSION = 1
_LENGTH = struct.Struct("!I")


class Frame(Record, frozen=True, tag_field="type"):
    pass


class Attach(Frame, frozen=True, tag="Attach"):
    """Makes this connection the agent's, to which exits and expiries go."""

    version: int


class Start(Frame, frozen=True, tag="Start"):
    launch: Launch


class SetLeases(Frame, frozen=True, tag="SetLeases"):
    leases: dict[str, Lease | None]


class Stop(Frame, frozen=True, tag="Stop"):
    key: TaskKey
    timeout_s: float


class Signal(Frame, frozen=True, tag="Signal"):
    key: TaskKey
    signal: int


class Forget(Frame, frozen=True, tag="Forget"):
    alloc_id: str


class Exec(Frame, frozen=True, tag="Exec"):
    """Sent with three descriptors on a connection of its own. Closing that kills the command."""

    key: TaskKey
    argv: tuple[str, ...]
    tty: bool


class Reply(Frame, frozen=True, tag="Reply"):
    error: str = ""
    recoverable: bool = False
    no_lease: bool = False
    run: Run | None = None
    inventory: Inventory | None = None
    expired: tuple[str, ...] = ()


class Exited(Frame, frozen=True, tag="Exited"):
    run: Run


class Expired(Frame, frozen=True, tag="Expired"):
    alloc_id: str


class ExecEnded(Frame, frozen=True, tag="ExecEnded"):
    code: int


Request = Attach | Start | SetLeases | Stop | Signal | Forget | Exec
Notice = Reply | Exited | Expired | ExecEnded
decode_request = msgspec.msgpack.Decoder(Request).decode
decode_notice = msgspec.msgpack.Decoder(Notice).decode


def pack(frame: Frame) -> bytes:
    body = msgspec.msgpack.encode(frame)
    return _LENGTH.pack(len(body)) + body


def take_frame(buffer: bytearray) -> bytes | None:
    """Remove and return the first frame, if all of it has come."""
    if len(buffer) < _LENGTH.size:
        return None
    end = _LENGTH.size + _LENGTH.unpack_from(buffer)[0]
    if len(buffer) < end:
        return None
    body = bytes(buffer[_LENGTH.size : end])
    del buffer[:end]
    return body
