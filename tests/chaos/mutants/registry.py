"""How a bug is declared."""

from collections.abc import Callable
from dataclasses import dataclass

import pytest


@dataclass(frozen=True)
class Mutant:
    invariant: str
    # It shows the bug. A seed would do so only until the generator of random schedules next changed.
    scenario: str
    patch: Callable[[pytest.MonkeyPatch], None]
    # A pattern in the text of any schedule that could show it. Other seeds count as misses, and are not run.
    needs: str


MUTANTS: dict[str, Mutant] = {}

CUT_AND_RETURN = """
    cluster servers=1 nodes=2
    0s  run web lost_after=1h reconcile=keep_original
    4s  blackhole holder:web for=15s
    25s heal
"""


def mutant(invariant, scenario, needs=""):
    def register(patch):
        MUTANTS[patch.__name__] = Mutant(invariant, scenario, patch, needs)

    return register


def wrap(monkeypatch, owner, name):
    """The decorated function takes the place of `owner.name`, and gets the original first."""
    original = getattr(owner, name)
    return lambda wrapper: monkeypatch.setattr(owner, name, lambda *a, **k: wrapper(original, *a, **k))
