"""An asyncio loop on virtual time, shared by many simulated processes.

Every callback belongs to a `Process`, which a context variable names. A process that is killed gets no
more turns, so none of its cleanup runs; one that is paused gets its turns later. Callbacks outside any
process are the harness's own.
"""

import asyncio
import contextlib
import contextvars
import heapq
import itertools
from collections import deque
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, TypeVar

from msgspec import Struct

T = TypeVar("T")

# Real timers fire late. Exact ones would let rounding wake a sleeper just before its deadline, for ever.
_TIMER_SLACK_S = 1e-6
_MAX_TURNS_IN_AN_INSTANT = 500_000
# How long a failed task may wait for someone to ask for its exception.
_UNCLAIMED_S = 5.0
_MAX_CLEANUP_STEPS = 100

_PROCESS: contextvars.ContextVar["Process"] = contextvars.ContextVar("process")


class CrashError(Exception):
    """An exception escaped from a process. It is this one's `__cause__`."""


class StuckError(Exception):
    """Nothing is left to happen, or time has stopped advancing."""


class ProcessDiedError(ConnectionError):
    pass


class _Discarded(BaseException):
    """Not a cancellation, through which a task group would wait for its children."""


class _Handle(Struct, eq=False):
    callback: Any
    args: tuple[Any, ...]
    context: contextvars.Context | None
    due: float = 0.0

    def cancel(self) -> None:
        self.callback, self.args = None, ()

    def cancelled(self) -> bool:
        return self.callback is None

    def when(self) -> float:
        return self.due


class _Task(asyncio.Task[Any]):
    """Hashed by age and not by address, because asyncio cancels a group's tasks in a set's order."""

    def __init__(self, serial: int, coroutine: Any, **options: Any) -> None:
        self._serial = serial
        super().__init__(coroutine, **options)

    def __hash__(self) -> int:
        return self._serial


class Process:
    """Its timers run `rate` times as fast as true time."""

    def __init__(self, loop: "SimLoop", name: str, rate: float = 1.0) -> None:
        self.loop, self.name, self.rate = loop, name, rate
        self.alive = self.running = True
        self.held: list[_Handle] = []
        self._mourners: dict[Callable[[], None], None] = {}
        self._context = contextvars.Context()
        self._context.run(_PROCESS.set, self)

    def spawn(self, coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        return self.loop.create_task(coroutine, context=self._context.copy())

    def call_soon(self, callback: Callable[..., object], *args: Any) -> None:
        self.loop.call_soon(callback, *args, context=self._context.copy())

    def call_later(self, delay_s: float, callback: Callable[..., object], *args: Any) -> None:
        """After `delay_s` of true time, or once resumed."""
        self.loop.schedule(self.loop.now + delay_s, _Handle(callback, args, self._context))

    async def call(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Run it inside this process and wait for it from outside. Raises ProcessDiedError."""
        if not self.alive:
            coroutine.close()
            raise ProcessDiedError(f"{self.name} is not running")
        task, over = self.spawn(coroutine), asyncio.Event()
        task.add_done_callback(lambda _: over.set())
        self.on_death(over.set)
        try:
            await over.wait()
        finally:
            self._mourners.pop(over.set, None)
            if self.alive:
                self.call_soon(task.cancel)
        if not task.done():
            raise ProcessDiedError(f"{self.name} died")
        return task.result()

    def on_death(self, callback: Callable[[], None]) -> None:
        self._mourners[callback] = None

    def pause(self) -> None:
        self.running = False

    def resume(self) -> None:
        if self.alive and not self.running:
            self.running = True
            self.loop.ready.extend(self.held)
            self.held.clear()

    def kill(self) -> None:
        if self.alive:
            self.alive = self.running = False
            for callback in list(self._mourners):
                callback()


def current_process() -> Process | None:
    return _PROCESS.get(None)


# Untyped, because sockets, threads and signals are left out: simulated code must not reach for them.
_PartialLoop: Any = asyncio.AbstractEventLoop


class SimLoop(_PartialLoop):  # type: ignore[misc]
    """`now` is true time in seconds. `time()` is that of the process that asks."""

    def __init__(self) -> None:
        self.now = 0.0
        self.ready: deque[_Handle] = deque()
        self._timers: list[tuple[float, int, _Handle]] = []
        self._serials = itertools.count(1)
        # Held until the end, or the collector would run a killed process's `finally` blocks.
        self._tasks: dict[asyncio.Task[Any], Process | None] = {}
        self._outside = contextvars.Context()
        self._crash: CrashError | None = None
        self._closed = False
        # Not methods, since asyncio calls both for every future, and these cost no Python frame.
        self.create_future: Callable[[], asyncio.Future[Any]] = partial(asyncio.Future, loop=self)
        self.get_debug: Callable[[], bool] = False.__bool__

    def run(self, main: Coroutine[Any, Any, T]) -> T:
        """Run `main` to its end and discard all else. Raises CrashError or StuckError."""
        asyncio._set_running_loop(self)
        try:
            task: asyncio.Task[T] = self.create_task(main, context=contextvars.Context())
            self._run_until(task)
            return task.result()
        finally:
            self.close()
            asyncio._set_running_loop(None)

    def after(self, delay_s: float, callback: Callable[..., object], *args: Any) -> None:
        """For the simulated world itself: true time, no process, and no way to cancel."""
        heapq.heappush(self._timers, (self.now + delay_s, next(self._serials), _Handle(callback, args, None)))

    def schedule(self, due: float, handle: _Handle) -> None:
        heapq.heappush(self._timers, (due, next(self._serials), handle))

    def crash(self, process: Process | None, error: BaseException) -> None:
        if self._crash is None:
            who = process.name if process else "the harness"
            self._crash = CrashError(f"{who} raised {error!r}")
            self._crash.__cause__ = error

    def _run_until(self, main: asyncio.Task[Any]) -> None:
        ready, timers = self.ready, self._timers
        turns = 0
        while self._crash is None:
            if ready:
                handle = ready.popleft()
            elif main.done():
                return
            elif timers:
                due, _, handle = heapq.heappop(timers)
                if due > self.now and handle.callback is not None:
                    self.now, turns = due, 0
            else:
                raise StuckError("every task waits, and no timer is set")
            if handle.callback is None:
                continue
            context, process = handle.context, None
            try:
                if context is None:
                    handle.callback(*handle.args)
                elif (process := context.get(_PROCESS)) is None or process.running:
                    context.run(handle.callback, *handle.args)
                else:
                    process.held.append(handle)
            except Exception as error:
                self.crash(process, error)
            if (turns := turns + 1) > _MAX_TURNS_IN_AN_INSTANT:
                raise StuckError(f"{process.name if process else 'the harness'} spins without waiting")
        raise self._crash

    def _task_ended(self, task: asyncio.Task[Any]) -> None:
        process = self._tasks.pop(task)
        if task._log_traceback:
            self.after(_UNCLAIMED_S, self._check_claimed, task, process)

    def _check_claimed(self, task: asyncio.Task[Any], process: Process | None) -> None:
        if not task._log_traceback:
            return
        if process is not None and not process.running:
            if process.alive:
                self.after(_UNCLAIMED_S, self._check_claimed, task, process)
        elif error := task.exception():
            self.crash(process, error)

    def close(self) -> None:
        self._closed = True
        while self._tasks:
            task, _ = self._tasks.popitem()
            task._log_destroy_pending = False  # type: ignore[attr-defined]
            # Unwinding now keeps the collector from doing it in the middle of the next run.
            with contextlib.suppress(Exception, asyncio.CancelledError, BaseExceptionGroup, _Discarded):
                for _ in range(_MAX_CLEANUP_STEPS):
                    task.get_coro().throw(_Discarded())
        self.ready.clear()
        self._timers.clear()

    # What asyncio asks of a loop.

    def time(self) -> float:
        process = _PROCESS.get(None)
        return self.now * process.rate if process else self.now

    def call_soon(self, callback: Any, *args: Any, context: Any = None) -> Any:
        handle = _Handle(callback, args, contextvars.copy_context() if context is None else context)
        self.ready.append(handle)
        return handle

    def call_later(self, delay: float, callback: Any, *args: Any, context: Any = None) -> Any:
        return self._call_at(self.time() + delay, callback, args, context)

    def call_at(self, when: float, callback: Any, *args: Any, context: Any = None) -> Any:
        return self._call_at(when, callback, args, context)

    def _call_at(self, when: float, callback: Any, args: tuple[Any, ...], context: Any) -> _Handle:
        handle = _Handle(callback, args, contextvars.copy_context() if context is None else context, when)
        due = when / process.rate if (process := _PROCESS.get(None)) else when
        due = (due if due > self.now else self.now) + _TIMER_SLACK_S
        heapq.heappush(self._timers, (due, next(self._serials), handle))
        return handle

    def create_task(self, coro: Any, *, name: Any = None, context: Any = None, **_: Any) -> asyncio.Task[Any]:
        task = _Task(next(self._serials), coro, loop=self, name=name, context=context)
        self._tasks[task] = _PROCESS.get(None) if context is None else context.get(_PROCESS)
        task.add_done_callback(self._task_ended, context=self._outside)
        return task

    def run_in_executor(self, executor: Any, function: Any, *args: Any) -> asyncio.Future[Any]:
        """In the next turn: a thread would make the order of events a matter of luck."""

        async def call() -> Any:
            return function(*args)

        return self.create_task(call())

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        """Reports from finalizers come at the collector's whim. `_check_claimed` stands in for them."""

    def is_running(self) -> bool:
        return not self._closed

    def is_closed(self) -> bool:
        return self._closed
