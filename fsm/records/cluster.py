"""Facts about the cluster as a whole, and the answers that commands get."""

from enum import StrEnum

from fsm.records.alloc import SlotKey
from fsm.records.base import Record
from fsm.records.levels import since


class Quarantine(Record, frozen=True):
    """The wait after a restore, while nodes may run fenced copies that the state does not show."""

    began_ns: int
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


@since(2, "level")
class Cluster(Record, frozen=True):
    id: str = ""
    # Raised when a restore or a recovery may have lost history. Revisions and epochs order by it first.
    generation: int = 0
    last_epoch: int = 0
    quarantine: Quarantine | None = None
    # The format level. Every server supports it, and nothing newer enters the log. It never falls.
    level: int = 1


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
    staged_ns: int = 0
