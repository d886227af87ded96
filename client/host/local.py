"""The real machine behind `client.interfaces.host.Host`."""

import asyncio
import contextlib
import os
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import psutil

from client.cipher import open_cipher
from client.drivers.docker.driver import Docker
from client.drivers.docker.podman import podman_settings
from client.drivers.docker.settings import read_settings
from client.drivers.exec import settings as exec_settings
from client.drivers.exec.driver import Exec
from client.drivers.exec.java import Java
from client.drivers.raw_exec import RawExec
from client.hooks import TaskFiles
from client.hooks.artifact_cache import ArtifactCache
from client.hooks.secrets_folder import SecretsFolders
from client.hooks.uplink import Uplink
from client.host import checks, fingerprint
from client.host.addresses import LocalAddresses
from client.host.database import DatabaseFile
from client.host.folders import LocalFolders
from client.host.storage import LocalStorage
from client.host.traits import traits
from client.interfaces.host import CheckResult, Driver, Fingerprint, TaskHook, Usage
from client.interfaces.sharing import ARTIFACTS, IMAGES, Cache
from client.interfaces.supervisor import Run
from client.supervisor import cgroups, linux
from client.supervisor.remote import RemoteSupervisor
from client.supervisor.state_dir import StateDir
from client.supervisor.tree import Tree
from fsm.records.job import Check
from jobspec.config import AgentConfig, ClientConfig

# A list of what to pass on, because no list of what to withhold could know every secret.
_INHERITED = ("PATH", "LANG", "LANGUAGE", "LC_ALL", "TZ")
_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_CPU_SAMPLE_S = 0.1


class LocalHost:
    def __init__(self, config: AgentConfig) -> None:
        assert config.client, "a node needs a client block"
        self._config, self._data_dir = config.client, Path(config.data_dir).absolute()
        self._state_dir = StateDir(str(self._data_dir / "supervisor"))
        self._cgroup_parent = cgroups.find_cgroup_parent()
        self.boot_id = linux.boot_id()
        self.supervisor = RemoteSupervisor(self._data_dir / "supervisor", self._cgroup_parent)
        self.cipher = open_cipher(self._data_dir / "client/key", os.environ.get("CREDENTIALS_DIRECTORY"))
        self.database = DatabaseFile(self._data_dir / "client/state.db")
        self.folders = LocalFolders(self._data_dir / "alloc")
        self.addresses = LocalAddresses(self._config)
        self.uplink = Uplink(self._config.max_download_kbps)
        settings = read_settings(self._config.plugins.get("docker", {}), os.environ)
        docker = Docker(
            self.supervisor,
            self._state_dir.folder,
            self._data_dir / "client/images",
            settings,
            self.uplink.timeout_s,
        )
        podman = Docker(
            self.supervisor,
            self._state_dir.folder,
            self._data_dir / "client/podman-images",
            podman_settings(self._config.plugins),
            self.uplink.timeout_s,
            "podman",
        )
        self.images = docker.pulled if settings.gc.image else None
        files = TaskFiles(self._data_dir / "artifacts", self.uplink, self.cipher)
        self.caches: dict[str, Cache] = {
            ARTIFACTS: ArtifactCache(self._data_dir / "artifacts"),
            IMAGES: docker.shared,
        }
        self.storage = LocalStorage(self._data_dir, files.drop_downloads)
        engine_pids = {driver.name: driver.engine_pid for driver in (docker, podman)}
        secrets = SecretsFolders(engine_pids, lambda: self.cipher.postponed())
        self._examined: list[Docker | Exec] = [docker, podman]
        for kind in (Exec, Java):
            allowed = exec_settings.read_settings(self._config, kind.name)
            self._examined.append(kind(self.supervisor, allowed, str(self._data_dir), _inherited(os.environ)))
        self.drivers: dict[str, Driver] = {driver.name: driver for driver in self._examined}
        self.hooks: list[TaskHook] = [secrets, files, docker, podman]
        if _raw_exec_is_enabled(self._config):
            self.drivers["raw_exec"] = RawExec(self.supervisor, _inherited(os.environ))

    async def fingerprint(self) -> Fingerprint:
        await asyncio.gather(*(driver.first_look() for driver in self._examined))
        measured = replace(fingerprint.fingerprint(self._data_dir), traits=traits(self._data_dir))
        measured.attributes["moorage.containment"] = "cgroup" if self._cgroup_parent else "subreaper"
        measured.attributes["moorage.limits"] = (
            ",".join(cgroups.limiting_parents(self._cgroup_parent)) or "none"
        )
        return measured

    async def usage(self, run: Run) -> Usage:
        entry = self._state_dir.entry(run.key)
        return await asyncio.to_thread(_measure, entry.tree) if entry and not entry.run.exit else Usage()

    async def probe(self, check: Check, address: str, port: int) -> CheckResult:
        return await checks.probe(check, address, port)


def _raw_exec_is_enabled(config: ClientConfig) -> bool:
    by_option = config.options.get("driver.raw_exec.enable", "") in ("1", "true")
    return bool(config.plugins.get("raw_exec", {}).get("enabled", by_option))


def _inherited(environ: Mapping[str, str]) -> dict[str, str]:
    return {"PATH": _DEFAULT_PATH} | {name: environ[name] for name in _INHERITED if name in environ}


def _measure(tree: Tree) -> Usage:
    began_s, before = time.monotonic(), {}
    for member in tree.members(by_mark=True):
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(member.pid)
            before[process] = process.cpu_times()
    time.sleep(_CPU_SAMPLE_S)
    rss_bytes, user_s, system_s = 0, 0.0, 0.0
    for process, earlier in before.items():
        with contextlib.suppress(psutil.Error):
            times = process.cpu_times()
            user_s, system_s = user_s + times.user - earlier.user, system_s + times.system - earlier.system
            rss_bytes += process.memory_info().rss
    took_s = time.monotonic() - began_s
    return Usage(rss_bytes, user_percent=100 * user_s / took_s, system_percent=100 * system_s / took_s)
