"""A plan: what the scheduler proposes for one job. `apply` rechecks it, then commits all of it or none."""

from fsm.records.alloc import Alloc, Attempt, SlotKey, Stop
from fsm.records.base import Record
from fsm.records.deployment import Deployment
from fsm.records.evaluation import Shortfall, Trigger
from fsm.records.levels import since


@since(2, "starts_prepared")
class Placement(Record, frozen=True):
    alloc: Alloc
    rule: str
    reason: str
    # The slot's attempts from now on.
    attempts: tuple[Attempt, ...] = ()
    # The allocation exists already, prepared beside the slot that it now takes.
    starts_prepared: bool = False


class Stopping(Record, frozen=True):
    alloc_id: str
    stop: Stop


@since(2, "version_index")
class InPlaceUpdate(Record, frozen=True):
    alloc_id: str
    deployment_id: str = ""
    # Set where its site is due for an earlier version than the job's current one.
    version_index: int = 0


@since(2, "cancels_stop")
class Keeping(Record, frozen=True):
    """The copy that holds its slot from now on."""

    alloc_id: str
    reason: str
    # Its site has been dark since before it was told to stop, as far as the servers know.
    cancels_stop: bool = False


@since(2)
class Handover(Record, frozen=True):
    """A copy in a surge slot takes the slot that it was started for, whose copies get `stop`."""

    alloc_id: str
    stop: Stop


class Wake(Record, frozen=True):
    at_ns: int
    trigger: Trigger


@since(2, "handovers", "cancelled_moves", "preemptions")
class Plan(Record, frozen=True):
    job_id: str
    # The job version (0 for a purged job) and the state index that the plan was made from.
    version_index: int
    seen_index: int
    stops: tuple[Stopping, ...] = ()
    keeps: tuple[Keeping, ...] = ()
    updates: tuple[InPlaceUpdate, ...] = ()
    placements: tuple[Placement, ...] = ()
    dropped_slots: tuple[SlotKey, ...] = ()
    deployment: Deployment | None = None
    promote: bool = False
    shortfalls: dict[str, Shortfall] = {}
    wake: Wake | None = None
    # The plan was cut short to bound its size, so its evaluations stay pending.
    partial: bool = False
    # Set where it carries on from such a plan: the index at which the deployment was seen to be unchanged.
    sequel_index: int = 0
    handovers: tuple[Handover, ...] = ()
    # Allocation id to the reason why a rebalance leaves it where it is after all.
    cancelled_moves: dict[str, str] = {}
    # Copies of other jobs, whose room the placements take.
    preemptions: tuple[Stopping, ...] = ()

    @property
    def acts(self) -> bool:
        """Whether it changes anything but the job's evaluations."""
        changes = (self.stops, self.keeps, self.updates, self.placements, self.dropped_slots)
        moves = (self.handovers, self.cancelled_moves)
        return any(changes) or any(moves) or self.deployment is not None or self.promote
