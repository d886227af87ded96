"""Allocations, the slots that they hold, and the one table that gives them Nomad's two statuses."""

from enum import StrEnum

from msgspec.structs import asdict, replace

from fsm.records.base import Instant, Record
from fsm.records.levels import since
from fsm.records.node import Room
from fsm.records.observation import ENDED_PHASES, Ending, Health, Observation, Phase, ServiceEntry
from fsm.records.scopes import name_of

MAX_STANDBYS = 4


@since(2, "surge", optional=True)
@since(2, "prepared", "site", "standby", "timer")
class SlotKey(Record, frozen=True, order=True, array_like=True, cache_hash=True):
    job_id: str
    group: str
    index: int = 0
    # Set for system and sysbatch jobs, whose slots are one to a node.
    node_id: str = ""
    canary: bool = False
    # Beside the slot of the same index, for a successor that starts before the copy there stops.
    surge: bool = False
    # From 1: beside that slot too, for a copy that gets ready and starts nothing until it is placed there.
    prepared: int = 0
    # Set where the group is counted per site. The slot is never filled elsewhere.
    site: str = ""
    # From 1: the rank of a standby for that slot. It changes slots with the holder when it takes over.
    standby: int = 0
    # From 1: the rank in its site of an offline timer on `node_id`. It starts nothing itself.
    timer: int = 0

    @property
    def is_extra(self) -> bool:
        """It does not count toward its group's `count`."""
        return self.canary or self.surge or self.prepared > 0 or self.standby > 0 or self.timer > 0

    @property
    def main(self) -> "SlotKey":
        """The slot that it is beside, or else itself."""
        return replace(self, surge=False, prepared=0, standby=0)

    @property
    def name(self) -> str:
        return f"{name_of(self.job_id)}.{self.group}[{self.index}]"


class Attempt(Record, frozen=True):
    """One replacement of a failed allocation."""

    time_ns: Instant
    delay_ns: int
    alloc_id: str
    node_id: str


class Slot(Record, frozen=True):
    key: SlotKey
    run: int
    holder: str
    epoch: int
    attempts: tuple[Attempt, ...] = ()
    # The `work` of a batch allocation that finished here.
    finished_work: str = ""
    modify_index: int = 0


class Reach(StrEnum):
    REACHABLE = "reachable"
    UNKNOWN = "unknown"
    # Heard from again, but its slot has another live copy. The next plan keeps one of the two.
    RECONNECTING = "contesting"
    # Final: a late report never revives what has been given up.
    LOST = "lost"


# An allocation's properties are read millions of times, and Python is slow to look up an enum's member.
_REACHABLE, _LOST = Reach.REACHABLE, Reach.LOST


class StopCause(StrEnum):
    NOT_NEEDED = "not-needed"
    UPDATED = "updated"
    MIGRATED = "migrated"
    REPLACED = "replaced"
    DUPLICATE = "lost-contest"
    OPERATOR = "operator"


@since(2, "holds_slot", "preempted_by", "withdrawn", optional=True)
class Stop(Record, frozen=True):
    cause: StopCause
    reason: str
    skip_shutdown_delay: bool = False
    # No successor until its end is reported: its node may be cut off already, and never hear of the stop.
    holds_slot: bool = False
    # The allocation that it made way for.
    preempted_by: str = ""
    # Its version was given up before it was heard to start. If its node has rolled it back, the stop is void.
    withdrawn: bool = False


class AssignedPort(Record, frozen=True):
    label: str
    value: int
    to: int = 0
    # As it was at the placement. See `Group.readdressed`.
    host_ip: str = ""

    @property
    def inner(self) -> int:
        """The port that the task listens on."""
        return self.to if self.to > 0 else self.value


@since(2)
class DiskSource(Record, frozen=True):
    """An earlier copy in the same slot, which may have its sticky disk."""

    alloc_id: str
    node_id: str
    node_name: str
    # This copy goes without it. If it never starts, its successor may still have it.
    left_behind: bool = False


@since(2)
class Fallback(Record, frozen=True):
    """The last stable version, to which a copy's node may take it back, and what the copy has then."""

    version_index: int
    job_version: int
    work: str
    room: Room
    ports: tuple[AssignedPort, ...] = ()


@since(2)
class Rollback(Record, frozen=True):
    """What a copy had before its node took it back."""

    version_index: int
    job_version: int
    deployment_id: str


@since(2, "fallback", "rollback", optional=True)
@since(2, "disk_sources", "false_sources", "disk_loss", "trial", optional=True)
@since(2, "runs_lost_version", "timer_id", "in_timers_room")
@since(2, "move_to", "health_by_hand", optional=True)
class Alloc(Record, frozen=True):
    id: str
    slot: SlotKey
    node_id: str
    node_name: str
    room: Room

    # The intent, which servers write.
    version_index: int
    job_version: int
    run: int
    # Labels its work, so that a slot can remember what has finished. See `scheduler.work`.
    work: str
    ports: tuple[AssignedPort, ...] = ()
    # The slot's epoch when this copy took it: the fencing token.
    epoch: int = 0
    # The longest S + kill_timeout that the node might hold it to; 0 unless it is certainly fenced.
    lease_ns: int = 0
    score: float = 0.0
    eval_id: str = ""
    deployment_id: str = ""
    canary: bool = False
    previous_id: str = ""
    next_id: str = ""
    stop: Stop | None = None
    # Adopted after a restore, on a job version that the state has lost. Its node keeps that version.
    runs_lost_version: bool = False
    # The node that a rebalance has chosen for its successor.
    move_to: str = ""
    # The ids of those that it was told to ask for its disk, and that have proved never to have had it.
    false_sources: tuple[str, ...] = ()
    # Where it finds its sticky disk, newest first, and why it goes without the newest data.
    disk_sources: tuple[DiskSource, ...] = ()
    disk_loss: str = ""
    # A canary that takes no slot when it is promoted, since the slot's sticky disk is not its own.
    trial: bool = False
    # For a run that its node launched: from which timer, and whether it has the room that this reserves.
    timer_id: str = ""
    in_timers_room: bool = False
    fallback: Fallback | None = None
    rollback: Rollback | None = None

    # The observation, which its node writes.
    observed: Observation = Observation()

    # The reachability, which the leader writes.
    reach: Reach = Reach.REACHABLE
    unknown_since_ns: Instant = 0
    # While unknown: when it turns lost, or 0 for never.
    lost_at_ns: Instant = 0
    # While unknown: `replace = false` keeps its slot empty.
    held: bool = False
    returned_ns: Instant = 0
    lease_expired: bool = False

    create_ns: Instant = 0
    modify_ns: Instant = 0
    # Its latest start and its end, by the servers' clock: nodes' clocks are not to be trusted.
    running_since_ns: Instant = 0
    ended_ns: Instant = 0
    create_index: int = 0
    modify_index: int = 0
    # The last index at which something changed that a plan could depend on.
    revision: int = 0
    # An operator's verdict, which its node takes for its own.
    health_by_hand: Health | None = None

    @property
    def job_id(self) -> str:
        return self.slot.job_id

    @property
    def prepare_only(self) -> bool:
        """It has no lease and blocks no slot, since its node starts none of its tasks."""
        return self.slot.prepared > 0 or self.slot.standby > 0 or self.slot.timer > 0

    @property
    def version_indexes(self) -> tuple[int, ...]:
        """Of the job versions that its node needs."""
        return (self.version_index, self.fallback.version_index) if self.fallback else (self.version_index,)

    @property
    def at_fallback(self) -> "Alloc":
        """As it is once its node has rolled it back."""
        assert self.fallback
        return replace(self, **asdict(self.fallback), fallback=None, deployment_id="", canary=False)

    @property
    def token(self) -> int:
        """Its fencing token. With failover, each time that it takes the slot gives it a new one."""
        return self.observed.tenures[-1].epoch if self.observed.tenures else self.epoch

    @property
    def is_standby(self) -> bool:
        """Also one that is still in the main slot, where its successor has yet to report."""
        tenures = self.observed.tenures
        return self.slot.standby > 0 or bool(tenures and tenures[-1].ended and not self.observed.dead)

    @property
    def dead(self) -> bool:
        return self.observed.phase in ENDED_PHASES

    @property
    def wanted(self) -> bool:
        """The servers want it to run, and have not heard that it ended."""
        return self.stop is None and self.reach is not _LOST and self.observed.phase not in ENDED_PHASES

    @property
    def made_way_unheard(self) -> bool:
        """It was told to stop for an update, and for all that the servers know it runs on."""
        is_updated = self.stop is not None and self.stop.cause is StopCause.UPDATED
        return is_updated and not (self.terminal or self.prepare_only)

    @property
    def live(self) -> bool:
        return self.reach is _REACHABLE and self.stop is None and self.observed.phase not in ENDED_PHASES

    @property
    def possibly_running(self) -> bool:
        return not (self.observed.phase in ENDED_PHASES or self.lease_expired)

    @property
    def fenced_off(self) -> bool:
        """Its lease has expired, and its node has said nothing of it since. That node may still be ready."""
        return self.lease_expired and not self.dead

    @property
    def terminal(self) -> bool:
        return self.observed.phase in ENDED_PHASES or self.reach is _LOST

    def may_fetch_disk(self, source_id: str) -> DiskSource | None:
        sources = self.disk_sources if self.wanted and not self.took_disk else ()
        return next((each for each in sources if each.alloc_id == source_id and not each.left_behind), None)

    @property
    def took_disk(self) -> bool:
        return self.observed.took_disk or any(task.started_ns for task in self.observed.tasks.values())

    @property
    def finished(self) -> bool:
        """It ran to a successful end of its own."""
        return self.observed.phase is Phase.COMPLETE and self.observed.ending is Ending.EXITED

    @property
    def healthy(self) -> bool | None:
        """The verdict for its present deployment, or None while there is none."""
        health = self.observed.health
        if health is not None and health.deployment_id == self.deployment_id:
            return health.healthy
        return False if self.observed.phase is Phase.FAILED else None

    @property
    def listed_services(self) -> tuple[ServiceEntry, ...]:
        """Its entries in the catalog, which has wanted and reachable allocations only."""
        services = self.observed.services
        return services if services and self.live and not self.slot.standby else ()

    @property
    def failing_services(self) -> list[str]:
        """Those whose checks do not pass, once it has had its time to start."""
        started = self.observed.health is not None
        return [entry.name for entry in self.listed_services if started and not entry.passing]

    @property
    def desired_status(self) -> str:
        return "run" if self.stop is None and self.reach is not Reach.LOST else "stop"

    @property
    def client_status(self) -> str:
        return _STATUS_BY_REACH[self.reach] or _STATUS_BY_PHASE[self.observed.phase]

    @property
    def shown_status(self) -> str:
        """Outside Nomad's API, which has no word for a standby."""
        status = self.client_status
        if status == "pending" and self.slot.timer:
            return "timer"
        return "standby" if status == "pending" and self.is_standby else status


# None lets the node's observation show. A node's report of an end makes an unknown copy reachable.
_STATUS_BY_REACH = {
    Reach.REACHABLE: None,
    Reach.UNKNOWN: "unknown",
    Reach.RECONNECTING: "unknown",
    Reach.LOST: "lost",
}
_STATUS_BY_PHASE = {phase: phase.value for phase in Phase}


@since(2)
class Unclaimed(Record, frozen=True):
    """A copy that was placed in history which a restore undid, as its node describes it."""

    id: str
    slot: SlotKey
    node_id: str
    epoch: int
    work: str
    job_version: int
    room: Room
    ports: tuple[AssignedPort, ...]
    phase: Phase


class Decision(Record, frozen=True):
    """What was done to an allocation, by which rule, and on which facts."""

    time_ns: Instant
    rule: str
    text: str


class Story(Record, frozen=True):
    """The decisions about one allocation. It outlives the allocation's row."""

    alloc_id: str
    slot: SlotKey
    node_id: str
    node_name: str
    decisions: tuple[Decision, ...] = ()
    collected_ns: Instant = 0
