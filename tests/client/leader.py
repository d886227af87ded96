"""The servers' end of the node link, with a test in place of the scheduler."""

import asyncio
import contextlib
import itertools
from collections.abc import Callable

from msgspec.structs import replace

from fsm.records.alloc import Alloc, SlotKey, Stop, StopCause
from fsm.records.base import SECOND
from fsm.records.job import Group, Job, JobType, JobVersion
from fsm.records.levels import LEVEL
from fsm.records.node import Room
from fsm.records.observation import Observation
from fsm.world import Channel, ChannelClosedError, SystemClock
from rpc.link import protocol
from rpc.link.framing import Framer
from rpc.link.protocol import (
    Ack,
    Desired,
    Heartbeat,
    Hello,
    Recorded,
    Revision,
    SendFullReport,
    Update,
    Welcome,
)


async def until(condition: Callable[[], object], timeout_s: float = 30.0) -> None:
    async with asyncio.timeout(timeout_s):
        while not condition():
            await asyncio.sleep(0.01)


class Leader:
    def __init__(self, heartbeat_s: float = 1.0) -> None:
        self.heartbeat_s = heartbeat_s
        self.servers: tuple[str, ...] = ()
        self.frames: list[protocol.FromNode] = []
        self.allocs: dict[str, Alloc] = {}
        self.observed: dict[str, Observation] = {}
        self.versions: dict[int, JobVersion] = {}
        self.channel: Channel | None = None
        self.welcoming = self.acking = self.recording = True
        self.index = self.generation = 0
        self.level, self.strays = LEVEL, ()
        self._ids = itertools.count(1)

    @property
    def _revision(self) -> Revision:
        return Revision(self.generation, self.index)

    def received(self, kind):
        return [frame for frame in self.frames if isinstance(frame, kind)]

    @property
    def hello(self) -> Hello:
        return self.received(Hello)[-1]

    def place(self, group: Group, job_type: JobType = JobType.SERVICE, **fields) -> str:
        number = next(self._ids)
        alloc_id = f"{number:08x}-0000-0000-0000-000000000000"
        alloc = Alloc(
            alloc_id,
            SlotKey("web", group.name, number - 1),
            self.hello.info.id,
            self.hello.info.name,
            Room(100, 100, 100),
            self._version(group, job_type),
            job_version=0,
            run=1,
            work="work",
            epoch=40 + number,
        )
        self.allocs[alloc_id] = replace(alloc, **fields)
        self.publish()
        return alloc_id

    def change(self, alloc_id: str, group: Group | None = None, **fields) -> None:
        if group:
            job_type = self.versions[self.allocs[alloc_id].version_index].job.type
            fields["version_index"] = self._version(group, job_type)
        self.allocs[alloc_id] = replace(self.allocs[alloc_id], **fields)
        self.publish()

    def stop(self, alloc_id: str, *, skip_delay: bool = False) -> None:
        self.change(alloc_id, stop=Stop(StopCause.NOT_NEEDED, "not needed", skip_delay))

    def forget(self, alloc_id: str, *, stop: bool = True) -> None:
        self.strays += (alloc_id,) * stop
        del self.allocs[alloc_id]
        self.publish()

    def seen(self, alloc_id: str) -> Observation:
        return self.observed.get(alloc_id, Observation())

    def events(self, alloc_id: str, task: str = "t") -> list[str]:
        state = self.seen(alloc_id).tasks.get(task)
        return [event.type for event in state.events] if state else []

    async def running(self, alloc_id: str) -> None:
        await until(lambda: self.seen(alloc_id).phase == "running")

    async def ended(self, alloc_id: str, timeout_s: float = 60.0) -> tuple[str, str | None]:
        await until(lambda: self.seen(alloc_id).dead, timeout_s)
        return self.seen(alloc_id).phase, self.seen(alloc_id).ending

    def send(self, frame: protocol.Frame) -> None:
        if self.channel:
            self.channel.send(protocol.encode(frame))

    def publish(self) -> None:
        self.index += 1
        allocs = tuple(alloc for alloc in self.allocs.values() if not self.seen(alloc.id).dead)
        retired = tuple(id_ for id_ in self.allocs if self.seen(id_).dead)
        versions = tuple(self.versions[alloc.version_index] for alloc in allocs)
        self.send(Desired(self._revision, True, allocs, retired, versions=versions, strays=self.strays))

    async def accept(self, route: str, channel: Channel) -> None:
        with contextlib.suppress(ChannelClosedError):
            # It reads chunks, and itself sends bare frames, which every level reads.
            framer = Framer(channel, SystemClock(), protocol.MAX_NODE_FRAME_BYTES)
            while True:
                if (data := await framer.receive()) is None:
                    continue
                frame = protocol.decode_from_node(data)
                if isinstance(frame, Hello) and frame.omitted:
                    channel.send(protocol.encode(SendFullReport()))
                    continue
                if isinstance(frame, Hello) and self.welcoming:
                    self.channel = channel
                if isinstance(frame, Hello) or channel is self.channel:
                    self.frames.append(frame)
                    self._answer(frame)

    def _answer(self, frame: protocol.FromNode) -> None:
        if isinstance(frame, Hello) and self.welcoming:
            self.observed |= frame.allocs
            self.send(
                Welcome(
                    protocol.LINK_VERSION, "cluster", int(self.heartbeat_s * SECOND), self.servers, self.level
                )
            )
            self.publish()
        elif isinstance(frame, Heartbeat) and self.acking:
            self.send(Ack(self.hello.session, frame.number, self._revision))
        elif isinstance(frame, Update) and self.recording:
            self.observed |= frame.allocs
            self.send(Recorded())
            if any(observed.dead for observed in frame.allocs.values()):
                self.publish()

    def _version(self, group: Group, job_type: JobType) -> int:
        index = len(self.versions) + 1
        self.versions[index] = JobVersion(index, 0, Job("web", "web", (group,), job_type), 0, 1, 1)
        return index
