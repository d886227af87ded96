"""The `exec` driver. It describes the sandbox, which the supervisor builds and runs the task in."""

import asyncio
import os
import shutil
import subprocess
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from client.drivers.exec import root
from client.drivers.exec.settings import Settings
from client.drivers.raw_exec import limits_of
from client.drivers.volumes import host_mounts
from client.interfaces.host import ExecSession, TaskError, TaskHandle
from client.interfaces.supervisor import Exit, Isolation, Run
from client.supervisor import cgroups
from client.supervisor.isolation import HOLDER
from client.supervisor.remote import RemoteSupervisor
from client.supervisor.spawn import SpawnError, find_account
from fsm.records.node import DriverInfo
from jobspec.drivers import DEFAULT_USER
from jobspec.errors import quote

_LOOK_EVERY_S = 30.0
_TRIAL_TIMEOUT_S = 20.0
# It runs as root, so it is not looked for on a PATH that a user may have chosen.
_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/run/current-system/sw/bin"


def find_bubblewrap() -> str:
    """One that has been shown to work here. Raises OSError, with the reason."""
    if not (program := shutil.which("bwrap", path=_SYSTEM_PATH)):
        raise OSError("Isolation needs bwrap: install the package bubblewrap")
    trial = _options(("pid", "ipc"), ("--proc", "/proc", "--dev", "/dev", "--chmod", "1777", "/dev/shm"))
    try:
        done = subprocess.run(
            [program, *trial, "/bin/sh", "-c", ":"], capture_output=True, timeout=_TRIAL_TIMEOUT_S
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise OSError(f"Cannot run bwrap: {error}") from None
    if done.returncode:
        raise OSError(f"This machine cannot isolate tasks: {done.stderr.decode(errors='replace').strip()}")
    return program


class Exec:
    name = "exec"

    def __init__(
        self, supervisor: RemoteSupervisor, settings: Settings, data_dir: str, base_env: Mapping[str, str]
    ) -> None:
        self._supervisor, self._settings, self._data_dir = supervisor, settings, data_dir
        self._base_env = {**base_env, "TMPDIR": "/tmp"}
        self._bubblewrap = ""
        self.info = DriverInfo(False, "Not yet examined")

    async def first_look(self) -> None:
        self.info = await asyncio.to_thread(self._examine)

    async def monitor(self, changed: Callable[[], None]) -> None:
        """What was missing may get installed. Only root can ever isolate."""
        while os.geteuid() == 0:
            if (info := await asyncio.to_thread(self._examine)) != self.info:
                self.info = info
                changed()
            await asyncio.sleep(_LOOK_EVERY_S)

    async def prepare(self, task: TaskHandle) -> None:
        """There is nothing to fetch."""

    async def start(self, task: TaskHandle) -> Run:
        if not self.info.healthy:
            raise TaskError(self.info.description, recoverable=True)
        config = task.config(contained=True)
        isolation = await asyncio.to_thread(self._isolation, task, config)
        return await self._supervisor.start(
            replace(
                task.launch(),
                argv=tuple(self._command(config)),
                env=self._environment(task),
                work_dir=config.get("work_dir") or "",
                user=task.task.user or DEFAULT_USER,
                limits=limits_of(task),
                isolation=isolation,
            )
        )

    async def finish(self, task: TaskHandle, run: Run, exit: Exit) -> Exit:
        """The mounts end with the task's last process."""
        return exit

    async def release(self, alloc_id: str) -> None:
        """Its tasks share nothing but their folder."""

    async def exec(self, task: TaskHandle, run: Run, argv: Sequence[str], tty: bool) -> ExecSession:
        return await self._supervisor.exec(run.key, argv, tty, self._environment(task))

    def _command(self, config: Mapping[str, Any]) -> list[str]:
        return [config["command"], *config.get("args", ())]

    def _system_folders(self) -> Sequence[str]:
        return root.SYSTEM_FOLDERS

    def _environment(self, task: TaskHandle) -> dict[str, str]:
        return self._base_env | task.environment(contained=True)

    def _isolation(self, task: TaskHandle, config: Mapping[str, Any]) -> Isolation:
        self._check_user(task.task.user or DEFAULT_USER)
        volumes = host_mounts(task)
        shared = [volume.target for volume in volumes if not volume.read_only]
        for folder in [*shared, "/alloc"] if len(task.group.tasks) > 1 else shared:
            if any(volume.target.startswith(f"{folder}/") for volume in volumes):
                raise TaskError(f"no volume can be mounted in {quote(folder)}, where a task could put a link")
        files = root.Root(task.alloc_folder, task.task.name, self._data_dir)
        try:
            mounts = files.mounts(self._system_folders(), volumes)
        except PermissionError as error:
            raise TaskError(f"cannot make the task's root: {error}") from None
        options = _options(self._settings.private_namespaces(config), mounts)
        return Isolation(
            (self._bubblewrap, *options, *HOLDER), root.ROOT, self._settings.capabilities(config)
        )

    def _check_user(self, user: str) -> None:
        try:
            account = find_account(user)
        except SpawnError as error:
            raise TaskError(str(error)) from None
        if {user, account.pw_name if account.pw_uid else "root"} & {*self._settings.denied_users}:
            raise TaskError(f'the user {quote(user)} is in this node\'s option "user.denylist"')

    def _examine(self) -> DriverInfo:
        if obstacle := self._obstacle():
            return DriverInfo(False, obstacle)
        return DriverInfo(True, "Healthy", {f"driver.{self.name}": "true"})

    def _obstacle(self) -> str:
        if os.geteuid() != 0:
            return "The agent must run as root to isolate tasks"
        if not self._supervisor.is_current:
            return "The task supervisor of the last release, which cannot isolate, has yet to be replaced"
        if self._bubblewrap:
            return ""
        if "memory" not in cgroups.limiting_parents(self._supervisor.cgroup_parent):
            return "The agent cannot write memory cgroups, so it cannot limit tasks"
        try:
            self._bubblewrap = find_bubblewrap()
        except OSError as error:
            return str(error)
        return ""


def _options(namespaces: Sequence[str], mounts: Sequence[str]) -> list[str]:
    unshared = [f"--unshare-{kind}" for kind in namespaces]
    return [*unshared, "--cap-drop", "ALL", *mounts, *root.holder_mounts(), "--"]
