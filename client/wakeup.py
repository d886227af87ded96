"""Waiting for conditions, without polling."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Iterator


class Wakeup:
    """Whoever changes what a condition reads calls `notify`."""

    def __init__(self) -> None:
        self._listeners: list[Callable[[], None]] = []
        self._waiters: dict[asyncio.Future[None], Callable[[], object]] = {}
        self._check_is_due = False

    def notify(self) -> None:
        for listener in self._listeners:
            listener()
        if self._waiters and not self._check_is_due:
            self._check_is_due = True
            next(iter(self._waiters)).get_loop().call_soon(self._check)

    def listen(self, listener: Callable[[], None]) -> None:
        """For as long as this lives."""
        self._listeners.append(listener)

    async def until(self, condition: Callable[[], object], timeout_s: float | None = None) -> bool:
        """False if the time ran out first."""
        if condition():
            return True
        loop = asyncio.get_running_loop()
        woken, is_late = loop.create_future(), False

        def time_out() -> None:
            nonlocal is_late
            is_late = True
            if not woken.done():
                woken.set_result(None)

        timer = None if timeout_s is None else loop.call_later(timeout_s, time_out)
        try:
            while not is_late:
                self._waiters[woken] = condition
                await woken
                if condition():
                    return True
                del self._waiters[woken]
                woken = loop.create_future()
            return False
        finally:
            self._waiters.pop(woken, None)
            if timer:
                timer.cancel()

    async def until_changed(self, value: Callable[[], object], timeout_s: float | None = None) -> bool:
        before = value()
        return await self.until(lambda: value() != before, timeout_s)

    @contextlib.asynccontextmanager
    async def unless(self, condition: Callable[[], object]) -> AsyncIterator[None]:
        """Cancel the block, and go on after it, once the condition holds."""
        scope = asyncio.timeout(None)

        def check() -> None:
            if scope.when() is None and condition():
                scope.reschedule(asyncio.get_running_loop().time())

        try:
            async with scope:
                with self._listening(check):
                    check()
                    yield
        except TimeoutError:
            if not scope.expired():
                raise

    def _check(self) -> None:
        """Once for all the changes of a turn. Most concern few waiters, and the others sleep on."""
        self._check_is_due = False
        for woken, condition in self._waiters.items():
            if not woken.done():
                try:
                    if condition():
                        woken.set_result(None)
                except Exception as error:
                    woken.set_exception(error)

    @contextlib.contextmanager
    def _listening(self, listener: Callable[[], None]) -> Iterator[None]:
        self._listeners.append(listener)
        try:
            yield
        finally:
            self._listeners.remove(listener)
