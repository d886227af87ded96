"""What is fuzzed, and what may come of it."""

import contextlib
from collections.abc import Callable, Iterable
from typing import NamedTuple


class Target(NamedTuple):
    read: Callable[[bytes], object]
    # Its clear refusals. Any other exception is a bug.
    refusals: tuple[type[Exception], ...]
    # Good inputs, for the fuzzer to start from.
    samples: Callable[[], Iterable[bytes]]
    # Pieces of the language that chance would take long to find.
    words: Callable[[], Iterable[str]] = tuple

    def run(self, data: bytes) -> None:
        with contextlib.suppress(*self.refusals):
            self.read(data)
