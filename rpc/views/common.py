"""What all views share."""

import time
from typing import Any

from fsm.records.base import SECOND
from fsm.records.scopes import name_of, namespace_of

Json = dict[str, Any]


def job_fields(job_id: str, name: str = "JobID") -> Json:
    return {"Namespace": namespace_of(job_id), name: name_of(job_id)}


def timestamp(time_ns: int) -> str | None:
    """RFC 3339, or null for a time that is not set."""
    if not time_ns:
        return None
    seconds, fraction_ns = divmod(time_ns, SECOND)
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds)) + f".{fraction_ns:09d}Z"


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return (host.strip("[]"), int(port)) if port.isdecimal() else (address, 0)
