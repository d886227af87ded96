"""What a read of the API showed, cut down to what the checkers and the report use.

Each `from_api` takes the JSON of the route that its class names.
"""

from collections.abc import Mapping
from typing import Self

from msgspec import Struct, field

from chaos.history.rows import Json, Row, named, seconds_in, version_id
from chaos.history.versions import GroupSpec, VersionRow

TABLES = ("jobs", "versions", "allocs", "nodes", "evals", "deployments", "services", "prepared")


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
        return cls(named(job, "ID"), version_id(job), job["Status"], summary)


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
            name=named(alloc, "Name"),
            job=named(alloc, "JobID"),
            group=alloc["TaskGroup"],
            node=alloc["NodeName"],
            version=version_id(alloc["Job"]),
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
            stopped_s=seconds_in(alloc, "ModifyTime") if is_updated else 0.0,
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
            unclaimed={copy["ID"]: named(copy, "JobID") for copy in node["Moorage"].get("Unclaimed", ())},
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
            named(evaluation, "JobID"),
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
            job=named(deployment, "JobID"),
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
