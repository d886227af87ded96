"""How wrong this machine's date is, by the servers' word."""

from fsm.records.base import SECOND
from fsm.world import Clock

# Less is not worth a log entry, and could be the link's delay.
_TOLERANCE_NS = 30 * SECOND


class ClockOffset:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._cluster_at_boot_ns: int | None = None
        self.reported_ns = 0

    def heard(self, cluster_ns: int) -> None:
        if cluster_ns:
            self._cluster_at_boot_ns = cluster_ns - int(self._clock.monotonic() * SECOND)

    def update(self) -> bool:
        """True if there is another offset to report."""
        if self._cluster_at_boot_ns is None:
            return False
        cluster_ns = self._cluster_at_boot_ns + int(self._clock.monotonic() * SECOND)
        offset_ns = round((self._clock.wall_ns() - cluster_ns) / SECOND) * SECOND
        if abs(offset_ns - self.reported_ns) < _TOLERANCE_NS:
            return False
        self.reported_ns = offset_ns if abs(offset_ns) >= _TOLERANCE_NS else 0
        return True
