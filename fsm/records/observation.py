"""What a node has seen of an allocation. Nobody else writes this."""

from enum import StrEnum

from fsm.records.base import Record
from fsm.records.levels import since

MAX_TENURES = 10


class Phase(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    COMPLETE = "complete"
    FAILED = "failed"


ENDED_PHASES = frozenset({Phase.COMPLETE, Phase.FAILED})


class Ending(StrEnum):
    """Why an allocation ended. Only `EXITED` counts as finished work or spends an attempt."""

    EXITED = "exited"
    STOPPED = "stopped"
    STOPPED_LOCALLY = "stopped-locally"
    FENCED = "fenced"
    # It went with the machine's power or state, and may not be started again.
    VANISHED = "vanished"


class TaskEvent(Record, frozen=True):
    type: str
    time_ns: int
    message: str = ""
    exit_code: int = 0
    signal: int = 0
    fails_task: bool = False
    details: dict[str, str] = {}


class TaskState(Record, frozen=True):
    state: str = "pending"
    failed: bool = False
    restarts: int = 0
    started_ns: int = 0
    finished_ns: int = 0
    last_restart_ns: int = 0
    events: tuple[TaskEvent, ...] = ()


class Health(Record, frozen=True):
    """A verdict, given once for each deployment that the allocation joins ("" where it is in none)."""

    deployment_id: str
    healthy: bool
    time_ns: int = 0


@since(2, "per_site", optional=True)
class ServiceEntry(Record, frozen=True):
    name: str
    address: str = ""
    port: int = 0
    port_label: str = ""
    task: str = ""
    tags: tuple[str, ...] = ()
    # False while one of its checks does not pass.
    passing: bool = True
    meta: dict[str, str] = {}
    # Other sites' per-site tasks do not see it.
    per_site: bool = False


@since(2)
class Download(Record, frozen=True):
    """All that an allocation's tasks are fetching."""

    done_bytes: int = 0
    # 0 where it is not known.
    total_bytes: int = 0
    # While it does, no deadline runs.
    advancing: bool = False
    # Why the last try failed.
    problem: str = ""


@since(2)
class Tenure(Record, frozen=True):
    """A time for which an allocation with failover has held its slot."""

    # Its fencing token.
    epoch: int
    reason: str
    started_ns: int
    # The names of those whose votes made its majority. Tolerant failover has none.
    voters: tuple[str, ...] = ()
    # Not so for a copy that the servers placed to run, nor for one that starts again in its own slot.
    is_takeover: bool = False
    # Why it became a standby again.
    ended: str = ""


@since(2, "tenures", "rolled_back", "ready_standbys")
@since(2, "received", "download", "prepared", "took_disk", "disk_loss", optional=True)
class Observation(Record, frozen=True):
    # COMPLETE and FAILED promise that no process of the allocation is left and none will start.
    phase: Phase = Phase.PENDING
    ending: Ending | None = None
    # The job version whose fence the node now enforces. For a fenced copy, 0 until its first lease.
    version_index: int = 0
    tasks: dict[str, TaskState] = {}
    health: Health | None = None
    services: tuple[ServiceEntry, ...] = ()
    # The node has it on disk. Read `was_received`, since a level 1 node does not say this.
    received: bool = False
    download: Download | None = None
    # It was asked only to prepare, and can now start with no download.
    prepared: bool = False
    # For a sticky disk: the slot's data is now this copy's, and why it is not all there.
    took_disk: bool = False
    disk_loss: str = ""
    # The latest, oldest first.
    tenures: tuple[Tenure, ...] = ()
    # Its tasks are now those of its fallback. It completes "it was rolled back, since".
    rolled_back: str = ""
    # Of a holder whose node drains: the ids of the nodes whose standbys it has heard since that began.
    ready_standbys: tuple[str, ...] = ()

    @property
    def held_epoch(self) -> int:
        """With failover: its token while it holds the slot, and else 0."""
        return self.tenures[-1].epoch if self.tenures and not (self.tenures[-1].ended or self.dead) else 0

    @property
    def is_downloading(self) -> bool:
        return self.download is not None and self.download.advancing

    @property
    def was_received(self) -> bool:
        return self.received or self.version_index != 0

    @property
    def dead(self) -> bool:
        return self.phase in ENDED_PHASES
