"""Only a few requests work in each turn of the loop, so that Raft and heartbeats keep theirs."""

import asyncio
import weakref

PIECES_PER_TURN = 4

_gates: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Semaphore] = weakref.WeakKeyDictionary()


async def take_turn() -> None:
    """Call it before each bounded piece of work. First come, first served."""
    loop = asyncio.get_running_loop()
    if (gate := _gates.get(loop)) is None:
        gate = _gates[loop] = asyncio.Semaphore(PIECES_PER_TURN)
    async with gate:
        await asyncio.sleep(0)
