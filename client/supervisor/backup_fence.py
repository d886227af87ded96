"""The agent's own copy of the deadlines, which it enforces if the supervisor is dead or frozen.

It has a thread of its own and kills from memory, since the agent's loop may be waiting for a disk.
"""

import asyncio
import contextlib
import os
import select
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from client.interfaces.supervisor import Lease, Run, TaskKey
from client.supervisor import containers, linux, wire
from client.supervisor.containers import Tickets
from client.supervisor.deadlines import Deadlines, Kill
from client.supervisor.state_dir import StateDir
from client.supervisor.tree import Tree

# The supervisor's head start, so that a task does not get its kill signal twice.
_LAG_S = 0.15
_KILL_WAIT_S = 10.0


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


@dataclass
class _Known:
    number: int
    # None until the supervisor has said which processes are the run's.
    tree: Tree | None = None
    kill_signal: int = 0
    hold: _Hold | None = None
    kill_at_s: float | None = None


class BackupFence:
    def __init__(self, state_dir: StateDir) -> None:
        self._state_dir = state_dir
        # Guards the deadlines, `_runs` and the alarm. It is never held while waiting for a disk.
        self._lock = threading.Lock()
        self._deadlines = Deadlines()
        self._runs: dict[TaskKey, _Known] = {}
        self._enforced: set[str] = set()
        # The allocations whose permits are yet to be removed.
        self._revoking: set[str] = set()
        self._alarm: linux.Alarm | None = None

    @property
    def leases(self) -> dict[str, Lease]:
        return dict(self._deadlines.leases)

    @property
    def running(self) -> list[TaskKey]:
        return list(self._runs)

    def open(self, on_expiry: Callable[[str], None]) -> None:
        self._loop, self._on_expiry = asyncio.get_running_loop(), on_expiry
        self._alarm = linux.Alarm()
        threading.Thread(
            target=self._keep_watch, args=(self._alarm,), name="backup-fence", daemon=True
        ).start()
        for entry in self._state_dir.entries().values():
            if entry and not entry.run.exit:
                self.starting(entry.run.key, entry.run.number)
                self.read_tree(entry.run.key)

    def close(self) -> None:
        for key in self.running:
            self._drop(key)
        with self._lock:
            if alarm := self._alarm:
                self._alarm = None
                alarm.set(0)

    def adopt_leases(self, leases: Mapping[str, Lease]) -> None:
        """Those of the last agent."""
        with self._lock:
            self._deadlines.leases = dict(leases)
            self._rearm()

    def set_leases(self, leases: Mapping[str, Lease | None]) -> list[str]:
        with self._lock:
            now_s = linux.now_s()
            expired = [
                id_ for id_, lease in leases.items() if not self._deadlines.set_lease(id_, lease, now_s)
            ]
            self._rearm()
        return expired

    def starting(self, key: TaskKey, number: int) -> None:
        self._drop(key)
        with self._lock:
            self._runs[key] = _Known(number)
            self._deadlines.started(key)
            self._rearm()

    def started(self, notice: wire.Started) -> None:
        known = self._runs.get(notice.key)
        if known is None or known.number < notice.number:
            self.starting(notice.key, notice.number)
        known = self._runs[notice.key]
        if known.number == notice.number and known.tree != notice.tree:
            known.kill_signal, known.tree = notice.kill_signal, notice.tree
            if known.hold:
                known.hold.close()
            known.hold = _Hold(self._state_dir, notice.tree)

    def read_tree(self, key: TaskKey) -> None:
        """For a supervisor that does not send `Started`, or is not there to."""
        if key in self._runs and (notice := self._from_disk(key)):
            self.started(notice)

    def stopping(self, key: TaskKey, timeout_s: float) -> None:
        if (known := self._runs.get(key)) and known.kill_at_s is None:
            known.kill_at_s = linux.now_s() + timeout_s

    def awaits(self, run: Run) -> bool:
        """Its exit has not yet been passed on."""
        return run.key in self._runs and self._runs[run.key].number == run.number

    def ended(self, run: Run) -> Run:
        """Returns it with the exit that no supervisor saw, where that is known here."""
        known = self._runs.get(run.key)
        if known is None or known.number > run.number:
            return run
        if run.exit and run.exit.vanished and known.hold:
            fenced = self._deadlines.expired(run.key.alloc_id, linux.now_s())
            run = replace(run, exit=replace(linux.exit_of(known.hold.wait_status()), fenced=fenced))
        self._drop(run.key)
        return run

    def enforced(self, alloc_id: str) -> None:
        """The supervisor has sent the kill signal."""
        self._enforced.add(alloc_id)

    def forget(self, alloc_id: str) -> None:
        for key in self.running:
            if key.alloc_id == alloc_id:
                self._drop(key)
        with self._lock:
            self._deadlines.forget(alloc_id)
        self._enforced.discard(alloc_id)

    def handover(self) -> list[wire.Request]:
        """What a new supervisor may not have found in its folder."""
        now_s = linux.now_s()
        stops = [
            wire.Stop(key, max(0.0, known.kill_at_s - now_s))
            for key, known in self._runs.items()
            if known.kill_at_s is not None
        ]
        return [wire.SetLeases({**self.leases}), *stops]

    def _drop(self, key: TaskKey) -> None:
        with self._lock:
            known = self._runs.pop(key, None)
            self._deadlines.ended(key)
        if known and known.hold:
            known.hold.close()

    def _from_disk(self, key: TaskKey) -> wire.Started | None:
        entry = self._state_dir.entry(key)
        if entry is None or entry.run.exit or entry.boot_id != self._state_dir.boot_id:
            return None
        return wire.Started(key, entry.run.number, entry.tree, entry.launch.kill_signal)

    def _rearm(self) -> None:
        if self._alarm:
            due_s = self._deadlines.next_due_s()
            self._alarm.set(None if due_s is None else due_s + _LAG_S)

    def _keep_watch(self, alarm: linux.Alarm) -> None:
        ringing = select.poll()
        ringing.register(alarm.fd, select.POLLIN)
        while True:
            ringing.poll(containers.SWEEP_EVERY_S * 1000 if self._revoking else None)
            with self._lock:
                if self._alarm is not alarm:
                    alarm.close()
                    return
                self._enforce()
                self._rearm()

    def _enforce(self) -> None:
        due = self._deadlines.due(linux.now_s() - _LAG_S)
        for key, kill in due.kills:
            known = self._runs[key]
            if kill is Kill.FORCE:
                if known.tree:
                    known.tree.kill()
                _in_background(self._kill_the_rest, key, known.tree)
            elif known.tree and key.alloc_id not in self._enforced:
                known.tree.signal(known.kill_signal)
        guarded = {key for key, known in self._runs.items() if known.tree}
        if self._revoking:
            containers.kill_permit_holders(self._revoking.copy(), guarded)
        for alloc_id in due.expired:
            if alloc_id not in self._enforced:
                self._revoking.add(alloc_id)
                _in_background(self._revoke, alloc_id, guarded)
            self._loop.call_soon_threadsafe(self._on_expiry, alloc_id)

    def _kill_the_rest(self, key: TaskKey, tree: Tree | None) -> None:
        if tree is None and (notice := self._from_disk(key)):
            tree = notice.tree
        if tree:
            tree.kill_and_wait(_KILL_WAIT_S)

    def _revoke(self, alloc_id: str, guarded: set[TaskKey]) -> None:
        Tickets(self._state_dir.folder).revoke(alloc_id, guarded)
        self._revoking.discard(alloc_id)


def _in_background(work: Callable[..., None], *arguments: object) -> None:
    # A machine with no room for another thread must not end the one that keeps the deadlines.
    with contextlib.suppress(RuntimeError):
        threading.Thread(target=work, args=arguments, daemon=True).start()
