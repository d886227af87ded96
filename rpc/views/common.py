"""What all views share."""

import time
from typing import Any

from fsm.records.base import SECOND

Json = dict[str, Any]

NAMESPACE = "default"


def timestamp(time_ns: int) -> str | None:
    """RFC 3339, or null for a time that is not set."""
    if not time_ns:
        return None
    seconds, fraction_ns = divmod(time_ns, SECOND)
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds)) + f".{fraction_ns:09d}Z"


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return (host.strip("[]"), int(port)) if port.isdecimal() else (address, 0)
