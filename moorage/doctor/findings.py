"""What one check has found."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import NamedTuple

_NAMED = 5
_EXPIRY_NOTICE = timedelta(days=90)


class Level(StrEnum):
    OK = "ok"
    WARN = "warn"
    FAIL = "fail"


class Finding(NamedTuple):
    level: Level
    subject: str
    text: str
    remedy: str = ""


def some(names: Sequence[str]) -> str:
    return ", ".join(names[:_NAMED]) + f" and {len(names) - _NAMED} more" * (len(names) > _NAMED)


def of_certificate(which: str, ends: datetime) -> Finding:
    left = ends - datetime.now(UTC)
    if left > _EXPIRY_NOTICE:
        return Finding(Level.OK, "certificates", f"{which} lasts until {ends.date()}")
    level, tense = (Level.WARN, "expires") if left > timedelta(0) else (Level.FAIL, "expired")
    remedy = "Renew it as docs/security.md describes, and send the agent SIGHUP."
    return Finding(level, "certificates", f"{which} {tense} on {ends.date()}", remedy)
