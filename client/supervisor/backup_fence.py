"""The agent's own copy of the deadlines, which it enforces if the supervisor is dead or frozen."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Mapping

from msgspec.structs import replace

from client.interfaces.supervisor import Lease, Run, TaskKey
from client.supervisor import linux, wire
from client.supervisor.containers import Tickets
from client.supervisor.deadlines import Blow, Deadlines
from client.supervisor.state_dir import StateDir
from client.supervisor.tree import Tree

# The supervisor's head start, so that a task does not get its kill signal twice.
_LAG_S = 0.15


class _Hold:
    """Keeps a run's unread output, and a way to its exit code, should it end between two supervisors."""

    def __init__(self, state_dir: StateDir, tree: Tree) -> None:
        self._leader = tree.leader
        self._pidfd = linux.open_pidfd(tree.leader) if tree.leader else None
        self._fds = [] if self._pidfd is None else [self._pidfd]
        for stream in ("stdout", "stderr"):
            with contextlib.suppress(OSError):
                self._fds.append(os.open(state_dir.fifo(tree.mark, stream), os.O_RDONLY | os.O_NONBLOCK))

    def wait_status(self) -> int | None:
        return linux.foreign_wait_status(self._leader, self._pidfd) if self._leader else None

    def close(self) -> None:
        while self._fds:
            os.close(self._fds.pop())


class BackupFence:
    def __init__(self, state_dir: StateDir) -> None:
        self._state_dir = state_dir
        self._deadlines = Deadlines()
        self._numbers: dict[TaskKey, int] = {}
        self._kill_at_s: dict[TaskKey, float] = {}
        self._holds: dict[TaskKey, _Hold] = {}
        self._enforced: set[str] = set()
        self._alarm: linux.Alarm | None = None

    def open(self, on_expiry: Callable[[str], None]) -> None:
        self._on_expiry = on_expiry
        self._deadlines.leases.update(self._state_dir.leases())
        for entry in self._state_dir.entries().values():
            if entry and not entry.run.exit:
                self.started(entry.run.key, entry.run.number)
                self.hold(entry.run.key)
        self._alarm = linux.Alarm()
        asyncio.get_running_loop().add_reader(self._alarm.fd, self._enforce)
        self._rearm()

    def close(self) -> None:
        while self._holds:
            self._holds.popitem()[1].close()
        if self._alarm:
            asyncio.get_running_loop().remove_reader(self._alarm.fd)
            self._alarm.close()
            self._alarm = None

    def set_leases(self, leases: Mapping[str, Lease | None]) -> list[str]:
        now_s = linux.now_s()
        expired = [id_ for id_, lease in leases.items() if not self._deadlines.set_lease(id_, lease, now_s)]
        self._rearm()
        return expired

    def started(self, key: TaskKey, number: int) -> None:
        self._drop(key)
        self._numbers[key] = number
        self._deadlines.started(key)
        self._rearm()

    def stopping(self, key: TaskKey, timeout_s: float) -> None:
        if key in self._numbers:
            self._kill_at_s.setdefault(key, linux.now_s() + timeout_s)

    def hold(self, key: TaskKey) -> None:
        entry = self._state_dir.entry(key) if key in self._numbers and key not in self._holds else None
        if entry and not entry.run.exit and entry.boot_id == self._state_dir.boot_id:
            self._holds[key] = _Hold(self._state_dir, entry.tree)

    def awaits(self, run: Run) -> bool:
        """Its exit has not yet been passed on."""
        return self._numbers.get(run.key) == run.number

    def ended(self, run: Run) -> Run:
        """Returns it with the exit that no supervisor saw, where that is known here."""
        if self._numbers.get(run.key, 0) > run.number:
            return run
        if run.exit and run.exit.vanished and (hold := self._holds.get(run.key)):
            fenced = self._deadlines.expired(run.key.alloc_id, linux.now_s())
            run = replace(run, exit=replace(linux.exit_of(hold.wait_status()), fenced=fenced))
        self._drop(run.key)
        return run

    def enforced(self, alloc_id: str) -> None:
        """The supervisor has sent the kill signal."""
        self._enforced.add(alloc_id)

    def forget(self, alloc_id: str) -> None:
        for key in [key for key in self._numbers if key.alloc_id == alloc_id]:
            self._drop(key)
        self._deadlines.forget(alloc_id)
        self._enforced.discard(alloc_id)

    def handover(self) -> list[wire.Request]:
        """What a new supervisor may not have found in its folder."""
        now_s = linux.now_s()
        stops = [wire.Stop(key, max(0.0, at_s - now_s)) for key, at_s in self._kill_at_s.items()]
        return [wire.SetLeases(dict(self._deadlines.leases)), *stops]

    def _drop(self, key: TaskKey) -> None:
        self._numbers.pop(key, None)
        if hold := self._holds.pop(key, None):
            hold.close()
        self._kill_at_s.pop(key, None)
        self._deadlines.ended(key)

    def _is_guarded(self, key: TaskKey) -> bool:
        entry = self._state_dir.entry(key)
        return entry is not None and not entry.run.exit

    def _rearm(self) -> None:
        if self._alarm:
            due_s = self._deadlines.next_due_s()
            self._alarm.set(None if due_s is None else due_s + _LAG_S)

    def _enforce(self) -> None:
        due = self._deadlines.due(linux.now_s() - _LAG_S)
        for key, blow in due.blows:
            entry = self._state_dir.entry(key)
            if entry is None or entry.run.exit or entry.boot_id != self._state_dir.boot_id:
                continue
            if blow is Blow.KILL:
                entry.tree.kill()
            elif key.alloc_id not in self._enforced:
                entry.tree.signal(entry.launch.kill_signal)
        for alloc_id in due.expired:
            if alloc_id not in self._enforced:
                guarded = [key for key in self._numbers if key.alloc_id == alloc_id and self._is_guarded(key)]
                Tickets(self._state_dir.folder).revoke(alloc_id, guarded)
            self._on_expiry(alloc_id)
        self._rearm()
