"""What all views share."""

import base64
import hashlib
import time
from typing import Any

import orjson

from fsm.records.base import SECOND
from fsm.records.scopes import name_of, namespace_of

Json = dict[str, Any]


def job_fields(job_id: str, name: str = "JobID") -> Json:
    return {"Namespace": namespace_of(job_id), name: name_of(job_id)}


def with_hash(view: Json) -> Json:
    """Clients compare it to see whether a thing has changed."""
    content = {name: value for name, value in view.items() if not name.endswith("Index")}
    return view | {"Hash": base64.b64encode(hashlib.sha256(orjson.dumps(content)).digest()).decode()}


def timestamp(time_ns: int) -> str | None:
    """RFC 3339, or null for a time that is not set."""
    if not time_ns:
        return None
    seconds, fraction_ns = divmod(time_ns, SECOND)
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds)) + f".{fraction_ns:09d}Z"


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return (host.strip("[]"), int(port)) if port.isdecimal() else (address, 0)
