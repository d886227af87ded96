"""The `version` and `semver` constraint operators, such as ">= 1.2, < 2"."""

import functools
import re
from typing import NamedTuple

_VERSION = re.compile(
    r"v?([0-9]{1,18}(?:\.[0-9]{1,18})*)(?:-?([0-9A-Za-z~][0-9A-Za-z~.-]*))?(?:\+[0-9A-Za-z~.-]+)?"
)
_CLAUSE = re.compile(r"(<=|>=|!=|~>|=|<|>|)\s*(\S+)")


class _Version(NamedTuple):
    numbers: tuple[int, ...]
    prerelease: str

    def padded(self, length: int) -> tuple[int, ...]:
        return self.numbers + (0,) * (length - len(self.numbers))


@functools.lru_cache(maxsize=1024)
def satisfies(version: str, clauses: str, *, semver: bool) -> bool:
    actual = _parse(version)
    return actual is not None and all(_meets(actual, clause.strip(), semver) for clause in clauses.split(","))


def _parse(text: str) -> _Version | None:
    match = _VERSION.fullmatch(text.strip())
    return _Version(tuple(map(int, match[1].split("."))), match[2] or "") if match else None


def _meets(actual: _Version, clause: str, semver: bool) -> bool:
    match = _CLAUSE.fullmatch(clause)
    if match is None or (bound := _parse(match[2])) is None:
        return False
    length = max(len(actual.numbers), len(bound.numbers))
    mine, theirs = ((version.padded(length), _rank(version.prerelease)) for version in (actual, bound))
    sign = match[1]
    if sign in ("", "=", "!="):
        return (mine == theirs) == (sign != "!=")
    # For `version`, a prerelease is in a range only if the range names a prerelease of the same numbers.
    if not semver and actual.prerelease and not (bound.prerelease and mine[0] == theirs[0]):
        return False
    if sign == "~>":
        fixed = len(bound.numbers) - 1
        return mine >= theirs and mine[0][:fixed] == theirs[0][:fixed]
    return {"<": mine < theirs, "<=": mine <= theirs, ">": mine > theirs, ">=": mine >= theirs}[sign]


def _rank(prerelease: str) -> tuple[bool, list[tuple[bool, int, str]]]:
    """A release outranks its prereleases, whose parts compare as numbers, and as words above those."""
    parts = prerelease.split(".")
    return not prerelease, [(False, len(part), part) if part.isdigit() else (True, 0, part) for part in parts]
