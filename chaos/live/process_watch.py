"""Records the task processes that really start and end on a live cluster's nodes."""

import itertools
import os
import select
import signal
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from chaos.history.events import DiskOpened, End, History, ProcessEnded, ProcessSignalled, ProcessStarted
from chaos.live import task
from chaos.live.disk_notes import DiskNotes
from chaos.live.member import Member
from chaos.live.own_tasks import OwnTasks
from chaos.live.waiting import LiveError
from client.supervisor import linux


@dataclass
class _Watched:
    started: ProcessStarted
    # None for one that had gone before it was noticed.
    pidfd: int | None
    ending: ProcessEnded | None = None
    struck: bool = False


def _holds(started: ProcessStarted) -> list[object]:
    return [started.name, *((started.node, port) for port in started.ports)]


def task_command(folder: Path) -> list[str]:
    return [sys.executable, "-I", "-S", task.__file__, str(folder)]


class ProcessWatch:
    """The kernel says when a process ends. The workload's tasks note why; users' own cannot.

    A history's pids are numbers of its own, since the kernel's come round again.
    """

    def __init__(self, history: History, folder: Path, nodes: Sequence[Member], *, unnoted: bool) -> None:
        """`unnoted` says that the tasks of users' own jobs leave no notes."""
        self._history, self._folder, self._nodes = history, folder, nodes
        own_jobs = history.began.own_jobs
        self._own = OwnTasks(history, nodes, own_jobs) if own_jobs and unnoted else None
        self._disks = DiskNotes(history)
        self._jobs_started: set[str] = set()
        self._numbers = itertools.count(1)
        self._watched: dict[int, _Watched] = {}
        # By the name of a copy, and by each port of a node: when its last process was seen to end.
        self._freed_t: dict[object, float] = {}
        self._unread = b""
        (folder / task.NOTES_FILE).write_bytes(b"")
        self._notes = os.open(folder / task.NOTES_FILE, os.O_RDONLY)

    @property
    def task_command(self) -> list[str]:
        return task_command(self._folder)

    def check_own_jobs_start(self, obstacles: Mapping[str, str]) -> None:
        """Else the run would wait out the job's progress deadline, and prove nothing of it."""
        for job in self._history.began.own_jobs:
            if job in obstacles and job not in self._jobs_started:
                raise LiveError(f"job {job} cannot start: {obstacles[job]}")

    def calm(self) -> None:
        (self._folder / task.CALM_FILE).touch()

    def close(self) -> None:
        for descriptor in (self._notes, *(watched.pidfd for watched in self._watched.values())):
            if descriptor is not None:
                os.close(descriptor)

    def look(self) -> None:
        """Ends come first, so that a successor never seems to overlap one that had gone."""
        self._unread += b"".join(iter(lambda: os.read(self._notes, 1 << 20), b""))
        *lines, self._unread = self._unread.split(b"\n")
        own = self._own.new_processes() if self._own else []
        starts = [line for line in lines if not self._take_note(line)]
        self._record_ends()
        for line in starts:
            self._take_start(line)
        for pid, node, environ in own:
            self._start(pid, self._history.now(), node, environ)
        self._disks.record()

    def kill(self, number: int) -> None:
        self.look()
        for watched in self._watched.values():
            if watched.started.pid == number and watched.pidfd is not None:
                watched.struck = True
                linux.pidfd_send_signal(watched.pidfd, signal.SIGKILL)

    def blame_power(self, node: str) -> None:
        """Whatever ends there without a note of its own was ended by the power cut."""
        self.look()
        for watched in self._watched.values():
            watched.struck |= watched.started.node == node

    def _parse(self, line: bytes) -> tuple[int, float, str, list[str]]:
        pid, monotonic_s, what, *rest = os.fsdecode(line).split("\0")
        return int(pid), round(self._history.now() - (time.monotonic() - float(monotonic_s)), 6), what, rest

    def _take_note(self, line: bytes) -> bool:
        """False if it is about a process that is not yet on record."""
        pid, t, what, rest = self._parse(line)
        if what == "started" or (watched := self._watched.get(pid)) is None:
            return False
        t, number = max(t, watched.started.t), watched.started.pid
        if what == "found":
            self._disks.add(DiskOpened(t, watched.started.alloc, tuple(rest)))
        elif what == "signalled":
            self._history.add(ProcessSignalled(t, number))
        else:
            watched.ending = ProcessEnded(t, number, End(what), int(rest[0]))
        return True

    def _take_start(self, line: bytes) -> None:
        pid, t, what, rest = self._parse(line)
        if what != "started":
            self._take_note(line)
            return
        environ = dict(pair.split("=", 1) for pair in rest)
        folder = Path(environ["NOMAD_ALLOC_DIR"]).resolve()
        node = next(node.name for node in self._nodes if folder.is_relative_to(node.folder.resolve()))
        self._start(pid, t, node, environ)

    def _start(self, pid: int, t: float, node: str, environ: Mapping[str, str]) -> None:
        pidfd = linux.pidfd_open(pid)
        started = ProcessStarted.from_env(t, next(self._numbers), node, environ)
        # A killed process is noticed a little late, which must not make its successor seem to overlap it.
        started = replace(started, t=max(t, *(self._freed_t.get(key, 0.0) for key in _holds(started))))
        self._watched[pid] = _Watched(started, pidfd)
        self._history.add(started)
        self._jobs_started.add(environ["NOMAD_JOB_ID"])

    def _record_ends(self) -> None:
        poll = select.poll()
        for watched in self._watched.values():
            if watched.pidfd is not None:
                poll.register(watched.pidfd, select.POLLIN)
        gone = {pidfd for pidfd, _ in poll.poll(0)}
        # One may have left its last note, and gone, since the notes were read.
        if gone and os.fstat(self._notes).st_size > os.lseek(self._notes, 0, os.SEEK_CUR):
            self._unread += os.read(self._notes, 1 << 20)
            *lines, rest = self._unread.split(b"\n")
            self._unread = b"".join(line + b"\n" for line in lines if not self._take_note(line)) + rest
        for pid, watched in list(self._watched.items()):
            if watched.pidfd is None or watched.pidfd in gone:
                self._end(pid, watched)

    def _end(self, pid: int, watched: _Watched) -> None:
        del self._watched[pid]
        if watched.pidfd is not None:
            os.close(watched.pidfd)
        now, number, killed = self._history.now(), watched.started.pid, 128 + signal.SIGKILL
        if watched.ending:
            ending = watched.ending
        elif watched.struck:
            ending = ProcessEnded(now, number, End.FAULT, killed)
        elif self._own and self._own.claims(pid):
            ending = ProcessEnded(now, number, *self._own.ending(pid, watched.started))
        else:
            ending = ProcessEnded(now, number, End.STOPPED, killed)
        for key in _holds(watched.started):
            self._freed_t[key] = max(self._freed_t.get(key, 0.0), ending.t)
        self._history.add(ending)
