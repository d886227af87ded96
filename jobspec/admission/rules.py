"""The small rules that the checks of every block are made of."""

from collections import Counter
from collections.abc import Iterable, Sized

from jobspec.admission.findings import Place
from jobspec.durations import format_duration
from jobspec.errors import choices, quote, suggestion

MAX_NAME_CHARACTERS = 128


def one_of(place: Place, key: str, value: str, *allowed: str) -> None:
    if value not in allowed:
        words = [word for word in allowed if word]
        place.refuse(f"{key} must be {choices(words)}, not {quote(value)}{suggestion(value, words)}")


def between(place: Place, key: str, value: int, low: int, high: int | None = None) -> None:
    if value < low or (high is not None and value > high):
        limits = f"at least {low}" if high is None else f"from {low} to {high:,}"
        place.refuse(f"{key} must be {limits}, not {value}")


def lasts(place: Place, key: str, duration_ns: int, least_ns: int = 0) -> None:
    if duration_ns < least_ns:
        limit = {0: "cannot be negative", 1: "must be above zero"}.get(least_ns)
        limit = limit or f"must be at least {format_duration(least_ns)}"
        place.refuse(f"{key} {limit}, but is {format_duration(duration_ns)}")


def at_most(place: Place, what: str, items: Sized, limit: int) -> None:
    if len(items) > limit:
        place.refuse(f"there are {len(items):,} {what}, and the limit is {limit:,}")


def distinct(place: Place, what: str, names: Iterable[str]) -> None:
    listed = list(names)
    if len(set(listed)) < len(listed):
        for name, count in Counter(listed).items():
            if count > 1:
                place.refuse(f"the {what} {quote(name)} is used {count} times")


def named(place: Place, key: str, name: str, forbidden: str = "") -> None:
    if not name:
        place.refuse(f"the {key} is missing")
    elif len(name) > MAX_NAME_CHARACTERS:
        place.refuse(f"the {key} is longer than the limit of {MAX_NAME_CHARACTERS} characters")
    elif not name.isprintable():
        place.refuse(f"the {key} cannot hold control characters")
    elif found := [char for char in forbidden if char in name]:
        place.refuse(f"the {key} cannot hold {quote(found[0])}")
