"""How the stored reasons spell ids, durations, times and endings."""

import itertools
from datetime import UTC, datetime

from fsm.records.alloc import Alloc
from fsm.records.base import HOUR, MINUTE, SECOND
from fsm.records.observation import Download, Ending, Observation, Phase, Tenure

# Openings that other code recognises. Stories store the first four, so those may never change.
MARKED_UNKNOWN = "Marked unknown"
MARKED_LOST = "Marked lost"
LEASE_EXPIRED = "Its lease expired"
DISK_LOST = "It starts without its data"
TOLD_TO_STOP = "Told to stop"
# Scripts written for Nomad know a failed `-check-index` by this.
CHECK_INDEX_FAILED = "Enforcing job modify index"

_ENDINGS = {
    Ending.STOPPED: "was stopped",
    Ending.STOPPED_LOCALLY: "was stopped by an operator on its node",
    Ending.FENCED: "was stopped by its fence, for want of contact with the servers",
    Ending.VANISHED: "went with its node's power or state",
}
# A story is kept long and by the thousand, and a task's last words can be of any length.
_MAX_CAUSE_CHARACTERS = 200


def short(identifier: str) -> str:
    return identifier[:8]


def some(names: list[str], most: int = 5) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more if names else "none"


def duration(ns: int) -> str:
    hours, rest = divmod(ns, HOUR)
    minutes, rest = divmod(rest, MINUTE)
    parts = ((hours, "h"), (minutes, "m"), (round(rest / SECOND, 3), "s"))
    return "".join(f"{amount:g}{unit}" for amount, unit in parts if amount) or "0s"


def moment(ns: int) -> str:
    return datetime.fromtimestamp(ns // SECOND, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")


def ending(observed: Observation) -> str:
    """Completes a sentence about an allocation that has ended."""
    own = "failed" if observed.phase is Phase.FAILED else "finished"
    return _ENDINGS.get(observed.ending or Ending.EXITED, own)


def grounds(tenure: Tenure) -> str:
    """Completes "it took the slot, since"."""
    return tenure.reason + (f", on the votes of {some(list(tenure.voters))}" if tenure.voters else "")


def failure(observed: Observation) -> str:
    """What happened to a failed task just before its node gave up on it."""
    for name, task in sorted(observed.tasks.items()):
        for before, event in itertools.pairwise(task.events):
            if event.fails_task:
                cause = before if event.type == "Not Restarting" else event
                return f'task "{name}": {cause.message[:_MAX_CAUSE_CHARACTERS]}'
    return ""


def size(size_bytes: int) -> str:
    unit, name = (2**20, "MiB") if size_bytes >= 2**20 else (2**10, "KiB")
    return f"{size_bytes / unit:.1f} {name}"


def download(progress: Download) -> str:
    if progress.problem and not progress.advancing:
        return f"download failing ({progress.problem[:_MAX_CAUSE_CHARACTERS]})"
    total = f" of {size(progress.total_bytes)}" if progress.total_bytes else ""
    return (
        f"{'downloading' if progress.advancing else 'download stalled'}, {size(progress.done_bytes)}{total}"
    )


def trouble(alloc: Alloc) -> str:
    """Completes a sentence about a copy that needs a person, or is ""."""
    seen = alloc.observed
    if seen.phase is Phase.FAILED:
        return "has failed"
    if seen.ending is Ending.STOPPED_LOCALLY:
        return "was stopped on its node"
    if not alloc.wanted:
        return ""
    if seen.download and seen.download.problem and not seen.download.advancing:
        return f"cannot download what it needs: {seen.download.problem}"
    if seen.services and (failing := alloc.failing_services):
        return f"fails the checks of {', '.join(failing)}"
    return "has crashed, and waits to restart" if waits_to_restart(alloc) else ""


def waits_to_restart(alloc: Alloc) -> bool:
    """One of its tasks does, even if a sidecar keeps the allocation running."""
    for task in alloc.observed.tasks.values():
        if task.restarts and task.state == "pending":
            was_asked_to = any(event.type == "Restart Signaled" for event in task.events[-3:])
            return not (was_asked_to or alloc.is_standby)
    return False
