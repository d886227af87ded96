"""Sleeping until a time, or until something happens."""

import asyncio


class Alarm:
    """For one sleeper. A ring while nobody sleeps ends the next sleep at once."""

    def __init__(self) -> None:
        self._rung = False
        self._sleeper: asyncio.Future[None] | None = None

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
            timer = None if at_most_s is None else loop.call_later(max(at_most_s, 0.001), self.ring)
            try:
                await self._sleeper
            finally:
                self._sleeper = None
                if timer:
                    timer.cancel()
        self._rung = False
