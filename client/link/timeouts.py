"""How long a link may stay silent: short on a quick link, and as long as it takes on a slow one."""

from rpc.link.protocol import REPLY_TIMEOUT_S

_LEAST_S = 0.5
_LONGEST_S = 120.0
_ROUND_TRIPS = 4
# How much of the slowest recent round trip is remembered at each new one.
_MEMORY = 0.8
_GROWTH = 1.5
# Beyond this, a long wait for a Welcome is the server's fault, and another may do better.
_MOST_GREETING_SLACK = 3.0
# About what each half of a dial carries.
_ROUND_TRIP_BYTES = 200


class ReplyTimeout:
    def __init__(self) -> None:
        self._last_sample_s = self._round_trip_s = 0.0
        # These grow while sessions time out before they get going, as when a large frame crawls along.
        self._greeting_slack = self._slack = 1.0

    def limit_s(self, beat_s: float) -> float:
        return min(_LONGEST_S, self._base_s(beat_s) * self._slack)

    def greeting_limit_s(self, beat_s: float, hello_bytes: int) -> float:
        base_s = self._base_s(beat_s)
        slowest_upload_s = self._round_trip_s * hello_bytes / _ROUND_TRIP_BYTES
        return min(
            _LONGEST_S, base_s * self._greeting_slack, base_s * _MOST_GREETING_SLACK + slowest_upload_s
        )

    def dialed(self, took_s: float) -> None:
        """A dial is two round trips, and tells of the path as it is now."""
        self._round_trip_s = self._confirmed_s(took_s / 2)

    def answered(self, round_trip_s: float) -> None:
        self._round_trip_s = max(self._confirmed_s(round_trip_s), self._round_trip_s * _MEMORY)
        self._greeting_slack, self._slack = 1.0, max(1.0, self._slack / 2)

    def timed_out_early(self, *, welcomed: bool) -> None:
        if welcomed:
            self._slack = min(_LONGEST_S, self._slack * _GROWTH)
        else:
            self._greeting_slack = min(_LONGEST_S, self._greeting_slack * _GROWTH)

    def _base_s(self, beat_s: float) -> float:
        return max(_LEAST_S, min(beat_s, REPLY_TIMEOUT_S), _ROUND_TRIPS * self._round_trip_s)

    def _confirmed_s(self, sample_s: float) -> float:
        """It takes two in a row to show a slow path: one may merely have hung across a cut."""
        before_s, self._last_sample_s = self._last_sample_s, sample_s
        return min(before_s, sample_s)
