"""What the reconciler concludes, before any node is chosen."""

from collections.abc import Callable
from dataclasses import dataclass, field

from fsm.plan import Handover, InPlaceUpdate, Keeping, Stopping, Wake
from fsm.records.alloc import Alloc, Attempt, SlotKey, Stop, StopCause
from fsm.records.deployment import Deployment
from fsm.records.evaluation import Trigger
from fsm.records.job import Group, JobVersion


@dataclass(slots=True)
class Want:
    """A slot that needs a new allocation."""

    key: SlotKey
    version: JobVersion
    group: Group
    rule: str
    reason: str
    previous: Alloc | None = None
    attempts: tuple[Attempt, ...] = ()
    canary: bool = False
    deployment_id: str = ""
    # Set while `previous` still runs. It is stopped only if there is room for its successor.
    displaces: Stop | None = None
    # The running copy that it is to succeed on another node.
    moves: Alloc | None = None
    # The node that a rebalance chose. While `moves` still runs, no other will do.
    target: str = ""
    # For a prepared slot, where only an older agent's node has room: the plain update, if its turn has come.
    unprepared: Callable[[], "Want | None"] | None = None
    # For a prepared slot, where no node has room: the stop and refill of a copy that leaves anyway.
    evict: Callable[[], "tuple[Stop, Want | None] | None"] | None = None

    @property
    def outwaited_a_lease(self) -> bool:
        return self.previous is not None and self.previous.lease_expired


@dataclass(frozen=True, slots=True)
class Wait:
    """A slot that is left as it is for now, and why."""

    key: SlotKey
    reason: str
    until_ns: int = 0


@dataclass(frozen=True)
class SlotCounts:
    """What a deployment can be held to in one group."""

    slots: int
    # Those among them that cannot be filled or updated until a silent node returns or is given up.
    away: list[SlotKey]
    # For a system job: nodes that suit it, but are silent and lack its version. They are not among the slots.
    silent_nodes: int
    # Nor are those whose outdated copy runs on, because nothing new may start there.
    ineligible_nodes: int
    # Nor those that proved the version before they fell silent, nor ready ones where it cannot start.
    reached_nodes: int
    skipped_nodes: int
    # Those of the skipped that need only be made eligible.
    empty_ineligible_nodes: int


@dataclass
class Decisions:
    stops: dict[str, Stopping] = field(default_factory=dict)
    keeps: list[Keeping] = field(default_factory=list)
    updates: list[InPlaceUpdate] = field(default_factory=list)
    wants: list[Want] = field(default_factory=list)
    # For each group of a system job: given a want that found no room, the one that may go in its place.
    next_in_line: dict[str, Callable[[Want], Want | None]] = field(default_factory=dict)
    # By slot: the copy that is being prepared for it.
    prepared: dict[SlotKey, Alloc] = field(default_factory=dict)
    handovers: list[Handover] = field(default_factory=list)
    # Allocation id to the reason why a rebalance leaves it where it is after all.
    cancelled_moves: dict[str, str] = field(default_factory=dict)
    dropped_slots: list[SlotKey] = field(default_factory=list)
    waits: list[Wait] = field(default_factory=list)
    wake: Wake | None = None
    # They rest on how well the job's copies work, which changes with no evaluation to say so.
    watches_copies: bool = False
    # The deployment that governs the current version, stored or about to be.
    deployment: Deployment | None = None
    slot_counts: dict[str, SlotCounts] = field(default_factory=dict)

    def stop(self, alloc: Alloc, cause: StopCause, reason: str) -> None:
        if alloc.stop is None:
            self.stops.setdefault(alloc.id, Stopping(alloc.id, Stop(cause, reason)))

    def wake_at(self, at_ns: int, trigger: Trigger) -> None:
        if self.wake is None or at_ns < self.wake.at_ns:
            self.wake = Wake(at_ns, trigger)
