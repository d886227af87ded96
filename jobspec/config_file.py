"""From agent config files, in Nomad's format, to an `AgentConfig`."""

import dataclasses
import os
import socket
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from fsm.records.base import MINUTE, SECOND
from fsm.records.node import HostVolume, Room
from jobspec.config import (
    AclConfig,
    AgentConfig,
    ClientConfig,
    LimitsConfig,
    ServerConfig,
    TelemetryConfig,
    TlsConfig,
)
from jobspec.config_keys import AGENT, Inert, Key, Plugins, Refused, Section, Setting, flag, split_address
from jobspec.errors import SpecError, printable, quote, suggestion
from jobspec.hcl.legacy import Item, Items, parse_legacy
from jobspec.source import MAX_SOURCE_BYTES, Source

Settings = dict[str, Any]
_Config = TypeVar(
    "_Config", AgentConfig, ServerConfig, ClientConfig, TlsConfig, AclConfig, LimitsConfig, TelemetryConfig
)

DEFAULT_PORTS = {"http": 4646, "rpc": 4647}
_MAX_PROBLEMS = 20
_NO_SUCH_DRIVER = Inert("the drivers are raw_exec and docker")
_OPTIONS = ("driver.raw_exec.enable",)
_EVERY_ADDRESS = ("0.0.0.0", "::")
_LOG_LEVELS = {"TRACE": "DEBUG", "WARN": "WARNING"}


def load_config(
    paths: Sequence[Path], environ: Mapping[str, str] = os.environ
) -> tuple[AgentConfig, list[str]]:
    """Each path is a file, or a folder whose .hcl and .json files are read by name. Later values win."""
    settings: Settings = {}
    warnings: dict[str, str] = {}
    for file in (file for path in paths for file in _files(Path(path))):
        reader = _Reader(_read(file), warnings)
        reader.section(parse_legacy(reader.source), AGENT, settings, "")
        if reader.problems:
            raise SpecError(*reader.problems)
        _find_beside(file, settings.get("tls", {}))
    if environ.get("MOORAGE_INSECURE", "").lower() in ("1", "true"):
        settings["insecure"] = True
    notes = list(warnings.values())
    return _agent(settings, notes), notes


def _find_beside(config_file: Path, tls: Settings) -> None:
    """A relative path is first looked for beside the config, so that the folder can be put anywhere."""
    for key in ("ca_file", "cert_file", "key_file"):
        if key in tls and os.path.isfile(beside := config_file.absolute().parent / tls[key]):
            tls[key] = str(beside)


def _files(path: Path) -> list[Path]:
    try:
        if not path.is_dir():
            return [path]
        found = [
            file for file in sorted(path.iterdir()) if file.suffix in (".hcl", ".json") and file.is_file()
        ]
    except OSError as error:
        raise SpecError(f"cannot read {printable(str(path))}: {error.strerror}") from None
    # Editors keep their locks and copies under such names.
    return [file for file in found if not file.name.startswith((".", "#"))]


def _read(path: Path) -> Source:
    try:
        with path.open("rb") as file:
            return Source.decode(str(path), file.read(MAX_SOURCE_BYTES + 1))
    except OSError as error:
        raise SpecError(f"cannot read {printable(str(path))}: {error.strerror}") from None


class _Reader:
    """Checks one file against the table of keys, and merges it into the settings so far."""

    def __init__(self, source: Source, warnings: dict[str, str]) -> None:
        self.source, self._warnings = source, warnings
        self.problems: list[str] = []

    def section(self, items: Items, keys: Mapping[str, Key], settings: Settings, prefix: str) -> None:
        for item in items:
            name, key = prefix + item.key, keys.get(item.key.lower())
            if key is None:
                self._refuse(
                    item, f"unknown key {quote(name)}{suggestion(item.key, keys) or _elsewhere(item.key)}"
                )
            elif item.value is not None:
                self._item(item._replace(key=item.key.lower()), key, settings, name)

    def _item(self, item: Item, key: Key, settings: Settings, name: str) -> None:
        match key:
            case Setting():
                self._setting(item, key, settings, name)
            case Section():
                inner = settings.setdefault(item.key, {})
                for body in self._bodies(item, name):
                    if not key.labelled:
                        self.section(body, key.keys, inner, name + ".")
                        continue
                    for labelled in body:
                        for nested in self._bodies(
                            labelled, f'{name} needs a label, as in {item.key} "name", and'
                        ):
                            self.section(nested, key.keys, inner.setdefault(labelled.key, {}), name + ".")
            case Plugins():
                for body in self._bodies(item, name):
                    known = (
                        dict.fromkeys((plugin.key.lower() for plugin in body), _NO_SUCH_DRIVER) | key.known
                    )
                    self.section(body, known, settings.setdefault(item.key, {}), name + ".")
            case Refused() if _switched_on(item.value, key.switches):
                self._refuse(item, f"{name}: {key.why}")
            case Inert() if item.value not in key.harmless and name not in self._warnings:
                why = f": {key.why}" if key.why else " in moorage"
                self._warnings[name] = f"{self.source.place(item.at)}: {printable(name)} has no effect{why}"

    def _setting(self, item: Item, setting: Setting, settings: Settings, name: str) -> None:
        try:
            value = setting.read(item.value)
        except ValueError as wanted:
            self._refuse(item, f"{name} must be {wanted}")
            return
        if isinstance(value, dict):
            value = settings.get(item.key, {}) | value
        elif setting.accumulates:
            value = settings.get(item.key, []) + value
        if value != "":
            settings[item.key] = value

    def _bodies(self, item: Item, name: str) -> list[Items]:
        """JSON may give a block as an object or as a list of them."""
        bodies = item.value if isinstance(item.value, list) else [item.value]
        if all(isinstance(body, Items) for body in bodies):
            return bodies
        self._refuse(item, f"{name} must be a block")
        return []

    def _refuse(self, item: Item, message: str) -> None:
        self.problems.append(self.source.describe(item.at, message))
        if len(self.problems) >= _MAX_PROBLEMS:
            raise SpecError(*self.problems)


def _switched_on(value: Any, switches: tuple[str, ...]) -> bool:
    if isinstance(value, list):
        return any(_switched_on(item, switches) for item in value)
    if isinstance(value, Items):
        return any(_switched_on(item.value, switches) for item in value if item.key.lower() in switches)
    try:
        return flag(value)
    except ValueError:
        return True


def _elsewhere(name: str) -> str:
    if name in AGENT:
        return "; it belongs at the top level"
    homes = [home for home, key in AGENT.items() if isinstance(key, Section) and name in key.keys]
    return f"; it belongs in the {homes[0]} block" if homes else ""


def _agent(settings: Settings, warnings: list[str]) -> AgentConfig:
    server, client = settings.get("server", {}), settings.get("client", {})
    if not server.get("enabled") and not client.get("enabled"):
        raise SpecError(
            "the config enables nothing: add server { enabled = true } or client { enabled = true }"
        )
    if "data_dir" not in settings:
        raise SpecError("the config needs a data_dir, the folder where the agent keeps its state")
    level = settings.get("log_level", "INFO")
    if (
        client.get("enabled")
        and client.get("site")
        and not server.get("enabled")
        and "bind_addr" not in settings
    ):
        # Siblings must reach this port, and it admits nobody else.
        settings = settings | {"addresses": {"rpc": "0.0.0.0"} | settings.get("addresses", {})}
    addresses = {}
    for service in DEFAULT_PORTS:
        addresses[f"{service}_bind"], addresses[f"{service}_advertise"] = _listener(settings, service)
    if server.get("enabled"):
        if client.get("link_proxy"):
            raise SpecError("link_proxy is for a node alone: one that is also a server uses that server")
        # A node can always use the server in its own process.
        client["servers"] = [split_address(addresses["rpc_advertise"]), *client.get("servers", ())]
    return _build(
        AgentConfig,
        settings | addresses,
        name=settings.get("name") or socket.gethostname(),
        data_dir=os.path.abspath(settings["data_dir"]),
        dial_via={_join(*source): _join(*target) for source, target in settings.get("dial_via", {}).items()},
        rpc_advertise_is_fixed=_advertised(settings, "rpc")[0] not in _EVERY_ADDRESS,
        log_level=_LOG_LEVELS.get(level, level),
        tls=_build(TlsConfig, settings.get("tls", {})),
        acl=_build(AclConfig, settings.get("acl", {})),
        telemetry=_build(TelemetryConfig, settings.get("telemetry", {})),
        limits=_build(LimitsConfig, settings.get("limits", {})),
        server=_server(server) if server.get("enabled") else None,
        client=_client(client, settings.get("plugin", {}), warnings) if client.get("enabled") else None,
    )


def _build(record: type[_Config], settings: Settings, **worked_out: Any) -> _Config:
    """A field takes the setting of its own name, less the unit, unless it was worked out."""
    names = {field.name: field.name.removesuffix("_ns") for field in dataclasses.fields(record)}
    return record(**{name: settings[key] for name, key in names.items() if key in settings} | worked_out)


def _server(server: Settings) -> ServerConfig:
    joins = [server, server.get("server_join", {})]
    interval_ns = joins[1].get("retry_interval") or server.get("retry_interval", SECOND)
    return _build(ServerConfig, server, join=_peers(joins), join_interval_ns=interval_ns)


def _client(client: Settings, plugins: Settings, warnings: list[str]) -> ClientConfig:
    reserved, timeout_ns = client.get("reserved", {}), client.get("shutdown_orphaned_tasks_timeout", MINUTE)
    fence_ns = timeout_ns if client.get("shutdown_orphaned_tasks") else 0
    if 0 < fence_ns < 10 * SECOND:
        warnings.append("shutdown_orphaned_tasks_timeout is under 10s: an election may then stop every task")
    if not fence_ns and "shutdown_orphaned_tasks_timeout" in client:
        warnings.append("shutdown_orphaned_tasks_timeout has no effect until shutdown_orphaned_tasks = true")
    if idle := [quote(option) for option in client.get("options", {}) if option not in _OPTIONS]:
        warnings.append(f"these client options have no effect in moorage: {', '.join(idle)}")
    volumes = {}
    for name, volume in client.get("host_volume", {}).items():
        if not os.path.isabs(volume.get("path", "")):
            raise SpecError(f"host_volume {quote(name)} needs an absolute path")
        volumes[name] = HostVolume(path=volume["path"], read_only=volume.get("read_only", False))
    config = _build(
        ClientConfig,
        client,
        servers=_peers([client, client.get("server_join", {})]),
        host_networks=client.get("host_network", {}),
        reserved=Room(reserved.get("cpu", 0), reserved.get("memory", 0), reserved.get("disk", 0)),
        reserved_ports=reserved.get("reserved_ports", ()),
        host_volumes=volumes,
        fence_ns=fence_ns,
        plugins={name: plugin.get("config", {}) for name, plugin in plugins.items()},
    )
    if not config.servers:
        warnings.append(
            "the node knows no server: set servers, or server_join's retry_join, in the client block"
        )
    if config.min_dynamic_port > config.max_dynamic_port:
        raise SpecError("min_dynamic_port is above max_dynamic_port")
    return config


def _peers(blocks: list[Settings]) -> tuple[str, ...]:
    lists = (block.get(key, ()) for block in blocks for key in ("servers", "retry_join", "start_join"))
    return tuple(dict.fromkeys(_join(*address) for addresses in lists for address in addresses))


def _join(host: str, port: int | None) -> str:
    return f"{f'[{host}]' if ':' in host else host}:{port or DEFAULT_PORTS['rpc']}"


def _listener(settings: Settings, service: str) -> tuple[str, str]:
    """Where a service listens, and where others are told to find it."""
    host, port = _bound(settings, service)
    public_host, public_port = _advertised(settings, service)
    if public_host in _EVERY_ADDRESS:
        public_host = _own_address()
    return _join(host, port), _join(public_host, public_port or port)


def _bound(settings: Settings, service: str) -> tuple[str, int]:
    host = settings.get("addresses", {}).get(service) or settings.get("bind_addr", "127.0.0.1")
    return host, settings.get("ports", {}).get(service, DEFAULT_PORTS[service])


def _advertised(settings: Settings, service: str) -> tuple[str, int | None]:
    host, port = settings.get("advertise", {}).get(service, _bound(settings, service))
    return host, port


def _own_address() -> str:
    """The address on the default route, or failing that any but loopback's."""
    import psutil

    try:
        routes = [line.split() for line in Path("/proc/net/route").read_text().splitlines()]
    except OSError:
        routes = []
    default = [route[0] for route in routes if route[1:2] == ["00000000"]]
    interfaces, states = psutil.net_if_addrs(), psutil.net_if_stats()
    for name in default + sorted(name for name in interfaces if name in states and states[name].isup):
        for address in interfaces.get(name, ()):
            if address.family == socket.AF_INET and not address.address.startswith(("127.", "169.254.")):
                return address.address
    return "127.0.0.1"
