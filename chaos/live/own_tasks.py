"""Finds the processes of a user's own job, which run unchanged and so leave no notes."""

import contextlib
import signal
import time
from collections.abc import Collection, Sequence

import psutil

from chaos.history import Asked, End, History, ProcessStarted
from chaos.live.member import Member
from client.supervisor.ledger import Ledger
from client.supervisor.records import Run

# A new process has its parent's environment until it has become the task.
_YOUTH_S = 3.0
_EXIT_RECORD_S = 0.2
_KILL_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGKILL)

NewProcess = tuple[int, str, dict[str, str]]


class OwnTasks:
    def __init__(self, history: History, nodes: Sequence[Member], job_ids: Collection[str]) -> None:
        self._history, self._nodes, self._job_ids = history, {node.name: node for node in nodes}, job_ids
        self._first_seen_s = dict.fromkeys(psutil.pids(), 0.0)
        self._leaders: dict[tuple[str, str], int] = {}

    def new_processes(self) -> list[NewProcess]:
        """The first process of each task that has started, with its node and environment."""
        now_s, found = time.monotonic(), []
        self._first_seen_s = {pid: self._first_seen_s.get(pid, now_s) for pid in psutil.pids()}
        for pid in [pid for pid, seen_s in self._first_seen_s.items() if now_s - seen_s < _YOUTH_S]:
            with contextlib.suppress(psutil.Error):
                environ = psutil.Process(pid).environ()
                if environ.get("NOMAD_JOB_ID") in self._job_ids and (node := self._node_of(environ)):
                    key = (environ["NOMAD_ALLOC_ID"], environ["NOMAD_TASK_NAME"])
                    if key not in self._leaders:
                        self._leaders[key] = pid
                        found.append((pid, node, environ))
                    elif not _is_alive(self._leaders[key]):
                        continue  # A restart: it is taken up once the end before it is on record.
                    self._first_seen_s[pid] = 0.0
        return found

    def claims(self, pid: int) -> bool:
        return pid in self._leaders.values()

    def ending(self, pid: int, started: ProcessStarted) -> tuple[End, int]:
        """Only a parent learns an exit code, so here the supervisor's record is believed."""
        del self._leaders[started.alloc, started.task]
        run = self._recorded_run(started)
        exit_ = run.exit if run else None
        code = exit_.code if exit_ else 128 + signal.SIGKILL
        told = (
            exit_ is None or exit_.fenced or exit_.signal in _KILL_SIGNALS or self._was_told_to_stop(started)
        )
        return End.STOPPED if told else End.EXITED, code

    def _node_of(self, environ: dict[str, str]) -> str:
        alloc_id = environ.get("NOMAD_ALLOC_ID") or "?"
        return next(
            (name for name, n in self._nodes.items() if (n.data_dir / "alloc" / alloc_id).exists()), ""
        )

    def _recorded_run(self, started: ProcessStarted) -> Run | None:
        ledger = Ledger(str(self._nodes[started.node].data_dir / "supervisor"))
        give_up_s = time.monotonic() + _EXIT_RECORD_S
        while True:
            runs = [entry.run for entry in ledger.entries().values() if entry]
            runs = [run for run in runs if (run.key.alloc_id, run.key.task) == (started.alloc, started.task)]
            if not runs or runs[0].exit or time.monotonic() > give_up_s:
                return runs[0] if runs else None
            time.sleep(0.005)

    def _was_told_to_stop(self, started: ProcessStarted) -> bool:
        row = self._history.view.allocs.get(started.alloc)
        requests = [e.request for e in self._history.events if isinstance(e, Asked) and e.t > started.t]
        return (row is None or row.desired != "run") or any(
            request.alloc == started.alloc or (request.verb, request.node) == ("local-drain", started.node)
            for request in requests
        )


def _is_alive(pid: int) -> bool:
    with contextlib.suppress(psutil.Error):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False
