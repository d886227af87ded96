"""From a task to the container that the engine is asked for."""

from collections.abc import Iterable

from client.drivers.docker import images, network
from client.drivers.docker.engine import Json
from client.drivers.docker.mounts import Mounts
from client.drivers.docker.podman import container_config
from client.drivers.docker.settings import DEFAULT_CAPABILITIES, Settings
from client.interfaces.host import TaskError, TaskHandle
from client.supervisor.spawn import OOM_SCORE_ADJUSTMENT
from jobspec.errors import quote

_MIB = 1 << 20
_CPU_PERIOD_US = 100_000
_LEAST_CPU_QUOTA_US = 1000
_CPU_SHARES = range(2, 262_145)
# The engine stores about 70 bytes with each line.
_ENGINE_LOG_OVERHEAD = 2


def describe(task: TaskHandle, settings: Settings, network_holder: str) -> Json:
    """Raises TaskError or OSError."""
    config = container_config(task)
    words = [config["command"]] if config.get("command") else []
    spec = {
        "Image": images.full_name(config["image"]),
        "Entrypoint": config.get("entrypoint") or None,
        "Cmd": [*words, *config.get("args", ())] or None,
        "Env": [f"{name}={value}" for name, value in task.environment(contained=True).items()],
        "User": task.task.user,
        "WorkingDir": config.get("work_dir"),
        "Labels": config.get("labels", {}),
        "OpenStdin": config.get("interactive"),
        "Tty": config.get("tty"),
    }
    host_config = {
        "Init": config.get("init"),
        "ReadonlyRootfs": config.get("readonly_rootfs"),
        "GroupAdd": config.get("group_add"),
        "Sysctls": config.get("sysctl"),
        "LogConfig": _engine_logs(task),
        **_limits(task, config, settings),
        **privileges(config, settings),
        **sandboxing(config, settings),
        **Mounts(task, settings).host_config(config),
    }
    if network_holder:
        return spec | {"HostConfig": host_config | {"NetworkMode": f"container:{network_holder}"}}
    own = network.of_task(task, config)
    return spec | own | {"HostConfig": host_config | own["HostConfig"]}


def _engine_logs(task: TaskHandle) -> Json:
    """The engine skips a file that it has rotated twice before the agent got to it.

    So one of its files holds all that the task keeps, and whatever is skipped was due to go anyway.
    """
    logs = task.task.log_config
    if logs.disabled:
        return {"Type": "none"}
    size_mb = _ENGINE_LOG_OVERHEAD * logs.max_files * logs.max_file_size_mb
    return {"Type": "json-file", "Config": {"max-size": f"{size_mb}m", "max-file": "2", "compress": "true"}}


def privileges(config: Json, settings: Settings) -> Json:
    if config.get("privileged") and not settings.allow_privileged:
        raise TaskError("privileged is not allowed: this node's plugin block needs allow_privileged")
    allowed, added = _capabilities(settings.allow_caps), _capabilities(config.get("cap_add", ()))
    dropped = _capabilities(config.get("cap_drop", ()))
    if forbidden := [name for name in added if name not in allowed and "ALL" not in allowed]:
        raise TaskError(f"cap_add {quote(forbidden[0].lower())} is not among this node's allow_caps")
    if "ALL" in added:
        return {"Privileged": config.get("privileged"), "CapAdd": ["ALL"], "CapDrop": dropped}
    usual = [*DEFAULT_CAPABILITIES, "NET_RAW"]
    kept = [name for name in usual if {name, "ALL"} & {*allowed} and not {name, "ALL"} & {*dropped}]
    return {"Privileged": config.get("privileged"), "CapAdd": sorted({*kept, *added}), "CapDrop": ["ALL"]}


def sandboxing(config: Json, settings: Settings) -> Json:
    runtime, ipc_mode = config.get("runtime", ""), config.get("ipc_mode", "")
    if runtime and runtime not in settings.allow_runtimes:
        raise TaskError(f"the runtime {quote(runtime)} is not among this node's allow_runtimes")
    if ipc_mode not in ("", "none", "private", "shareable") and not settings.allow_privileged:
        raise TaskError(f"ipc_mode {quote(ipc_mode)} needs allow_privileged on this node")
    return {"Runtime": runtime, "IpcMode": ipc_mode}


def _capabilities(names: Iterable[str]) -> list[str]:
    return [name.upper().removeprefix("CAP_") for name in names]


def _limits(task: TaskHandle, config: Json, settings: Settings) -> Json:
    resources, pids = task.task.resources, config.get("pids_limit") or settings.pids_limit
    if settings.pids_limit and not 0 < pids <= settings.pids_limit:
        raise TaskError(f"pids_limit is above this node's limit of {settings.pids_limit}")
    most_mb = config.get("memory_hard_limit") or resources.memory_max_mb or resources.memory_mb
    cpu = resources.cpu_on(task.node.core_mhz)
    limits = {
        "Memory": max(0, most_mb) * _MIB,
        # The same as the memory, so none of it is swap.
        "MemorySwap": max(0, most_mb) * _MIB,
        "MemoryReservation": 0 if most_mb == resources.memory_mb else resources.memory_mb * _MIB,
        "CpuShares": min(max(cpu, _CPU_SHARES[0]), _CPU_SHARES[-1]),
        "OomScoreAdj": OOM_SCORE_ADJUSTMENT,
        "PidsLimit": pids or None,
        "ShmSize": config.get("shm_size"),
        "Ulimits": [_ulimit(name, text) for name, text in config.get("ulimit", {}).items()],
    }
    if config.get("cpu_hard_limit"):
        cores = int(task.node.attributes.get("cpu.numcores", 1)) * cpu / max(1, task.node.total.cpu)
        limits |= {
            "CpuPeriod": _CPU_PERIOD_US,
            "CpuQuota": max(_LEAST_CPU_QUOTA_US, int(cores * _CPU_PERIOD_US)),
        }
    return limits


def _ulimit(name: str, text: str) -> Json:
    soft, _, hard = text.partition(":")
    try:
        if max(len(soft), len(hard)) > 18:
            raise ValueError(text)
        return {"Name": name, "Soft": int(soft), "Hard": int(hard or soft)}
    except ValueError:
        raise TaskError(f'the ulimit {quote(name)} must be such as "1024" or "1024:4096"') from None
