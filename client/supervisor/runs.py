"""The supervisor's runs: found again, fenced, and each seen to its end.

A kill needs only what is in memory and in /proc. The disk follows, through `disk`.
"""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from client.interfaces.supervisor import Exit, Inventory, Launch, Lease, Run, TaskKey
from client.supervisor import cgroups, containers, linux
from client.supervisor.containers import Tickets
from client.supervisor.deadlines import Deadlines, Kill
from client.supervisor.linux import Process
from client.supervisor.logs import LogPump, open_pumps
from client.supervisor.loop import Loop, Workers
from client.supervisor.shutdown import Shutdown
from client.supervisor.state_dir import Entry, StateDir
from client.supervisor.tree import Tree
from client.supervisor.wire import Exited, Expired, Frame, Started

_FIRST_RECHECK_S = 0.002
_LAST_RECHECK_S = 0.2
_DISK_THREADS = 8
_SEARCH_THREADS = 4


class LiveRun:
    """A run whose end is not yet on record."""

    def __init__(self, entry: Entry, pumps: Sequence[LogPump] = (), *, starting: bool = False) -> None:
        self.entry, self.pumps = entry, pumps
        # Its deadlines hold already, but its end waits until its start is over.
        self.starting = starting
        # Commands run inside it, each with whom to tell its exit code.
        self.guests: dict[Process, Callable[[int], None]] = {}
        # Set where its leader is not our child.
        self.foreign = False
        self.pidfd: int | None = None
        # How and when its leader ended.
        self.exit: Exit | None = None
        self.ended_s = 0.0
        self.recheck_s = _FIRST_RECHECK_S
        self.finishing = False
        # How many of its pumps are at work.
        self.pumping = 0
        # How many agents have been told of it.
        self.announced = 0


class RunManager:
    def __init__(
        self,
        state_dir: StateDir,
        loop: Loop,
        cgroup_parent: str,
        shutdown: Shutdown,
        notify: Callable[[Frame], None],
    ) -> None:
        self._state_dir, self._loop, self._cgroup_parent = state_dir, loop, cgroup_parent
        self._shutdown, self._notify = shutdown, notify
        self._limiting_parents = cgroups.limiting_parents(cgroup_parent)
        # A search for a run's last processes must not queue behind a disk that hangs.
        self.disk, self._searches = Workers(_DISK_THREADS), Workers(_SEARCH_THREADS)
        self._deadlines = Deadlines()
        self._runs: dict[TaskKey, Run] = {}
        self.live: dict[TaskKey, LiveRun] = {}
        self._leases_changed = self._saving_leases = False
        # The allocations whose permits are yet to be removed, and when to look for their containers.
        self._revoking: set[str] = set()
        self._sweep_at_s = 0.0

    @property
    def has_current_lease(self) -> bool:
        return any(not self._deadlines.expired(id_, linux.now_s()) for id_ in self._deadlines.leases)

    def inventory(self) -> Inventory:
        return Inventory(tuple(self._runs.values()), self._deadlines.leases)

    def take_over(self, known_leases: Mapping[str, Lease]) -> None:
        """Go on from where the last supervisor stopped. Its last renewals may not have reached the disk."""
        leases = [*self._state_dir.leases().items(), *known_leases.items()]
        self._deadlines.leases.update(sorted(leases, key=lambda pair: pair[1].deadline_s))
        for mark, entry in self._state_dir.entries().items():
            if entry is None:
                _complain(f"the record of {mark} is damaged: killing what is left of it")
                self.kill_leftovers(mark)
                self._state_dir.remove(mark)
            elif entry.run.exit:
                self._runs[entry.run.key] = entry.run
            else:
                self._resume(
                    entry if entry.boot_id == self._state_dir.boot_id else replace(entry, tree=Tree(mark))
                )

    def may_start(self, launch: Launch) -> bool:
        return self._deadlines.may_start(launch.key.alloc_id, launch.fenced, linux.now_s())

    def known(self, launch: Launch) -> Run | None:
        run = self._runs.get(launch.key)
        return run if run and (run.number >= launch.number or not run.exit) else None

    def cgroup(self, mark: str) -> str:
        return f"{self._cgroup_parent}/moorage-{mark}" if self._cgroup_parent else ""

    def limiting_cgroups(self, mark: str) -> dict[str, str]:
        """By controller."""
        return {name: f"{parent}/moorage-{mark}" for name, parent in self._limiting_parents.items()}

    def kill_leftovers(self, mark: str) -> None:
        """For a run whose record is lost, lest it run beside its successor. It blocks."""
        limiting = tuple(self.limiting_cgroups(mark).values())
        for tree in (Tree(mark, None, self.cgroup(mark), limiting), Tree(mark)):
            tree.kill_and_wait(timeout_s=1)

    def watch(self, live: LiveRun) -> None:
        self.live[live.entry.run.key] = live
        self._deadlines.started(live.entry.run.key)

    def publish(self, live: LiveRun) -> None:
        """From here on agents know of it."""
        self._runs[live.entry.run.key] = live.entry.run
        self._announce(live)

    def withdraw(self, live: LiveRun) -> None:
        """Its start came to nothing."""
        key = live.entry.run.key
        del self.live[key]
        self._deadlines.ended(key)
        if self._runs.get(key) is live.entry.run:
            del self._runs[key]
            # For an agent that came meanwhile, and took it for running.
            if live.announced > 1:
                self._notify(Exited(replace(live.entry.run, exit=Exit(time.time_ns(), code=127))))

    def adopt(self, live: LiveRun, *, watched: bool) -> None:
        """Look after a process that is not our child. `watched` says that it cannot have ended unseen."""
        live.foreign, leader = True, live.entry.tree.leader
        if leader is None or not linux.is_alive(leader):
            live.exit = Exit(time.time_ns(), code=-1, vanished=not watched)
        elif (pidfd := linux.open_pidfd(leader)) is not None:
            live.pidfd = pidfd
            self._loop.watch(pidfd, partial(self._foreign_leader_ended, live))
        self.watch(live)
        self.publish(live)

    def announce_all(self) -> None:
        for key, live in self.live.items():
            if self._runs.get(key) is live.entry.run:
                self._announce(live)

    def carry_logs(self, live: LiveRun) -> None:
        for pump in live.pumps:
            self._await_output(live, pump)

    def set_leases(self, leases: Mapping[str, Lease | None]) -> tuple[str, ...]:
        now_s = linux.now_s()
        expired = tuple(
            id_ for id_, lease in leases.items() if not self._deadlines.set_lease(id_, lease, now_s)
        )
        if leases:
            self._loop.spawn(self._save_leases())
        return expired

    def stop(self, key: TaskKey, timeout_s: float) -> None:
        self._deadlines.stop(key, timeout_s, linux.now_s())

    def stop_all(self) -> None:
        for key in self.live:
            self.stop(key, 0)

    def signal(self, key: TaskKey, number: int) -> None:
        if live := self.live.get(key):
            live.entry.tree.signal(number)

    async def forget(self, alloc_id: str) -> None:
        if any(key.alloc_id == alloc_id for key in self.live):
            return
        keys = [key for key in self._runs if key.alloc_id == alloc_id]
        for key in keys:
            del self._runs[key]
        if alloc_id in self._deadlines.leases:
            self._deadlines.forget(alloc_id)
            self._loop.spawn(self._save_leases())
        for key in keys:
            await self.disk.run(self._state_dir.remove, self._state_dir.mark(key))

    def tick(self) -> float | None:
        """Do all that is due, and say when to call again at the latest."""
        self._reap_children()
        due = self._deadlines.due(linux.now_s())
        for key, kill in due.kills:
            live = self.live[key]
            if kill is Kill.SIGNAL:
                live.entry.tree.signal(live.entry.launch.kill_signal)
            else:
                live.entry.tree.kill(live.guests)
        for alloc_id in due.expired:
            self._loop.spawn(self._revoke(alloc_id))
            self._notify(Expired(alloc_id))
        times_s = [self._check(live) for live in list(self.live.values())]
        return min(filter(None, [*times_s, self._sweep(), self._deadlines.next_due_s()]), default=None)

    def _resume(self, entry: Entry) -> None:
        live = LiveRun(entry)
        try:
            live.pumps = open_pumps(self._state_dir, entry.launch, entry.tree.mark)
        except OSError as error:
            _complain(f"cannot carry on the logs of {entry.tree.mark}: {error}")
        self.adopt(live, watched=False)
        self.carry_logs(live)

    def _announce(self, live: LiveRun) -> None:
        entry = live.entry
        live.announced += 1
        self._notify(Started(entry.run.key, entry.run.number, entry.tree, entry.launch.kill_signal))

    def _await_output(self, live: LiveRun, pump: LogPump) -> None:
        async def carry() -> None:
            self._loop.unwatch(pump.fd)
            live.pumping += 1
            await self.disk.run(pump.pump)
            live.pumping -= 1
            self._await_output(live, pump)

        if not live.finishing:
            self._loop.watch(pump.fd, lambda: self._loop.spawn(carry()))

    async def _revoke(self, alloc_id: str) -> None:
        if not self._revoking:
            self._sweep_at_s = linux.now_s() + containers.SWEEP_EVERY_S
        self._revoking.add(alloc_id)
        await self.disk.run(Tickets(self._state_dir.folder).revoke, alloc_id, set(self.live))
        self._revoking.discard(alloc_id)

    def _sweep(self) -> float | None:
        if not self._revoking:
            return None
        if self._sweep_at_s <= linux.now_s():
            containers.kill_permit_holders(self._revoking, self.live)
            self._sweep_at_s = linux.now_s() + containers.SWEEP_EVERY_S
        return self._sweep_at_s

    def _reap_children(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
                pid, status = reaped
                for live in self.live.values():
                    if live.entry.run.pid == pid and not live.foreign and not live.exit:
                        self._leader_ended(live, status)
                    for guest in [guest for guest in live.guests if guest.pid == pid]:
                        live.guests.pop(guest)(linux.exit_of(status).code)

    def _foreign_leader_ended(self, live: LiveRun) -> None:
        assert live.entry.tree.leader
        self._leader_ended(live, linux.foreign_wait_status(live.entry.tree.leader, live.pidfd))
        if live.pidfd is not None:
            self._loop.unwatch(live.pidfd)
            os.close(live.pidfd)

    def _leader_ended(self, live: LiveRun, wait_status: int | None) -> None:
        live.ended_s = linux.now_s()
        fenced = self._deadlines.expired(live.entry.run.key.alloc_id, live.ended_s)
        exit = linux.exit_of(wait_status)
        out_of_memory = bool(exit.code) and cgroups.ran_out_of_memory(live.entry.tree.cgroups)
        stopped = self._deadlines.was_signalled(live.entry.run.key)
        live.exit = replace(exit, fenced=fenced, out_of_memory=out_of_memory, stopped=stopped)

    def _check(self, live: LiveRun) -> float | None:
        """Finish a run once its tree is gone. Returns when to look again, where nothing would wake us."""
        tree = live.entry.tree
        if not live.exit and live.foreign and live.pidfd is None and tree.leader:
            if linux.is_alive(tree.leader):
                return linux.now_s() + _LAST_RECHECK_S
            self._foreign_leader_ended(live)
        if not live.exit or live.finishing:
            return None
        if not tree.kill([*live.guests, *([] if tree.cgroup else self._orphans())]):
            live.recheck_s = min(live.recheck_s * 2, _LAST_RECHECK_S)
            return linux.now_s() + live.recheck_s
        if live.ended_s and (known_at_s := self._shutdown.known_at_s(live.ended_s)) > linux.now_s():
            return known_at_s
        if not live.starting:
            live.exit = replace(live.exit, at_shutdown=self._shutdown.explains(live.ended_s))
            self._loop.spawn(self._finish(live))
        return None

    def _orphans(self) -> list[Process]:
        """Children that we did not start. Outside cgroups, only a dead leader can have left them to us."""
        claimed: list[Process | None] = []
        for live in self.live.values():
            tree = live.entry.tree
            claimed += [*live.guests, *(tree.members() if tree.cgroup else [tree.leader])]
        us = os.getpid()
        return [
            found.process for found in linux.living() if found.parent == us and found.process not in claimed
        ]

    async def _finish(self, live: LiveRun) -> None:
        entry, key, live.finishing = live.entry, live.entry.run.key, True
        for pump in live.pumps:
            self._loop.unwatch(pump.fd)
        while not await self._searches.run(entry.tree.kill_and_wait, 1):
            pass
        self._deadlines.ended(key)
        self._reap_children()
        while live.guests:
            live.guests.popitem()[1](-1)
        await self._loop.until(lambda: not live.pumping)
        run = replace(entry.run, exit=live.exit)
        await self.disk.run(self._record_exit, live, run)
        self._runs[key] = run
        del self.live[key]
        self._notify(Exited(run))
        await self.disk.run(self._state_dir.sync, entry.tree.mark)

    def _record_exit(self, live: LiveRun, run: Run) -> None:
        for pump in live.pumps:
            pump.close()
        try:
            self._state_dir.save(replace(live.entry, run=run))
        except OSError as error:
            _complain(f"cannot record the exit of {live.entry.tree.mark}: {error}")

    async def _save_leases(self) -> None:
        def save(leases: dict[str, Lease]) -> None:
            try:
                self._state_dir.save_leases(leases)
            except OSError as error:
                # They hold all the same, and the agent tells a new supervisor of them.
                _complain(f"cannot record the leases: {error}")

        self._leases_changed = True
        while self._leases_changed and not self._saving_leases:
            self._leases_changed, self._saving_leases = False, True
            await self.disk.run(save, dict(self._deadlines.leases))
            self._saving_leases = False


def _complain(message: str) -> None:
    """It blocks, since the log is on the disk too."""
    with contextlib.suppress(OSError):
        os.write(sys.stderr.fileno(), f"{message}\n".encode(errors="replace"))
