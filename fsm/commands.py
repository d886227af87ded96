"""Every change to the state is one of these, inside an `Entry` of the log.

A command is stored under its tag, which never changes.
"""

from fsm.plan import Plan
from fsm.records.acl import Claims, JoinToken, NodeIdentity, Policy, Role, Token
from fsm.records.alloc import Alloc, Unclaimed
from fsm.records.base import Record
from fsm.records.cluster import Retention, SchedulerSettings
from fsm.records.evaluation import Trigger
from fsm.records.failover import ServerSeat, SiteRecovery
from fsm.records.history import Event
from fsm.records.job import Job, Submission
from fsm.records.levels import since
from fsm.records.node import DrainSpec, LocalDrain, NodeInfo
from fsm.records.observation import Observation
from fsm.records.scopes import Scope
from fsm.records.timer import TimerRun
from fsm.records.variable import DataKey, Variable


class Tagged(Record, frozen=True, tag_field="type"):
    pass


# What operators ask for.


@since(2, "stopped")
class RegisterJob(Tagged, frozen=True, tag="RegisterJob"):
    job: Job
    submission: Submission | None = None
    # `-check-index`: the version index that must be current, 0 for no such job.
    check_index: int | None = None
    preserve_counts: bool = False
    # A job that is new is stored without being run.
    stopped: bool = False


@since(2, "hurry", optional=True)
class StopJob(Tagged, frozen=True, tag="StopJob"):
    job_id: str
    purge: bool = False
    skip_shutdown_delay: bool = False
    # Those that were told to stop before skip their delays too.
    hurry: bool = False


@since(2, "corrects_index", "worst_first", optional=True)
class ScaleJob(Tagged, frozen=True, tag="ScaleJob"):
    job_id: str
    group: str
    count: int
    check_index: int | None = None
    # A version that only scaled the job. Its deployment does not block this command.
    corrects_index: int = 0
    # The copies that a lower count gives up are the worst ones, and not the highest indexes.
    worst_first: bool = False


@since(2, "stopped")
class RevertJob(Tagged, frozen=True, tag="RevertJob"):
    job_id: str
    version: int
    prior_version: int | None = None
    # The new version is a stopped one.
    stopped: bool = False


@since(2)
class MoveAllocs(Tagged, frozen=True, tag="MoveAllocs"):
    """A rebalance, as it was worked out for one version of the job."""

    job_id: str
    version_index: int
    # Allocation id to the node for its successor.
    targets: dict[str, str]


@since(2)
class LaunchPeriodic(Tagged, frozen=True, tag="LaunchPeriodic"):
    job_id: str
    version_index: int
    # 0 is a launch out of turn, which uses up no period.
    period_ns: int = 0


@since(2)
class DispatchJob(Tagged, frozen=True, tag="DispatchJob"):
    job_id: str
    version_index: int
    meta: dict[str, str] = {}
    payload: str = ""
    # While a child has this idempotency token, it is the answer and no other is made.
    token: str = ""
    id_prefix: str = ""
    priority: int = 0


@since(2)
class PutNamespace(Tagged, frozen=True, tag="PutNamespace"):
    namespace: Scope


@since(2)
class DeleteNamespace(Tagged, frozen=True, tag="DeleteNamespace"):
    name: str


@since(2)
class ChangeSite(Tagged, frozen=True, tag="ChangeSite"):
    name: str
    # None removes a key.
    meta: dict[str, str | None] = {}
    time_zone: str = ""


@since(2)
class PutNodePool(Tagged, frozen=True, tag="PutNodePool"):
    pool: Scope


@since(2)
class DeleteNodePool(Tagged, frozen=True, tag="DeleteNodePool"):
    name: str


@since(2)
class ConfigureScheduler(Tagged, frozen=True, tag="ConfigureScheduler"):
    settings: SchedulerSettings
    check_index: int | None = None


@since(2)
class SetAllocHealth(Tagged, frozen=True, tag="SetAllocHealth"):
    deployment_id: str
    # By allocation id.
    healthy: dict[str, bool]


class MarkStable(Tagged, frozen=True, tag="MarkStable"):
    job_id: str
    version: int
    stable: bool


class EvaluateJob(Tagged, frozen=True, tag="EvaluateJob"):
    job_id: str
    force_reschedule: bool = False
    trigger: Trigger = Trigger.JOB_REGISTER


@since(2, "hurry", optional=True)
class StopAlloc(Tagged, frozen=True, tag="StopAlloc"):
    alloc_id: str
    skip_shutdown_delay: bool = False
    # Even if it was told to stop before.
    hurry: bool = False


@since(2, "wave")
class PromoteDeployment(Tagged, frozen=True, tag="PromoteDeployment"):
    deployment_id: str
    # Empty means all.
    groups: tuple[str, ...] = ()
    # Naming the wave also passes one that is held for lack of evidence.
    wave: str = ""


class FailDeployment(Tagged, frozen=True, tag="FailDeployment"):
    deployment_id: str


class PauseDeployment(Tagged, frozen=True, tag="PauseDeployment"):
    deployment_id: str
    pause: bool


class DrainNode(Tagged, frozen=True, tag="DrainNode"):
    node_id: str
    # None cancels.
    spec: DrainSpec | None
    mark_eligible: bool = False
    meta: dict[str, str] = {}


class SetEligibility(Tagged, frozen=True, tag="SetEligibility"):
    node_id: str
    eligible: bool


@since(2, "is_dead")
class PurgeNode(Tagged, frozen=True, tag="PurgeNode"):
    node_id: str
    # An operator vouches that nothing runs there. Leases are still waited out.
    is_dead: bool = False


class PutVariable(Tagged, frozen=True, tag="PutVariable"):
    variable: Variable
    # The modify index that must be current, 0 for no such variable.
    check_index: int | None = None


class DeleteVariable(Tagged, frozen=True, tag="DeleteVariable"):
    path: str
    check_index: int | None = None


class PutDataKey(Tagged, frozen=True, tag="PutDataKey"):
    key: DataKey


@since(2)
class ResealVariables(Tagged, frozen=True, tag="ResealVariables"):
    """The same items under another data key. The old key is deleted once it seals nothing."""

    old_key_id: str
    variables: tuple[Variable, ...]


class Collect(Tagged, frozen=True, tag="Collect"):
    """Candidates for collection. `apply` skips any that has come back into use."""

    allocs: tuple[str, ...] = ()
    evals: tuple[str, ...] = ()
    deployments: tuple[str, ...] = ()
    jobs: tuple[str, ...] = ()
    nodes: tuple[str, ...] = ()
    stories: tuple[str, ...] = ()
    # The id of a restore whose next chunk has not come.
    restore: str = ""


@since(2, "epoch_floor")
class RestorePart(Tagged, frozen=True, tag="RestorePart"):
    """One chunk of a saved state. Part 0 begins a restore, and the last one replaces the whole state."""

    restore_id: str
    number: int
    chunk: bytes
    last: bool = False
    # Epochs go on above this. 0 has them count from the generation.
    epoch_floor: int = 0


@since(2)
class StopUnclaimed(Tagged, frozen=True, tag="StopUnclaimed"):
    alloc_id: str


@since(2)
class ReleaseSlots(Tagged, frozen=True, tag="ReleaseSlots"):
    """A person vouches that the site's missing machines run nothing with fenced failover."""

    site: str
    # Empty means every job.
    job_id: str = ""


# Who may do what.


@since(2, "join_claims", "join_uses", optional=True)
class SeedSecrets(Tagged, frozen=True, tag="SeedSecrets"):
    """The first tokens, from the servers' config. Either may be ""."""

    management_hash: str
    join_hash: str
    join_claims: Claims | None = None
    join_uses: int = 0


class BootstrapAcl(Tagged, frozen=True, tag="BootstrapAcl"):
    accessor_id: str
    secret_hash: str
    # The index of the bootstrap that this one may repeat.
    reset_index: int = 0


class PutPolicy(Tagged, frozen=True, tag="PutPolicy"):
    policy: Policy


class DeletePolicy(Tagged, frozen=True, tag="DeletePolicy"):
    name: str


@since(2)
class PutRole(Tagged, frozen=True, tag="PutRole"):
    role: Role


@since(2)
class DeleteRole(Tagged, frozen=True, tag="DeleteRole"):
    role_id: str


@since(2)
class RecordEvent(Tagged, frozen=True, tag="RecordEvent"):
    """For a request that changes nothing else in the state, such as an exec."""

    event: Event


class CreateToken(Tagged, frozen=True, tag="CreateToken"):
    token: Token


@since(2, "roles")
class UpdateToken(Tagged, frozen=True, tag="UpdateToken"):
    accessor_id: str
    name: str
    management: bool
    policies: tuple[str, ...]
    roles: tuple[str, ...] = ()


class DeleteToken(Tagged, frozen=True, tag="DeleteToken"):
    accessor_id: str


class CreateJoinToken(Tagged, frozen=True, tag="CreateJoinToken"):
    token: JoinToken


class DeleteJoinToken(Tagged, frozen=True, tag="DeleteJoinToken"):
    accessor_id: str


@since(2, "fixes_name", optional=True)
class EnrolNode(Tagged, frozen=True, tag="EnrolNode"):
    node_id: str
    secret_hash: str
    name: str
    # The accessor of the join token that the node showed.
    join_token: str
    # The name must be free, and is the node's from now on.
    fixes_name: bool = False


@since(2, "keeps_join_token")
class RevokeNode(Tagged, frozen=True, tag="RevokeNode"):
    node_id: str
    keeps_join_token: bool = False


@since(2)
class FixClaims(Tagged, frozen=True, tag="FixClaims"):
    node_id: str
    claims: Claims


@since(2)
class MergeIdentities(Tagged, frozen=True, tag="MergeIdentities"):
    """Joins and revocations that a restore lost, and that nodes have shown under the cluster's signature."""

    identities: tuple[NodeIdentity, ...]
    # Enough nodes have been heard, so nodes are let in again.
    complete: bool = False


# What nodes report.


@since(2, "unclaimed", "highest_epoch")
class NodeReport(Tagged, frozen=True, tag="NodeReport"):
    """A node's registration or return, in one step: everything that it has."""

    info: NodeInfo
    session: int
    allocs: dict[str, Observation] = {}
    local_drain: LocalDrain | None = None
    # After a restore: the unknown copies that may run on, and an epoch that later ones must exceed.
    unclaimed: tuple[Unclaimed, ...] = ()
    highest_epoch: int = 0

    @property
    def node_id(self) -> str:
        return self.info.id


@since(2)
class ResumeSession(Tagged, frozen=True, tag="ResumeSession"):
    """A `NodeReport` without what was on record at `seen_index`: the node's info, and living observations."""

    node_id: str
    session: int
    seen_index: int
    allocs: dict[str, Observation] = {}


@since(2, "timer_run")
@since(2, "events", optional=True)
class NodeUpdate(Tagged, frozen=True, tag="NodeUpdate"):
    """What has changed on a node since its last report or update."""

    node_id: str
    session: int
    allocs: dict[str, Observation] = {}
    info: NodeInfo | None = None
    local_drain: LocalDrain | None = None
    events: tuple[Event, ...] = ()
    # One at a time, since an entry can make only one job version. What was seen of it is in `allocs`.
    timer_run: TimerRun | None = None


# What the leader decides.


class FoundCluster(Tagged, frozen=True, tag="FoundCluster"):
    cluster_id: str


@since(2)
class RaiseLevel(Tagged, frozen=True, tag="RaiseLevel"):
    level: int


@since(2)
class StepClock(Tagged, frozen=True, tag="StepClock"):
    to_ns: int


@since(2)
class CheckState(Tagged, frozen=True, tag="CheckState"):
    """Every server digests its state as this entry leaves it."""

    check_id: str


@since(2)
class ReportDigest(Tagged, frozen=True, tag="ReportDigest"):
    check_id: str
    server_id: str
    digest: str


@since(2)
class AdoptAllocs(Tagged, frozen=True, tag="AdoptAllocs"):
    allocs: tuple[Alloc, ...]


@since(2, "epoch_floor")
class NewGeneration(Tagged, frozen=True, tag="NewGeneration"):
    """History may have been lost, as when a minority of servers is made the whole cluster."""

    # As in `RestorePart`.
    epoch_floor: int = 0


@since(2)
class PutSeats(Tagged, frozen=True, tag="PutSeats"):
    """Each row has the modify index that must be current, 0 for none."""

    seats: tuple[ServerSeat, ...] = ()
    given_up: tuple[ServerSeat, ...] = ()
    recoveries: tuple[SiteRecovery, ...] = ()


class EndQuarantine(Tagged, frozen=True, tag="EndQuarantine"):
    generation: int


class CommitPlan(Tagged, frozen=True, tag="CommitPlan"):
    plan: Plan


@since(2, "default_window_ns", "braked_until_ns", "with_site", optional=True)
class NodeSilent(Tagged, frozen=True, tag="NodeSilent"):
    node_id: str
    session: int
    # 0 where this leader has never heard from it.
    last_heard_ns: int = 0
    # How long to wait for copies whose group has no `lost_after`. Fenced ones are then waited for until their
    # leases expire. 0 gives up on both kinds at once.
    default_window_ns: int = 0
    braked_until_ns: int = 0
    # No sibling has been heard since, so its whole site may be dark.
    with_site: bool = False


NodeCommand = NodeReport | ResumeSession | NodeUpdate | NodeSilent


@since(2)
class NodeBatch(Tagged, frozen=True, tag="NodeBatch"):
    """In order, and all or nothing."""

    commands: tuple[NodeCommand, ...]


@since(2)
class EndDarkHold(Tagged, frozen=True, tag="EndDarkHold"):
    """These nodes are still silent while a sibling is in reach, so they are judged as any node is."""

    node_ids: tuple[str, ...]
    default_window_ns: int


@since(2)
class ReleaseBrake(Tagged, frozen=True, tag="ReleaseBrake"):
    # None is an operator's: all of them, and the nodes that have yet to be judged in the same outage.
    node_ids: tuple[str, ...] | None
    reason: str


@since(2)
class GiveUp(Tagged, frozen=True, tag="GiveUp"):
    """On unknown copies that could no longer be kept if their node returned."""

    # Allocation id to the reason.
    allocs: dict[str, str]


class CloseWindows(Tagged, frozen=True, tag="CloseWindows"):
    """Give up on a silent node's allocations whose `lost_after` has passed."""

    node_id: str


class ExpireLeases(Tagged, frozen=True, tag="ExpireLeases"):
    # Allocation id to the lease that has been waited out.
    leases: dict[str, int]


class AdvanceDrain(Tagged, frozen=True, tag="AdvanceDrain"):
    node_id: str
    # The node's modify index when this was decided.
    node_index: int
    complete: bool


Command = (
    RegisterJob
    | StopJob
    | ScaleJob
    | RevertJob
    | MoveAllocs
    | LaunchPeriodic
    | DispatchJob
    | PutNamespace
    | DeleteNamespace
    | PutNodePool
    | ChangeSite
    | DeleteNodePool
    | ConfigureScheduler
    | SetAllocHealth
    | MarkStable
    | EvaluateJob
    | StopAlloc
    | PromoteDeployment
    | FailDeployment
    | PauseDeployment
    | DrainNode
    | SetEligibility
    | PurgeNode
    | PutVariable
    | DeleteVariable
    | PutDataKey
    | Collect
    | RestorePart
    | SeedSecrets
    | BootstrapAcl
    | PutPolicy
    | DeletePolicy
    | PutRole
    | DeleteRole
    | RecordEvent
    | CreateToken
    | UpdateToken
    | DeleteToken
    | CreateJoinToken
    | DeleteJoinToken
    | EnrolNode
    | RevokeNode
    | FixClaims
    | MergeIdentities
    | ResealVariables
    | NodeReport
    | NodeUpdate
    | FoundCluster
    | StopUnclaimed
    | RaiseLevel
    | StepClock
    | CheckState
    | ReportDigest
    | AdoptAllocs
    | NewGeneration
    | PutSeats
    | ReleaseSlots
    | EndQuarantine
    | CommitPlan
    | NodeSilent
    | ResumeSession
    | NodeBatch
    | ReleaseBrake
    | EndDarkHold
    | GiveUp
    | CloseWindows
    | ExpireLeases
    | AdvanceDrain
)


@since(2, "retention", "audit", optional=True)
class Entry(Record, frozen=True):
    # The level that a replica must support to apply it.
    format: int
    # The term of the leader that decided on it. In any other term it is refused.
    term: int
    now_ns: int
    # Random. The ids of the rows that the entry makes derive from it, and a retry repeats it.
    id: str
    command: Command
    # Set on requests that may be retried: a state index from before the first try.
    asked_at_index: int | None = None
    # Set on a leader's own decisions, which are refused once a restore has replaced the state they rest on.
    generation: int | None = None
    retention: Retention | None = None
    # Who asked for it. It joins the history if the command takes effect.
    audit: Event | None = None
