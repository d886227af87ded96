"""Seeded secrets. Keys and tokens end up in the replicated state, and so in a history's digest."""

import contextlib
import random
from collections.abc import Iterator
from unittest import mock


@contextlib.contextmanager
def seeded_entropy(seed: int) -> Iterator[None]:
    """From outside, so that the product has no setting by which its secrets could be made weak."""
    draw = random.Random(f"entropy {seed}").randbytes
    with mock.patch("os.urandom", draw), mock.patch("secrets.token_bytes", draw):
        yield
