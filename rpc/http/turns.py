"""Requests work one piece at a time, with rests, so that Raft and heartbeats keep their turn in a flood.

One piece for each turn of the loop would not be enough. A frame takes a dozen turns from its socket to
its answer, and each of those would wait for a piece.
"""

import asyncio
import weakref

_SHIFT_S = 0.01
TURNS_OF_REST = 24


class _Gate:
    def __init__(self) -> None:
        self.lock = asyncio.Lock()
        self.rested_s = 0.0


_gates: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _Gate] = weakref.WeakKeyDictionary()


async def take_turn() -> None:
    """Call it before each bounded piece of work. First come, first served."""
    loop = asyncio.get_running_loop()
    if (gate := _gates.get(loop)) is None:
        gate = _gates[loop] = _Gate()
    asked_s = loop.time()
    async with gate.lock:
        await asyncio.sleep(0)
        # A request that has hardly waited is in no crowd.
        if loop.time() - max(asked_s, gate.rested_s) > _SHIFT_S:
            for _ in range(TURNS_OF_REST):
                await asyncio.sleep(0)
            gate.rested_s = loop.time()
