"""Requests work one piece at a time, with rests, so that Raft and heartbeats keep their turn in a flood.

One piece for each turn of the loop would not be enough. A frame takes a dozen turns from its socket to
its answer, and each of those would wait for a piece.
"""

import asyncio
import contextlib
import weakref
from collections.abc import Iterator

_SHIFT_S = 0.01
TURNS_OF_REST = 24
# The longest that background work waits for writes, before it has a shift regardless.
_LONGEST_PAUSE_S = 0.02


class _Gate:
    def __init__(self) -> None:
        self.lock, self.background = asyncio.Lock(), asyncio.Lock()
        self.rested_s = self.shift_ends_s = 0.0
        self.writes, self.no_writes = 0, asyncio.Event()


_gates: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _Gate] = weakref.WeakKeyDictionary()


def _gate() -> _Gate:
    loop = asyncio.get_running_loop()
    return _gates.get(loop) or _gates.setdefault(loop, _Gate())


async def take_turn() -> None:
    """Call it before each bounded piece of work. First come, first served."""
    gate, now = _gate(), asyncio.get_running_loop().time
    asked_s = now()
    async with gate.lock:
        await asyncio.sleep(0)
        # A request that has hardly waited is in no crowd.
        if now() - max(asked_s, gate.rested_s) > _SHIFT_S:
            for _ in range(TURNS_OF_REST):
                await asyncio.sleep(0)
            gate.rested_s = now()


async def take_background_turn() -> None:
    """For blocking queries, which one entry wakes by the hundred. They take one place in the queue between
    them, and stand aside while a write is under way."""
    gate, now = _gate(), asyncio.get_running_loop().time
    async with gate.background:
        await take_turn()
        if gate.writes and now() >= gate.shift_ends_s:
            try:
                async with asyncio.timeout(_LONGEST_PAUSE_S):
                    await gate.no_writes.wait()
            except TimeoutError:
                gate.shift_ends_s = now() + _SHIFT_S


@contextlib.contextmanager
def writing() -> Iterator[None]:
    gate = _gate()
    gate.writes += 1
    gate.no_writes.clear()
    try:
        yield
    finally:
        gate.writes -= 1
        if not gate.writes:
            gate.no_writes.set()
