"""How long a link may stay silent: short on a quick link, and as long as it takes on a slow one."""

_LEAST_S = 0.5
_LONGEST_BASE_S = 3.0
_LONGEST_S = 120.0
_ROUND_TRIPS = 4
# How much of the slowest recent round trip is remembered at each new one.
_MEMORY = 0.8


class Patience:
    def __init__(self) -> None:
        self._round_trip_s = 0.0
        # Grows while sessions time out before they get going, as when a large frame crawls in.
        self._slack = 1.0

    def limit_s(self, beat_s: float) -> float:
        base_s = max(_LEAST_S, min(beat_s, _LONGEST_BASE_S), _ROUND_TRIPS * self._round_trip_s)
        return min(_LONGEST_S, base_s * self._slack)

    def dialed(self, took_s: float) -> None:
        """A dial is two round trips, and tells of the path as it is now."""
        self._round_trip_s = took_s / 2

    def answered(self, round_trip_s: float) -> None:
        self._round_trip_s = max(round_trip_s, self._round_trip_s * _MEMORY)
        self._slack = max(1.0, self._slack / 2)

    def timed_out_early(self) -> None:
        self._slack = min(_LONGEST_S, self._slack * 1.5)
