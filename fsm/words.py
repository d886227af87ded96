"""How the stored reasons spell ids, durations and times."""

from datetime import UTC, datetime

from fsm.records.base import HOUR, MINUTE, SECOND


def short(identifier: str) -> str:
    return identifier[:8]


def duration(ns: int) -> str:
    hours, rest = divmod(ns, HOUR)
    minutes, rest = divmod(rest, MINUTE)
    parts = ((hours, "h"), (minutes, "m"), (round(rest / SECOND, 3), "s"))
    return "".join(f"{amount:g}{unit}" for amount, unit in parts if amount) or "0s"


def moment(ns: int) -> str:
    return datetime.fromtimestamp(ns // SECOND, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
