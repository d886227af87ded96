"""The supervisor's event loop, and the threads that wait for the disk in its place.

It is not asyncio, whose imports would double the memory that every node gives its supervisor.
"""

import contextlib
import os
import selectors
import threading
import types
from collections import deque
from collections.abc import Callable, Coroutine, Generator
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")
Callback = Callable[[], object]


@types.coroutine
def _suspend(arrange: Callable[[Callback], object]) -> Generator[Any, None, None]:
    """`arrange` is given the callback that resumes the coroutine. Any thread may call that."""
    yield arrange


class Loop:
    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()
        self._ready: deque[Coroutine[Any, None, None]] = deque()
        self._conditions: list[tuple[Callback, Callback]] = []
        # How many coroutines have yet to end.
        self.pending = 0
        woken, self.wake_fd = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self.watch(woken, partial(os.read, woken, 4096))

    def watch(self, fd: int, callback: Callback, *, writing: bool = False) -> None:
        """Call back whenever it can be read, or with `writing` also written."""
        events = selectors.EVENT_READ | (selectors.EVENT_WRITE if writing else 0)
        known = fd in self._selector.get_map()
        (self._selector.modify if known else self._selector.register)(fd, events, callback)

    def unwatch(self, fd: int) -> None:
        with contextlib.suppress(KeyError):
            self._selector.unregister(fd)

    def spawn(self, coroutine: Coroutine[Any, None, None]) -> None:
        """It runs at once, up to its first wait."""
        self.pending += 1
        self._step(coroutine)

    async def until(self, condition: Callback) -> None:
        while not condition():
            await _suspend(lambda resume: self._conditions.append((condition, resume)))

    def turn(self, timeout_s: float | None) -> None:
        """Resume one coroutine at most, so that a burst of starts cannot hold up a deadline."""
        waiting, self._conditions = self._conditions, []
        for condition, resume in waiting:
            if condition():
                resume()
            else:
                self._conditions.append((condition, resume))
        for key, _ in self._selector.select(0 if self._ready else timeout_s):
            # Serving one may have closed the next, whose number may even be in use again.
            if self._selector.get_map().get(key.fd) is key:
                key.data()
        if self._ready:
            self._step(self._ready.popleft())

    def _step(self, coroutine: Coroutine[Any, None, None]) -> None:
        try:
            arrange = coroutine.send(None)
        except StopIteration:
            self.pending -= 1
        else:
            arrange(partial(self._resume, coroutine))

    def _resume(self, coroutine: Coroutine[Any, None, None]) -> None:
        self._ready.append(coroutine)
        with contextlib.suppress(BlockingIOError):
            os.write(self.wake_fd, b"\0")


class Workers:
    """Threads for calls that may never return. More are started as needed, up to `most`."""

    def __init__(self, most: int) -> None:
        self._most, self._threads, self._busy = most, 0, 0
        self._queue: SimpleQueue[Callback] = SimpleQueue()
        self._add_thread()

    async def run(self, work: Callable[..., T], *arguments: object) -> T:
        results: list[T] = []
        errors: list[Exception] = []

        def job(resume: Callback) -> None:
            try:
                results.append(work(*arguments))
            except Exception as error:
                errors.append(error)
            resume()

        self._busy += 1
        if self._threads < min(self._busy, self._most):
            # The machine may have no room for another. Then the work waits for one that there is.
            with contextlib.suppress(RuntimeError):
                self._add_thread()
        await _suspend(lambda resume: self._queue.put(partial(job, resume)))
        self._busy -= 1
        if errors:
            raise errors[0]
        return results[0]

    def _add_thread(self) -> None:
        threading.Thread(target=self._work, daemon=True).start()
        self._threads += 1

    def _work(self) -> None:
        while True:
            self._queue.get()()
