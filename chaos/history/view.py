"""What a read of the API showed, cut down to what the checkers and the report use.

Each `from_api` takes the JSON of the route that its class names.
"""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any, Self

from msgspec import Struct, field

Json = Mapping[str, Any]

# The environment variable by which a process shows which update of its job it came from.
RELEASE = "CHAOS_RELEASE"
# Set in a task that restarts whenever the list of its own service changes.
DOWNLOAD_S, MISSING = "CHAOS_DOWNLOAD_S", "CHAOS_MISSING"
READS_PEERS = "CHAOS_READS_PEERS"
# The path of the variable that its template asks for, and that path again if the variable was rendered.
READS_VARIABLE, RENDERED_VARIABLE = "CHAOS_READS_VARIABLE", "CHAOS_RENDERED_VARIABLE"
# Set in a task whose group has a rule of placement, to the nodes that this allows.
ALLOWED_NODES = "CHAOS_ALLOWED_NODES"
# A simulated check of this name fails until the run heals.
FAILING_CHECK = "failing"
DEFAULT_PRIORITY = 50
_FAILOVER_AFTER_S = 15.0
TABLES = ("jobs", "versions", "allocs", "nodes", "evals", "deployments", "services", "prepared")


class Row(Struct, frozen=True, omit_defaults=True, gc=False):
    id: str


def _seconds(json: Json, key: str) -> float:
    nanoseconds: int = json.get(key) or 0
    return nanoseconds / 1e9


def in_namespace(namespace: str | None, name: str) -> str:
    """How a history names a job or a copy: after its namespace and a space, unless that is the default."""
    return f"{namespace} {name}" if name and namespace not in (None, "", "default") else name


def _named(json: Json, key: str) -> str:
    return in_namespace(json.get("Namespace"), json.get(key) or "")


def _version_id(job: Json) -> str:
    return f"{_named(job, 'ID')}@{job['JobModifyIndex']}"


class WaveSpec(Struct, frozen=True, omit_defaults=True, gc=False):
    name: str
    sites: tuple[str, ...] = ()
    bake_s: float = 0.0
    manual: bool = False
    percent: int = 0

    @classmethod
    def from_api(cls, wave: Json) -> Self:
        sites, manual = tuple(wave["Sites"] or ()), wave["Promote"] == "manual"
        return cls(wave["Name"], sites, _seconds(wave, "Bake"), manual, wave.get("Percent") or 0)


class GroupSpec(Struct, frozen=True, omit_defaults=True, gc=False):
    count: int
    release: str = ""
    cpu: int = 0
    memory_mb: int = 0
    static_ports: tuple[int, ...] = ()
    distinct_hosts: bool = False
    services: bool = False
    # Its templates may restart its tasks when a service changes.
    reads_peers: bool = False
    # It has needs that the checkers do not model, so that they cannot tell which nodes would do.
    choosy: bool = False
    # Task name to its lifecycle: "main", "sidecar", or the name of its hook.
    tasks: dict[str, str] = {}
    lost_after_s: float = 0.0
    replace: bool = True
    reconcile: str = "best_score"
    fence_s: float = 0.0
    kill_timeout_s: float = 0.0
    shutdown_delay_s: float = 0.0
    # -1 is unlimited.
    attempts: int = 0
    interval_s: float = 0.0
    delay_s: float = 0.0
    max_delay_s: float = 0.0
    restart_delay_s: float = 0.0
    min_healthy_s: float = 0.0
    progress_deadline_s: float = 0.0
    # Of its `update` and `migrate` blocks; 0 where it has none.
    max_parallel: int = 0
    migrate_parallel: int = 0
    # How long the workload's own batch work takes. 0 for all else.
    run_s: float = 0.0
    # And its artifact.
    download_s: float = 0.0
    sticky: bool = False
    disk_migrates: bool = False
    disk_waits: bool = False
    per_site: bool = False
    waves: tuple[WaveSpec, ...] = ()
    # How long its update window is, and how often it opens if it is the workload's own kind.
    window_s: float = 0.0
    window_every_s: int = 0
    # "tolerant" or "fenced", and its `failover_after` or its lease. `fence_s` is the servers' lease alone.
    failover: str = ""
    failover_s: float = 0.0
    auto_revert: bool = False
    healthy_deadline_s: float = 0.0
    # As `chaos.schedules.placements` writes them. Blank is any.
    allowed_nodes: str = ""
    # It has a check that fails until the heal; that check restarts it.
    check_fails: bool = False
    check_restarts: bool = False

    def allows(self, node: str) -> bool:
        first, *others = self.allowed_nodes.split() or ["any"]
        return node not in others if first == "any" else node in (first, *others)

    @classmethod
    def from_api(cls, job: Json, group: Json) -> Self:
        tasks, env = group["Tasks"], group["Tasks"][0].get("Env") or {}
        away, again, update = (group.get(key) or {} for key in ("Disconnect", "ReschedulePolicy", "Update"))
        rules = [rule["Operand"] for part in (job, group, *tasks) for rule in part.get("Constraints") or ()]
        ports = [port for network in group.get("Networks") or () for port in network["ReservedPorts"] or ()]
        disk, window = group.get("EphemeralDisk") or {}, (update.get("Windows") or [{}])[0]
        delay_s, steady = _seconds(again, "Delay"), again.get("DelayFunction") == "constant"
        fence_s, fails_over = _seconds(away, "StopOnClientAfter"), bool(away.get("Failover"))
        checks = [
            check for service in tasks[0].get("Services") or () for check in service.get("Checks") or ()
        ]
        failing = [check for check in checks if check["Name"] == FAILING_CHECK]
        return cls(
            count=group["Count"],
            allowed_nodes=env.get(ALLOWED_NODES, ""),
            check_fails=bool(failing),
            check_restarts=any(check.get("CheckRestart") for check in failing),
            release=env.get(RELEASE, ""),
            cpu=_peak(tasks, "CPU"),
            memory_mb=_peak(tasks, "MemoryMB"),
            static_ports=tuple(port["Value"] for port in ports),
            distinct_hosts="distinct_hosts" in rules,
            services=bool(group.get("Services")),
            reads_peers=READS_PEERS in env,
            choosy=any(rule != "distinct_hosts" for rule in rules)
            or bool(group.get("Volumes"))
            or env.get(ALLOWED_NODES, "any") != "any"
            or disk.get("OnLoss") == "wait"
            or any(task["Driver"] != "raw_exec" for task in tasks)
            or not {"*", "dc1"}.intersection(job["Datacenters"]),
            tasks={task["Name"]: _lifecycle(task.get("Lifecycle")) for task in tasks},
            lost_after_s=_seconds(away, "LostAfter"),
            replace=away.get("Replace") is not False,
            reconcile=away.get("Reconcile") or ("best_score" if away else "keep_replacement"),
            fence_s=0.0 if fails_over else fence_s,
            failover=("fenced" if fence_s else "tolerant") if fails_over else "",
            failover_s=(fence_s or _seconds(away, "FailoverAfter") or _FAILOVER_AFTER_S)
            if fails_over
            else 0.0,
            kill_timeout_s=max(_seconds(task, "KillTimeout") for task in tasks),
            shutdown_delay_s=sum(_seconds(part, "ShutdownDelay") for part in (group, *tasks)),
            attempts=-1 if again.get("Unlimited") else again.get("Attempts") or 0,
            interval_s=_seconds(again, "Interval"),
            delay_s=delay_s,
            max_delay_s=delay_s if steady else max(delay_s, _seconds(again, "MaxDelay")),
            restart_delay_s=max(_restart_wait_s(task.get("RestartPolicy") or {}) for task in tasks),
            min_healthy_s=max(
                _seconds(part, "MinHealthyTime") for part in (update, group.get("Migrate") or {})
            ),
            progress_deadline_s=_seconds(update, "ProgressDeadline"),
            auto_revert=bool(update.get("AutoRevert")),
            healthy_deadline_s=_seconds(update, "HealthyDeadline"),
            max_parallel=update.get("MaxParallel") or 0,
            migrate_parallel=(group.get("Migrate") or {}).get("MaxParallel") or 0,
            run_s=float(env.get("CHAOS_RUN_S", 0)),
            sticky=bool(disk.get("Sticky") or disk.get("Migrate")),
            disk_migrates=bool(disk.get("Migrate")),
            disk_waits=disk.get("OnLoss") == "wait",
            download_s=float(env.get(DOWNLOAD_S, 0)),
            per_site=group.get("CountPer") == "site",
            waves=tuple(map(WaveSpec.from_api, update.get("Waves") or ())),
            window_s=_seconds(window, "Duration"),
            window_every_s=_period_s(window.get("Cron", "")),
        )


def _lifecycle(lifecycle: Json | None) -> str:
    return "main" if not lifecycle else "sidecar" if lifecycle.get("Sidecar") else lifecycle["Hook"]


def _peak(tasks: list[Json], resource: str) -> int:
    """Tasks that never run together share what they need."""
    need: Counter[str] = Counter()
    for task in tasks:
        need[_lifecycle(task.get("Lifecycle"))] += task["Resources"][resource]
    return need["sidecar"] + max(need["prestart"], need["main"] + need["poststart"], need["poststop"])


def _restart_wait_s(policy: Json) -> float:
    return _seconds(policy, "Delay") + (_seconds(policy, "Interval") if policy.get("Mode") == "delay" else 0)


def _every_s(periodic: Json) -> int:
    """0 unless it is the workload's own kind of schedule, whose periods the checkers can count."""
    is_plain = periodic.get("Enabled") and not periodic.get("ProhibitOverlap")
    return _period_s(",".join(periodic.get("Specs") or ())) if is_plain else 0


def _period_s(cron: str) -> int:
    match = re.fullmatch(r"\*/(\d+)( \*){6}", cron)
    return int(match[1]) if match and 60 % int(match[1]) == 0 else 0


class VersionRow(Row, frozen=True):
    """`/v1/job/ID`, or the `Job` in an allocation."""

    job: str
    version: int
    type: str
    # Of the job, which differs after a purge, and of this version.
    create_index: int
    index: int
    groups: dict[str, GroupSpec]
    stopped: bool = False
    priority: int = DEFAULT_PRIORITY
    # A periodic or parameterized job has no copies of its own.
    launches_children: bool = False
    every_s: int = 0
    prohibits_overlap: bool = False
    # In cluster time, and only with `every_s`.
    submit_s: float = 0.0
    # The job that launched it.
    parent: str = ""
    # The nodes' timers launch its children; and it is such a child.
    offline: bool = False
    launched_by_timers: bool = False

    @classmethod
    def from_api(cls, job: Json) -> Self:
        every_s = _every_s(job.get("Periodic") or {})
        return cls(
            id=_version_id(job),
            job=_named(job, "ID"),
            version=job["Version"],
            type=job["Type"],
            create_index=job["CreateIndex"],
            index=job["JobModifyIndex"],
            groups={group["Name"]: GroupSpec.from_api(job, group) for group in job["TaskGroups"]},
            stopped=job["Stop"],
            priority=job["Priority"],
            launches_children=bool(job.get("Periodic") or job.get("ParameterizedJob")),
            every_s=every_s,
            prohibits_overlap=bool((job.get("Periodic") or {}).get("ProhibitOverlap")),
            submit_s=_seconds(job, "SubmitTime") if every_s else 0.0,
            parent=_named(job, "ParentID"),
            offline=bool((job.get("Periodic") or {}).get("Offline")),
            launched_by_timers=bool((job.get("Moorage") or {}).get("LaunchedByTimers")),
        )

    @property
    def is_dispatched(self) -> bool:
        return bool(self.parent) and self.job.startswith(f"{self.parent}/dispatch-")

    @property
    def asks_for_copies(self) -> bool:
        return not (self.stopped or self.launches_children or self.launched_by_timers)

    @property
    def per_node(self) -> bool:
        return self.type in ("system", "sysbatch")

    @property
    def finishes(self) -> bool:
        return self.type in ("batch", "sysbatch")


class JobRow(Row, frozen=True):
    """One of `/v1/jobs`."""

    # The id of its current version.
    current: str
    status: str
    # Group to Nomad's name for a status to a count. Zeros are left out.
    summary: dict[str, dict[str, int]] = {}

    @classmethod
    def from_api(cls, job: Json) -> Self:
        groups = job["JobSummary"]["Summary"]
        summary = {name: {key: n for key, n in sorted(groups[name].items()) if n} for name in sorted(groups)}
        return cls(_named(job, "ID"), _version_id(job), job["Status"], summary)


class AllocRow(Row, frozen=True):
    """`/v1/allocation/ID`."""

    name: str
    job: str
    group: str
    node: str
    # The id of its job version.
    version: str
    # "run" or "stop". The API's "evict" is a stop with `preempted_by`.
    desired: str
    status: str
    create_index: int
    modify_index: int
    why: str = ""
    previous: str = ""
    next: str = ""
    deployment: str = ""
    canary: bool = False
    healthy: bool | None = None
    score: float = 0.0
    preempted_by: str = ""
    # These are moorage's additions to Nomad's fields.
    ending: str = ""
    lease_expired: bool = False
    cause: str = ""
    surge: bool = False
    lost_version: bool = False
    prepare_only: bool = False
    disk_loss: str = ""
    # That of its slot, in a per-site group.
    site: str = ""
    # For such a copy that an update has stopped: its last change, in cluster time.
    stopped_s: float = 0.0
    # With failover: it is in a standby's slot; it is a standby that could take over; and the token and the
    # reason of each time that it has held the slot.
    standby: bool = False
    ready: bool = False
    tenures: tuple[tuple[int, str], ...] = ()
    # It is an offline timer; its node has launched it from one.
    timer: bool = False
    timed: bool = False
    # Its node keeps an earlier version ready for it; has taken it back to that.
    has_fallback: bool = False
    rolled_back: bool = False

    @classmethod
    def from_api(cls, alloc: Json) -> Self:
        rollout, site = alloc.get("DeploymentStatus") or {}, alloc["Moorage"].get("SlotSite", "")
        is_updated = site and alloc["Moorage"]["StopCause"] == "updated"
        return cls(
            id=alloc["ID"],
            name=_named(alloc, "Name"),
            job=_named(alloc, "JobID"),
            group=alloc["TaskGroup"],
            node=alloc["NodeName"],
            version=_version_id(alloc["Job"]),
            desired="run" if alloc["DesiredStatus"] == "run" else "stop",
            status=alloc["ClientStatus"],
            create_index=alloc["CreateIndex"],
            modify_index=alloc["ModifyIndex"],
            why=alloc.get("DesiredDescription") or "",
            previous=alloc.get("PreviousAllocation") or "",
            next=alloc.get("NextAllocation") or "",
            deployment=alloc.get("DeploymentID") or "",
            canary=bool(rollout.get("Canary")),
            healthy=rollout.get("Healthy"),
            score=round(alloc["Metrics"]["ScoreMetaData"][0]["NormScore"], 6),
            preempted_by=alloc.get("PreemptedByAllocation") or "",
            ending=str(alloc["Moorage"]["Ending"]),
            lease_expired=alloc["Moorage"]["LeaseExpired"],
            # A 0.1.0 server, in a run that upgrades it, has neither.
            cause=str(alloc["Moorage"].get("StopCause", "")),
            lost_version=alloc["Moorage"].get("RunsLostVersion", False),
            surge=alloc["Moorage"].get("Surge", False),
            prepare_only=alloc["Moorage"].get("PrepareOnly", False),
            disk_loss=alloc["Moorage"].get("DiskLoss", ""),
            site=site,
            standby=bool(alloc["Moorage"].get("StandbyRank")),
            ready=bool(alloc["Moorage"].get("Standby") and alloc["Moorage"]["Prepared"]),
            tenures=tuple(
                (each["FencingToken"], each["Reason"]) for each in alloc["Moorage"].get("Tenures", ())
            ),
            timer=bool(alloc["Moorage"].get("TimerRank")),
            timed=bool(alloc["Moorage"].get("TimerID")),
            has_fallback=alloc["Moorage"].get("FallbackVersion") is not None,
            rolled_back=bool(alloc["Moorage"].get("RolledBack")),
            stopped_s=_seconds(alloc, "ModifyTime") if is_updated else 0.0,
        )

    @property
    def number(self) -> int:
        return int(self.name[self.name.rindex("[") + 1 : -1])

    @property
    def terminal(self) -> bool:
        return self.status in ("complete", "failed", "lost")

    @property
    def exited(self) -> bool:
        """It ended of itself."""
        return self.ending == "exited"

    @property
    def wanted(self) -> bool:
        return self.desired == "run" and not self.terminal

    @property
    def live(self) -> bool:
        """Wanted and reachable."""
        return self.desired == "run" and self.status in ("pending", "running")

    def __str__(self) -> str:
        return f"{self.name} ({self.id[:8]} on {self.node})"


class NodeRow(Row, frozen=True):
    """One of `/v1/nodes?resources=true`. Its `id` is its name."""

    uuid: str
    status: str
    cpu: int
    memory_mb: int
    eligible: bool = True
    draining: bool = False
    level: int = 1
    braked: bool = False
    disk_pressure: bool = False
    went_dark: bool = False
    # The id and the job of each copy that runs on since a restore, in no job.
    unclaimed: dict[str, str] = {}

    @classmethod
    def from_api(cls, node: Json) -> Self:
        room = node["NodeResources"]
        return cls(
            id=node["Name"],
            uuid=node["ID"],
            status=node["Status"],
            cpu=room["Cpu"]["CpuShares"],
            memory_mb=room["Memory"]["MemoryMB"],
            eligible=node["SchedulingEligibility"] == "eligible",
            draining=bool(node["Drain"]),
            level=node["Moorage"].get("FormatLevel", 1),
            disk_pressure=bool(node["Moorage"].get("DiskPressure")),
            went_dark=node["Moorage"].get("WentDark", False),
            braked=bool(node["Moorage"].get("BrakedUntil")),
            unclaimed={copy["ID"]: _named(copy, "JobID") for copy in node["Moorage"].get("Unclaimed", ())},
        )

    @property
    def takes_work(self) -> bool:
        return self.status == "ready" and self.eligible and not self.disk_pressure


class EvalRow(Row, frozen=True):
    """One of `/v1/evaluations`."""

    job: str
    status: str
    trigger: str
    delayed: bool = False

    @classmethod
    def from_api(cls, evaluation: Json) -> Self:
        delayed = not (evaluation.get("WaitUntil") or "0001").startswith("0001")
        return cls(
            evaluation["ID"],
            _named(evaluation, "JobID"),
            evaluation["Status"],
            evaluation["TriggeredBy"],
            delayed,
        )


class Rollout(Struct, frozen=True, omit_defaults=True, gc=False):
    canaries: int = 0
    promoted: bool = False
    placed: int = 0
    healthy: int = 0
    unhealthy: int = 0

    @property
    def awaits_promotion(self) -> bool:
        return self.canaries > 0 and not self.promoted


class DeploymentRow(Row, frozen=True):
    """One of `/v1/deployments`."""

    job: str
    version: int
    job_create_index: int
    status: str
    groups: dict[str, Rollout]
    # The status of the wave that it is at, and the states that the sites of that wave are in.
    wave: str = ""
    site_states: tuple[str, ...] = ()

    @classmethod
    def from_api(cls, deployment: Json) -> Self:
        keys = ("DesiredCanaries", "Promoted", "PlacedAllocs", "HealthyAllocs", "UnhealthyAllocs")
        groups = {
            name: Rollout(*(state[key] for key in keys)) for name, state in deployment["TaskGroups"].items()
        }
        waves = (deployment.get("Moorage") or {}).get("Waves") or ()
        wave: Json = next((each for each in waves if each["Status"] != "passed"), {})
        return cls(
            wave=str(wave.get("Status", "")),
            site_states=tuple(sorted(wave.get("Counts", ()))),
            id=deployment["ID"],
            job=_named(deployment, "JobID"),
            version=deployment["JobVersion"],
            job_create_index=deployment["JobCreateIndex"],
            status=deployment["Status"],
            groups=groups,
        )

    @property
    def active(self) -> bool:
        return self.status in ("running", "paused")


class ServiceRow(Row, frozen=True):
    """One of `/v1/service/NAME`."""

    alloc: str

    @classmethod
    def from_api(cls, entry: Json) -> Self:
        return cls(f"{entry['ServiceName']}@{entry['AllocID']}", entry["AllocID"])


class View(Struct, omit_defaults=True):
    """The whole state at one index, each table by `id`. `versions` has those of the jobs and allocations."""

    index: int = 0
    jobs: dict[str, JobRow] = field(default_factory=dict)
    versions: dict[str, VersionRow] = field(default_factory=dict)
    allocs: dict[str, AllocRow] = field(default_factory=dict)
    nodes: dict[str, NodeRow] = field(default_factory=dict)
    evals: dict[str, EvalRow] = field(default_factory=dict)
    deployments: dict[str, DeploymentRow] = field(default_factory=dict)
    services: dict[str, ServiceRow] = field(default_factory=dict)
    # These count as no copy. They join `allocs` when they are told to start or, as standbys, take over.
    prepared: dict[str, AllocRow] = field(default_factory=dict)

    def add_alloc(self, alloc: AllocRow) -> None:
        (self.prepared if alloc.prepare_only else self.allocs)[alloc.id] = alloc

    @property
    def all_allocs(self) -> list[AllocRow]:
        return [*self.allocs.values(), *self.prepared.values()]

    @property
    def unclaimed(self) -> dict[str, str]:
        return {id: job for node in self.nodes.values() for id, job in node.unclaimed.items()}

    def current(self, job: str) -> VersionRow | None:
        return self.versions.get(self.jobs[job].current) if job in self.jobs else None

    def spec(self, alloc: AllocRow) -> GroupSpec:
        return self.versions[alloc.version].groups[alloc.group]

    def deployment_of(self, version: VersionRow) -> DeploymentRow | None:
        wanted = (version.job, version.version, version.create_index)
        return next(
            (d for d in self.deployments.values() if (d.job, d.version, d.job_create_index) == wanted), None
        )

    def since(self, earlier: "View") -> tuple["View", dict[str, list[str]]]:
        """The rows that are new or changed, and by table the ids of those that are gone."""
        changed, gone = View(self.index), {}
        for table in () if self is earlier else TABLES:
            old, new = getattr(earlier, table), getattr(self, table)
            if old is not new and old != new:
                news = [id_ for id_, row in new.items() if (was := old.get(id_)) is not row and was != row]
                setattr(changed, table, {id_: new[id_] for id_ in sorted(news)})
                if missing := sorted(old.keys() - new.keys()):
                    gone[table] = missing
        return changed, gone

    def plus(self, changed: "View", gone: Mapping[str, list[str]]) -> "View":
        """The reverse of `since`. Tables that did not change are shared."""
        later = View(changed.index)
        for table in TABLES:
            rows, news = getattr(self, table), getattr(changed, table)
            if news or table in gone:
                rows = rows | news
                for id_ in gone.get(table, ()):
                    rows.pop(id_, None)
            setattr(later, table, rows)
        return later
