"""How the stored reasons spell ids, durations, times and endings."""

from datetime import UTC, datetime

from fsm.records.base import HOUR, MINUTE, SECOND
from fsm.records.job import JobType
from fsm.records.observation import Ending, Observation, Phase

# Openings that other code recognises. Stories store the first four, so those may never change.
MARKED_UNKNOWN = "Marked unknown"
MARKED_LOST = "Marked lost"
LEASE_EXPIRED = "Its lease expired"
TOLD_TO_STOP = "Told to stop"
# Scripts written for Nomad know a failed `-check-index` by this.
CHECK_INDEX_FAILED = "Enforcing job modify index"

_ENDINGS = {
    Ending.STOPPED: "was stopped",
    Ending.STOPPED_LOCALLY: "was stopped by an operator on its node",
    Ending.FENCED: "was stopped by its fence, for want of contact with the servers",
    Ending.VANISHED: "went with its node's power or state",
}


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


def type_change(old: JobType, new: JobType) -> str:
    """Why a registration is refused, and so also its plan."""
    return f'cannot update job from type "{old}" to "{new}"'


def ending(observed: Observation) -> str:
    """Completes a sentence about an allocation that has ended."""
    own = "failed" if observed.phase is Phase.FAILED else "finished"
    return _ENDINGS.get(observed.ending or Ending.EXITED, own)
