"""The workload's jobs: a few settings each, turned into Nomad's job JSON."""

import copy
import random
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from msgspec import Meta, Struct
from msgspec.structs import replace

from chaos.history.marks import (
    ALLOWED_NODES,
    DOWNLOAD_S,
    FAILING_CHECK,
    MISSING,
    READS_PEERS,
    READS_VARIABLE,
    RELEASE,
    RENDERED_VARIABLE,
)
from chaos.history.rows import Json
from chaos.history.setup import Count, PositiveSeconds, Seconds, to_ns
from chaos.history.versions import DEFAULT_PRIORITY
from chaos.schedules.placements import PLACEMENTS

Failover = Literal["none", "tolerant", "fenced"]
Trait = Literal[
    "none",
    "leader",
    "meta",
    "group-delay",
    "scaling",
    "keeps-trying",
    "site-time",
    "own-address",
    "one-minute",
    "mixed",
]
# A simulated check of this name fails now and then, until the run heals.
FLAPPING_CHECK = "flapping"
# The environment variable for `Shape.source`.
SOURCE = "CHAOS_SOURCE"


class Conduct(Struct, frozen=True):
    """How a task behaves. It learns this from its environment."""

    # It exits after this long. 0 is never.
    run_s: float = 0.0
    # Until the run heals, it exits with 1 after this long. 0 is never.
    fail_s: float = 0.0
    # How long it takes to exit after its kill signal.
    linger_s: float = 0.0

    def to_env(self) -> dict[str, str]:
        return {f"CHAOS_{name.upper()}": str(getattr(self, name)) for name in self.__struct_fields__}

    @classmethod
    def from_env(cls, env: Mapping[str, str]) -> Self:
        return cls(*(float(env.get(f"CHAOS_{name.upper()}", 0)) for name in cls.__struct_fields__))


class Shape(Struct, frozen=True):
    """What `run` and `update` can set."""

    type: Literal["service", "batch", "system", "sysbatch"] = "service"
    count: Count = 1
    groups: Annotated[int, Meta(ge=1, le=9)] = 1
    priority: Annotated[int, Meta(ge=1, le=100)] = DEFAULT_PRIORITY
    # Makes batch work periodic. It should divide a minute; 0 is not periodic.
    every_s: Annotated[float, Meta(ge=0, le=30, multiple_of=1)] = 0.0
    # With `every_s`, for sysbatch and per-site work: the nodes' own timers launch it.
    offline: bool = False
    prohibit_overlap: bool = False
    # For batch work: it runs only when it is dispatched.
    parameterized: bool = False

    lost_after_s: Seconds = 0.0
    replace: bool = True
    reconcile: Literal["", "best_score", "keep_original", "keep_replacement", "longest_running"] = ""
    fence_s: Seconds = 0.0

    # -1 is unlimited.
    attempts: Annotated[int, Meta(ge=-1)] = -1
    interval_s: PositiveSeconds = 600.0
    delay_s: PositiveSeconds = 5.0
    delay_function: Literal["constant", "exponential", "fibonacci"] = "constant"

    max_parallel: Count = 1
    canary: Count = 0
    auto_promote: bool = False
    auto_revert: bool = False
    min_healthy_s: Seconds = 1.0
    progress_deadline_s: PositiveSeconds = 30.0

    per_site: bool = False
    # With `per_site`: a first wave of site1, or else of that percentage of the sites, and how it passes.
    pilot: bool = False
    percent: int = 0
    bake_s: Seconds = 0.0
    manual: bool = False
    # How long an update window stays open, twice a minute. 0 is no window.
    window_s: Seconds = 0.0
    # With `failover`: how long a holder may be silent, which for a fenced one is its lease.
    failover_after_s: PositiveSeconds = 5.0

    disk: Literal["plain", "sticky", "migrate"] = "plain"
    waits_for_disk: bool = False

    # From here on, a change needs a new release.
    cpu: Annotated[int, Meta(gt=0)] = 100
    port: Annotated[int, Meta(ge=0, le=65535)] = 0
    dynamic_port: bool = False
    distinct_hosts: bool = False
    # With the cluster's `labels`: one of `PLACEMENTS`.
    place: Annotated[str, Meta(pattern=f"^(|{'|'.join(PLACEMENTS)})$")] = ""
    failover: Failover = "none"
    service: bool = False
    # With `service`: a template lists the job's own copies, and restarts the task when they change.
    peers: bool = False
    # A site: a template reads the job's variable there, `sites/SITE/JOB`, wherever the copy runs.
    secret_of: Annotated[str, Meta(pattern=r"^(site\d+)?$")] = ""
    helper: Literal["none", "prestart", "sidecar", "poststart", "poststop"] = "none"
    restarts: Count = 0
    # One of the settings that jobs seldom have. See `_add_trait`.
    trait: Trait = "none"
    kill_timeout_s: PositiveSeconds = 2.0
    shutdown_delay_s: Seconds = 0.0
    # Bytes of noise in the job. Past 3 KiB, a node has to fetch it apart from its desired set.
    padding: Annotated[int, Meta(ge=0, le=100_000)] = 0
    # For the simulator alone: how long its artifact takes, and whether that is missing until the run heals.
    download_s: Seconds = 0.0
    missing: bool = False
    # With `download`: what else is the matter with it. See `chaos.sim.downloads`.
    source: Literal["steady", "patchy", "unpinned", "forbidden", "unwritable"] = "steady"
    # For the simulator alone, with `service`: its check may fail until the heal, and restart it for that.
    check: Literal["none", "passing", "flapping", "failing", "restarting"] = "none"
    # With the cluster's `docker_nodes`: its main task is a container, with an image for each release.
    image: bool = False
    # For batch work alone.
    run_s: PositiveSeconds = 5.0
    fail_s: Seconds = 0.0
    linger_s: Seconds = 0.0

    @property
    def per_node(self) -> bool:
        return self.type in ("system", "sysbatch")

    @property
    def finishes(self) -> bool:
        return self.type in ("batch", "sysbatch")


FIELDS_OF_A_RELEASE = Shape.__struct_fields__[Shape.__struct_fields__.index("cpu") :]
_HELPER_RUN_S = 0.5


def job_json(key: str, shape: Shape, release: str, command: Sequence[str]) -> Json:
    namespace, _, name = key.rpartition(" ")
    groups = [_group(name, number, shape, release, command) for number in range(shape.groups)]
    job: dict[str, Any] = {"ID": name, "Name": name, "Type": shape.type, "Priority": shape.priority}
    job |= {"Namespace": namespace} if namespace else {}
    job |= {"ParameterizedJob": {"Payload": "optional"}} if shape.parameterized else {}
    if shape.every_s:
        # Every simulation begins at midnight on the first day of 2030.
        when = "0 0 1 1 * 2030" if shape.trait == "one-minute" else "* * * * * *"
        job["Periodic"] = {"Specs": [f"*/{shape.every_s:g} {when}"]}
        job["Periodic"] |= {"Offline": True} if shape.offline else {}
        job["Periodic"] |= {"ProhibitOverlap": True} if shape.prohibit_overlap else {}
        job["Periodic"] |= {"TimeZone": "${site.time_zone}"} if shape.trait == "site-time" else {}
    datacenters = PLACEMENTS[shape.place].datacenters if shape.place else ("*",)
    return job | {"Datacenters": list(datacenters), "TaskGroups": groups}


def with_release(job: Json, release: str) -> Json:
    """A user's own job, changed just enough that every task must be replaced."""
    changed = copy.deepcopy(job)
    for group in changed["TaskGroups"]:
        for task in group["Tasks"]:
            task["Env"] = (task.get("Env") or {}) | {RELEASE: release}
    return changed


def _group(job: str, number: int, shape: Shape, release: str, command: Sequence[str]) -> Json:
    group: dict[str, Any] = {
        "Name": f"g{number + 1}",
        "Count": 1 if shape.per_node else shape.count,
        "Tasks": _tasks(shape, release, command),
        "EphemeralDisk": {"SizeMB": 110},
        "RestartPolicy": {
            "Attempts": shape.restarts,
            "Delay": to_ns(1),
            "Interval": to_ns(600),
            "Mode": "fail",
        },
        "Disconnect": {"Replace": shape.replace, "Reconcile": shape.reconcile},
    }
    for key, seconds in (("LostAfter", shape.lost_after_s), ("StopOnClientAfter", shape.fence_s)):
        if seconds:
            group["Disconnect"][key] = to_ns(seconds)
    if shape.per_site:
        group["CountPer"] = "site"
    if shape.failover != "none":
        key = "StopOnClientAfter" if shape.failover == "fenced" else "FailoverAfter"
        group["Disconnect"] |= {"Failover": "site", key: to_ns(shape.failover_after_s)}
    if shape.disk != "plain":
        group["EphemeralDisk"] |= {"Sticky": True, "Migrate": shape.disk == "migrate"}
        group["EphemeralDisk"] |= {"OnLoss": "wait"} if shape.waits_for_disk else {}
    if not shape.per_node:
        group["ReschedulePolicy"] = _reschedule(shape)
    if not shape.finishes:
        group["Update"] = _update(shape)
    if shape.type == "service":
        group["Migrate"] = {"MaxParallel": 1, "HealthCheck": "task_states", **_health(shape)}
    if shape.service:
        _add_service(group, f"{job}-{group['Name']}", shape)
    if shape.secret_of:
        _add_secret(group["Tasks"][0], f"sites/{shape.secret_of}/{job}")
    _add_needs(group, number, shape)
    _add_trait(group, shape)
    return group


def _add_trait(group: dict[str, Any], shape: Shape) -> None:
    main = group["Tasks"][0]
    match shape.trait:
        case "leader":
            main["Leader"] = True
        case "meta":
            main |= {"Meta": {"node": "${node.unique.name}"}, "KillSignal": "SIGTERM"}
            del main["Resources"]["MemoryMaxMB"]
        case "own-address":
            main["Env"]["ADDRESS"] = "${attr.unique.network.ip-address}"
        case "mixed" if group["Name"] != "g1":
            group.pop("CountPer", None)
            group["Update"] = _update(replace(shape, pilot=False, window_s=0.0))
        case "group-delay":
            group["ShutdownDelay"] = to_ns(2)
        case "scaling" if not shape.per_node:
            group["Scaling"] = {"Min": min(shape.count, 2), "Max": max(shape.count, 3)}
        case "keeps-trying":
            group["RestartPolicy"] |= {"Mode": "delay", "Attempts": 1, "Interval": to_ns(15)}


def _add_needs(group: dict[str, Any], number: int, shape: Shape) -> None:
    network: dict[str, Any] = {}
    if shape.port:
        network["ReservedPorts"] = [{"Label": "main", "Value": shape.port + number}]
    if shape.dynamic_port or shape.check != "none":
        network["DynamicPorts"] = [{"Label": "any"}]
    if network:
        group["Networks"] = [network]
    if shape.place:
        group |= copy.deepcopy(PLACEMENTS[shape.place].rule)
        for task in group["Tasks"]:
            task["Env"][ALLOWED_NODES] = PLACEMENTS[shape.place].allows
    if shape.distinct_hosts:
        group.setdefault("Constraints", []).append({"Operand": "distinct_hosts", "RTarget": "true"})


def _add_service(group: dict[str, Any], name: str, shape: Shape) -> None:
    main, service = group["Tasks"][0], {"Name": name, "Provider": "nomad"}
    group["Services"] = [service]
    if shape.check != "none":
        names = {"passing": "up", "flapping": FLAPPING_CHECK}
        check = {"Name": names.get(shape.check, FAILING_CHECK), "Type": "tcp"}
        times = {"Interval": to_ns(2), "Timeout": to_ns(1)}
        restart = {"CheckRestart": {"Limit": 2, "Grace": to_ns(1)}} if shape.check == "restarting" else {}
        main["Services"] = [
            {**service, "Name": f"{name}-main", "PortLabel": "any", "Checks": [check | times | restart]}
        ]
    if shape.peers:
        listing = f'{{{{ range nomadService "{name}" }}}}{{{{ .AllocID }}}} {{{{ end }}}}'
        main["Templates"] = [{"EmbeddedTmpl": listing, "DestPath": "local/peers", "Splay": 0}]
        main["Env"][READS_PEERS] = "1"


def _add_secret(task: dict[str, Any], path: str) -> None:
    text = f'{{{{ if nomadVarExists "{path}" }}}}{RENDERED_VARIABLE}={path}{{{{ end }}}}'
    template = {"EmbeddedTmpl": text, "DestPath": "secrets/env", "Envvars": True, "ChangeMode": "noop"}
    task.setdefault("Templates", []).append(template)
    task["Env"][READS_VARIABLE] = path


def _reschedule(shape: Shape) -> Json:
    return {
        "Unlimited": shape.attempts < 0,
        "Attempts": max(shape.attempts, 0),
        "Interval": to_ns(shape.interval_s) if shape.attempts > 0 else 0,
        "Delay": to_ns(shape.delay_s),
        "DelayFunction": shape.delay_function,
        "MaxDelay": 0 if shape.delay_function == "constant" else to_ns(3 * shape.delay_s),
    }


def _health(shape: Shape) -> Json:
    return {
        "MinHealthyTime": to_ns(shape.min_healthy_s),
        "HealthyDeadline": to_ns(shape.progress_deadline_s * 2 / 3),
    }


def _update(shape: Shape) -> Json:
    members = {"Percent": shape.percent} if shape.percent else {"Sites": ["site1"]}
    pilot = {"Name": "pilot", **members, "Bake": to_ns(shape.bake_s)}
    waves = {"Waves": [pilot | {"Promote": "manual" if shape.manual else "auto"}]}
    windows = {"Windows": [{"Cron": "*/30 * * * * * *", "Duration": to_ns(shape.window_s)}]}
    return {
        **(waves if shape.pilot else {}),
        **(windows if shape.window_s else {}),
        "MaxParallel": shape.max_parallel,
        "HealthCheck": "task_states" if shape.check == "none" else "checks",
        "ProgressDeadline": to_ns(shape.progress_deadline_s),
        "Canary": shape.canary,
        "AutoPromote": shape.auto_promote and shape.canary > 0,
        "AutoRevert": shape.auto_revert,
        **_health(shape),
    }


def _tasks(shape: Shape, release: str, command: Sequence[str]) -> list[Json]:
    def task(name: str, cpu: int, conduct: Conduct) -> dict[str, Any]:
        return {
            "Name": name,
            "Driver": "raw_exec",
            "Config": {"command": command[0], "args": list(command[1:])},
            "Env": {RELEASE: release, **conduct.to_env()},
            "Resources": {"CPU": cpu, "MemoryMB": 10, "MemoryMaxMB": -1},
            "KillTimeout": to_ns(shape.kill_timeout_s),
            "LogConfig": {"MaxFiles": 1, "MaxFileSizeMB": 1},
        }

    conduct = Conduct(shape.run_s if shape.finishes else 0.0, shape.fail_s, shape.linger_s)
    tasks: list[Json] = [task("main", shape.cpu, conduct) | {"ShutdownDelay": to_ns(shape.shutdown_delay_s)}]
    if shape.image:
        tasks[0] = {**tasks[0], "Driver": "docker", "Config": {"image": f"workload:{release}"}}
    if shape.padding:
        tasks[0]["Env"]["PADDING"] = random.Random(0).randbytes(shape.padding // 2).hex()
    if shape.download_s:
        tasks[0] = {**tasks[0], "Artifacts": [{"GetterSource": f"http://downloads.invalid/{release}"}]}
        tasks[0]["Env"].update(
            {DOWNLOAD_S: str(shape.download_s)} | ({MISSING: "1"} if shape.missing else {})
        )
    if shape.source != "steady":
        tasks[0]["Env"][SOURCE] = shape.source
    if shape.helper != "none":
        sidecar = shape.helper == "sidecar"
        helper = task("helper", 10, Conduct(0.0 if sidecar else _HELPER_RUN_S, 0.0, shape.linger_s))
        tasks.append(
            helper | {"Lifecycle": {"Hook": "prestart" if sidecar else shape.helper, "Sidecar": sidecar}}
        )
    return tasks
