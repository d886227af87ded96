"""The bytes that come from a link or a disk.

A checksum would turn every change away at the door, so most targets take a list of pieces, frame each one
properly, and let the fuzzer work on what is inside.
"""

import asyncio
import contextlib
from collections.abc import Iterable
from typing import cast

from client.site import discovery
from client.site import frames as sibling_frames
from fsm import commands, snapshot
from fsm.raft import backup, frames
from fsm.raft.api import FatalError
from fsm.raft.journal import JOURNAL, Journal
from fsm.raft.log import DATA
from fsm.records.levels import LEVEL
from fsm.records.node import NodeInfo, Room
from fsm.records.observation import Observation, Phase
from fsm.state_machine import StateMachine, encode_entry
from fsm.store import Store
from fsm.world import Channel, ChannelClosedError, Disk, SystemClock
from fuzz.target import Target
from fuzz.texts import example_job
from rpc.link import protocol, websocket_frames
from rpc.link.framing import Framer
from rpc.link.protocol import MalformedFrameError

_BETWEEN = b"\xc1\xc1"
_INFO = NodeInfo("n", "n", Room(4000, 4000, 4000), site="a", level=LEVEL)
_HELLO = protocol.Hello(1, "", 1, _INFO, {"a": Observation(Phase.RUNNING)})


class _Wire:
    """Enough of a `Channel` for a `Framer`."""

    def __init__(self, messages: Iterable[bytes] = ()) -> None:
        self.messages = list(messages)
        self.sent: list[bytes] = []
        self.send = self.sent.append

    async def receive(self) -> bytes:
        if not self.messages:
            raise ChannelClosedError
        return self.messages.pop(0)

    def framer(self) -> Framer:
        return Framer(cast(Channel, self), SystemClock(), protocol.MAX_NODE_FRAME_BYTES)


class _Files(dict[str, bytes]):
    """Enough of a `Disk` for a `Journal`."""

    describe = staticmethod(str)

    def names(self) -> list[str]:
        return sorted(self)

    def read(self, name: str, offset: int = 0, size: int = -1) -> bytes:
        return self[name][offset : None if size < 0 else offset + size]

    async def replace(self, name: str, chunks: Iterable[bytes]) -> None:
        self[name] = b"".join(chunks)


def _link(data: bytes) -> None:
    async def read(framer: Framer) -> None:
        while True:
            if (frame := await framer.receive()) is not None:
                with contextlib.suppress(MalformedFrameError):
                    protocol.decode_from_server(frame)
                protocol.decode_from_node(frame)

    # Nothing in it waits, so it needs no loop.
    read(_Wire(data.split(_BETWEEN)).framer()).send(None)


def _link_samples() -> list[bytes]:
    framer = (wire := _Wire()).framer()
    for frame in (_HELLO, protocol.Heartbeat(1), protocol.Heartbeat(2), protocol.Update(info=_INFO), _HELLO):
        framer.send(protocol.encode(frame))
        framer.chunking = True
    desired = protocol.Desired(protocol.Revision(), versions=tuple(_state().versions.values()))
    return [_BETWEEN.join(wire.sent), protocol.encode(desired)]


def _websocket(data: bytes) -> None:
    reader = websocket_frames.FrameReader(1000)
    for piece in data.split(_BETWEEN):
        reader.unread += piece
        while reader.next():
            pass


def _websocket_samples() -> list[bytes]:
    whole = websocket_frames.frame(websocket_frames.BINARY, bytes(200), b"mask")
    return [whole + _BETWEEN + whole, b"\x02\x02in\x89\x00\x80\x05parts\x88\x00"]


def _sibling(data: bytes) -> None:
    discovery.read("192.0.2.1", data)
    sibling_frames.decode(data)


def _sibling_samples() -> Iterable[bytes]:
    samples = (sibling_frames.Ping(), sibling_frames.StreamPiece(protocol.StreamFrame(1, data=b"x")))
    return map(protocol.encode, samples)


def _state() -> Store:
    machine = StateMachine()
    for command in (
        commands.RaiseLevel(LEVEL),
        commands.NodeReport(_INFO, 1, {}),
        commands.RegisterJob(example_job()),
    ):
        machine.apply(1, encode_entry(commands.Entry(LEVEL, 1, 1, "id", command)))
    return machine.store


def _framed(kind: bytes, bodies: Iterable[bytes]) -> bytes:
    return frames.preamble(kind) + b"".join(map(frames.frame, bodies))


def _bodies(file: bytes) -> list[bytes]:
    bodies, offset = [], frames.FIRST_FRAME
    while offset < len(file):
        body, offset = frames.read_frame(frames.reader(file), offset)
        bodies.append(body)
    return bodies


def _journal(data: bytes) -> None:
    """As it is, and then with right checksums."""
    with contextlib.suppress(FatalError):
        Journal(cast(Disk, _Files({JOURNAL: data})), str)
    Journal(cast(Disk, _Files({JOURNAL: _framed(b"moorage journal", data.split(_BETWEEN))})), str)


def _journal_samples() -> list[bytes]:
    journal = Journal(cast(Disk, files := _Files()), lambda: "server")
    for index in (2, 3):
        journal.log.add((DATA + b"entry", index, 1))
    asyncio.run(journal.write())
    return [files[JOURNAL], _BETWEEN.join(_bodies(files[JOURNAL]))]


def _snapshot(data: bytes) -> None:
    with contextlib.suppress(backup.UnusableBackupError):
        backup.Backup(frames.reader(data)).load()
    loader = snapshot.StateLoader()
    for chunk in data.split(_BETWEEN):
        loader.feed(chunk)
    loader.finish()


def _snapshot_samples() -> list[bytes]:
    return [_BETWEEN.join(snapshot.chunks(_state())), b"".join(backup.pieces(_state(), 1))]


TARGETS = {
    "link": Target(_link, (MalformedFrameError, ChannelClosedError), _link_samples),
    "websocket": Target(_websocket, (ValueError,), _websocket_samples),
    "sibling": Target(_sibling, (MalformedFrameError,), _sibling_samples),
    "journal": Target(_journal, (FatalError,), _journal_samples),
    "snapshot": Target(_snapshot, (snapshot.UnreadableStateError,), _snapshot_samples),
}
