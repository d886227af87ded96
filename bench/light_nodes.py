"""Many nodes in one process. They speak the real link, and report allocations as running without running any.

Usage: python -m bench.light_nodes PREFIX COUNT SERVER...
"""

import asyncio
import contextlib
import gc
import itertools
import random
import sys
import time
import uuid

from fsm.records.alloc import Alloc
from fsm.records.base import SECOND
from fsm.records.node import DriverInfo, NodeInfo, Room
from fsm.records.observation import Ending, Health, Observation, Phase, TaskEvent, TaskState
from fsm.world import Channel, Network
from rpc.link import protocol
from rpc.link.websocket import WebSocketNetwork

_DIAL_TIMEOUT_S = 2.0
_ACK_TIMEOUT_S = 10.0


class LightNode:
    def __init__(self, name: str, network: Network) -> None:
        self._network = network
        self._info = NodeInfo(
            str(uuid.uuid4()),
            name,
            Room(4000, 4000, 100_000),
            networks={"default": "127.0.0.1"},
            attributes={f"light.attribute{number}": "some value" for number in range(25)},
            drivers={"raw_exec": DriverInfo(True)},
        )
        self._observed: dict[str, Observation] = {}
        self._unsent: dict[str, Observation] = {}
        self._updating = False

    async def run(self, servers: list[str]) -> None:
        for session in itertools.count(1):
            await asyncio.sleep(random.uniform(0, _DIAL_TIMEOUT_S))
            with contextlib.suppress(OSError):
                async with asyncio.timeout(_DIAL_TIMEOUT_S):
                    channel = await self._network.dial(random.choice(servers), protocol.NODE_ROUTE)
                with contextlib.closing(channel):
                    await self._converse(channel, session)

    async def _converse(self, channel: Channel, session: int) -> None:
        self._unsent, self._updating = {}, False
        channel.send(
            protocol.encode(protocol.Hello(protocol.LINK_VERSION, "", session, self._info, self._observed))
        )
        beats, interval_s, awaiting = itertools.count(1), 0.0, True
        due_s = time.monotonic() + _ACK_TIMEOUT_S
        while True:
            try:
                async with asyncio.timeout(due_s - time.monotonic()):
                    frame = protocol.decode_from_server(await channel.receive())
            except TimeoutError:
                if awaiting:
                    raise
                channel.send(protocol.encode(protocol.Heartbeat(next(beats))))
                due_s, awaiting = time.monotonic() + _ACK_TIMEOUT_S, True
                continue
            if isinstance(frame, protocol.Welcome | protocol.Ack):
                interval_s = frame.heartbeat_ns / SECOND or interval_s
                due_s, awaiting = time.monotonic() + interval_s, False
            elif isinstance(frame, protocol.Desired):
                self._follow(frame)
            elif isinstance(frame, protocol.Recorded):
                self._updating = False
            if self._unsent and not self._updating:
                channel.send(protocol.encode(protocol.Update(self._unsent)))
                self._unsent, self._updating = {}, True

    def _follow(self, desired: protocol.Desired) -> None:
        for alloc_id in desired.retired + desired.removed:
            self._observed.pop(alloc_id, None)
        for alloc in desired.allocs:
            before, observed = self._observed.get(alloc.id), _observation(alloc)
            if before is None or (before.phase, before.version_index) != (
                observed.phase,
                observed.version_index,
            ):
                self._observed[alloc.id] = self._unsent[alloc.id] = observed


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


async def main(prefix: str, count: int, servers: list[str]) -> None:
    network = WebSocketNetwork(None, {})
    await asyncio.gather(*(LightNode(f"{prefix}{number}", network).run(servers) for number in range(count)))


if __name__ == "__main__":
    gc.set_threshold(20_000)
    asyncio.run(main(sys.argv[1], int(sys.argv[2]), sys.argv[3:]))
