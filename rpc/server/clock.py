"""Cluster time: what most servers' clocks say, moving smoothly unless an entry in the log steps it."""

from collections.abc import Callable
from datetime import UTC, datetime

from fsm.records.base import MINUTE, SECOND
from fsm.world import Clock

# Clocks that differ by more than this are not drifting: one is wrong, or has been set.
TOLERANCE_NS = MINUTE
# While cluster time is ahead of the clocks it runs a little slow, so that they catch up.
# This must outweigh the 5% that timers may run fast by, or it would pull away for good.
_RATE_WHILE_AHEAD = 0.95
# A machine with no clock battery boots in the past, and is usually set within this time.
_BEHIND_FOR_S = 30.0
_EARLIEST_CREDIBLE_NS = int(datetime(2020, 1, 1, tzinfo=UTC).timestamp()) * SECOND


class ClusterClock:
    def __init__(self, clock: Clock, peer_clocks_ns: Callable[[], list[int]]) -> None:
        self._clock, self._peer_clocks_ns = clock, peer_clocks_ns
        # A reading of cluster time, and when it was taken: the state's, and the last that a leader gave out.
        self._state = (0, clock.monotonic())
        self._held: tuple[int, float] | None = None
        self._behind_since_s: float | None = None

    def now_ns(self) -> int:
        agreed_ns, running_ns = self.agreed_ns(), self._running_ns()
        if self._held is None:
            return max(agreed_ns, running_ns)
        if running_ns < agreed_ns <= running_ns + TOLERANCE_NS:
            self._held = (agreed_ns, self._clock.monotonic())
            return agreed_ns
        return running_ns

    def agreed_ns(self) -> int:
        """The median of the servers' clocks, and of two middle ones the nearer to cluster time."""
        own_ns = self._clock.wall_ns()
        readings = sorted([own_ns, *self._peer_clocks_ns()])
        if readings[-1] - readings[0] <= TOLERANCE_NS:
            return own_ns
        running_ns = self._running_ns()
        middle = (readings[(len(readings) - 1) // 2], readings[len(readings) // 2])
        median_ns = min(middle, key=lambda reading: abs(reading - running_ns))
        return own_ns if abs(own_ns - median_ns) <= TOLERANCE_NS else median_ns

    def note_state_time(self, state_ns: int) -> None:
        if state_ns != self._state[0]:
            self._state = (state_ns, self._clock.monotonic())

    def hold(self) -> None:
        """From now on a jump of the clocks moves nothing until `release`. For a leader that can step."""
        self._held = (self.now_ns(), self._clock.monotonic())

    def release(self) -> None:
        self._held = self._behind_since_s = None

    def step_due(self) -> int | None:
        """The time to step to, if the clocks have jumped ahead or have stayed far behind."""
        agreed_ns, now_s = self.agreed_ns(), self._clock.monotonic()
        gap_ns = agreed_ns - self.now_ns()
        if gap_ns >= -TOLERANCE_NS or agreed_ns < _EARLIEST_CREDIBLE_NS:
            self._behind_since_s = None
            return agreed_ns if gap_ns > TOLERANCE_NS else None
        if self._behind_since_s is None:
            self._behind_since_s = now_s
        return agreed_ns if now_s - self._behind_since_s >= _BEHIND_FOR_S else None

    def _running_ns(self) -> int:
        now_s = self._clock.monotonic()
        return max(_run_on(*self._state, now_s), _run_on(*(self._held or self._state), now_s))


def _run_on(reading_ns: int, taken_s: float, now_s: float) -> int:
    return reading_ns + int((now_s - taken_s) * _RATE_WHILE_AHEAD * SECOND)
