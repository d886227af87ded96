"""Every Raft timeout, and the one way in which this package waits for work."""

import asyncio
from dataclasses import astuple, dataclass


@dataclass(frozen=True)
class Timing:
    heartbeat_s: float = 0.3
    # A follower gives a silent leader between one and one and a half of these.
    silence_s: float = 1.5
    # The first wait for an election once the leader is known to be gone. It grows up to `silence_s`.
    haste_s: float = 0.1
    # After this long a leader that hears from no quorum steps down, and a mute link is redialled.
    patience_s: float = 2.5
    # A leader that commits nothing for this long steps down, though all answer: some disk may have hung.
    stuck_s: float = 10.0
    # A timer this late means that the process was stalled, and has sockets to read before it judges others.
    stall_s: float = 0.1
    redial_s: float = 0.2
    # A blank server listens this long before it founds a cluster: time for a living leader to redial it.
    listen_s: float = 0.4

    def scaled(self, multiplier: float) -> "Timing":
        return Timing(*(seconds * multiplier for seconds in astuple(self)))


class Alarm:
    """Wakes one task. A ring while the task is busy is kept for its next wait."""

    def __init__(self) -> None:
        self._rung = False
        self._waiter: asyncio.Future[None] | None = None

    def ring(self) -> None:
        self._rung = True
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)

    async def wait(self, timeout_s: float | None = None) -> None:
        """Always yields to the loop, so a task that keeps ringing for itself starves nobody."""
        if self._rung:
            await asyncio.sleep(0)
        else:
            loop = asyncio.get_running_loop()
            self._waiter = loop.create_future()
            timer = None if timeout_s is None else loop.call_later(timeout_s, self.ring)
            try:
                await self._waiter
            finally:
                if timer is not None:
                    timer.cancel()
        self._rung = False
