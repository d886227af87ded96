"""A container's network: its own, or the one that a group's containers share."""

import os
import shutil
from collections.abc import Iterable, Sequence

from client.drivers.docker.engine import SLOW_S, Engine, Json
from client.drivers.docker.mounts import bind
from client.interfaces.host import TaskError, TaskHandle
from fsm.records.alloc import AssignedPort
from fsm.records.job import Dns, Network
from jobspec.errors import quote, suggestion

_HOLDER_IMAGE = "moorage-network:1"
_EMPTY_TAR = bytes(1024)
_SYSTEM_FOLDERS = ("/usr", "/bin", "/lib", "/lib64", "/nix/store")
_NOBODY = "65534:65534"
_LONGEST_SLEEP_S = 2**31 - 1


def is_shared(task: TaskHandle) -> bool:
    return _of_group(task).mode != "host" and not task.task.config.get("network_mode")


def of_task(task: TaskHandle, config: Json) -> Json:
    by_label = {port.label: port for port in task.alloc.ports}
    for label in (labels := config.get("ports", ())):
        if label not in by_label:
            raise TaskError(f"the group's network has no port {quote(label)}{suggestion(label, by_label)}")
    mode = config.get("network_mode") or "default"
    # The group's holder publishes every port, if there is one.
    has_holder = _of_group(task).mode != "host" and any(
        other.driver == task.task.driver and not other.config.get("network_mode")
        for other in task.group.tasks
    )
    publishes = mode not in ("host", "none") and not mode.startswith("container:") and not has_holder
    return _settings(task, mode, [by_label[label] for label in labels if publishes], [config])


async def describe_holder(engine: Engine, task: TaskHandle) -> Json:
    """It only sleeps, with the node's own `sleep` in an empty image, so that no registry is needed."""
    if (sleep := shutil.which("sleep") or shutil.which("sleep", path=os.defpath)) is None:
        raise TaskError("a shared network needs the program `sleep` on the node")
    if await engine.inspect("images", _HOLDER_IMAGE) is None:
        query = {"fromSrc": "-", "repo": _HOLDER_IMAGE}
        async with engine.stream(
            "POST", "/images/create", _EMPTY_TAR, timeout_s=SLOW_S, query=query
        ) as reply:
            await reply.read()
    mode = _of_group(task).mode
    configs = [other.config for other in task.group.tasks if not other.config.get("network_mode")]
    spec = _settings(task, mode, task.alloc.ports if mode == "bridge" else (), configs)
    mounts = [bind(folder, folder, read_only=True) for folder in _SYSTEM_FOLDERS if os.path.isdir(folder)]
    spec["HostConfig"] |= {
        "Mounts": [*mounts, bind(os.path.realpath(sleep), "/sleep", read_only=True)],
        "ReadonlyRootfs": True,
        "CapDrop": ["ALL"],
        "LogConfig": {"Type": "none"},
    }
    return spec | {"Image": _HOLDER_IMAGE, "Cmd": ["/sleep", str(_LONGEST_SLEEP_S)], "User": _NOBODY}


def is_current(holder: Json, task: TaskHandle) -> bool:
    """False once the node's address has changed under its published ports."""
    bound = {
        each["HostIp"] for all_ in (holder["HostConfig"].get("PortBindings") or {}).values() for each in all_
    }
    return bound <= {port.host_ip for port in task.alloc.ports}


def address_of(container: Json) -> str:
    networks = container["NetworkSettings"].get("Networks") or {}
    return next((each["IPAddress"] for _, each in sorted(networks.items()) if each.get("IPAddress")), "")


def _of_group(task: TaskHandle) -> Network:
    return task.group.networks[0] if task.group.networks else Network()


def _settings(task: TaskHandle, mode: str, ports: Iterable[AssignedPort], configs: Sequence[Json]) -> Json:
    """Containers that share a network also share its hostname, resolver and hosts file."""
    network = _of_group(task)
    dns = network.dns or Dns()

    def gathered(key: str, otherwise: Sequence[str] = ()) -> list[str]:
        given = [text for config in configs for text in config.get(key, ())] or otherwise
        return list(dict.fromkeys(task.interpolate(text, contained=True) for text in given))

    bindings: dict[str, list[Json]] = {}
    for port in ports:
        for protocol in ("tcp", "udp"):
            inner = f"{port.inner}/{protocol}"
            bindings.setdefault(inner, []).append({"HostIp": port.host_ip, "HostPort": str(port.value)})
    hostname = next((config["hostname"] for config in configs if config.get("hostname")), network.hostname)
    return {
        "Hostname": task.interpolate(hostname, contained=True),
        "ExposedPorts": {inner: {} for inner in bindings},
        "HostConfig": {
            "NetworkMode": mode,
            "PortBindings": bindings,
            "ExtraHosts": gathered("extra_hosts"),
            "Dns": gathered("dns_servers", dns.servers),
            "DnsSearch": gathered("dns_search_domains", dns.searches),
            "DnsOptions": gathered("dns_options", dns.options),
        },
    }
