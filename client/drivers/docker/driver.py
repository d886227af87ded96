"""A container's life: created, started, handed to the supervisor, found again, and removed."""

import asyncio
import contextlib
import hashlib
import logging
import os
import re
import signal
import socket
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import orjson
from msgspec.structs import replace

from client.drivers.docker import health, images, logs, network, spec
from client.drivers.docker.engine import QUICK_S, SLOW_S, Engine, EngineError, Json
from client.drivers.docker.exec_session import ContainerExec
from client.drivers.docker.mounts import bind
from client.drivers.docker.podman import container_config
from client.drivers.docker.pulled import PulledImages
from client.drivers.docker.settings import Settings
from client.drivers.docker.sharing import SharedImages
from client.hooks.sandbox import Sandbox
from client.interfaces.host import (
    ExecSession,
    ImageUse,
    NoLeaseError,
    RestartCause,
    Supervisor,
    TaskError,
    TaskHandle,
    TaskHook,
)
from client.interfaces.supervisor import Exit, Launch, Run, TaskKey
from client.supervisor import containers, linux
from client.supervisor.containers import NETWORK, PERMIT_TARGET, Tickets
from client.wakeup import Wakeup
from fsm.records.base import SECOND
from fsm.records.node import DriverInfo

log = logging.getLogger(__name__)

_NODE_LABEL, _ALLOC_LABEL = "moorage.node", "moorage.alloc_id"
_TASK_LABEL, _RUN_LABEL = "moorage.task", "moorage.run"
# Above any that Linux gives out. It stands for a container that ended before its pid could be read.
_NO_SUCH_PID = 2**22 + 1
# After a reboot the agent is often up before the engine, and that must not use up a task's attempts.
_ENGINE_BOOT_S = 120.0
_FIRST_LOOK_S = 1.0
_RETRY_S = 1.0
# Each try makes the engine read its log from the start.
_FULL_DISK_RETRY_S = 15.0
_RECHECK_S = 0.02


class Docker(TaskHook):
    """A `client.host.Driver`, and the hook that copies its tasks' logs."""

    def __init__(
        self,
        supervisor: Supervisor,
        supervisor_folder: str,
        images_file: Path,
        settings: Settings,
        stretch: images.Stretch,
        name: str = "docker",
    ) -> None:
        self.name, self._stretch = name, stretch
        self._supervisor, self._settings, self._tickets = supervisor, settings, Tickets(supervisor_folder)
        self._engine = Engine(settings.endpoint.removeprefix("unix://"))
        self.pulled = PulledImages(self._engine, images_file, settings.gc.image_delay_ns / SECOND)
        self.shared = SharedImages(self._engine, self.pulled, images_file.parent)
        # Several nodes may share an engine, and none may touch another's containers.
        self._node_mark = hashlib.sha256(os.fsencode(supervisor_folder)).hexdigest()[:16]
        self._holder_locks: dict[str, asyncio.Lock] = {}
        self._was_healthy, self._examined = False, Wakeup()
        self.info = DriverInfo(False, "Not yet examined")

    async def first_look(self) -> None:
        """Before the node's first report, lest an agent's restart look like the engine's death."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_FIRST_LOOK_S):
                self.info = await health.examine(self._engine, self._settings, self.name)
        self._was_healthy = self.info.healthy

    def engine_pid(self) -> int:
        """0 if it is not known. It blocks."""
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as engine:
            engine.settimeout(QUICK_S)
            engine.connect(self._engine.socket_path)
            if process := linux.process_behind(engine):
                return process.pid
        return 0

    async def monitor(self, changed: Callable[[], None]) -> None:
        while True:
            if (info := await health.examine(self._engine, self._settings, self.name)) != self.info:
                if info.healthy or self._was_healthy:
                    log.log(
                        logging.INFO if info.healthy else logging.WARNING,
                        "%s: %s",
                        self.name,
                        info.description,
                    )
                self.info, self._was_healthy = info, self._was_healthy or info.healthy
                self._examined.notify()
                changed()
            if info.healthy:
                await self._remove_ownerless()
            await health.until_worth_examining(self._engine, info.healthy)

    async def prepare(self, task: TaskHandle) -> None:
        if not await self._examined.until(lambda: self._was_healthy, _RETRY_S):
            task.emit("Driver", f"Waiting for the {self.name.title()} engine")
            if not await self._examined.until(lambda: self._was_healthy, _ENGINE_BOOT_S):
                raise TaskError(self.info.description, recoverable=True)
        config, is_restart = container_config(task), task.launch().number > 1
        if not (task.alloc.prepare_only and task.task.templates):
            # What the node does not allow is refused before anything is pulled.
            spec.describe(task, self._settings, "")
        elif "${" in str((config["image"], config.get("auth"))):
            # Only its templates can say what to pull.
            return
        with _as_task_error():
            name = images.full_name(config["image"])
            sharing = task.sharing if self.name == "docker" else None
            id_before = await self.pulled.id_of(name)
            await images.provide(
                self._engine,
                config,
                self._settings.auth.config,
                is_restart,
                lambda text: task.emit("Driver", text),
                self._stretch,
                lambda *progress: task.downloaded("image", *progress),
                was_pulled=task.was_prepared and not is_restart,
                share=partial(self.shared.pull, sharing) if sharing else None,
            )
            await self.pulled.provided(name, id_before, ImageUse(task.job.id, task.task.config["image"]))

    async def start(self, task: TaskHandle) -> Run:
        launch = task.launch()
        try:
            with _as_task_error():
                holder = await self._network_holder(task) if network.is_shared(task) else None
                container = await self._run_once(task, launch, holder["Id"] if holder else "")
                pid = await self._pid_of(container)
            address = network.address_of(holder or container)
            if not task.task.kill_signal:
                launch = replace(launch, kill_signal=stop_signal(container) or launch.kill_signal)
            return await self._supervisor.start(
                replace(launch, guard_pid=pid, handle=container["Id"], address=address)
            )
        except (TaskError, NoLeaseError, OSError) as error:
            await self._abandon(launch.key)
            if not task.may_run:
                raise NoLeaseError from error
            raise

    async def running(self, task: TaskHandle) -> None:
        if task.task.driver != self.name or not (container_id := self._container_id(task.launch().key)):
            return
        async with asyncio.TaskGroup() as beside:
            if network.is_shared(task):
                beside.create_task(self._restart_when_unplugged(task, container_id))
            while not task.task.log_config.disabled:
                written = await logs.copy(self._engine, task, container_id, follow=True)
                await asyncio.sleep(_RETRY_S if written else _FULL_DISK_RETRY_S)

    async def finish(self, task: TaskHandle, run: Run, exit: Exit) -> Exit:
        """The container stays until the next start or the release, in case this has to be repeated."""
        sandbox = Sandbox(task.alloc_folder, task.task.name)
        note = sandbox.private("succeeded")
        try:
            await self._engine.call("POST", f"/containers/{run.handle or _name(run.key)}/wait")
            if container := await self._engine.inspect("containers", run.handle or _name(run.key)):
                await logs.copy(self._engine, task, container["Id"], follow=False)
                exit = _with_engines_view(exit, container["State"])
            if not exit.code:
                # Only the engine may have known of its success, and the release makes the engine forget.
                sandbox.write(note, [run.handle.encode()], 0o600, sync=False)
        except (EngineError, OSError):
            with contextlib.suppress(OSError):
                if exit.code == -1 and not exit.vanished and sandbox.read(note, 64) == run.handle.encode():
                    return replace(exit, code=0)
        return exit

    async def release(self, alloc_id: str) -> None:
        """It needs no engine: what cannot be removed now is dead, and is removed when the engine is back."""
        self._holder_locks.pop(alloc_id, None)
        if not self._tickets.any_for(alloc_id):
            return
        for ticket in sorted(self._tickets.of(alloc_id), key=lambda ticket: ticket.key.task == NETWORK):
            # Docker and Podman share the tickets, and whichever is asked first releases them all.
            await self._abandon(ticket.key, Engine(ticket.engine_socket))
        self._tickets.discard_all(alloc_id)

    async def exec(self, task: TaskHandle, run: Run, argv: Sequence[str], tty: bool) -> ExecSession:
        session = ContainerExec(self._engine, run.handle, tty)
        with _as_task_error():
            await session.start(argv)
        return session

    async def _run_once(self, task: TaskHandle, launch: Launch, holder_id: str) -> Json:
        """An agent that died in the middle of this start may have got the container running already."""
        found = await self._engine.inspect("containers", _name(launch.key))
        is_this_run = found and (found["Config"]["Labels"] or {}).get(_RUN_LABEL) == str(launch.number)
        if found and is_this_run and _has_run(found["State"]):
            self._tickets.save(launch.key, self._engine.socket_path, found["Id"])
            return found
        # First, so that it cannot change the sources of the mounts once they are checked.
        if found:
            await self._abandon(launch.key)
        wanted = spec.describe(task, self._settings, holder_id)
        wanted["Labels"] |= {_RUN_LABEL: str(launch.number)}
        self._tickets.save(launch.key, self._engine.socket_path)
        if launch.fenced:
            wanted["HostConfig"]["Mounts"].append(bind(self._tickets.permit(launch.key), PERMIT_TARGET, True))
        if not task.may_run:
            raise NoLeaseError
        return await self._create_and_start(launch.key, wanted)

    async def _network_holder(self, task: TaskHandle) -> Json:
        key = TaskKey(task.alloc.id, NETWORK)
        async with self._holder_locks.setdefault(key.alloc_id, asyncio.Lock()):
            found = await self._engine.inspect("containers", _name(key))
            if (
                found
                and found["State"]["Running"]
                and self._tickets.has(key)
                and network.is_current(found, task)
            ):
                return found
            if found:
                await self._abandon(key)
            self._tickets.save(key, self._engine.socket_path)
            return await self._create_and_start(key, await network.describe_holder(self._engine, task))

    async def _restart_when_unplugged(self, task: TaskHandle, container_id: str) -> None:
        """A network whose holder has died has no ports and no way out, and cannot be joined again."""
        while True:
            with contextlib.suppress(EngineError):
                if (container := await self._engine.inspect("containers", container_id)) is None:
                    return
                holder_id = container["HostConfig"]["NetworkMode"].removeprefix("container:")
                holder = await self._engine.inspect("containers", holder_id)
                if holder is None or not holder["State"]["Running"]:
                    task.restart("The group's network has gone", RestartCause.FAILURE)
                    return
                await self._engine.call("POST", f"/containers/{holder_id}/wait", timeout_s=None)
            await asyncio.sleep(_RETRY_S)

    async def _create_and_start(self, key: TaskKey, wanted: Json) -> Json:
        labels = {_NODE_LABEL: self._node_mark, _ALLOC_LABEL: key.alloc_id, _TASK_LABEL: key.task}
        wanted = wanted | {"Labels": wanted.get("Labels", {}) | labels}
        created = await self._engine.call(
            "POST", "/containers/create", wanted, timeout_s=SLOW_S, name=_name(key)
        )
        self._tickets.save(key, self._engine.socket_path, created["Id"])
        await self._engine.call("POST", f"/containers/{created['Id']}/start", timeout_s=SLOW_S)
        if (container := await self._engine.inspect("containers", created["Id"])) is None:
            raise TaskError("the container was removed as it started", recoverable=True)
        return container

    async def _pid_of(self, container: Json) -> int:
        if containers.holds(container["Id"], pid := container["State"]["Pid"]):
            return int(pid)
        try:
            await self._engine.call("POST", f"/containers/{container['Id']}/wait", timeout_s=2 * QUICK_S)
        except EngineError:
            raise TaskError(
                "the container's process is not among the agent's, so it could not be stopped without the "
                "engine: run the agent in the engine's pid namespace",
                recoverable=True,
            ) from None
        return _NO_SUCH_PID

    def _container_id(self, key: TaskKey) -> str:
        return next((each.container_id for each in self._tickets.of(key.alloc_id) if each.key == key), "")

    async def _abandon(self, key: TaskKey, engine: Engine | None = None) -> None:
        self._tickets.withdraw_permit(key)
        if container_id := self._container_id(key):
            while not await asyncio.to_thread(containers.kill, container_id):
                await asyncio.sleep(_RECHECK_S)
        with contextlib.suppress(EngineError):
            await (engine or self._engine).remove(_name(key), 2 * QUICK_S)
        self._tickets.discard(key)

    async def _remove_ownerless(self) -> None:
        """Left by an engine that was away at their release, or by a data folder that was emptied."""
        filters = orjson.dumps({"label": [f"{_NODE_LABEL}={self._node_mark}"]}).decode()
        try:
            for each in await self._engine.call("GET", "/containers/json", all="1", filters=filters) or ():
                labels = each["Labels"]
                if not self._tickets.has(TaskKey(labels.get(_ALLOC_LABEL, ""), labels.get(_TASK_LABEL, ""))):
                    await self._engine.remove(each["Id"])
        except EngineError as error:
            log.debug("docker: cannot remove old containers: %s", error)


def _name(key: TaskKey) -> str:
    if key.task == NETWORK:
        return f"moorage_network_{key.alloc_id}"
    if re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]*", key.task):
        return f"{key.task}-{key.alloc_id}"
    return f"task_{zlib.crc32(key.task.encode()):08x}-{key.alloc_id}"


def stop_signal(container: Json) -> int:
    """Its image's STOPSIGNAL, such as "SIGQUIT", "3" or "RTMIN+3". 0 if it has none that Linux knows."""
    text = (container["Config"].get("StopSignal") or "").upper().removeprefix("SIG")
    if parts := re.fullmatch(r"([A-Z]+[12]?)?([+-]?[0-9]{1,2})?", text):
        number = signal.Signals.__members__.get(f"SIG{parts[1]}", 0) + int(parts[2] or 0)
        return number if number in signal.valid_signals() else 0
    return 0


def _has_run(state: Json) -> bool:
    """Not if it never started, nor if the engine found it dead after a power cut."""
    return bool(state["Running"] or (state["Status"] == "exited" and state["ExitCode"] != 255))


def _with_engines_view(exit: Exit, state: Json) -> Exit:
    if exit.vanished:
        return exit
    code = state["ExitCode"] if exit.code == -1 else exit.code
    return replace(exit, code=code, out_of_memory=bool(state["OOMKilled"] and code))


@contextlib.contextmanager
def _as_task_error() -> Iterator[None]:
    try:
        yield
    except EngineError as error:
        # 400 is for a request that can never work, such as a command that the image lacks.
        raise TaskError(str(error), recoverable=error.status != 400) from None
