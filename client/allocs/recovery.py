"""What a new agent makes of an allocation that it finds on disk. Pure."""

import signal
from enum import Enum, auto

from client.allocs.lifecycle import TaskView
from client.interfaces.supervisor import Exit, Lease, Run, TaskKey
from client.state.records import AllocRecord


class Recovery(Enum):
    RESUME = auto()
    # It starts nothing until the servers, or the offline rules, allow it.
    AWAIT_SERVERS = auto()
    EXPIRE = auto()
    VANISH = auto()


def unsettled_run(key: TaskKey, task: TaskView, found: Run | None, now_ns: int) -> Run | None:
    """The run that the last agent had yet to see the end of. `found` is the supervisor's latest."""
    if found and found.number > task.progress.settled:
        return found
    if task.state.state != "running":
        return None
    vanished = Exit(now_ns, code=-1, vanished=True)
    return Run(key, task.progress.settled + 1, 0, task.state.started_ns, exit=vanished)


def ended_with_machine(run: Run, *, rebooted: bool) -> bool:
    """Then its exit says nothing about the task."""
    if run.exit is None:
        return False
    # Signs of a shutdown that hold even if the supervisor was not told of it.
    terminated = bool(run.exit.signal) or run.exit.code == 128 + signal.SIGTERM
    return run.exit.vanished or run.exit.at_shutdown or (rebooted and terminated)


def recover(record: AllocRecord, lease: Lease | None, now_s: float, *, fenced: bool, cut: bool) -> Recovery:
    """`cut` says that the machine rebooted, or that a task ended as if it had."""
    if record.leased and lease is None:
        return Recovery.VANISH
    if cut:
        is_over = fenced or lease or (record.ending and not record.starts_again)
        return Recovery.VANISH if is_over else Recovery.AWAIT_SERVERS
    return Recovery.EXPIRE if lease and lease.deadline_s <= now_s else Recovery.RESUME
