"""A request that is answered with an error."""

from collections.abc import Mapping
from typing import TypeVar

Row = TypeVar("Row")

# The request had no effect, and may be sent again.
NOTHING_DONE = 503
OUTCOME_UNKNOWN = 504
UNSUPPORTED = 501


class ApiError(Exception):
    """Its text is the whole body of the reply, as in Nomad."""

    def __init__(self, status: int, text: str) -> None:
        super().__init__(text)
        self.status = status


def denied(why: str) -> ApiError:
    """Nomad's clients look for its first two words."""
    return ApiError(403, f"Permission denied: {why}")


def found(rows: Mapping[str, Row], key: str, noun: str) -> Row:
    if key not in rows:
        raise ApiError(404, f"{noun} not found")
    return rows[key]
