"""Sleeping until a time, or until something happens."""

import asyncio
import math


class Alarm:
    """For one sleeper. A ring while nobody sleeps ends the next sleep at once."""

    def __init__(self) -> None:
        self._rung = False
        self._sleeper: asyncio.Future[None] | None = None
        self._due = math.inf
        # Most sleeps are cut short and begun again with the same deadline or a later one, so this is kept.
        self._timer: asyncio.TimerHandle | None = None

    def ring(self) -> None:
        self._rung = True
        if self._sleeper and not self._sleeper.done():
            self._sleeper.set_result(None)

    async def sleep(self, at_most_s: float | None = None) -> None:
        """Always yields to the loop, so a task that keeps ringing for itself starves nobody."""
        if self._rung:
            await asyncio.sleep(0)
        else:
            loop = asyncio.get_running_loop()
            self._sleeper = loop.create_future()
            # Never 0: a deadline a rounding error away would otherwise spin.
            self._due = math.inf if at_most_s is None else loop.time() + max(at_most_s, 0.001)
            if self._due < (self._timer.when() if self._timer else math.inf):
                self._set_timer(loop)
            try:
                await self._sleeper
            finally:
                self._sleeper = None
        self._rung = False

    def _set_timer(self, loop: asyncio.AbstractEventLoop) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = loop.call_at(self._due, self._on_timer, self._due)

    def _on_timer(self, set_for: float) -> None:
        self._timer = None
        if self._sleeper and self._due <= set_for:
            self.ring()
        elif self._sleeper and self._due < math.inf:
            self._set_timer(self._sleeper.get_loop())
