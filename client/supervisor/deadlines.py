"""When to signal and when to kill. Pure: the supervisor, the backup fence and the simulator share it."""

import math
from dataclasses import dataclass
from enum import Enum

from client.interfaces.supervisor import Lease, TaskKey


class Kill(Enum):
    # The task's own kill signal.
    SIGNAL = "signal"
    # SIGKILL, to the whole tree.
    FORCE = "force"


@dataclass(frozen=True)
class Due:
    # Allocations whose lease has just run out. Each is named once.
    expired: list[str]
    kills: list[tuple[TaskKey, Kill]]


@dataclass
class _Watch:
    signal_at_s: float = math.inf
    kill_at_s: float = math.inf
    signalled: bool = False
    killed: bool = False


class Deadlines:
    """After any change, and at `next_due_s`, call `due` and send the signals that it returns."""

    def __init__(self) -> None:
        self.leases: dict[str, Lease] = {}
        self._announced: set[str] = set()
        self._watches: dict[TaskKey, _Watch] = {}

    def expired(self, alloc_id: str, now_s: float) -> bool:
        lease = self.leases.get(alloc_id)
        return lease is not None and lease.deadline_s <= now_s

    def set_lease(self, alloc_id: str, lease: Lease | None, now_s: float) -> bool:
        """Grant, move or (with None) lift a lease. False if it had run out, which is final."""
        if self.expired(alloc_id, now_s):
            return False
        if lease is None:
            self.leases.pop(alloc_id, None)
        else:
            self.leases[alloc_id] = lease
        return True

    def may_start(self, alloc_id: str, fenced: bool, now_s: float) -> bool:
        return not self.expired(alloc_id, now_s) and (not fenced or alloc_id in self.leases)

    def started(self, key: TaskKey) -> None:
        self._watches[key] = _Watch()

    def stop(self, key: TaskKey, timeout_s: float, now_s: float) -> None:
        """Asking again may bring the kill forward, but never puts it off."""
        if watch := self._watches.get(key):
            watch.signal_at_s = min(watch.signal_at_s, now_s)
            watch.kill_at_s = min(watch.kill_at_s, now_s + timeout_s)

    def was_signalled(self, key: TaskKey) -> bool:
        return key in self._watches and self._watches[key].signalled

    def ended(self, key: TaskKey) -> None:
        self._watches.pop(key, None)

    def forget(self, alloc_id: str) -> None:
        self.leases.pop(alloc_id, None)
        self._announced.discard(alloc_id)

    def due(self, now_s: float) -> Due:
        expired = [id_ for id_ in self.leases if id_ not in self._announced and self.expired(id_, now_s)]
        self._announced.update(expired)
        kills = []
        for key, watch in self._watches.items():
            signal_at_s, kill_at_s = self._times_s(key, watch)
            if not watch.signalled and signal_at_s <= now_s:
                watch.signalled = True
                kills.append((key, Kill.SIGNAL))
            if not watch.killed and kill_at_s <= now_s:
                watch.killed = True
                kills.append((key, Kill.FORCE))
        return Due(expired, kills)

    def next_due_s(self) -> float | None:
        times_s = [lease.deadline_s for id_, lease in self.leases.items() if id_ not in self._announced]
        for key, watch in self._watches.items():
            if not watch.killed:
                signal_at_s, kill_at_s = self._times_s(key, watch)
                times_s.append(kill_at_s if watch.signalled else signal_at_s)
        soonest_s = min(times_s, default=math.inf)
        return None if soonest_s == math.inf else soonest_s

    def _times_s(self, key: TaskKey, watch: _Watch) -> tuple[float, float]:
        lease = self.leases.get(key.alloc_id)
        if lease is None:
            return watch.signal_at_s, watch.kill_at_s
        lease_kill_at_s = lease.deadline_s + lease.kill_timeouts_s.get(key.task, 0.0)
        return min(watch.signal_at_s, lease.deadline_s), min(watch.kill_at_s, lease_kill_at_s)
