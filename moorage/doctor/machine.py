"""Whether this machine is fit to run an agent with some config. Nothing is changed, so one may be running."""

import asyncio
import os
import shutil
import socket
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from client.drivers.docker import health
from client.drivers.docker.engine import Engine
from client.drivers.docker.settings import read_settings
from client.drivers.exec.driver import find_bubblewrap
from client.host.storage import LocalStorage
from client.supervisor import cgroups
from jobspec.config import AgentConfig, ClientConfig
from moorage.cli.output import size
from moorage.doctor.findings import Finding, Level, of_certificate
from rpc.auth.certificates import first_expiry
from rpc.auth.exposure import unguarded
from rpc.auth.tls import TlsError, http_tls, link_tls
from rpc.views.common import split_address

_DIAL_S = 10.0


def check_machine(config: AgentConfig) -> Iterator[Finding]:
    yield from _security(config)
    yield _disk(Path(config.data_dir).absolute())
    yield _clock()
    if config.client:
        yield _cgroups()
        yield from _drivers(config.client)
    yield from _reach(config)


def _security(config: AgentConfig) -> Iterator[Finding]:
    if gap := unguarded(config):
        level = Level.WARN if config.insecure else Level.FAIL
        yield Finding(level, "security", gap, "`moorage init` writes configs with TLS and ACLs.")
    try:
        link_tls(config), http_tls(config.tls)
    except TlsError as error:
        yield Finding(Level.FAIL, "certificates", str(error), "Copy the files that `moorage init` wrote.")
        return
    for path in filter(
        None, (config.tls.ca_file, config.tls.cert_file) if config.tls.rpc or config.tls.http else ()
    ):
        yield of_certificate(path, first_expiry(Path(path).read_bytes()))


def _disk(data_dir: Path) -> Finding:
    nearest = next(folder for folder in (data_dir, *data_dir.parents) if folder.exists())
    if trouble := asyncio.run(LocalStorage(nearest, lambda: asyncio.sleep(0)).trouble()):
        return Finding(Level.FAIL, "disk", f"{data_dir}: {trouble}", "Free some room, or move data_dir.")
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        remedy = "Run this as the agent's user, or change the folder's owner or data_dir."
        return Finding(Level.FAIL, "disk", f"{nearest} is no folder that this user can write to", remedy)
    return Finding(Level.OK, "disk", f"{data_dir} has {size(shutil.disk_usage(nearest).free)} free")


def _clock() -> Finding:
    """With no server to ask, all that is known is that this program has been installed."""
    if time.time() < Path(__file__).stat().st_mtime - 86_400:
        remedy = "Turn on NTP. A node works with a wrong date, but its offline timers go by it."
        return Finding(Level.WARN, "clock", f"it says {time.strftime('%Y-%m-%d')}, which has passed", remedy)
    return Finding(
        Level.OK, "clock", "the date is plausible; without -config, it is compared with the servers'"
    )


def _cgroups() -> Finding:
    if missing := [name for name in cgroups.CONTROLLERS if name not in cgroups.writable_controllers()]:
        text = f"this user cannot write {', '.join(missing)} cgroups, so tasks run with no such limits"
        return Finding(Level.WARN, "cgroups", text, "Run the agent as root, or give its unit Delegate=yes.")
    return Finding(Level.OK, "cgroups", "tasks can be contained and limited")


def _drivers(client: ClientConfig) -> Iterator[Finding]:
    settings = read_settings(client.plugins.get("docker", {}), os.environ)
    docker = asyncio.run(health.examine(Engine(settings.endpoint.removeprefix("unix://")), settings))
    if docker.healthy:
        yield Finding(Level.OK, "drivers", "docker works")
    else:
        yield Finding(
            Level.WARN, "drivers", f"docker: {docker.description}", "To run containers, start Docker."
        )
    try:
        if os.geteuid() != 0:
            raise OSError("the agent must run as root to isolate tasks")
        find_bubblewrap()
        yield Finding(Level.OK, "drivers", "exec works")
    except OSError as error:
        yield Finding(
            Level.WARN, "drivers", f"exec: {error}", "Only jobs with the exec or java driver need it."
        )


def _reach(config: AgentConfig) -> Iterator[Finding]:
    if config.client and config.client.link_proxy:
        yield Finding(Level.OK, "reach", "not tried, since the servers are behind link_proxy")
        return
    named = (
        *(config.client.servers if config.client else ()),
        *(config.server.join if config.server else ()),
    )
    if not (others := [address for address in dict.fromkeys(named) if address != config.rpc_advertise]):
        return
    with ThreadPoolExecutor(len(others)) as pool:
        problems = list(pool.map(_dial, (config.dial_via.get(address, address) for address in others)))
    for address, problem in zip(others, problems, strict=True):
        if problem:
            remedy = "Check that the server runs, and that firewalls let this port through."
            yield Finding(
                Level.FAIL if all(problems) else Level.WARN, "reach", f"{address}: {problem}", remedy
            )
        else:
            yield Finding(Level.OK, "reach", f"{address} takes connections")


def _dial(address: str) -> str:
    try:
        socket.create_connection(split_address(address), _DIAL_S).close()
    except OSError as error:
        return error.strerror or str(error)
    return ""
