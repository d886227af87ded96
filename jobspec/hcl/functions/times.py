"""Functions of RFC 3339 timestamps."""

import re
from datetime import datetime, timedelta

from jobspec.durations import parse_duration
from jobspec.errors import quote
from jobspec.hcl.functions.registry import check_size, function

_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)", re.ASCII)
_FIELD = re.compile(r"''|'(?>(?:[^']|'')*)'|'|([A-Za-z])\1*")
_STRFTIME = {"YY": "%y", "MMMM": "%B", "MMM": "%b", "MM": "%m", "DD": "%d", "EEEE": "%A", "EEE": "%a"}
_STRFTIME |= {"hh": "%H", "HH": "%I", "mm": "%M", "ss": "%S", "ZZZZ": "%z"}


def _parse(timestamp: str) -> datetime:
    if not _TIMESTAMP.fullmatch(timestamp):
        raise ValueError(f'{quote(timestamp)} is not a timestamp such as "2006-01-02T15:04:05Z"')
    return datetime.fromisoformat(timestamp)


@function()
def timeadd(timestamp: str, duration: str) -> str:
    moment = _parse(timestamp) + timedelta(microseconds=parse_duration(duration) // 1000)
    return moment.isoformat(timespec="seconds").replace("+00:00", "Z")


@function(steps=20)
def formatdate(pattern: str, timestamp: str) -> str:
    check_size(len(pattern), 1000)
    moment = _parse(timestamp)
    fields = {field: moment.strftime(code) for field, code in _STRFTIME.items()}
    fields |= {field[0]: str(int(fields[field])) for field in ("MM", "DD", "hh", "HH", "mm", "ss")}
    offset, half = moment.isoformat()[-6:], "AM" if moment.hour < 12 else "PM"
    fields |= {"YYYY": f"{moment.year:04}", "AA": half, "aa": half.lower(), "ZZZZZ": offset, "''": "'"}
    fields |= {"ZZZ": fields["ZZZZ"], "Z": offset} if moment.utcoffset() else {"ZZZ": "UTC", "Z": "Z"}

    def fill(match: re.Match[str]) -> str:
        if match[0] in fields:
            return fields[match[0]]
        if match[1] or match[0] == "'":
            raise ValueError(f"{quote(match[0])} is not a field of a date; put other text in single quotes")
        return match[0][1:-1].replace("''", "'")

    return _FIELD.sub(fill, pattern)
