"""How long a link may stay silent: short on a quick link, and as long as it takes on a slow one."""

import math

from rpc.link.protocol import REPLY_TIMEOUT_S

_LEAST_S = 0.5
_LONGEST_S = 120.0
_ROUND_TRIPS = 4
# TCP, TLS and the WebSocket's upgrade.
ROUND_TRIPS_A_DIAL = 3
# How much of the slowest recent round trip is remembered at each new one.
_MEMORY = 0.8
_CRAWL_MEMORY = 0.99
_GROWTH = 1.5
# Beyond this, a long wait for a Welcome is the server's fault, and another may do better.
_MOST_GREETING_SLACK = 3.0
# About what each step of a dial carries.
_ROUND_TRIP_BYTES = 200


class ReplyTimeout:
    def __init__(self) -> None:
        self._last_sample_s = math.inf
        # The path's, as last measured. 0 until a server has been reached.
        self.round_trip_s = 0.0
        self._slowest_s = 0.0
        # These grow while sessions time out before they get going. At level 1 a large frame that crawls
        # along gives no sign of life until it is whole.
        self._greeting_slack = self._slack = 1.0
        self._crawl_s, self._crawl_bytes = 0.0, 0

    def limit_s(self, beat_s: float) -> float:
        # On a path too quick to explain it, the frame did not crawl: it sat out a cut.
        crawl_s = min(self._crawl_s, self.round_trip_s * self._crawl_bytes / _ROUND_TRIP_BYTES)
        return min(_LONGEST_S, max(self._base_s(beat_s) * self._slack, 2 * crawl_s))

    def greeting_limit_s(self, beat_s: float, hello_bytes: int) -> float:
        base_s = self._base_s(beat_s)
        slowest_upload_s = self._slowest_s * hello_bytes / _ROUND_TRIP_BYTES
        return min(
            _LONGEST_S, base_s * self._greeting_slack, base_s * _MOST_GREETING_SLACK + slowest_upload_s
        )

    def dialed(self, took_s: float) -> None:
        """A dial tells of the path as it is now."""
        self._slowest_s = self._measure(took_s / ROUND_TRIPS_A_DIAL)

    def answered(self, round_trip_s: float) -> None:
        self._slowest_s = max(self._measure(round_trip_s), self._slowest_s * _MEMORY)
        self._greeting_slack, self._slack = 1.0, max(1.0, self._slack / 2)
        self._crawl_s *= _CRAWL_MEMORY

    def crawled(self, took_s: float, size_bytes: int) -> None:
        """A large frame came in one piece, after a silence this long."""
        self._crawl_s, self._crawl_bytes = max(self._crawl_s, took_s), max(self._crawl_bytes, size_bytes)

    def timed_out_early(self, *, welcomed: bool) -> None:
        if welcomed:
            self._slack = min(_LONGEST_S, self._slack * _GROWTH)
        else:
            self._greeting_slack = min(_LONGEST_S, self._greeting_slack * _GROWTH)

    def _base_s(self, beat_s: float) -> float:
        return max(_LEAST_S, min(beat_s, REPLY_TIMEOUT_S), _ROUND_TRIPS * self._slowest_s)

    def _measure(self, sample_s: float) -> float:
        """It takes two in a row to show a slow path: one may merely have hung across a cut."""
        self.round_trip_s, self._last_sample_s = min(self._last_sample_s, sample_s), sample_s
        return self.round_trip_s
