"""A job's version as the API showed it, cut down to the settings that the checkers use."""

import re
from collections import Counter
from typing import Self

from msgspec import Struct

from chaos.history.marks import (
    ALLOWED_NODES,
    DOWNLOAD_S,
    FAILING_CHECK,
    READS_PEERS,
    RELEASE,
)
from chaos.history.rows import Json, Row, named, seconds_in, version_id

DEFAULT_PRIORITY = 50
_FAILOVER_AFTER_S = 15.0


class WaveSpec(Struct, frozen=True, omit_defaults=True, gc=False):
    name: str
    sites: tuple[str, ...] = ()
    bake_s: float = 0.0
    manual: bool = False
    percent: int = 0

    @classmethod
    def from_api(cls, wave: Json) -> Self:
        sites, manual = tuple(wave["Sites"] or ()), wave["Promote"] == "manual"
        return cls(wave["Name"], sites, seconds_in(wave, "Bake"), manual, wave.get("Percent") or 0)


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
        delay_s, steady = seconds_in(again, "Delay"), again.get("DelayFunction") == "constant"
        fence_s, fails_over = seconds_in(away, "StopOnClientAfter"), bool(away.get("Failover"))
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
            lost_after_s=seconds_in(away, "LostAfter"),
            replace=away.get("Replace") is not False,
            reconcile=away.get("Reconcile") or ("best_score" if away else "keep_replacement"),
            fence_s=0.0 if fails_over else fence_s,
            failover=("fenced" if fence_s else "tolerant") if fails_over else "",
            failover_s=(fence_s or seconds_in(away, "FailoverAfter") or _FAILOVER_AFTER_S)
            if fails_over
            else 0.0,
            kill_timeout_s=max(seconds_in(task, "KillTimeout") for task in tasks),
            shutdown_delay_s=sum(seconds_in(part, "ShutdownDelay") for part in (group, *tasks)),
            attempts=-1 if again.get("Unlimited") else again.get("Attempts") or 0,
            interval_s=seconds_in(again, "Interval"),
            delay_s=delay_s,
            max_delay_s=delay_s if steady else max(delay_s, seconds_in(again, "MaxDelay")),
            restart_delay_s=max(_restart_wait_s(task.get("RestartPolicy") or {}) for task in tasks),
            min_healthy_s=max(
                seconds_in(part, "MinHealthyTime") for part in (update, group.get("Migrate") or {})
            ),
            progress_deadline_s=seconds_in(update, "ProgressDeadline"),
            auto_revert=bool(update.get("AutoRevert")),
            healthy_deadline_s=seconds_in(update, "HealthyDeadline"),
            max_parallel=update.get("MaxParallel") or 0,
            migrate_parallel=(group.get("Migrate") or {}).get("MaxParallel") or 0,
            run_s=float(env.get("CHAOS_RUN_S", 0)),
            sticky=bool(disk.get("Sticky") or disk.get("Migrate")),
            disk_migrates=bool(disk.get("Migrate")),
            disk_waits=disk.get("OnLoss") == "wait",
            download_s=float(env.get(DOWNLOAD_S, 0)),
            per_site=group.get("CountPer") == "site",
            waves=tuple(map(WaveSpec.from_api, update.get("Waves") or ())),
            window_s=seconds_in(window, "Duration"),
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
    return seconds_in(policy, "Delay") + (
        seconds_in(policy, "Interval") if policy.get("Mode") == "delay" else 0
    )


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
            id=version_id(job),
            job=named(job, "ID"),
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
            submit_s=seconds_in(job, "SubmitTime") if every_s else 0.0,
            parent=named(job, "ParentID"),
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
