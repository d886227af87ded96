"""Facts about the cluster as a whole, and the answers that commands get."""

from enum import StrEnum

from fsm.records.alloc import SlotKey
from fsm.records.base import HOUR, Instant, Record
from fsm.records.levels import since

# Where no base is set, an epoch's upper bits are its generation.
GENERATION_SHIFT = 31
_DOUBT_A_JUMP_NS = 24 * HOUR


class Quarantine(Record, frozen=True):
    """The wait after a restore, while nodes may run fenced copies that the state does not show."""

    began_ns: Instant
    # The longest lease that such a copy might hold.
    lease_ns: int
    # Id to name, of the nodes whose reports can end the wait early. Some joined after the snapshot.
    nodes: dict[str, str] = {}
    # Job id to its groups that had a fenced copy. They wait even where a new copy would not be fenced.
    groups: dict[str, tuple[str, ...]] = {}
    # The nodes where a lease grew after the snapshot. Reports lag the disk, so theirs prove nothing.
    outgrown: tuple[str, ...] = ()

    def holds(self, key: SlotKey, *, fenced: bool) -> bool:
        return fenced or key.group in self.groups.get(key.job_id, ())


@since(2)
class SchedulerSettings(Record, frozen=True):
    # The types of job that may preempt.
    preempting: tuple[str, ...] = ("system",)
    # Nodes are levelled, and not filled one by one.
    spreads: bool = False
    modify_index: int = 1


@since(2, "scheduler")
@since(2, "level", "check_id", "stepped_ns", "stepped_by_ns", "brake_released_ns")
@since(2, "epoch_base", "lost_epochs", "stopped_jobs", "awaits_revocations")
class Cluster(Record, frozen=True):
    id: str = ""
    # Raised when a restore or a recovery may have lost history. Revisions order by it first.
    generation: int = 0
    last_epoch: int = 0
    quarantine: Quarantine | None = None
    # The format level. Every server supports it, and nothing newer enters the log. It never falls.
    level: int = 1
    # What `last_epoch` counts from, since a restore.
    epoch_base: int = 0
    # For each restore, the range of epochs that the history which it undid may have handed out.
    lost_epochs: tuple[tuple[int, int], ...] = ()
    # The latest jobs that were stopped since a restore. Their unknown copies stop too.
    stopped_jobs: tuple[str, ...] = ()
    # It was restored onto servers that cannot know which nodes have been revoked since. None is let in yet.
    awaits_revocations: bool = False
    # When cluster time was last stepped, and how far.
    stepped_ns: Instant = 0
    stepped_by_ns: int = 0
    # The latest comparison of the replicas.
    check_id: str = ""
    # When an operator last released the outage brake.
    brake_released_ns: Instant = 0
    # No plan heeds them before level 2.
    scheduler: SchedulerSettings = SchedulerSettings()

    @property
    def epoch(self) -> int:
        """The last one handed out."""
        return (self.epoch_base or self.generation << GENERATION_SHIFT) + self.last_epoch

    def doubt_ns(self, now_ns: int) -> int:
        """How much of any age may be owed to a wrong clock. Nothing is deleted on the strength of that."""
        return max(self.stepped_by_ns, 0) if now_ns < self.stepped_ns + _DOUBT_A_JUMP_NS else 0


@since(2)
class StateDigest(Record, frozen=True):
    """One server's answer to the latest check."""

    server_id: str
    digest: str


@since(2)
class Retention(Record, frozen=True):
    """How much `apply` keeps. A leader that wants otherwise says so in each entry: these never change."""

    job_versions: int = 6
    decisions: int = 24
    node_events: int = 10
    receipts: int = 4096
    expired_tokens_ns: int = HOUR
    # In each of the history's two rings.
    events: int = 20_000


class Refusal(StrEnum):
    NOT_FOUND = "not-found"
    INVALID = "invalid"
    CONFLICT = "conflict"
    # Decided on facts that have since changed. Decide again.
    STALE = "stale"
    INTERNAL = "internal"


class Outcome(Record, frozen=True):
    """What `apply` made of one entry."""

    index: int = 0
    refusal: Refusal | None = None
    message: str = ""
    eval_ids: tuple[str, ...] = ()
    # The job version that the command made or left current.
    version_index: int = 0
    # What the caller must know although the command took effect, such as that a node is out of reach.
    warnings: tuple[str, ...] = ()


class Receipt(Record, frozen=True):
    """Kept for recent requests, so that a retry gets the first answer and has no second effect."""

    request_id: str
    outcome: Outcome


class SavedChunk(Record, frozen=True):
    """A piece of a saved state, kept until the rest of it has come through the log."""

    restore_id: str
    number: int
    data: bytes
    staged_ns: Instant = 0
