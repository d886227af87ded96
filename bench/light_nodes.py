"""Many nodes in one process, which report allocations as running without running any.

They dial, beat and time out with an agent's own code.
Usage: python -m bench.light_nodes PREFIX COUNT SITE_PREFIX PER_SITE SERVER...
With an empty SITE_PREFIX they are in no site.
"""

import asyncio
import gc
import itertools
import logging
import math
import random
import resource
import sys
import time
import uuid
from collections.abc import Callable, Iterable
from typing import NoReturn

from client.link.connection import Link
from client.link.dialer import Dialed
from client.link.jobs import Held
from fsm.alarm import Alarm
from fsm.records.alloc import Alloc
from fsm.records.base import SECOND
from fsm.records.levels import LEVEL
from fsm.records.node import DriverInfo, NodeInfo, Room
from fsm.records.observation import Ending, Health, Observation, Phase, TaskEvent, TaskState
from fsm.world import Channel, SystemClock
from rpc.link.failover import AnyBody
from rpc.link.protocol import (
    LINK_VERSION,
    Desired,
    Endorsement,
    Frame,
    Hello,
    Refused,
    Revision,
    Roster,
    TemplateData,
    Update,
    Welcome,
)
from rpc.link.websocket import WebSocketNetwork

# What it prints.
ALL_WELCOMED, LEASE_LOST = "all nodes have been welcomed", "a lease ran out"
LEASE_LEFT = "the least that a lease has had left, in whole seconds:"
# Real nodes have a CPU each. With more dials under way, these would time out on their own process.
_DIALS_AT_ONCE = 32
_ATTRIBUTES = {f"light.attribute{number}": "some value" for number in range(25)}
_CERTIFICATE_BYTES = 350


class LightNode:
    """A `client.link.Linked`."""

    least_lease_left_s = math.inf

    def __init__(self, name: str, site: str = "") -> None:
        self._info = NodeInfo(
            str(uuid.uuid4()),
            name,
            Room(4010, 4000, 100_000),
            networks={"default": "127.0.0.1"},
            attributes=_ATTRIBUTES,
            level=LEVEL,
            site=site,
            sibling_certificate=random.randbytes(_CERTIFICATE_BYTES if site else 0),
            drivers={"raw_exec": DriverInfo(True)},
        )
        self.revision, self.beat_now = Revision(), asyncio.Event()
        self.connected, self.last_contact_ns, self.heartbeat_ns = False, 0, 10 * SECOND
        self.level = 1
        self.servers: tuple[str, ...] = ()
        self._sessions = itertools.count(1)
        self._observed: dict[str, Observation] = {}
        self._held: dict[str, Held] = {}
        self._news: dict[str, Observation] = {}
        self._updating, self.relayed_by = False, ""
        self._alarm = Alarm()
        self._roster_digest = b""
        # The shortest fence that it has been sent, and when its lease ends.
        self._fence_s = self._lease_ends_s = math.inf

    def hello(self) -> Hello:
        self._news, self._updating = {}, False
        session, observed = next(self._sessions), dict(self._observed)
        return Hello(LINK_VERSION, "", session, self._info, observed, roster_digest=self._roster_digest)

    def beat_every_s(self) -> float:
        return min(self.heartbeat_ns / SECOND, self._fence_s / 3)

    def welcomed(self, welcome: Welcome) -> None:
        self.connected, self.heartbeat_ns, self.level = True, welcome.heartbeat_ns, welcome.level
        self.last_contact_ns = time.time_ns()

    def disconnected(self) -> None:
        self.connected = False

    def reconnected(self) -> None:
        self.connected = True

    def first_dialed(self, round_trip_s: float) -> None:
        """Its link is quick."""

    def measured(self, round_trip_s: float) -> None:
        """Its link is quick."""

    def held(self) -> Iterable[Held]:
        return self._held.values()

    def desired(self, desired: Desired) -> None:
        self.revision = desired.revision
        for group in (group for version in desired.versions for group in version.job.task_groups):
            if 0 < (fence_s := group.fence_ns(0) / SECOND) < self._fence_s:
                self._fence_s = fence_s
                self.beat_now.set()
        for alloc_id in desired.retired + desired.removed:
            self._observed.pop(alloc_id, None)
            self._held.pop(alloc_id, None)
        versions = {version.index: version for version in desired.versions}
        for alloc in desired.allocs:
            self._held[alloc.id] = alloc, versions[alloc.version_index]
            before, now = self._observed.get(alloc.id), _observation(alloc)
            if before is None or (before.phase, before.version_index) != (now.phase, now.version_index):
                self._observed[alloc.id] = self._news[alloc.id] = now
        self._alarm.ring()

    def acknowledged(self, sent_s: float, heartbeat_ns: int) -> None:
        self.heartbeat_ns = heartbeat_ns or self.heartbeat_ns
        self.check_lease()
        if (left_s := self._lease_ends_s - time.monotonic()) < LightNode.least_lease_left_s:
            LightNode.least_lease_left_s = math.floor(left_s)
            print(LEASE_LEFT, LightNode.least_lease_left_s, flush=True)
        self._lease_ends_s = sent_s + self._fence_s

    def check_lease(self) -> None:
        if self._lease_ends_s < math.inf and self._lease_ends_s < time.monotonic():
            self._lease_ends_s = math.inf
            print(LEASE_LOST, flush=True)

    def recorded(self, *, run_unwanted: bool = False) -> None:
        self._updating = False
        self._alarm.ring()

    def refused(self, refused: Refused) -> None:
        pass

    def endorsed(self, endorsement: Endorsement) -> None:
        pass

    def linked(self, send: Callable[[Frame], None]) -> None:
        pass

    def failover(self, body: AnyBody) -> None:
        pass

    def roster(self, roster: Roster) -> None:
        self._roster_digest = roster.digest

    def template_data(self, data: TemplateData) -> None:
        """It watches none."""

    async def report(self, send: Callable[[Frame], None]) -> NoReturn:
        while True:
            if self._news and not self._updating:
                send(Update(self._news))
                self._news, self._updating = {}, True
            await self._alarm.sleep()

    def accept_stream(self, stream: Channel) -> None:
        stream.close()


def _observation(alloc: Alloc) -> Observation:
    now_ns = time.time_ns()
    events = tuple(
        TaskEvent(kind, now_ns, "As long as a real message") for kind in ("Received", "Task Setup", "Started")
    )
    task = TaskState("running" if alloc.wanted else "dead", started_ns=now_ns, events=events)
    phase, ending = (Phase.RUNNING, None) if alloc.wanted else (Phase.COMPLETE, Ending.STOPPED)
    return Observation(
        phase, ending, alloc.version_index, {"t": task}, Health(alloc.deployment_id, True, now_ns)
    )


class _LinkInTurn(Link):
    turns = asyncio.Semaphore(_DIALS_AT_ONCE)

    async def _dial(self) -> Dialed:
        async with self.turns:
            return await super()._dial()


async def _watch(nodes: list[LightNode]) -> NoReturn:
    while not all(node.connected for node in nodes):
        await asyncio.sleep(0.1)
    print(ALL_WELCOMED, flush=True)
    while True:
        await asyncio.sleep(1)
        for node in nodes:
            node.check_lease()


async def main(prefix: str, count: str, site_prefix: str, per_site: str, *servers: str) -> None:
    network, clock, rng = WebSocketNetwork(None, {}), SystemClock(), random.Random()
    nodes = [
        LightNode(f"{prefix}{number}", site_prefix and f"{site_prefix}{number // int(per_site)}")
        for number in range(int(count))
    ]
    links = (_LinkInTurn(network, clock, rng, node, servers).run() for node in nodes)
    await asyncio.gather(_watch(nodes), *links)


if __name__ == "__main__":
    logging.getLogger("client.link").setLevel(logging.ERROR)
    gc.set_threshold(200_000, 20, 1000)
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    asyncio.run(main(*sys.argv[1:]))
