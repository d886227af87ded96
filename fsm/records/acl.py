"""Who may do what. No secret is ever stored, only its SHA-256."""

from fsm.records.base import Instant, Record
from fsm.records.levels import since
from fsm.records.scopes import namespace_of
from fsm.records.variable import declared_name

ANY_SITE = "*"

# By kind of rule ("namespace", "node"...), then by label ("" where the kind has none): the capabilities.
Rules = dict[str, dict[str, tuple[str, ...]]]


@since(2)
class Workload(Record, frozen=True):
    """Some tasks of a namespace. A blank stands for all."""

    namespace: str
    job: str = ""
    group: str = ""
    task: str = ""

    def covers(self, job_id: str, group: str, task: str) -> bool:
        return (
            self.namespace == namespace_of(job_id)
            and self.job in ("", declared_name(job_id))
            and self.group in ("", group)
            and self.task in ("", task)
        )


@since(2, "job")
class Policy(Record, frozen=True):
    name: str
    source: str
    rules: Rules
    description: str = ""
    create_index: int = 0
    modify_index: int = 0
    # The tasks whose templates may read the variables that it grants.
    job: Workload | None = None


@since(2)
class VariableAccess(Record, frozen=True):
    """What the tasks of one node may read beyond their own paths."""

    policies: tuple[Policy, ...] = ()
    # With ACLs off there are no policies, and a site is the only boundary.
    whole_site: bool = False


@since(2)
class Role(Record, frozen=True):
    id: str
    name: str
    policies: tuple[str, ...]
    description: str = ""
    create_index: int = 0
    modify_index: int = 0


@since(2, "roles")
class Token(Record, frozen=True):
    accessor_id: str
    secret_hash: str
    name: str = ""
    management: bool = False
    policies: tuple[str, ...] = ()
    is_global: bool = False
    create_ns: Instant = 0
    # 0 for never.
    expires_ns: Instant = 0
    create_index: int = 0
    modify_index: int = 0
    # By id.
    roles: tuple[str, ...] = ()


@since(2)
class Claims(Record, frozen=True):
    """What a node must say of itself. A blank is open until its first report fixes it."""

    name: str = ""
    pool: str = ""
    datacenter: str = ""
    meta: dict[str, str] = {}
    # A site brings secrets with it, so a blank means none. Only `ANY_SITE` is open.
    site: str = ""


@since(2, "claims", "max_uses", "uses")
class JoinToken(Record, frozen=True):
    """Lets a new node take an identity, and does nothing else."""

    accessor_id: str
    secret_hash: str
    expires_ns: Instant
    name: str = ""
    create_ns: Instant = 0
    claims: Claims | None = None
    # 0 for no limit, and then they are not counted.
    max_uses: int = 0
    uses: int = 0


@since(2, "claims")
class NodeIdentity(Record, frozen=True):
    """It outlives the node's row: a node may be away for longer than that, and a revocation is for good."""

    node_id: str
    secret_hash: str
    # The name that the node gave when it joined, and the accessor of the join token that it showed.
    name: str = ""
    join_token: str = ""
    create_ns: Instant = 0
    revoked_ns: Instant = 0
    claims: Claims | None = None


class AclHistory(Record, frozen=True):
    # 0 until there has been a management token.
    bootstrap_index: int = 0
    # Hashes from the servers' configs. Each counts once, so that a deleted token does not come back.
    seeded: tuple[str, ...] = ()


def expired(expires_ns: int, now_ns: int) -> bool:
    return 0 < expires_ns <= now_ns
