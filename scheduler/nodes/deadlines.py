"""A set of keys, each with a time, that gives up the due ones cheaply."""

import heapq
import math


class Deadlines:
    """Putting a deadline off, which is what a heartbeat does, costs one dict write."""

    def __init__(self) -> None:
        self._due: dict[str, float] = {}
        # Holds, for each key, an entry no later than its deadline, and perhaps some stale ones.
        self._heap: list[tuple[float, str]] = []

    def get(self, key: str) -> float | None:
        return self._due.get(key)

    def set(self, key: str, due: float) -> None:
        earlier = self._due.get(key)
        self._due[key] = due
        if earlier is None or due < earlier:
            heapq.heappush(self._heap, (due, key))
            if len(self._heap) > 2 * len(self._due) + 64:
                self._heap = sorted((time, each) for each, time in self._due.items())

    def discard(self, key: str) -> None:
        self._due.pop(key, None)

    def soonest(self) -> float:
        while self._heap:
            listed, key = self._heap[0]
            if (due := self._due.get(key)) is None:
                heapq.heappop(self._heap)
            elif due > listed:
                heapq.heapreplace(self._heap, (due, key))
            else:
                return due
        return math.inf

    def due(self, now: float, limit: int) -> list[str]:
        """They stay due until they are set anew or discarded."""
        found: dict[str, float] = {}
        while len(found) < limit and self.soonest() <= now:
            due, key = heapq.heappop(self._heap)
            found[key] = due
        for key, due in found.items():
            heapq.heappush(self._heap, (due, key))
        return list(found)
