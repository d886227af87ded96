"""How far an allocation's downloads have come: known here at once, and reported sparingly."""

import math
from collections.abc import Callable

from client.wakeup import Wakeup
from fsm.records.observation import Download
from fsm.world import Clock

# A quick download is never reported. The gaps then double, since each report is an entry in the log.
_FIRST_REPORT_S = 1.0
_LONGEST_GAP_S = 60.0


class DownloadProgress:
    def __init__(self, clock: Clock, changed: Wakeup) -> None:
        self._clock, self._changed = clock, changed
        # By task, and then by file or image: the bytes that have come, and how many there are.
        self._sizes: dict[str, dict[str, tuple[int, int]]] = {}
        # By task: when it counts as stalled, and why its last try failed.
        self._stalls_at_s: dict[str, float] = {}
        self._problems: dict[str, str] = {}
        # By task and name: how far the tries that failed had come.
        self._furthest_bytes: dict[tuple[str, str], int] = {}
        self._since_s: float | None = None
        self._earlier_s = 0.0

    @property
    def advancing(self) -> bool:
        return self._since_s is not None

    @property
    def advanced_for_s(self) -> float:
        """In all. No deadline runs during this time."""
        return self._earlier_s + (0.0 if self._since_s is None else self._clock.monotonic() - self._since_s)

    def advance(self, task: str, name: str, done_bytes: int, total_bytes: int, patience_s: float) -> None:
        self._sizes.setdefault(task, {})[name] = done_bytes, total_bytes
        # Or a download that fails at the same point each time would hold its deadlines for ever.
        if done_bytes > self._furthest_bytes.get((task, name), -1):
            self._stalls_at_s[task] = self._clock.monotonic() + patience_s
            self._problems.pop(task, None)
            self._refresh()

    def fail(self, task: str, problem: str) -> None:
        for name, (done_bytes, _) in self._sizes.get(task, {}).items():
            self._furthest_bytes[task, name] = max(self._furthest_bytes.get((task, name), 0), done_bytes)
        self._problems[task] = problem
        self._stalls_at_s.pop(task, None)
        self._refresh()
        self._changed.notify()

    def forgive(self) -> None:
        """After a cut, a download that has to begin again still advances."""
        self._furthest_bytes.clear()

    def finish(self, task: str) -> None:
        self.arrived(task)
        if self._problems.pop(task, None):
            self._changed.notify()

    def arrived(self, task: str) -> None:
        """All that it was fetching has come, but there may be more."""
        self._stalls_at_s.pop(task, None)
        if self._sizes.pop(task, None):
            self._refresh()
            self._changed.notify()

    async def run(self, report: Callable[[Download | None], None]) -> None:
        """Reports each change of state at once, and the bytes now and then."""
        changed = self._changed
        while True:
            report(None)
            await changed.until(self._summary)
            await changed.until(lambda: not self._summary(), _FIRST_REPORT_S)
            gap_s = _FIRST_REPORT_S
            while summary := self._summary():
                report(summary)
                gap_s = min(2 * gap_s, _LONGEST_GAP_S)
                await self._until_news(self._clock.monotonic() + gap_s)

    async def _until_news(self, due_s: float) -> None:
        def state() -> object:
            summary = self._summary()
            return summary and (summary.advancing, summary.problem)

        before = state()
        while state() == before and (now_s := self._clock.monotonic()) < due_s:
            wake_s = min(due_s, min(self._stalls_at_s.values(), default=math.inf))
            await self._changed.until_changed(state, max(wake_s - now_s, 0.0) + 0.001)
            self._refresh()

    def _summary(self) -> Download | None:
        if not (self._sizes or self._problems):
            return None
        sizes = [size for files in self._sizes.values() for size in files.values()]
        total_bytes = sum(total for _, total in sizes) if all(total for _, total in sizes) else 0
        problem = next(iter(self._problems.values()), "")
        return Download(sum(done for done, _ in sizes), total_bytes, self.advancing, problem)

    def _refresh(self) -> None:
        now_s = self._clock.monotonic()
        self._stalls_at_s = {task: at_s for task, at_s in self._stalls_at_s.items() if at_s > now_s}
        if bool(self._stalls_at_s) != self.advancing:
            self._earlier_s = self.advanced_for_s
            self._since_s = now_s if self._stalls_at_s else None
            self._changed.notify()
