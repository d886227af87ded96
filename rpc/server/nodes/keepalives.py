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
# Telling a longer queue every second would leave no time to serve it, so its nodes are asked for patience.
_LONG_QUEUE = 200
_PATIENCE_S = 20
_VERY_BUSY = encode(Busy(1000 * _PATIENCE_S))


class Keepalives:
    def __init__(self, log: Log, heartbeat_s: Callable[[], float]) -> None:
        self._log, self._heartbeat_s = log, heartbeat_s
        # The links that are owed an answer, by when each was last given a sign of life: earliest first.
        self._owed: dict[Channel, float] = {}
        self._patient: dict[Channel, float] = {}
        self._alarm = Alarm()

    def owe(self, channel: Channel) -> None:
        self._owed.setdefault(channel, self._log.world.clock.monotonic())
        self._alarm.ring()

    def owe_welcome(self, channel: Channel, level: int) -> None:
        if channel in self._patient:
            return
        if level < 2 or len(self._owed) + len(self._patient) < _LONG_QUEUE:
            self.owe(channel)
        else:
            self._owed.pop(channel, None)
            self._patient[channel] = self._log.world.clock.monotonic()
            channel.send(_VERY_BUSY)
            self._alarm.ring()

    def settle(self, channel: Channel) -> None:
        self._owed.pop(channel, None)
        self._patient.pop(channel, None)

    async def run(self) -> None:
        while True:
            if not (self._owed or self._patient):
                await self._alarm.sleep()
            index = self._log.store.index
            await asyncio.sleep(_TICK_S)
            # A leader that commits nothing may be cut off, and its nodes had better try another server.
            if self._log.store.index != index:
                self._send_due(self._owed, min(self._heartbeat_s(), REPLY_TIMEOUT_S) / 3, _BUSY)
                self._send_due(self._patient, _PATIENCE_S / 2, _VERY_BUSY)

    def _send_due(self, owed: dict[Channel, float], every_s: float, frame: bytes) -> None:
        now_s = self._log.world.clock.monotonic()
        for channel, since_s in list(itertools.islice(owed.items(), _FRAMES_PER_TICK)):
            if since_s > now_s - every_s:
                return
            channel.send(frame)
            del owed[channel]
            owed[channel] = now_s
