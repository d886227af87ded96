"""What all the rows of a view share, and how they name things."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

Json = Mapping[str, Any]


class Row(Struct, frozen=True, omit_defaults=True, gc=False):
    id: str


def seconds_in(json: Json, key: str) -> float:
    nanoseconds: int = json.get(key) or 0
    return nanoseconds / 1e9


def in_namespace(namespace: str | None, name: str) -> str:
    """How a history names a job or a copy: after its namespace and a space, unless that is the default."""
    return f"{namespace} {name}" if name and namespace not in (None, "", "default") else name


def named(json: Json, key: str) -> str:
    return in_namespace(json.get("Namespace"), json.get(key) or "")


def version_id(job: Json) -> str:
    return f"{named(job, 'ID')}@{job['JobModifyIndex']}"
