"""The supervisor's work: starting runs, finding them again, and seeing each to its end."""

import contextlib
import os
import selectors
import sys
import time
from collections.abc import Callable, Mapping, Sequence

from msgspec.structs import replace

from client.interfaces.supervisor import Exit, Inventory, Launch, Lease, Run, TaskKey
from client.supervisor import linux
from client.supervisor.containers import Tickets
from client.supervisor.deadlines import Blow, Deadlines
from client.supervisor.linux import Process
from client.supervisor.logs import LogFiles, LogPump
from client.supervisor.spawn import Child, SpawnError
from client.supervisor.state_dir import FORMAT, Entry, StateDir
from client.supervisor.tree import Tree, join_cgroup
from client.supervisor.wire import Exited, Expired, Frame

_FIRST_RECHECK_S = 0.002
_LAST_RECHECK_S = 0.2


class _Live:
    """A run whose tree is not yet known to be gone."""

    def __init__(self, entry: Entry) -> None:
        self.entry = entry
        self.pumps: list[LogPump] = []
        # Commands run inside it, each with whom to tell its exit code.
        self.guests: dict[Process, Callable[[int], None]] = {}
        # Set where its leader is not our child.
        self.foreign = False
        self.pidfd: int | None = None
        # How its leader ended.
        self.exit: Exit | None = None
        self.recheck_s = _FIRST_RECHECK_S


class RunManager:
    def __init__(
        self,
        state_dir: StateDir,
        selector: selectors.BaseSelector,
        cgroup_parent: str,
        notify: Callable[[Frame], None],
    ) -> None:
        self._state_dir = state_dir
        self._selector = selector
        self._cgroup_parent = cgroup_parent
        self._notify = notify
        self._deadlines = Deadlines()
        self._tickets = Tickets(state_dir.folder)
        self._runs: dict[TaskKey, Run] = {}
        self._live: dict[TaskKey, _Live] = {}

    @property
    def idle(self) -> bool:
        now_s, leases = linux.now_s(), self._deadlines.leases
        # Under a lease, a container may yet start that nobody has told us of.
        return not self._live and not any(
            self._tickets.any_for(id_) for id_ in leases if not self._deadlines.expired(id_, now_s)
        )

    def inventory(self) -> Inventory:
        return Inventory(tuple(self._runs.values()), self._deadlines.leases)

    def take_over(self) -> None:
        """Go on from where the last supervisor stopped."""
        self._deadlines.leases.update(self._state_dir.leases())
        for mark, entry in self._state_dir.entries().items():
            if entry is None:
                print(f"the record of {mark} is damaged: killing what is left of it", file=sys.stderr)
                self._kill_leftovers(mark)
                self._state_dir.remove(mark)
            elif entry.run.exit:
                self._runs[entry.run.key] = entry.run
            elif entry.boot_id != self._state_dir.boot_id:
                self._adopt(replace(entry, tree=Tree(mark)))
            else:
                self._adopt(entry)
        self.tick()

    def may_start(self, launch: Launch) -> bool:
        return self._deadlines.may_start(launch.key.alloc_id, launch.fenced, linux.now_s())

    def known(self, launch: Launch) -> Run | None:
        run = self._runs.get(launch.key)
        return run if run and (run.number >= launch.number or not run.exit) else None

    def start(self, launch: Launch) -> Run:
        """Raises SpawnError or OSError."""
        mark = self._state_dir.mark(launch.key)
        if launch.guard_pid:
            found = linux.stat(launch.guard_pid)
            # One that has gone already gets its exit at the next tick.
            entry = self._entry(launch, Tree(mark, found.process if found else Process(launch.guard_pid, 0)))
            self._state_dir.save(entry)
            self._adopt(entry, watched=True)
            return entry.run
        if self._cgroup_parent and os.path.isdir(self._cgroup(mark)):
            self._kill_leftovers(mark)
        pumps = self._open_pumps(launch, mark)
        try:
            entry = self._spawn(launch, mark, pumps)
        except (SpawnError, OSError):
            for pump in pumps:
                pump.close()
            raise
        self._watch(_Live(entry), pumps)
        return entry.run

    def exec(
        self, key: TaskKey, argv: Sequence[str], stdio: Sequence[int], tty: bool, ended: Callable[[int], None]
    ) -> Process:
        live = self._live.get(key)
        if live is None or live.exit or live.entry.launch.guard_pid:
            raise SpawnError(f'the task "{key.task}" is not running')
        launch, tree = live.entry.launch, live.entry.tree
        child = Child(replace(launch, argv=tuple(argv)), tree.mark, stdio, tty=tty)
        if tree.cgroup and not join_cgroup(tree.cgroup, child.process.pid):
            child.abandon()
            raise SpawnError(f"cannot join the task's cgroup {tree.cgroup}")
        child.release(adopt_orphans=not tree.cgroup)
        live.guests[child.process] = ended
        return child.process

    def set_leases(self, leases: Mapping[str, Lease | None]) -> tuple[str, ...]:
        now_s = linux.now_s()
        expired = tuple(
            id_ for id_, lease in leases.items() if not self._deadlines.set_lease(id_, lease, now_s)
        )
        self._save_leases()
        return expired

    def stop(self, key: TaskKey, timeout_s: float) -> None:
        self._deadlines.stop(key, timeout_s, linux.now_s())

    def stop_all(self) -> None:
        for key in self._live:
            self.stop(key, 0)

    def signal(self, key: TaskKey, number: int) -> None:
        if live := self._live.get(key):
            live.entry.tree.signal(number)

    def forget(self, alloc_id: str) -> None:
        keys = [key for key in self._runs if key.alloc_id == alloc_id]
        if any(key in self._live for key in keys):
            return
        for key in keys:
            del self._runs[key]
            self._state_dir.remove(self._state_dir.mark(key))
        if alloc_id in self._deadlines.leases:
            self._deadlines.forget(alloc_id)
            self._save_leases()

    def tick(self) -> float | None:
        """Do all that is due, and say when to call again at the latest."""
        self._reap_children()
        due = self._deadlines.due(linux.now_s())
        for key, blow in due.blows:
            live = self._live[key]
            if blow is Blow.SIGNAL:
                live.entry.tree.signal(live.entry.launch.kill_signal)
            else:
                live.entry.tree.kill(live.guests)
        for alloc_id in due.expired:
            self._tickets.revoke(alloc_id, self._live)
            self._notify(Expired(alloc_id))
        times_s = [self._check(live) for live in list(self._live.values())]
        return min(filter(None, [*times_s, self._deadlines.next_due_s()]), default=None)

    def _cgroup(self, mark: str) -> str:
        return f"{self._cgroup_parent}/moorage-{mark}" if self._cgroup_parent else ""

    def _entry(self, launch: Launch, tree: Tree) -> Entry:
        run = Run(
            launch.key, launch.number, tree.leader.pid if tree.leader else 0, time.time_ns(), launch.handle
        )
        return Entry(FORMAT, self._state_dir.boot_id, launch, replace(run, address=launch.address), tree)

    def _spawn(self, launch: Launch, mark: str, pumps: list[LogPump]) -> Entry:
        with contextlib.ExitStack() as cleanup:
            null = os.open(os.devnull, os.O_RDWR)
            cleanup.callback(os.close, null)
            stdio = [null, null, null]
            for index, pump in enumerate(pumps, 1):
                stdio[index] = pump.open_for_task()
                cleanup.callback(os.close, stdio[index])
            child = Child(launch, mark, stdio)
        cgroup = self._cgroup(mark)
        tree = Tree(mark, child.process, cgroup if cgroup and join_cgroup(cgroup, child.process.pid) else "")
        entry = self._entry(launch, tree)
        try:
            try:
                self._state_dir.save(entry)
            except OSError:
                child.abandon()
                raise
            child.release(adopt_orphans=not tree.cgroup)
        except (SpawnError, OSError):
            os.waitpid(child.process.pid, 0)
            Tree(mark, cgroup=cgroup).remove()
            self._state_dir.remove(mark)
            raise
        return entry

    def _open_pumps(self, launch: Launch, mark: str) -> list[LogPump]:
        pumps: list[LogPump] = []
        if launch.logs and not launch.guard_pid:
            with contextlib.ExitStack() as undo:
                for stream in ("stdout", "stderr"):
                    files = LogFiles(launch.logs, f"{launch.key.task}.{stream}")
                    pumps.append(LogPump(self._state_dir.fifo(mark, stream), files))
                    undo.callback(pumps[-1].close)
                undo.pop_all()
        return pumps

    def _adopt(self, entry: Entry, *, watched: bool = False) -> None:
        live, leader = _Live(entry), entry.tree.leader
        live.foreign = True
        if leader is None or not linux.is_alive(leader):
            live.exit = Exit(time.time_ns(), code=-1, vanished=not watched)
        elif (pidfd := linux.open_pidfd(leader)) is not None:
            live.pidfd = pidfd
            self._selector.register(pidfd, selectors.EVENT_READ, lambda: self._foreign_leader_ended(live))
        try:
            pumps = self._open_pumps(entry.launch, entry.tree.mark)
        except OSError as error:
            print(f"cannot carry on the logs of {entry.tree.mark}: {error}", file=sys.stderr)
            pumps = []
        self._watch(live, pumps)

    def _watch(self, live: _Live, pumps: list[LogPump]) -> None:
        key = live.entry.run.key
        live.pumps = pumps
        for pump in pumps:
            self._selector.register(pump.fd, selectors.EVENT_READ, pump.pump)
        self._runs[key], self._live[key] = live.entry.run, live
        self._deadlines.started(key)

    def _reap_children(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
                pid, status = reaped
                for live in self._live.values():
                    if live.entry.run.pid == pid and not live.foreign and not live.exit:
                        self._leader_ended(live, status)
                    for guest in [guest for guest in live.guests if guest.pid == pid]:
                        live.guests.pop(guest)(linux.exit_of(status).code)

    def _foreign_leader_ended(self, live: _Live) -> None:
        assert live.entry.tree.leader
        self._leader_ended(live, linux.foreign_wait_status(live.entry.tree.leader, live.pidfd))
        if live.pidfd is not None:
            self._selector.unregister(live.pidfd)
            os.close(live.pidfd)

    def _leader_ended(self, live: _Live, wait_status: int | None) -> None:
        fenced = self._deadlines.expired(live.entry.run.key.alloc_id, linux.now_s())
        live.exit = replace(linux.exit_of(wait_status), fenced=fenced)

    def _check(self, live: _Live) -> float | None:
        """Finish a run once its tree is gone. Returns when to look again, where nothing would wake us."""
        tree = live.entry.tree
        if not live.exit and live.foreign and live.pidfd is None and tree.leader:
            if linux.is_alive(tree.leader):
                return linux.now_s() + _LAST_RECHECK_S
            self._foreign_leader_ended(live)
        if not live.exit:
            return None
        if tree.kill([*live.guests, *([] if tree.cgroup else self._orphans())]):
            self._finish(live)
            return None
        live.recheck_s = min(live.recheck_s * 2, _LAST_RECHECK_S)
        return linux.now_s() + live.recheck_s

    def _orphans(self) -> list[Process]:
        """Children that we did not start. Outside cgroups, only a dead leader can have left them to us."""
        claimed: list[Process | None] = []
        for live in self._live.values():
            tree = live.entry.tree
            claimed += [*live.guests, *(tree.members() if tree.cgroup else [tree.leader])]
        us = os.getpid()
        return [
            found.process for found in linux.living() if found.parent == us and found.process not in claimed
        ]

    def _finish(self, live: _Live) -> None:
        self._reap_children()
        entry, key = live.entry, live.entry.run.key
        for pump in live.pumps:
            self._selector.unregister(pump.fd)
            pump.close()
        for ended in live.guests.values():
            ended(-1)
        entry.tree.remove()
        run = self._runs[key] = replace(entry.run, exit=live.exit)
        del self._live[key]
        self._deadlines.ended(key)
        try:
            self._state_dir.save(replace(entry, launch=replace(entry.launch, env={}), run=run))
        except OSError as error:
            print(f"cannot record the exit of {entry.tree.mark}: {error}", file=sys.stderr)
        self._notify(Exited(run))

    def _kill_leftovers(self, mark: str) -> None:
        """For a run whose record is lost, lest it run beside its successor."""
        for tree in (Tree(mark, cgroup=self._cgroup(mark)), Tree(mark)):
            tree.kill_and_wait(timeout_s=1)

    def _save_leases(self) -> None:
        try:
            self._state_dir.save_leases(self._deadlines.leases)
        except OSError as error:
            # They hold all the same, and the agent tells a new supervisor of them.
            print(f"cannot record the leases: {error}", file=sys.stderr)
