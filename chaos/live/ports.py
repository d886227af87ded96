"""Loopback ports that stay ours while the programs that listen on them come and go."""

import random
import socket

from chaos.live.waiting import LiveError

HOST = "127.0.0.1"
_TASK_PORTS = range(20000, 32000, 100)


class Ports:
    def __init__(self) -> None:
        self._held: list[socket.socket] = []

    def reserve(self, preferred: int = 0) -> int:
        """A free port, the preferred one if it can be.

        It stays bound, but not listening. Linux then hands it to nobody who asks for any free port,
        yet lets a listener that sets SO_REUSEADDR have it.
        """
        return (preferred and self._hold(preferred, shared=True)) or self._hold(0, shared=True)

    def reserve_task_range(self) -> range:
        """Dynamic ports for one node's tasks. Holding the port before them keeps other nodes off."""
        for base in random.sample(_TASK_PORTS, len(_TASK_PORTS)):
            if self._hold(base, shared=False):
                return range(base + 1, base + _TASK_PORTS.step)
        raise LiveError("no range of ports is left for another node on this machine")

    def close(self) -> None:
        while self._held:
            self._held.pop().close()

    def _hold(self, port: int, *, shared: bool) -> int:
        holder = socket.socket()
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, int(shared))
        try:
            holder.bind((HOST, port))
        except OSError as error:
            holder.close()
            if not port:
                raise LiveError(f"no free port on {HOST}: {error.strerror}") from None
            return 0
        self._held.append(holder)
        return int(holder.getsockname()[1])
