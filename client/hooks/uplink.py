"""Keeping downloads from starving the node's link to the servers, which mostly shares their way out.

A sender fills whatever queue lies before a thin link, and heartbeats would wait behind all of it. The one
brake that a receiver has is its TCP window, so each download's is held to what its path needs.
"""

import asyncio
import contextlib
import socket
import struct
import time
from collections.abc import Callable
from typing import Any

# A window holds two round trips' worth, so that it can grow, and this much more.
_QUEUE_S = 0.2
_FIRST_BUFFER_BYTES = 4096
_LEAST_SEGMENTS = 2
# A name lookup, TCP, TLS, a request, and one lost packet.
_ROUND_TRIPS_TO_AN_ANSWER = 8
# Linux 5.14 and later. Python has no name for it.
_SO_BUF_LOCK = 72
_TCP_INFO_MIN_RTT_US = struct.Struct("=148xI")


class Uplink:
    """What all of a node's downloads share."""

    def __init__(self, max_kbps: int = 0) -> None:
        self._bytes_per_s = max_kbps * 125
        self._free_at_s = 0.0
        # Set by the wiring: that of the link to the servers.
        self.round_trip_s: Callable[[], float] = float

    def timeout_s(self, on_a_quick_link_s: float) -> float:
        return on_a_quick_link_s + _ROUND_TRIPS_TO_AN_ANSWER * self.round_trip_s()

    @property
    def chunk_bytes(self) -> int:
        return int(self._bytes_per_s * _QUEUE_S) or 1 << 20

    async def ration(self, size_bytes: int) -> None:
        """Wait for as long as these bytes take at the operator's rate."""
        if self._bytes_per_s:
            now_s = asyncio.get_running_loop().time()
            self._free_at_s = max(self._free_at_s, now_s - _QUEUE_S) + size_bytes / self._bytes_per_s
            await asyncio.sleep(self._free_at_s - now_s)


def narrow_socket(address: tuple[Any, ...]) -> socket.socket:
    """One whose first window is small. The usual 64 KB is most of a minute at 9.6 kbit/s."""
    made = socket.socket(*address[:3])
    with contextlib.suppress(OSError):
        # Setting a buffer also fixes it for good, so first see that this kernel can undo that.
        made.getsockopt(socket.SOL_SOCKET, _SO_BUF_LOCK)
        made.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _FIRST_BUFFER_BYTES)
        made.setsockopt(socket.SOL_SOCKET, _SO_BUF_LOCK, 0)
    return made


class Window:
    """One connection's receive window, sized by the rate at which its bytes are taken."""

    def __init__(self, connection: socket.socket | None) -> None:
        self._connection = connection
        self._since_s, self._taken_bytes, self._size_bytes = time.monotonic(), 0, 0

    def took(self, size_bytes: int) -> None:
        self._taken_bytes += size_bytes
        # The connection may have ended while its last bytes wait to be read.
        with contextlib.suppress(OSError, struct.error):
            if self._connection:
                self._resize(self._connection)

    def _resize(self, connection: socket.socket) -> None:
        info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO_MIN_RTT_US.size)
        round_trip_s = _TCP_INFO_MIN_RTT_US.unpack(info)[0] / 1e6
        if (elapsed_s := time.monotonic() - self._since_s) >= max(round_trip_s, _QUEUE_S / 4):
            self._size_bytes = int(self._taken_bytes / elapsed_s * (2 * round_trip_s + _QUEUE_S))
            self._since_s, self._taken_bytes = time.monotonic(), 0
        least_bytes = _LEAST_SEGMENTS * connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG)
        # Each time, since the kernel's own tuning raises it again.
        size_bytes = min(max(self._size_bytes, least_bytes), 1 << 30)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_WINDOW_CLAMP, size_bytes)
