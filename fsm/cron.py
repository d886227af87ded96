"""Cron expressions in job files: five fields, a sixth for the year, a seventh for seconds."""

import re
from collections.abc import Iterator
from datetime import datetime
from functools import lru_cache
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from fsm.records.base import HOUR, SECOND
from fsm.records.job import SITES_TIME_ZONE, Periodic, Window

_NAMED = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@hourly": "0 * * * *",
}
# After an outage, a week of nightly backups must not start at once. Beyond these only the latest is made up.
_CATCH_UP_NS = HOUR
_MOST_MADE_UP = 100
_YEARS = range(1970, 2100)
_YEAR_TERM = re.compile(r"(\*|\d{4})(?:-(\d{4}))?(?:/([1-9]\d?))?")
_LONG_NAME = re.compile(
    r"([A-Za-z]{3})(?:[a-z]*day|uary|ruary|ch|il|e|y|ust|tember|ober|ember)", re.IGNORECASE
)


class Cron:
    def __init__(self, expression: str, zone: str = "UTC") -> None:
        """Raises ValueError."""
        fields = _NAMED.get(expression.strip().lower(), expression).replace("?", "*").split()
        if not 5 <= len(fields) <= 7:
            raise ValueError("it needs 5 fields, or 6 with a year, or 7 with seconds first")
        self._years = _years(fields.pop() if len(fields) > 5 else "*")
        # The library keeps fixed times through a change of the clocks only where it is given no seconds.
        seconds = fields.pop(0) if len(fields) > 5 else "0"
        # A step restricts a day. Left as `*/n`, it would make the two day fields both have to match.
        fields[-3], fields[-1] = fields[-3].replace("*/", "1-31/"), fields[-1].replace("*/", "0-6/")
        self._expression, self._zone = _LONG_NAME.sub(r"\1", " ".join(fields)), ZoneInfo(zone)
        try:
            CronSim(self._expression, now := datetime.now(self._zone))
            self._seconds = sorted(map(int, CronSim(f"{seconds} * * * * *", now).seconds))
        except CronSimError as error:
            raise ValueError(str(error).lower()) from None

    def after(self, time_ns: int) -> int | None:
        while True:
            moment = next(self._from(time_ns), None)
            if moment is None or moment.year in self._years:
                return int(moment.timestamp()) * SECOND if moment else None
            if (year := min((year for year in self._years if year > moment.year), default=None)) is None:
                return None
            time_ns = int(datetime(year, 1, 1, tzinfo=self._zone).timestamp() - 1) * SECOND

    def _from(self, time_ns: int) -> Iterator[datetime]:
        seconds = time_ns // SECOND
        minutes = CronSim(self._expression, datetime.fromtimestamp(seconds - seconds % 60 - 1, self._zone))
        moments = (minute.replace(second=second) for minute in minutes for second in self._seconds)
        # In a repeated hour, the library offers that hour's first pass again.
        return (moment for moment in moments if moment.timestamp() > seconds)


def next_opening(window: Window, zone: str, now_ns: int) -> int | None:
    """When the window that is open now opened, or else when the next one will."""
    return _cron(window.cron, zone).after(now_ns - window.duration_ns)


def next_launch(periodic: Periodic, after_ns: int) -> int | None:
    """None also where each site has its own."""
    if periodic.time_zone == SITES_TIME_ZONE:
        return None
    times = (_after(expression, periodic.time_zone, after_ns) for expression in periodic.expressions)
    return min(filter(None, times), default=None)


def next_period(periodic: Periodic, launched_ns: int, now_ns: int) -> int | None:
    """The one to launch next, which may be overdue."""
    first = next_launch(periodic, launched_ns)
    if first is None or (first >= now_ns - _CATCH_UP_NS and not _too_many(periodic, first, now_ns)):
        return first
    # Bisect for the latest, since the missed ones may be millions.
    low, high = first, now_ns
    while (following := next_launch(periodic, low)) and following <= high:
        middle = (following + high) // 2
        later = next_launch(periodic, middle)
        low, high = (later, high) if later and later <= high else (following, middle)
    return low


def _too_many(periodic: Periodic, first_ns: int, now_ns: int) -> bool:
    period_ns: int | None = first_ns
    for _ in range(_MOST_MADE_UP):
        if not period_ns or period_ns > now_ns:
            return False
        period_ns = next_launch(periodic, period_ns)
    return True


@lru_cache(maxsize=1)
def time_zones() -> frozenset[str]:
    return frozenset(available_timezones())


_cron = lru_cache(maxsize=4096)(Cron)


@lru_cache(maxsize=4096)
def _after(expression: str, zone: str, time_ns: int) -> int | None:
    """Timers ask the same question at every step until their next launch."""
    return _cron(expression, zone).after(time_ns)


def _years(field: str) -> frozenset[int]:
    years: set[int] = set()
    for term in field.split(","):
        if (match := _YEAR_TERM.fullmatch(term)) is None:
            raise ValueError("bad year; with seconds, write all 7 fields")
        first = _YEARS[0] if match[1] == "*" else int(match[1])
        last = int(match[2]) if match[2] else _YEARS[-1] if match[1] == "*" or match[3] else first
        years.update(range(first, min(last, _YEARS[-1]) + 1, int(match[3] or 1)))
    return frozenset(years)
