"""Waiting for conditions, without polling."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Iterator


class Wakeup:
    """Whoever changes what a condition reads calls `notify`."""

    def __init__(self) -> None:
        self._listeners: list[Callable[[], None]] = []

    def notify(self) -> None:
        for listener in self._listeners:
            listener()

    def listen(self, listener: Callable[[], None]) -> None:
        """For as long as this lives."""
        self._listeners.append(listener)

    async def until(self, condition: Callable[[], object], timeout_s: float | None = None) -> bool:
        """False if the time ran out first."""
        if condition():
            return True
        woken = asyncio.Event()
        with self._listening(woken.set), contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                while not condition():
                    woken.clear()
                    await woken.wait()
        return bool(condition())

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

    @contextlib.contextmanager
    def _listening(self, listener: Callable[[], None]) -> Iterator[None]:
        self._listeners.append(listener)
        try:
            yield
        finally:
            self._listeners.remove(listener)
