"""Spreading the scheduler's long computations over turns of the event loop."""

import asyncio

from scheduler.steps import Result, Steps

# A few milliseconds of work.
STEPS_PER_TURN = 500


async def in_turns(steps: Steps[Result]) -> Result:
    """A short computation ends without giving up the loop."""
    try:
        while True:
            for _ in range(STEPS_PER_TURN):
                next(steps)
            await asyncio.sleep(0)
    except StopIteration as end:
        result: Result = end.value
        return result
