"""A job as moorage runs it: defaults filled in, inheritance resolved, validated.

Fields are stored under the names that Nomad's job JSON gives them, because those are fixed already.
"""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any, ClassVar

from msgspec import field
from msgspec.structs import replace

from fsm.records.alloc import Alloc
from fsm.records.base import HOUR, MINUTE, SECOND, Instant, Record
from fsm.records.levels import since

# In place of a name, for offline timers.
SITES_TIME_ZONE = "${site.time_zone}"
DEFAULT_FAILOVER_AFTER_NS = 15 * SECOND

_CAPITALS = {"id": "ID", "mb": "MB", "cpu": "CPU", "tls": "TLS"}


def _job_json_name(name: str) -> str:
    return "".join(_CAPITALS.get(word, word.title()) for word in name.removesuffix("_ns").split("_"))


class JobPart(Record, frozen=True, rename=_job_json_name):
    pass


class JobType(StrEnum):
    SERVICE = "service"
    BATCH = "batch"
    SYSTEM = "system"
    SYSBATCH = "sysbatch"

    @property
    def per_node(self) -> bool:
        return self in (JobType.SYSTEM, JobType.SYSBATCH)

    @property
    def finishes(self) -> bool:
        return self in (JobType.BATCH, JobType.SYSBATCH)


class Strategy(StrEnum):
    """Which copy stays when an original returns to find a replacement."""

    KEEP_ORIGINAL = "keep_original"
    KEEP_REPLACEMENT = "keep_replacement"
    BEST_SCORE = "best_score"
    LONGEST_RUNNING = "longest_running"


class Constraint(JobPart, frozen=True):
    l_target: str = ""
    r_target: str = ""
    operand: str = "="


class Affinity(Constraint, frozen=True):
    weight: int = 50


class SpreadTarget(JobPart, frozen=True):
    value: str
    percent: int = 0


class Spread(JobPart, frozen=True):
    attribute: str
    weight: int = 50
    spread_target: tuple[SpreadTarget, ...] = ()


@since(2, "failover", "failover_after_ns")
@since(2, "asks_for_score", optional=True)
class Disconnect(JobPart, frozen=True):
    lost_after_ns: int = 0
    replace: bool = True
    reconcile: Strategy = Strategy.BEST_SCORE
    stop_on_client_after_ns: int = 0
    # "site" has a sibling take over, with or without the servers.
    failover: str = ""
    failover_after_ns: int | None = None
    # `reconcile = "best_score"` is all that the block says. Without this it would be stored as no block.
    asks_for_score: bool = False

    @property
    def is_site_fenced(self) -> bool:
        """Its lease then comes from the site's voters."""
        return bool(self.failover and self.stop_on_client_after_ns)

    @property
    def failover_kind(self) -> str:
        """Copies of two kinds know nothing of each other, so they never share a slot."""
        return self.failover and ("fenced" if self.stop_on_client_after_ns else "tolerant")

    @property
    def failover_window_ns(self) -> int:
        return self.stop_on_client_after_ns or self.failover_after_ns or DEFAULT_FAILOVER_AFTER_NS


class RestartPolicy(JobPart, frozen=True):
    attempts: int = 2
    interval_ns: int = 30 * MINUTE
    delay_ns: int = 15 * SECOND
    mode: str = "fail"
    render_templates: bool = False


class ReschedulePolicy(JobPart, frozen=True):
    attempts: int = 0
    interval_ns: int = 0
    delay_ns: int = 30 * SECOND
    delay_function: str = "exponential"
    max_delay_ns: int = HOUR
    unlimited: bool = True

    @property
    def enabled(self) -> bool:
        return self.unlimited or self.attempts > 0


class Migrate(JobPart, frozen=True):
    max_parallel: int = 1
    health_check: str = "checks"
    min_healthy_time_ns: int = 10 * SECOND
    healthy_deadline_ns: int = 5 * MINUTE


@since(2)
class Wave(JobPart, frozen=True):
    """With neither `sites` nor `percent`, it has the sites that no other wave takes."""

    name: str
    # Names, with wildcards.
    sites: tuple[str, ...] = ()
    percent: int = 0
    bake_ns: int = 0
    promote: str = "auto"

    @property
    def takes_the_rest(self) -> bool:
        return not (self.sites or self.percent)


@since(2)
class Window(JobPart, frozen=True):
    """When a site's running copies may be replaced, in its own time zone."""

    cron: str = ""
    duration_ns: int = 0


@since(2, "waves", "windows")
class Update(Migrate, frozen=True):
    """`max_parallel = 0` means no deployment. In a system job, `canary` is a percentage of the nodes."""

    progress_deadline_ns: int = 10 * MINUTE
    stagger_ns: int = 30 * SECOND
    canary: int = 0
    auto_revert: bool = False
    auto_promote: bool = False
    waves: tuple[Wave, ...] = ()
    windows: tuple[Window, ...] = ()


@since(2, "on_loss")
class EphemeralDisk(JobPart, frozen=True):
    size_mb: int = 300
    sticky: bool = False
    migrate: bool = False
    # What a copy does that the data cannot reach: "start_empty" or "wait".
    on_loss: str = "start_empty"

    @property
    def is_kept(self) -> bool:
        return self.sticky or self.migrate

    @property
    def waits(self) -> bool:
        return self.on_loss == "wait"


class Port(JobPart, frozen=True):
    label: str
    value: int = 0
    to: int = 0
    host_network: str = "default"


class Dns(JobPart, frozen=True):
    servers: tuple[str, ...] = ()
    searches: tuple[str, ...] = ()
    options: tuple[str, ...] = ()


class Network(JobPart, frozen=True):
    mode: str = "host"
    hostname: str = ""
    dns: Dns | None = field(default=None, name="DNS")
    reserved_ports: tuple[Port, ...] = ()
    dynamic_ports: tuple[Port, ...] = ()


class CheckRestart(JobPart, frozen=True):
    limit: int = 0
    grace_ns: int = SECOND
    ignore_warnings: bool = False


class Check(JobPart, frozen=True):
    name: str = ""
    type: str = ""
    protocol: str = ""
    method: str = ""
    path: str = ""
    body: str = ""
    header: dict[str, tuple[str, ...]] = {}
    port_label: str = ""
    address_mode: str = ""
    interval_ns: int = 0
    timeout_ns: int = 0
    tls_skip_verify: bool = False
    task_name: str = ""
    on_update: str = "require_healthy"
    check_restart: CheckRestart | None = None


class Service(JobPart, frozen=True):
    name: str
    provider: str = "nomad"
    port_label: str = ""
    address: str = ""
    address_mode: str = "auto"
    task_name: str = ""
    tags: tuple[str, ...] = ()
    canary_tags: tuple[str, ...] = ()
    meta: dict[str, str] = {}
    on_update: str = "require_healthy"
    checks: tuple[Check, ...] = ()


class Volume(JobPart, frozen=True):
    name: str
    type: str = "host"
    source: str = ""
    read_only: bool = False


class VolumeMount(JobPart, frozen=True):
    volume: str
    destination: str = ""
    read_only: bool = False
    propagation_mode: str = "private"


class Template(JobPart, frozen=True):
    dest_path: str
    source_path: str = ""
    embedded_tmpl: str = ""
    change_mode: str = "restart"
    change_signal: str = ""
    splay_ns: int = 5 * SECOND
    perms: str = "0644"
    uid: int | None = None
    gid: int | None = None
    left_delim: str = "{{"
    right_delim: str = "}}"
    envvars: bool = False
    once: bool = False
    err_missing_key: bool = False


class Artifact(JobPart, frozen=True):
    getter_source: str
    getter_options: dict[str, str] = {}
    getter_headers: dict[str, str] = {}
    getter_mode: str = "any"
    getter_insecure: bool = False
    relative_dest: str = "local/"
    chown: bool = False


@since(2, "cores")
class Resources(JobPart, frozen=True):
    cpu: int = 100
    memory_mb: int = 300
    memory_max_mb: int = 0
    # Instead of `cpu`.
    cores: int = 0

    def cpu_on(self, core_mhz: int) -> int:
        return self.cpu + self.cores * core_mhz


class LogConfig(JobPart, frozen=True):
    max_files: int = 10
    max_file_size_mb: int = 10
    disabled: bool = False


class Lifecycle(JobPart, frozen=True):
    hook: str
    sidecar: bool = False


@since(2)
class DispatchPayload(JobPart, frozen=True):
    file: str = ""


@since(2, "dispatch_payload")
class Task(JobPart, frozen=True):
    # The fields that a running task cannot take on, so that a change to one replaces its allocation.
    NEEDS_RESTART: ClassVar = (
        *("driver", "user", "config", "env", "resources", "lifecycle"),
        *("templates", "artifacts", "volume_mounts"),
    )

    name: str
    driver: str
    user: str = ""
    config: dict[str, Any] = {}
    env: dict[str, str] = {}
    meta: dict[str, str] = {}
    constraints: tuple[Constraint, ...] = ()
    affinities: tuple[Affinity, ...] = ()
    resources: Resources = Resources()
    restart_policy: RestartPolicy = RestartPolicy()
    lifecycle: Lifecycle | None = None
    leader: bool = False
    kill_signal: str = ""
    kill_timeout_ns: int = 5 * SECOND
    shutdown_delay_ns: int = 0
    log_config: LogConfig = LogConfig()
    services: tuple[Service, ...] = ()
    templates: tuple[Template, ...] = ()
    artifacts: tuple[Artifact, ...] = ()
    volume_mounts: tuple[VolumeMount, ...] = ()
    dispatch_payload: DispatchPayload | None = None


@since(2, "policy", optional=True)
class Scaling(JobPart, frozen=True):
    min: int = 0
    max: int = 0
    enabled: bool = True
    # For an autoscaler to read.
    policy: dict[str, Any] = {}


@since(2, "count_per")
class Group(JobPart, frozen=True):
    NEEDS_RESTART: ClassVar = ("networks", "volumes")

    name: str
    tasks: tuple[Task, ...]
    count: int = 1
    meta: dict[str, str] = {}
    constraints: tuple[Constraint, ...] = ()
    affinities: tuple[Affinity, ...] = ()
    spreads: tuple[Spread, ...] = ()
    disconnect: Disconnect = Disconnect()
    restart_policy: RestartPolicy = RestartPolicy()
    reschedule_policy: ReschedulePolicy | None = None
    update: Update | None = None
    migrate: Migrate | None = None
    scaling: Scaling | None = None
    ephemeral_disk: EphemeralDisk = EphemeralDisk()
    networks: tuple[Network, ...] = ()
    services: tuple[Service, ...] = ()
    volumes: dict[str, Volume] = {}
    shutdown_delay_ns: int = 0
    # "site", or "" where `count` is for the whole cluster.
    count_per: str = ""

    @property
    def per_site(self) -> bool:
        return self.count_per == "site"

    @property
    def port_networks(self) -> dict[str, str]:
        """The host network of each port, by label."""
        ports = (port for each in self.networks for port in (*each.reserved_ports, *each.dynamic_ports))
        return {port.label: port.host_network for port in ports}

    def readdressed(self, alloc: Alloc, networks: Mapping[str, str]) -> Alloc:
        """With each port at the address that its host network has in `networks`, if it has one."""
        names = self.port_networks if alloc.ports else {}
        ports = tuple(
            replace(port, host_ip=networks.get(names.get(port.label, "")) or port.host_ip)
            for port in alloc.ports
        )
        return alloc if ports == alloc.ports else replace(alloc, ports=ports)

    def task(self, name: str) -> Task | None:
        return next((task for task in self.tasks if task.name == name), None)

    @property
    def fails_over(self) -> bool:
        return bool(self.disconnect.failover)

    def fence_ns(self, node_policy_ns: int) -> int:
        """S: how long a copy may outlive its node's last contact. The shorter setting wins; 0 is unfenced."""
        if self.fails_over:
            # Its site sees to both settings, and the servers count on neither.
            return 0
        own_ns = self.disconnect.stop_on_client_after_ns
        return min(own_ns, node_policy_ns) if own_ns and node_policy_ns else own_ns or node_policy_ns

    def lease_ns(self, node_policy_ns: int) -> int:
        """How long after its node's last contact a fenced copy is certainly dead; 0 is unfenced."""
        if not (node_policy_ns or self.disconnect.stop_on_client_after_ns):
            return 0
        fence_ns = self.fence_ns(node_policy_ns)
        return fence_ns and fence_ns + max((task.kill_timeout_ns for task in self.tasks), default=0)


@since(2)
class Periodic(JobPart, frozen=True):
    enabled: bool = True
    spec: str = ""
    specs: tuple[str, ...] = ()
    spec_type: str = "cron"
    prohibit_overlap: bool = False
    time_zone: str = "UTC"
    # The nodes' own timers launch it, and not the servers.
    offline: bool = False

    @property
    def expressions(self) -> tuple[str, ...]:
        return (self.spec,) if self.spec else self.specs


@since(2)
class Parameterized(JobPart, frozen=True):
    payload: str = "optional"
    meta_required: tuple[str, ...] = ()
    meta_optional: tuple[str, ...] = ()


@since(2, "periodic", "parameterized_job")
@since(2, "parent_id", "dispatched", "dispatch_idempotency_token", "payload", optional=True)
class Job(JobPart, frozen=True):
    # Its key: see `fsm.records.scopes`.
    id: str
    name: str
    task_groups: tuple[Group, ...]
    type: JobType = JobType.SERVICE
    priority: int = 50
    region: str = "global"
    node_pool: str = "default"
    datacenters: tuple[str, ...] = ("*",)
    constraints: tuple[Constraint, ...] = ()
    affinities: tuple[Affinity, ...] = ()
    spreads: tuple[Spread, ...] = ()
    meta: dict[str, str] = {}
    periodic: Periodic | None = None
    parameterized_job: Parameterized | None = None
    # These are set on a job that another has launched. The payload is in base64.
    parent_id: str = ""
    dispatched: bool = False
    dispatch_idempotency_token: str = ""
    payload: str = ""

    @property
    def launches_children(self) -> bool:
        """Then it runs nothing itself."""
        return bool(self.periodic or self.parameterized_job)

    @property
    def has_timers(self) -> bool:
        """Its only allocations are then those."""
        return bool(self.periodic and self.periodic.offline and not self.parameterized_job)

    @property
    def per_site(self) -> bool:
        """Whether any of its groups is."""
        return any(group.per_site for group in self.task_groups)

    @property
    def waves(self) -> tuple[Wave, ...]:
        """A site takes a version whole, so the groups that have waves or windows all have the same."""
        return next((g.update.waves for g in self.task_groups if g.update and g.update.waves), ())

    @property
    def windows(self) -> tuple[Window, ...]:
        return next((g.update.windows for g in self.task_groups if g.update and g.update.windows), ())

    def group(self, name: str) -> Group | None:
        for group in self.task_groups:
            if group.name == name:
                return group
        return None


class Submission(Record, frozen=True):
    """The text that a job was made from."""

    source: str = ""
    format: str = ""
    variables: str = ""
    variable_flags: dict[str, str] = {}


@since(2, "launched_by_timers", "forced")
class JobVersion(Record, frozen=True):
    """One version of a job. Allocations name it by `index`, which survives a purge and never repeats."""

    index: int
    version: int
    job: Job
    submit_ns: Instant
    create_index: int
    # The index at which the job last went from absent or stopped to running. Allocations, attempts
    # and finished work all belong to one run.
    run: int
    stopped: bool = False
    stable: bool = False
    submission: Submission | None = None
    # A child whose allocations the nodes have made. The servers place none.
    launched_by_timers: bool = False
    # A child that an operator has launched out of turn, which may overlap others.
    forced: bool = False

    @property
    def schedule(self) -> Periodic | None:
        """The one in force. A job that is also parameterized passes its own on to what it dispatches."""
        periodic = self.job.periodic
        return (
            periodic
            if periodic and periodic.enabled and not (self.stopped or self.job.parameterized_job)
            else None
        )

    def group_of(self, alloc: Alloc) -> Group:
        """For an allocation of this version."""
        group = self.job.group(alloc.slot.group)
        assert group is not None, "an allocation's job version has its group"
        return group


@since(2, "launched_ns")
class JobHead(Record, frozen=True):
    """A job that has not been purged, and which of its versions is current."""

    id: str
    current: int
    modify_index: int
    # While it has a schedule: the last period that was used up, or when the schedule began.
    launched_ns: Instant = 0
