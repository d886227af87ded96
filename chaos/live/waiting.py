"""Waiting on a condition."""

import time
from collections.abc import Callable
from typing import TypeVar

from rpc.api_client import ApiError

T = TypeVar("T")


class LiveError(Exception):
    """A live cluster could not be started or driven, or did not do what was waited for."""


def first_cause(error: BaseException) -> BaseException:
    return first_cause(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def until(what: str, probe: Callable[[], T | None], timeout_s: float = 60, every_s: float = 0.05) -> T:
    """The probe's first true value. A failed API request counts as "not yet"."""
    deadline_s, last_error = time.monotonic() + timeout_s, ""
    while True:
        try:
            if value := probe():
                return value
            last_error = ""
        except ApiError as error:
            last_error = f" (last: {error})"
        if time.monotonic() > deadline_s:
            raise LiveError(f"waited {timeout_s:g} s in vain for {what}{last_error}")
        time.sleep(every_s)
