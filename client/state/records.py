"""What a node stores of itself and of each allocation. Fields may be added, and never renamed."""

from client.interfaces.host import RestartCause
from client.interfaces.machine import Traits
from fsm.records.acl import VariableAccess
from fsm.records.alloc import Alloc, SlotKey
from fsm.records.base import SECOND, Record
from fsm.records.history import Event
from fsm.records.job import JobVersion, Periodic
from fsm.records.node import LocalDrain, Node
from fsm.records.observation import Ending, Observation
from fsm.records.site import Site
from fsm.records.timer import TimerRun
from fsm.records.voters import Seat
from rpc.link.protocol import Endorsement, Roster, Sibling


class Membership(Record, frozen=True):
    """The node's part in a slot with failover. It is in one row with the node's id, and lost only with it."""

    slot: SlotKey
    members: tuple[str, ...] = ()
    seat: Seat | None = None
    # The highest that it has heard a holder to have.
    epoch: int = 0


# From one date of the node's to another, both included.
Span = tuple[int, int]


class TimerRecord(Record, frozen=True):
    """It outlasts the timer allocations that one job's updates bring."""

    slot: SlotKey
    # The one in force, and since when.
    schedule: Periodic | None = None
    since_ns: int = 0
    # The periods in these have been launched or skipped, here or by a sibling.
    used: tuple[Span, ...] = ()


class DroppedRuns(Record, frozen=True):
    """What the node could not keep of one job's runs while it was cut off."""

    first_ns: int
    last_ns: int
    runs: int = 0
    failed: int = 0
    # Of runs that it has otherwise kept.
    logs: int = 0


class NodeRecord(Record, frozen=True):
    id: str
    # Counts the agent's starts.
    incarnation: int = 0
    cluster_id: str = ""
    # The policy in force. It is stricter than the configured one until the servers know of the change.
    fence_ns: int = 0
    servers: tuple[str, ...] = ()
    heartbeat_ns: int = SECOND
    last_contact_ns: int = 0
    # The servers' last word on this node.
    row: Node | None = None
    meta: dict[str, str | None] = {}
    # A local drain, or its cancellation, until the servers have recorded it.
    drain: LocalDrain | None = None
    drain_number: int = 0
    drain_started_ns: int = 0
    endorsement: Endorsement | None = None
    # The cluster's time at the last welcome.
    cluster_time_ns: int = 0
    boot_id: str = ""
    # The machine that it last ran on, and the mark by which the servers know that.
    traits: Traits | None = None
    machine: str = ""
    # The first interface that it saw have the default route.
    usual_interface: str = ""
    # What the servers' history does not have yet, and the number of the last.
    events: tuple[Event, ...] = ()
    last_event: int = 0
    memberships: tuple[Membership, ...] = ()
    roster: Roster | None = None
    # Those that a restore took out of the roster. One may have no way to report again but through this node.
    forgotten_siblings: tuple[Sibling, ...] = ()
    # By node id, where each sibling last said that it listens. In the dark that is newer than the roster.
    sibling_addresses: dict[str, str] = {}
    # None until an operator has said something of it.
    site: Site | None = None
    access: VariableAccess = VariableAccess()
    timers: tuple[TimerRecord, ...] = ()
    dropped_runs: dict[str, DroppedRuns] = {}


class TaskProgress(Record, frozen=True):
    """What the node needs to know of a task beyond what it reports."""

    # The number of the last run whose exit has been acted on.
    settled: int = 0
    # The number of the last run that we or a reboot ended. Its exit says nothing about the task.
    interrupted: int = 0
    # It ran to a successful end of its own.
    finished: bool = False
    # Why it was asked to restart, from the request until its next run begins.
    restart: RestartCause | None = None
    # The allocation is starting over, so what this task did before does not let later tasks start.
    starts_over: bool = False
    restart_at_ns: int = 0
    # The restart policy's present interval.
    interval_start_ns: int = 0
    attempts: int = 0
    # Its downloads were done while the allocation was only to prepare.
    prepared: bool = False


class AllocRecord(Record, frozen=True):
    alloc: Alloc
    version: JobVersion
    boot_id: str
    observed: Observation
    progress: dict[str, TaskProgress] = {}
    # It has stopped waiting for those that it replaces.
    admitted: bool = False
    # The folder whose sticky disk it takes; and whether a successor has taken its own.
    disk_from: str = ""
    disk_passed_on: bool = False
    # The latest allocations that had that disk here before. After a restore the servers may know only those.
    disk_owners: tuple[str, ...] = ()
    # With such a disk: the generation of the servers that last had it on record. A restore begins a new one.
    generation: int = 0
    # The operator has been told that a restore has left that disk to nobody.
    disk_is_unclaimed: bool = False
    # By host network, the addresses that its tasks are given.
    networks: dict[str, str] = {}
    # The supervisor holds a lease for it.
    leased: bool = False
    # After a power cut it starts nothing until the servers, or the offline rules, allow it.
    awaits_servers: bool = False
    # Why it is ending. Once set, only poststop tasks start.
    ending: Ending | None = None
    skip_delays: bool = False
    # It must go at once: no delays, no order, no poststop tasks.
    abrupt: bool = False
    # The servers have its end on record.
    retired: bool = False
    # With failover: why it is only becoming a standby again, where `ending` would end it for good.
    steps_down: str = ""
    # The `epoch` of `alloc` when it last took the slot, and its token then if it is first in line again.
    spent_epoch: int = 0
    resumes: int = 0
    # The folder whose artifacts it is to be given before it starts.
    downloads_from: str = ""
    # For a run that a timer here has launched. Until the servers have it, its place in the line for them.
    timer_run: TimerRun | None = None
    unreported: int = 0
    folder_dropped: bool = False
    # For a fallback: the allocation that may go back to it.
    fallback_for: str = ""
    # It has been healthy in a deployment. Until then: that deployment, and how much of its deadline is spent.
    proven: bool = False
    trial: tuple[str, float] = ("", 0.0)
    # `ending` only stops its tasks. If they are then to be its fallback's, why.
    starts_again: bool = False
    rolls_back: str = ""
    stopped_by_drain: bool = False
