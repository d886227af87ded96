"""Moments, written by Go's layouts, such as "2006-01-02"."""

import re
from datetime import datetime

_DIRECTIVES = {
    "January": "%B",
    "Jan": "%b",
    "Monday": "%A",
    "Mon": "%a",
    "MST": "%Z",
    "2006": "%Y",
    "002": "%j",
    "01": "%m",
    "02": "%d",
    "03": "%I",
    "04": "%M",
    "05": "%S",
    "06": "%y",
    "15": "%H",
    "_2": "%e",
    "1": "%-m",
    "2": "%-d",
    "3": "%-I",
    "4": "%-M",
    "5": "%-S",
    "PM": "%p",
    "pm": "%P",
}
_PART = re.compile(r"[Z-]07(?::?00)?|[.,](?:0+|9+)(?![0-9])|_(?=2006)|" + "|".join(_DIRECTIVES))
RFC_3339 = "2006-01-02T15:04:05Z07:00"


def format_time(layout: str, moment: datetime) -> str:
    def fill(found: re.Match[str]) -> str:
        part = found[0]
        if part in _DIRECTIVES:
            return moment.strftime(_DIRECTIVES[part])
        if part[0] in ".,":
            digits = f"{moment.microsecond:06}000"[: len(part) - 1]
            digits = digits.rstrip("0") if part[1] == "9" else digits
            return digits and part[0] + digits
        if part[0] == "Z" and not moment.utcoffset():
            return "Z"
        offset = moment.strftime("%z")
        return "_" if part == "_" else f"{offset[:3]}:{offset[3:]}" if ":" in part else offset[: len(part)]

    return _PART.sub(fill, layout)
