"""The frames on the supervisor's socket: a length, then msgpack. Each request gets one `Reply`.

A supervisor outlives upgrades of its agent, so frames may gain fields, but never change or lose one.
Level 1, which is release 0.1.0, has no request ids and no `Started`, and replies in order.
"""

import struct

import msgspec

from client.interfaces.supervisor import Inventory, Launch, Lease, Run, TaskKey
from client.supervisor.linux import Process
from client.supervisor.tree import Tree
from fsm.records.base import Record

# Rises only with a change that the other side could not ignore.
WIRE_VERSION = 1
LEVEL = 2
_LENGTH = struct.Struct("!I")


class Frame(Record, frozen=True, tag_field="type"):
    pass


class _Request(Frame, frozen=True, kw_only=True):
    # Its reply repeats this. A request with none is answered before the next is read.
    id: int = 0


class Attach(_Request, frozen=True, tag="Attach"):
    """Makes this connection the agent's, to which exits and expiries go."""

    version: int
    level: int = 1


class Start(_Request, frozen=True, tag="Start"):
    launch: Launch


class SetLeases(_Request, frozen=True, tag="SetLeases"):
    leases: dict[str, Lease | None]


class Stop(_Request, frozen=True, tag="Stop"):
    key: TaskKey
    timeout_s: float


class Signal(_Request, frozen=True, tag="Signal"):
    key: TaskKey
    signal: int


class Forget(_Request, frozen=True, tag="Forget"):
    alloc_id: str


class Exec(_Request, frozen=True, tag="Exec"):
    """Sent with three descriptors on a connection of its own. Closing that kills the command."""

    key: TaskKey
    argv: tuple[str, ...]
    tty: bool
    # For a supervisor that did not start the task, and so does not know its environment.
    env: dict[str, str] = {}


class Reply(Frame, frozen=True, tag="Reply"):
    error: str = ""
    recoverable: bool = False
    no_lease: bool = False
    run: Run | None = None
    inventory: Inventory | None = None
    expired: tuple[str, ...] = ()
    id: int = 0
    # The supervisor's, in answer to `Attach`.
    level: int = 1


class Started(Frame, frozen=True, tag="Started"):
    """All that a kill needs. It is sent before the program runs, and for each live run after an `Attach`."""

    key: TaskKey
    number: int
    tree: Tree
    kill_signal: int


class Exited(Frame, frozen=True, tag="Exited"):
    run: Run


class Expired(Frame, frozen=True, tag="Expired"):
    alloc_id: str


class ExecEnded(Frame, frozen=True, tag="ExecEnded"):
    code: int


class Briefing(Record, frozen=True):
    """What an agent writes to a new supervisor's standard input."""

    leases: dict[str, Lease] = {}
    # A level 1 supervisor, whose place it takes.
    replaces: Process | None = None


Request = Attach | Start | SetLeases | Stop | Signal | Forget | Exec
Notice = Reply | Started | Exited | Expired | ExecEnded
decode_request = msgspec.msgpack.Decoder(Request).decode
decode_notice = msgspec.msgpack.Decoder(Notice).decode


def decode_briefing(data: bytes) -> Briefing:
    """An agent of level 1 writes none."""
    return msgspec.msgpack.decode(data, type=Briefing) if data else Briefing()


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
