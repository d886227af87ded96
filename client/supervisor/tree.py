"""Finding and killing every process of a task, however it forks or daemonizes.

A cgroup does that where one can be made. Elsewhere the task's first process adopts its own orphans,
so that all stay its descendants while it lives, and fall to the supervisor when it dies. If the
supervisor that started it has died too, a mark in their environment finds them.
"""

import contextlib
import os
import signal
import time
from collections.abc import Iterable

from client.supervisor import linux
from client.supervisor.linux import Process
from fsm.records.base import Record

MARK_VARIABLE = "MOORAGE_RUN"


class Tree(Record, frozen=True):
    mark: str
    leader: Process | None = None
    cgroup: str = ""
    # Those that limit it, beside `cgroup`: version 1 has one for each controller.
    limiting: tuple[str, ...] = ()
    # The first process in an isolated task's namespaces.
    holder: Process | None = None

    @property
    def cgroups(self) -> tuple[str, ...]:
        return (self.cgroup, *self.limiting) if self.cgroup else ()

    def members(self, more_roots: Iterable[Process] = (), *, by_mark: bool = False) -> list[Process]:
        """`by_mark` may block: another process's environment cannot be read while that waits for a disk."""
        roots = [root for root in (self.leader, *more_roots) if root and linux.is_alive(root)]
        if not self.cgroup:
            return _descendants(
                roots, self.mark if by_mark else "", self.leader.start_ticks if self.leader else 0
            )
        for folder, _, _ in os.walk(self.cgroup):
            stats = (linux.stat(int(pid)) for pid in linux.read(f"{folder}/cgroup.procs").split())
            roots += [found.process for found in stats if found and found.alive]
        return list(dict.fromkeys(roots))

    def signal(self, number: int) -> None:
        if self.leader:
            linux.send_signal(self.leader, number)

    def kill(self, more_roots: Iterable[Process] = (), *, by_mark: bool = False) -> bool:
        """SIGKILL all of it. True if nothing was left to kill; until then, call again."""
        members = self.members(more_roots, by_mark=by_mark)
        if members and self.cgroup:
            # Since Linux 5.14, and proof against a fork in progress.
            with contextlib.suppress(OSError):
                linux.write(f"{self.cgroup}/cgroup.kill", b"1")
        # The leader is frozen first and killed last: it gathers the orphans, but never sees them die.
        self.signal(signal.SIGSTOP)
        for member in reversed(members):
            linux.send_signal(member, signal.SIGKILL)
        return not members

    def kill_and_wait(self, timeout_s: float) -> bool:
        """False if something outlasts the timeout, as a process stuck in the kernel may."""
        give_up_s = linux.now_s() + timeout_s
        while not self.kill(by_mark=True):
            if linux.now_s() > give_up_s:
                return False
            time.sleep(0.005)
        self.remove()
        return True

    def remove(self) -> None:
        for cgroup in self.cgroups:
            for folder, _, _ in os.walk(cgroup, topdown=False):
                with contextlib.suppress(OSError):
                    os.rmdir(folder)


def _descendants(roots: list[Process], mark: str, since_ticks: int) -> list[Process]:
    entry = f"{MARK_VARIABLE}={mark}".encode()
    children: dict[int, list[Process]] = {}
    found = list(roots)
    for process, parent, _, _ in linux.living():
        children.setdefault(parent, []).append(process)
        may_be_marked = mark and process.start_ticks >= since_ticks
        if may_be_marked and entry in linux.read(f"/proc/{process.pid}/environ").split(b"\0"):
            found.append(process)
    for process in found:
        found += children.pop(process.pid, ())
    return list(dict.fromkeys(found))
