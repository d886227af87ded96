"""The processes of a user's own job. They leave no notes, so the supervisors' records name them."""

import contextlib
import os
import signal
import time
from collections.abc import Collection, Iterator, Sequence

import psutil

from chaos.history.events import Asked, End, History, ProcessStarted
from chaos.history.marks import RELEASE
from chaos.live.member import Member
from client.interfaces.supervisor import Exit, TaskKey
from client.supervisor.state_dir import Entry, StateDir

# A folder changed this lately may change again without its time showing it.
_FRESH_S = 0.1
_EXIT_RECORD_S = 0.2
_SUPERVISOR = "client.supervisor"
_KILL_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGKILL)


def environ_once_started(pid: int) -> dict[str, str] | None:
    """None while the process is still the supervisor's fork, or is in the middle of `exec`."""
    try:
        process = psutil.Process(pid)
        command = process.cmdline()
        return process.environ() if command and _SUPERVISOR not in command else None
    except psutil.Error:
        return {}


class OwnTasks:
    def __init__(self, history: History, nodes: Sequence[Member], job_ids: Collection[str]) -> None:
        self._history, self._job_ids = history, job_ids
        self._state_dirs = {node.name: StateDir(str(node.data_dir / "supervisor")) for node in nodes}
        self._read_at_s = dict.fromkeys(self._state_dirs, 0.0)
        # By node and task, the number of the latest start that has been passed on.
        self._latest: dict[tuple[str, TaskKey], int] = {}
        self._numbers: dict[int, int] = {}

    def new_processes(self) -> list[tuple[int, str, dict[str, str]]]:
        """The first process of each task that has started, with its node and environment."""
        found = []
        for node, entry in self._changed_entries():
            run = entry.run
            if self._latest.get((node, run.key), 0) < run.number and (environ := self._environ(entry)):
                self._latest[node, run.key] = run.number
                if environ["NOMAD_JOB_ID"] in self._job_ids:
                    self._numbers[run.pid] = run.number
                    found.append((run.pid, node, environ))
        return found

    def claims(self, pid: int) -> bool:
        return pid in self._numbers

    def ending(self, pid: int, started: ProcessStarted) -> tuple[End, int]:
        exit_ = self._recorded_exit(started, self._numbers.pop(pid))
        if exit_ is None:
            return End.STOPPED, 128 + signal.SIGKILL
        told = exit_.fenced or exit_.signal in _KILL_SIGNALS or self._was_told_to_stop(started)
        return End.STOPPED if told else End.EXITED, exit_.code

    def _changed_entries(self) -> Iterator[tuple[str, Entry]]:
        for node, state_dir in self._state_dirs.items():
            with contextlib.suppress(FileNotFoundError):
                if os.stat(state_dir.folder).st_mtime > self._read_at_s[node] - _FRESH_S:
                    self._read_at_s[node] = time.time()
                    yield from ((node, entry) for entry in state_dir.entries().values() if entry)

    def _environ(self, entry: Entry) -> dict[str, str]:
        """Empty for one that must be looked at again. A run is on record before its program runs."""
        key, view = entry.run.key, self._history.view
        environ = environ_once_started(entry.run.pid)
        if environ and environ.get("NOMAD_ALLOC_ID") == key.alloc_id:
            return environ
        if environ is not None and (row := view.allocs.get(key.alloc_id)):
            # It has gone, or has written over its environment.
            names = {"JOB_ID": row.job, "ALLOC_ID": row.id, "ALLOC_NAME": row.name, "TASK_NAME": key.task}
            return {f"NOMAD_{name}": value for name, value in names.items()} | {
                RELEASE: view.spec(row).release
            }
        self._read_at_s = dict.fromkeys(self._state_dirs, 0.0)
        return {}

    def _recorded_exit(self, started: ProcessStarted, number: int) -> Exit | None:
        give_up_s = time.monotonic() + _EXIT_RECORD_S
        while time.monotonic() < give_up_s:
            entry = self._state_dirs[started.node].entry(TaskKey(started.alloc, started.task))
            if entry is None or entry.run.number != number:
                break
            if entry.run.exit:
                return entry.run.exit
            time.sleep(0.005)
        return None

    def _was_told_to_stop(self, started: ProcessStarted) -> bool:
        row = self._history.view.allocs.get(started.alloc)
        requests = [e.request for e in self._history.events if isinstance(e, Asked) and e.t > started.t]
        return (row is not None and row.desired != "run") or any(
            request.alloc == started.alloc or (request.verb, request.node) == ("local-drain", started.node)
            for request in requests
        )
