"""The drivers that moorage has, and the keys of their `config` blocks.

Admission leaves a task's config in exactly these types, so a driver need not guess: a block or a map is a
dict, a repeatable block is a list of dicts, and `"true"` has become True. Strings may still hold `${...}`.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from jobspec.admission.findings import Place
from jobspec.capabilities import CAPABILITIES, capability_name
from jobspec.durations import parse_duration
from jobspec.errors import quote, suggestion

Config = dict[str, Any]

CONTAINER_DRIVERS = ("docker", "podman")
# These run a process in a private root, as this user unless the task names another.
ISOLATING_DRIVERS = ("exec", "java")
DEFAULT_USER = "nobody"

_NO_OOM_SCORE = "the kernel's own choice of what to kill stands"


class Keys(NamedTuple):
    """A block. Of the other keys that Nomad has there, those that only tune it are `without_effect`."""

    keys: "dict[str, Callable[[Any], Any] | Keys]"
    required: tuple[str, ...] = ()
    unsupported: tuple[str, ...] = ()
    repeats: bool = False
    without_effect: Mapping[str, str] = {}


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    if not isinstance(value, str | int | float) or "\0" in str(value):
        raise ValueError("a string, with no NUL character")
    return str(value)


def _flag(value: Any) -> bool:
    if not isinstance(value, bool) and value not in ("true", "false"):
        raise ValueError("true or false")
    return value in (True, "true")


def _integer(value: Any) -> int:
    digits = str(value).removeprefix("-")
    if not (digits.isascii() and digits.isdigit() and len(digits) <= 18):
        raise ValueError("a whole number")
    return int(value)


def _duration(value: Any) -> str:
    parse_duration(value if isinstance(value, str) else "")
    return str(value)


def _texts(value: Any) -> list[str]:
    if not isinstance(value, list) or any(item is None or isinstance(item, list | dict) for item in value):
        raise ValueError("a list of strings")
    return [_text(item) for item in value]


def _text_map(value: Any) -> dict[str, str]:
    parts = value if isinstance(value, list) else [value]
    if not all(isinstance(part, dict) for part in parts):
        raise ValueError("a map of strings")
    return dict(sorted({key: _text(item) for part in parts for key, item in part.items()}.items()))


def _capabilities(value: Any) -> list[str]:
    for name in (names := _texts(value)):
        if capability_name(name) not in (*CAPABILITIES, "all") and "${" not in name:
            raise ValueError(f"a list of Linux's capabilities, which {quote(name)} is not")
    return names


def _namespace_mode(value: Any) -> str:
    if value not in ("", "private", "host"):
        raise ValueError('"private" or "host"')
    return str(value)


def size_bytes(text: str) -> int:
    if not (parts := re.fullmatch(r"([0-9]{1,12})([bkmg]?)", text.lower())):
        raise ValueError('a size such as "64m"')
    return int(parts[1]) << 10 * "bkmg".index(parts[2] or "b")


def _size(value: Any) -> str:
    size_bytes(str(value))
    return str(value)


def _words(value: Any) -> list[str]:
    return _texts([value] if isinstance(value, str) else value)


def _registry_image(value: Any) -> str:
    if (image := _text(value)).startswith(("oci-archive:", "docker-archive:")):
        raise ValueError("in a registry; archives are not supported")
    return image


RAW_EXEC = Keys(
    {"command": _text, "args": _texts, "work_dir": _text},
    required=("command",),
    unsupported=("cgroup_v1_override", "cgroup_v2_override", "denied_envvars"),
    without_effect={"oom_score_adj": _NO_OOM_SCORE},
)

_ISOLATED: dict[str, Callable[[Any], Any] | Keys] = {
    "args": _texts,
    "work_dir": _text,
    "pid_mode": _namespace_mode,
    "ipc_mode": _namespace_mode,
    "cap_add": _capabilities,
    "cap_drop": _capabilities,
}
EXEC = Keys({"command": _text, **_ISOLATED}, required=("command",))
JAVA = Keys({"jar_path": _text, "class": _text, "class_path": _text, "jvm_options": _texts, **_ISOLATED})

_MOUNT = Keys(
    {
        "type": _text,
        "target": _text,
        "source": _text,
        "readonly": _flag,
        "bind_options": Keys({"propagation": _text}),
        "tmpfs_options": Keys({"size": _integer, "mode": _integer}),
        "volume_options": Keys(
            {
                "no_copy": _flag,
                "labels": _text_map,
                "driver_config": Keys({"name": _text, "options": _text_map}),
            }
        ),
    },
    required=("target",),
    repeats=True,
)

DOCKER = Keys(
    {
        "image": _text,
        "force_pull": _flag,
        "image_pull_timeout": _duration,
        "auth": Keys({"username": _text, "password": _text, "email": _text, "server_address": _text}),
        "auth_soft_fail": _flag,
        "command": _text,
        "args": _texts,
        "entrypoint": _texts,
        "work_dir": _text,
        "hostname": _text,
        "labels": _text_map,
        "init": _flag,
        "ipc_mode": _text,
        "runtime": _text,
        "interactive": _flag,
        "tty": _flag,
        "ports": _texts,
        "network_mode": _text,
        "extra_hosts": _texts,
        "dns_servers": _texts,
        "dns_search_domains": _texts,
        "dns_options": _texts,
        "volumes": _texts,
        "mount": _MOUNT,
        "devices": Keys(
            {"host_path": _text, "container_path": _text, "cgroup_permissions": _text},
            required=("host_path",),
            repeats=True,
        ),
        "readonly_rootfs": _flag,
        "privileged": _flag,
        "cap_add": _texts,
        "cap_drop": _texts,
        "group_add": _texts,
        "cpu_hard_limit": _flag,
        "memory_hard_limit": _integer,
        "pids_limit": _integer,
        "shm_size": _integer,
        "ulimit": _text_map,
        "sysctl": _text_map,
    },
    required=("image",),
    unsupported=(
        *("advertise_ipv6_address", "cgroupns", "cpuset_cpus", "ipv4_address", "ipv6_address"),
        *("isolation", "load", "mac_address", "network_aliases", "pid_mode", "security_opt"),
        *("storage_opt", "userns_mode", "uts_mode", "volume_driver"),
    ),
    without_effect={
        "container_exists_attempts": "the node clears its own leftovers",
        "cpu_cfs_period": "the engine's period is used",
        "healthchecks": "an image's own health check decides nothing here",
        "logging": "output goes to the task's log files, and to no logging driver",
        "oom_score_adj": _NO_OOM_SCORE,
        "port_map": "list the group's ports in ports, and give each its number with to",
    },
)

_AS_IN_DOCKER = (
    *("force_pull", "image_pull_timeout", "auth_soft_fail", "command", "args", "hostname", "labels", "init"),
    *("tty", "ports", "network_mode", "extra_hosts", "volumes", "readonly_rootfs", "privileged", "cap_add"),
    *("cap_drop", "cpu_hard_limit", "pids_limit", "ulimit", "sysctl", "ipc_mode"),
)
PODMAN = Keys(
    {
        **{name: DOCKER.keys[name] for name in _AS_IN_DOCKER},
        "image": _registry_image,
        "auth": Keys(
            {"username": _text, "password": _text},
            without_effect={"tls_verify": "the engine's registries.conf says which registries are insecure"},
        ),
        "entrypoint": _words,
        "working_dir": _text,
        "tmpfs": _texts,
        "devices": _texts,
        "shm_size": _size,
    },
    required=("image",),
    unsupported=(
        *("apparmor_profile", "init_path", "ipv4_address", "ipv6_address", "security_opt", "selinux_opts"),
        *("socket", "static_ips", "static_mac", "userns"),
    ),
    without_effect={
        **{name: DOCKER.without_effect[name] for name in ("cpu_cfs_period", "logging", "port_map")},
        "memory_reservation": "memory is reserved, and memory_max is the limit",
        **dict.fromkeys(("memory_swap", "memory_swappiness"), "a container has no swap"),
    },
)

DRIVERS = {"raw_exec": RAW_EXEC, "exec": EXEC, "java": JAVA, "docker": DOCKER, "podman": PODMAN}


def normalize_config(driver: str, config: Config, place: Place) -> Config:
    if driver not in DRIVERS:
        why = f"the {quote(driver)} driver is not supported" if driver else "a task needs a driver"
        place.refuse(f"{why}; moorage has {', '.join(DRIVERS)}")
        return {}
    if driver == "docker" and isinstance(config.get("mounts"), list):
        # The older spelling of `mount` blocks.
        config = config | {"mount": [*config["mounts"], *_as_list(config.get("mount") or [])], "mounts": None}
    if driver == "java" and not (config.get("jar_path") or config.get("class")):
        place.at("java config").refuse("jar_path or class is required")
    return _block(config, DRIVERS[driver], place.at(f"{driver} config"))


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _block(given: Config, block: Keys, place: Place) -> Config:
    config = {}
    for name, value in sorted(given.items()):
        if value is None:
            continue
        if name in block.keys:
            try:
                config[name] = _value(value, block.keys[name], place.at(name))
            except ValueError as wanted:
                place.refuse(f"{name} must be {wanted}")
        elif name in block.without_effect:
            place.warn(f"{name} has no effect: {block.without_effect[name]}")
        elif name in block.unsupported:
            place.refuse(f"{name} is not supported")
        elif name == "dynamic":
            place.refuse("dynamic blocks are not expanded here; write name = [for ...] instead")
        else:
            place.refuse(f"unknown key {quote(name)}{suggestion(name, block.keys)}")
    for name in block.required:
        if given.get(name) in (None, ""):
            place.refuse(f"{name} is required")
    return config


def _value(value: Any, kind: Callable[[Any], Any] | Keys, place: Place) -> Any:
    if not isinstance(kind, Keys):
        return kind(value)
    bodies = _as_list(value)
    if not all(isinstance(body, dict) for body in bodies) or (len(bodies) != 1 and not kind.repeats):
        raise ValueError("a list of blocks" if kind.repeats else "one block")
    blocks = [_block(body, kind, place) for body in bodies]
    return blocks if kind.repeats else blocks[0]
