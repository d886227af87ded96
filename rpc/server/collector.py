"""Keeping Python's garbage collector from stopping a leader for long enough to cost an election.

A full collection walks every object, which takes seconds with 10,000 nodes. So whatever survives a slow one
on a leader is frozen, and no later one walks it. Frozen objects are still freed with their last reference.
Only cycles among them stay, until the term ends: long-lived things, such as links, must leave none behind.
"""

import asyncio
import gc
import time
from collections.abc import Callable

# A rush keeps thousands of young objects alive. Python's default would look through them again and again.
FOLLOWER_THRESHOLDS = (20_000, 10, 50)
# Often, so that each full collection has little to walk.
_LEADER_THRESHOLDS = (20_000, 3, 1)
# In CPU time. A small cluster's collections are quicker, so it freezes nothing more.
_SLOW_S = 0.1
_OLDEST = 2
# Long enough for the next leader to have settled.
_COLLECT_AFTER_TERM_S = 60.0


class Collector:
    """One for the process."""

    def __init__(self, cpu_s: Callable[[], float] = time.thread_time) -> None:
        self._cpu_s = cpu_s
        self._leading = False
        self._began_s = 0.0
        self._after_term: asyncio.TimerHandle | None = None

    def set_leading(self, leading: bool) -> None:
        if leading == self._leading:
            return
        self._leading = leading
        gc.set_threshold(*(_LEADER_THRESHOLDS if leading else FOLLOWER_THRESHOLDS))
        if self._after_term:
            self._after_term.cancel()
        if leading:
            # It may have gathered a large state as a follower.
            gc.freeze()
        else:
            gc.unfreeze()
            # Or the next term would freeze all that this one has left.
            self._after_term = asyncio.get_running_loop().call_later(_COLLECT_AFTER_TERM_S, gc.collect)

    def on_collection(self, phase: str, info: dict[str, int]) -> None:
        """For `gc.callbacks`."""
        if info["generation"] != _OLDEST:
            return
        if phase == "start":
            self._began_s = self._cpu_s()
        elif self._leading and self._cpu_s() - self._began_s > _SLOW_S:
            gc.freeze()
