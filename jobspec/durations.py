"""Durations as Go writes them: "1h30m", "250ms"."""

import re

_UNITS_NS = {"ns": 1, "us": 10**3, "µs": 10**3, "μs": 10**3, "ms": 10**6, "s": 10**9}
_UNITS_NS |= {"m": 60 * 10**9, "h": 3600 * 10**9}
_TERM = re.compile(r"(?=\.?[0-9])([0-9]{0,19})(?:\.([0-9]{0,30}))?(ns|us|µs|μs|ms|s|m|h)")


def parse_duration(text: str) -> int:
    """Nanoseconds. Raises ValueError."""
    position = 1 if text[:1] in ("+", "-") else 0
    if text[position:] == "0":
        return 0
    total_ns = 0
    while match := _TERM.match(text, position):
        unit_ns, fraction = _UNITS_NS[match[3]], match[2] or "0"
        total_ns += int(match[1] or "0") * unit_ns + int(fraction) * unit_ns // int("1" + "0" * len(fraction))
        position = match.end()
        if position == len(text) and total_ns < 2**63:
            return -total_ns if text[0] == "-" else total_ns
    raise ValueError('a duration such as "30s", "5m" or "1h30m"')


def format_duration(duration_ns: int) -> str:
    if duration_ns < 0:
        return "-" + format_duration(-duration_ns)
    if 0 < duration_ns < 10**9:
        unit = "ms" if duration_ns >= 10**6 else "µs" if duration_ns >= 10**3 else "ns"
        return f"{duration_ns / _UNITS_NS[unit]:.9g}{unit}"
    hours, rest_ns = divmod(duration_ns, _UNITS_NS["h"])
    minutes, rest_ns = divmod(rest_ns, _UNITS_NS["m"])
    seconds = f"{rest_ns / 1e9:.9f}".rstrip("0").rstrip(".")
    return (f"{hours}h" if hours else "") + (f"{minutes}m" if hours or minutes else "") + f"{seconds}s"
