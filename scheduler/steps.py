"""Long computations that their caller can pause.

One is written as a generator that yields once for each slot, allocation or node that it has dealt with.
A server lets its event loop turn every so many steps; a test just runs it to the end.
"""

from collections.abc import Generator
from typing import TypeAlias, TypeVar

Result = TypeVar("Result")
Steps: TypeAlias = Generator[None, None, Result]


def finish(steps: Steps[Result]) -> Result:
    try:
        while True:
            next(steps)
    except StopIteration as end:
        result: Result = end.value
        return result
