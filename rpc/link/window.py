"""How much bulk data may be on its way at once.

Whatever is sent beyond what the path holds waits in some queue: a socket's, a modem's, a relaying server's.
The next heartbeat would wait behind it. So the window is what the path was seen to carry in a round trip,
and a little more, as in FAST TCP. It is measured end to end, and so covers every queue on the way.
"""

import math
from typing import NamedTuple

# With all headers, it just fits the smallest packet that tunnels and mobile links commonly carry.
LEAST_CHUNK_BYTES = 1200
_LARGEST_CHUNK_BYTES = 32 * 1024
_LEAST_BYTES = 2 * LEAST_CHUNK_BYTES
# This is what a link that suddenly turns thin has to get rid of.
_MOST_BYTES = 256 * 1024
# Any link is taken to carry 9.6 kbit/s, so that a long one need not start from nothing.
SLOWEST_BYTES_PER_S = 1200
_LONGEST_ROUND_TRIP_S = 10.0
_REMEASURE_S = 20.0


class _Sent(NamedTuple):
    at_s: float
    size_bytes: int
    # With this one.
    in_flight_bytes: int


class SendWindow:
    def __init__(self) -> None:
        self._sent: list[_Sent] = []
        self.in_flight_bytes = 0
        self._size_bytes, self._sized_s = float(_LEAST_BYTES), -math.inf
        # The round trip with no queue of our own making, and when it was last seen.
        self._base_s, self._based_s = 0.0, -math.inf

    @property
    def chunk_bytes(self) -> int:
        return min(max(int(self._size_bytes / 3), LEAST_CHUNK_BYTES), _LARGEST_CHUNK_BYTES)

    def has_room(self, now_s: float) -> bool:
        if not self._sent:
            if now_s - self._sized_s > 1 + 2 * self._base_s:
                # The link may have changed while nothing was sent.
                self._size_bytes = self._least_bytes()
            return True
        if self._base_s and now_s - self._based_s > _REMEASURE_S + 20 * self._base_s:
            # Let the path empty, to tell a longer path from a queue.
            return self._sent[0].in_flight_bytes == self._sent[0].size_bytes and self._is_open()
        return self._is_open()

    def sent(self, size_bytes: int, now_s: float) -> None:
        """Each is answered by one receipt."""
        self.in_flight_bytes += size_bytes
        self._sent.append(_Sent(now_s, size_bytes, self.in_flight_bytes))

    def received(self, now_s: float) -> None:
        """Takes a receipt. Raises ValueError if none is due."""
        if not self._sent:
            raise ValueError("a receipt for nothing")
        sent = self._sent.pop(0)
        self.in_flight_bytes -= sent.size_bytes
        round_trip_s, went_alone = max(now_s - sent.at_s, 1e-6), sent.in_flight_bytes == sent.size_bytes
        if went_alone or round_trip_s <= self._base_s:
            self._base_s, self._based_s = round_trip_s, now_s
        wanted_s = self._base_s + min(self._base_s, 1 + self._base_s / 5) + 0.05
        # No more than double: a shaper lets a first burst through at any speed.
        size_bytes = sent.in_flight_bytes * min(2.0, wanted_s / round_trip_s)
        # The head of a burst shows less than the path can carry, so the best recent sample stands.
        if size_bytes >= self._size_bytes or (now_s - self._sized_s > 2 * wanted_s and not went_alone):
            self._size_bytes, self._sized_s = min(size_bytes, _MOST_BYTES), now_s
        elif went_alone:
            self._sized_s = now_s
        self._size_bytes = max(self._size_bytes, self._least_bytes())

    def _is_open(self) -> bool:
        return self.in_flight_bytes < self._size_bytes

    def _least_bytes(self) -> float:
        return max(_LEAST_BYTES, SLOWEST_BYTES_PER_S * min(self._base_s, _LONGEST_ROUND_TRIP_S))
