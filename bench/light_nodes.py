"""Many nodes in one process, which report allocations as running without running any.

They dial, beat and time out with an agent's own code.
Usage: python -m bench.light_nodes [--sites] PREFIX COUNT SERVER...
With --sites, each is in the site of its number.
"""

import asyncio
import gc
import itertools
import random
import sys
import time
import uuid
from collections.abc import Callable
from typing import NoReturn

from client.link.connection import Link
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


class LightNode:
    """A `client.link.Linked`."""

    def __init__(self, name: str, site: str = "") -> None:
        self._info = NodeInfo(
            str(uuid.uuid4()),
            name,
            Room(4000, 4000, 100_000),
            networks={"default": "127.0.0.1"},
            attributes={f"light.attribute{number}": "some value" for number in range(25)},
            level=LEVEL,
            site=site,
            drivers={"raw_exec": DriverInfo(True)},
        )
        self.revision, self.beat_now = Revision(), asyncio.Event()
        self.connected, self.last_contact_ns, self.heartbeat_ns = False, 0, 10 * SECOND
        self.level = 1
        self.servers: tuple[str, ...] = ()
        self._sessions = itertools.count(1)
        self._observed: dict[str, Observation] = {}
        self._news: dict[str, Observation] = {}
        self._updating, self.relayed_by = False, ""
        self._alarm = Alarm()

    def hello(self) -> Hello:
        self._news, self._updating = {}, False
        return Hello(LINK_VERSION, "", next(self._sessions), self._info, dict(self._observed))

    def beat_every_s(self) -> float:
        return self.heartbeat_ns / SECOND

    def welcomed(self, welcome: Welcome) -> None:
        self.connected, self.heartbeat_ns, self.level = True, welcome.heartbeat_ns, welcome.level
        self.last_contact_ns = time.time_ns()

    def disconnected(self) -> None:
        self.connected = False

    def reconnected(self) -> None:
        self.connected = True

    def measured(self, round_trip_s: float) -> None:
        """Its link is quick."""

    def held(self) -> tuple[Held, ...]:
        return ()

    def desired(self, desired: Desired) -> None:
        self.revision = desired.revision
        for alloc_id in desired.retired + desired.removed:
            self._observed.pop(alloc_id, None)
        for alloc in desired.allocs:
            before, now = self._observed.get(alloc.id), _observation(alloc)
            if before is None or (before.phase, before.version_index) != (now.phase, now.version_index):
                self._observed[alloc.id] = self._news[alloc.id] = now
        self._alarm.ring()

    def acknowledged(self, sent_s: float, heartbeat_ns: int) -> None:
        self.heartbeat_ns = heartbeat_ns or self.heartbeat_ns

    def recorded(self) -> None:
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
        pass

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


async def main(prefix: str, count: int, servers: tuple[str, ...], *, in_sites: bool) -> None:
    network, clock, rng = WebSocketNetwork(None, {}), SystemClock(), random.Random()
    nodes = [LightNode(f"{prefix}{number}", f"site{number}" * in_sites) for number in range(count)]
    await asyncio.gather(*(Link(network, clock, rng, node, servers).run() for node in nodes))


if __name__ == "__main__":
    gc.set_threshold(20_000)
    prefix, count, *servers = (word for word in sys.argv[1:] if word != "--sites")
    asyncio.run(main(prefix, int(count), tuple(servers), in_sites="--sites" in sys.argv))
