"""Keeping nodes from hanging up on a leader that is merely busy.

A node that hangs up returns with a full report, which makes the leader busier and more nodes hang up.
"""

import asyncio
import itertools
from collections.abc import Callable

from fsm.alarm import Alarm
from fsm.world import Channel
from rpc.link.protocol import REPLY_TIMEOUT_S, Busy, encode
from rpc.server.log import Log

_TICK_S = 0.1
_FRAMES_PER_TICK = 500
_BUSY = encode(Busy())


class Keepalives:
    def __init__(self, log: Log, heartbeat_s: Callable[[], float]) -> None:
        self._log, self._heartbeat_s = log, heartbeat_s
        # The links that are owed an answer, by when each was last given a sign of life: earliest first.
        self._owed: dict[Channel, float] = {}
        self._alarm = Alarm()

    def owe(self, channel: Channel) -> None:
        self._owed.setdefault(channel, self._log.world.clock.monotonic())
        self._alarm.ring()

    def settle(self, channel: Channel) -> None:
        self._owed.pop(channel, None)

    async def run(self) -> None:
        while True:
            if not self._owed:
                await self._alarm.sleep()
            index = self._log.store.index
            await asyncio.sleep(_TICK_S)
            # A leader that commits nothing may be cut off, and its nodes had better try another server.
            if self._log.store.index != index:
                self._send_due()

    def _send_due(self) -> None:
        now_s = self._log.world.clock.monotonic()
        due_s = now_s - min(self._heartbeat_s(), REPLY_TIMEOUT_S) / 3
        for channel, since_s in list(itertools.islice(self._owed.items(), _FRAMES_PER_TICK)):
            if since_s > due_s:
                return
            channel.send(_BUSY)
            del self._owed[channel]
            self._owed[channel] = now_s
