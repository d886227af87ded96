"""What the explorer tries. Within a scenario's bounds it tries everything."""

from dataclasses import dataclass
from enum import StrEnum


class Fault(StrEnum):
    """What a history may have only a few of. Any number of requests may be lost."""

    LATE = "late"
    RELEASE = "release"
    RESTART = "restart"
    DRIFT = "drift"
    LENGTH = "length"
    RESTORE = "restore"
    TAKEOVER = "takeover"


@dataclass(frozen=True)
class Scenario:
    name: str
    # The nodes that the scheduler wants to have a copy or a standby, first to last. "" is a purged job.
    members: tuple[str, ...]
    # The nodes that may stand. The others only vote, which by symmetry loses little.
    candidates: str
    kinds: tuple[Fault, ...]
    # How many faults, and how many candidacies, one history may have.
    faults: int = 1
    terms: int = 2

    @property
    def nodes(self) -> str:
        return "".join(sorted(set("".join(self.members))))


_MISHAPS = (Fault.LATE, Fault.RELEASE, Fault.RESTART, Fault.DRIFT, Fault.LENGTH)
_CHANGE_MISHAPS = (*_MISHAPS, Fault.RESTORE)

SMALL = (
    Scenario("two machines, late messages", ("ab",), "ab", (Fault.LATE,)),
    Scenario("two machines, restores", ("ab",), "ab", (Fault.RESTORE, Fault.TAKEOVER)),
    Scenario("three machines, clocks", ("abc",), "ab", (Fault.DRIFT,)),
    Scenario("three machines, restarts", ("abc",), "ab", (Fault.RELEASE, Fault.RESTART, Fault.LENGTH)),
    Scenario("a third machine joins", ("ab", "abc"), "ac", ()),
    Scenario("a machine leaves and comes back", ("ab", "a", "ab"), "b", ()),
    Scenario("the only machine is purged", ("a", "b"), "ab", (Fault.RESTART, Fault.RESTORE)),
    Scenario("the job is purged and run again", ("a", "", "b"), "ab", (Fault.RESTORE,)),
    Scenario("the job is stopped and run again on its old voters", ("ab", "", "ab"), "ab", ()),
)

LARGE = (
    Scenario("two machines, two faults", ("ab",), "ab", _MISHAPS[1:], faults=2),
    Scenario("two machines, three terms", ("ab",), "ab", tuple(Fault), terms=3),
    Scenario("three machines", ("abc",), "abc", tuple(Fault)),
    Scenario("four machines", ("abcd",), "ab", (Fault.RESTART, Fault.DRIFT)),
    Scenario("a second machine joins", ("a", "ab"), "ab", _CHANGE_MISHAPS),
    Scenario("a third machine joins", ("ab", "abc"), "ac", (Fault.RESTART,)),
    Scenario("a third machine joins, and a restore", ("ab", "abc"), "ac", (Fault.RESTORE,)),
    Scenario("a fourth machine joins", ("abc", "abcd"), "ad", ()),
    Scenario("a machine leaves", ("abc", "ab"), "ac", (Fault.LENGTH,)),
    Scenario("a machine leaves and comes back", ("ab", "a", "ab"), "ab", (Fault.RESTART,)),
    Scenario("both machines are replaced", ("ab", "cd"), "ac", ()),
    Scenario("the only machine is purged", ("a", "b"), "ab", _CHANGE_MISHAPS),
    Scenario("the job is purged and run again", ("a", "", "b"), "ab", _CHANGE_MISHAPS),
)
