"""The `podman` driver. Podman serves Docker's API, so only the spelling of its settings differs."""

from collections.abc import Mapping
from typing import Any

from client.drivers.docker.engine import Json
from client.drivers.docker.settings import Settings, read_settings
from client.interfaces.host import TaskHandle
from jobspec.drivers import size_bytes

PLUGIN = "nomad-driver-podman"
_DEFAULT_ENDPOINT = "unix:///run/podman/podman.sock"


def podman_settings(plugins: Mapping[str, Mapping[str, Any]]) -> Settings:
    given = dict(plugins.get(PLUGIN, {}))
    given["endpoint"] = given.pop("socket_path", "") or _DEFAULT_ENDPOINT
    # A node that has the block is moving over from Nomad's plugin, where host paths are allowed by default.
    given["volumes"] = {"enabled": PLUGIN in plugins} | given.get("volumes", {})
    return read_settings(given, {}, PLUGIN)


def container_config(task: TaskHandle) -> Json:
    """The task's `config`, in the Docker driver's keys whichever of the two it names."""
    config = task.config(contained=True)
    return as_docker(config) if task.task.driver == "podman" else config


def as_docker(config: Json) -> Json:
    devices = (text.split(":") for text in config.get("devices", ()))
    keys = ("host_path", "container_path", "cgroup_permissions")
    return config | {
        "image": config["image"].removeprefix("docker://"),
        "work_dir": config.get("working_dir"),
        "mount": [{"type": "tmpfs", "target": target} for target in config.get("tmpfs", ())],
        "devices": [dict(zip(keys, parts, strict=False)) for parts in devices],
        "shm_size": size_bytes(config.get("shm_size", "0")) or None,
    }
