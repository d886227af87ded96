"""A node's machine, simulated: task processes, the supervisor that outlives the agent, and folders.

The supervisor sends the signals that the real `Deadlines` calls for.
"""

import asyncio
import signal
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from chaos.history.events import (
    DiskOpened,
    End,
    History,
    ProcessEnded,
    ProcessSignalled,
    ProcessStarted,
    SignalReceived,
)
from chaos.history.marks import FAILING_CHECK
from chaos.schedules.jobs import FLAPPING_CHECK, Conduct
from chaos.sim.addresses import SimAddresses
from chaos.sim.database import SimDatabase
from chaos.sim.disk import SimDisk
from chaos.sim.downloads import SimDownloads
from chaos.sim.folders import SimFolders
from chaos.sim.host import SimHost
from chaos.sim.images import SimImages
from chaos.sim.loop import Process
from chaos.sim.templates import SimTemplates
from chaos.sim.variables import GreedyWatch
from client.cipher import Cipher
from client.drivers.raw_exec import RawExec
from client.interfaces.host import (
    CheckResult,
    Driver,
    ExecSession,
    Fingerprint,
    NoLeaseError,
    TaskError,
    TaskHandle,
    TaskHook,
    Usage,
)
from client.interfaces.sharing import ARTIFACTS, Cache
from client.interfaces.supervisor import Exit, Inventory, Launch, Lease, Run, TaskKey
from client.supervisor.deadlines import Deadlines, Kill
from fsm.records.job import Check
from fsm.records.node import DriverInfo, Room

# A request's way to the supervisor, an answer's way back, and a signal's way to a process.
_HOP_S = 0.002
# What a user's own batch task is taken to do, since the simulator cannot run it.
_OWN_BATCH_RUN_S = 10.0
_FLAP_S = 12.0


@dataclass
class Tasks:
    """What all the machines of one run share."""

    history: History
    pids: Iterator[int]
    calm: bool = False


class SimSupervisor:
    def __init__(self, host: SimHost, tasks: Tasks) -> None:
        self._host, self._tasks, self._history = host, tasks, tasks.history
        self._deadlines = Deadlines()
        self._runs: dict[TaskKey, Run] = {}
        # By pid, the processes that live.
        self._alive: dict[int, tuple[TaskKey, Conduct]] = {}
        self._listener: tuple[Process, Callable[[Run], None], Callable[[str], None]] | None = None
        self._alarm_s: float | None = None

    async def attach(self, on_exit: Callable[[Run], None], on_expiry: Callable[[str], None]) -> Inventory:
        await asyncio.sleep(_HOP_S)
        self._listener = (self._host.agent, on_exit, on_expiry)
        return Inventory(tuple(self._runs.values()), dict(self._deadlines.leases))

    def detach(self) -> None:
        self._listener = None

    async def upgrade(self, exit_code_matters: Callable[[TaskKey], bool]) -> None:
        """It is always of this release."""

    async def start(self, launch: Launch) -> Run:
        key, clock = launch.key, self._host.clock
        run = self._runs.get(key)
        if run is None or run.number < launch.number:
            if run is not None and run.exit is None:
                raise AssertionError(f"the agent started {key} while its last run lives")
            if not self._deadlines.may_start(key.alloc_id, launch.fenced, clock.monotonic()):
                raise NoLeaseError
            if self._host.disk.full:
                raise TaskError("No space left on device", recoverable=True)
            run = self._runs[key] = Run(key, launch.number, next(self._tasks.pids), clock.wall_ns())
            self._begin(run.pid, launch)
        await asyncio.sleep(_HOP_S)
        return run

    async def set_leases(self, leases: Mapping[str, Lease | None]) -> Sequence[str]:
        now_s = self._host.clock.monotonic()
        expired = [id_ for id_, lease in leases.items() if not self._deadlines.set_lease(id_, lease, now_s)]
        self._enforce()
        await asyncio.sleep(_HOP_S)
        return expired

    async def stop(self, key: TaskKey, timeout_s: float) -> None:
        self._deadlines.stop(key, timeout_s, self._host.clock.monotonic())
        self._enforce()
        await asyncio.sleep(_HOP_S)

    async def signal(self, key: TaskKey, signal: int) -> None:
        """Simulated tasks heed their kill signal alone."""
        if (run := self._runs.get(key)) and run.exit is None:
            self._history.add(SignalReceived(self._history.now(), run.pid))
        await asyncio.sleep(_HOP_S)

    async def forget(self, alloc_id: str) -> None:
        if any(key.alloc_id == alloc_id for key, _ in self._alive.values()):
            raise AssertionError(f"the agent forgot {alloc_id} while a task of it lives")
        self._runs = {key: run for key, run in self._runs.items() if key.alloc_id != alloc_id}
        self._deadlines.forget(alloc_id)
        await asyncio.sleep(_HOP_S)

    async def exec(self, key: TaskKey, argv: Sequence[str], tty: bool, env: Mapping[str, str]) -> ExecSession:
        raise TaskError("a simulated task cannot be entered")

    def kill(self, pid: int) -> None:
        self._end(pid, End.FAULT, 128 + signal.SIGKILL)

    def shut_down(self) -> None:
        """Some tasks leave with 0, some with the code of SIGTERM, and some stay until the power goes."""
        for pid in list(self._alive):
            if (code := self._host.chance.choice((0, 128 + signal.SIGTERM, None))) is not None:
                self._end(pid, End.FAULT, code, at_shutdown=True)

    def lose_power(self) -> None:
        vanished = Exit(self._host.clock.wall_ns(), -1, vanished=True)
        for pid, (key, _) in self._alive.items():
            self._runs[key] = replace(self._runs[key], exit=vanished)
            self._history.add(ProcessEnded(self._history.now(), pid, End.FAULT, -1))
        self._alive, self._deadlines, self._listener, self._alarm_s = {}, Deadlines(), None, None

    def _begin(self, pid: int, launch: Launch) -> None:
        conduct = Conduct.from_env(launch.env)
        self._alive[pid] = (launch.key, conduct)
        self._deadlines.started(launch.key)
        self._history.add(ProcessStarted.from_env(self._history.now(), pid, self._host.name, launch.env))
        if conduct.fail_s and not self._tasks.calm:
            self._host.loop.after(conduct.fail_s, self._end, pid, End.EXITED, 1)
        elif conduct.run_s:
            self._host.loop.after(conduct.run_s, self._end, pid, End.EXITED, 0)
        self._enforce()

    def _end(self, pid: int, how: End, code: int, at_shutdown: bool = False) -> None:
        if pid not in self._alive:
            return
        key, clock = self._alive.pop(pid)[0], self._host.clock
        fenced = self._deadlines.expired(key.alloc_id, clock.monotonic())
        exit_ = Exit(clock.wall_ns(), code, max(code - 128, 0), fenced=fenced, at_shutdown=at_shutdown)
        exit_ = replace(exit_, stopped=self._deadlines.was_signalled(key))
        run = self._runs[key] = replace(self._runs[key], exit=exit_)
        self._deadlines.ended(key)
        self._history.add(ProcessEnded(self._history.now(), pid, how, code))
        if self._listener:
            self._listener[0].call_later(_HOP_S, self._listener[1], run)

    def _enforce(self) -> None:
        clock, loop = self._host.clock, self._host.loop
        due = self._deadlines.due(clock.monotonic())
        for alloc_id in due.expired if self._listener else ():
            assert self._listener is not None
            self._listener[0].call_later(_HOP_S, self._listener[2], alloc_id)
        for key, kill in due.kills:
            pid = self._runs[key].pid
            if kill is Kill.FORCE:
                loop.after(_HOP_S, self._end, pid, End.STOPPED, 128 + signal.SIGKILL)
            else:
                self._history.add(ProcessSignalled(self._history.now(), pid))
                # Half of all programs exit with 0 when asked to stop, which must not pass for finished work.
                code = self._host.chance.choice((0, 128 + signal.SIGTERM))
                loop.after(_HOP_S + self._alive[pid][1].linger_s, self._end, pid, End.STOPPED, code)
        next_s = self._deadlines.next_due_s()
        if next_s is not None and (self._alarm_s is None or next_s < self._alarm_s):
            self._alarm_s = next_s
            loop.after((next_s - clock.monotonic()) / clock.rate + 1e-6, self._ring, next_s)

    def _ring(self, alarm_s: float) -> None:
        if alarm_s == self._alarm_s:
            self._alarm_s = None
            self._enforce()


class SimDriver(RawExec):
    """Stands in for every driver, so that a user's own job runs whatever it names."""

    def __init__(self, supervisor: SimSupervisor, folders: SimFolders, history: History) -> None:
        super().__init__(supervisor)
        self._folders, self._history = folders, history

    async def prepare(self, task: TaskHandle) -> None:
        """A simulated task needs no command."""

    async def start(self, task: TaskHandle) -> Run:
        lifecycle = task.task.lifecycle
        ends = not lifecycle.sidecar if lifecycle else task.job.type.finishes
        env = Conduct(_OWN_BATCH_RUN_S if ends else 0.0).to_env() | task.environment()
        if task.group.ephemeral_disk.is_kept and (found := self._folders.write(task.alloc.id)) is not None:
            self._history.add(DiskOpened(self._history.now(), task.alloc.id, found))
        return await self._supervisor.start(replace(task.launch(), env=env))


class SimDocker(SimDriver):
    def __init__(self, machine: "SimNodeHost", history: History, images: SimImages, *, healthy: bool) -> None:
        super().__init__(machine.supervisor, machine.folders, history)
        self._images, self.info = images, DriverInfo(healthy, "Healthy" if healthy else "It is down")

    async def prepare(self, task: TaskHandle) -> None:
        await self._images.pull(task)


class SimStorage:
    """What fills it is not the node's own."""

    def __init__(self, disk: SimDisk) -> None:
        self._disk = disk

    async def trouble(self) -> str:
        return "the disk is full" if self._disk.full else ""

    async def is_low(self) -> bool:
        return self._disk.full

    async def drop_downloads(self) -> None:
        """It keeps none."""

    async def drop_old_logs(self) -> None:
        """It keeps none."""


class SimNodeHost:
    """A `Host`."""

    def __init__(self, host: SimHost, tasks: Tasks, room: Room, driver_names: Sequence[str]) -> None:
        self._host, self._room, self._tasks = host, room, tasks
        self.supervisor, self.folders = SimSupervisor(host, tasks), SimFolders(host.disk)
        self.cipher = Cipher()
        self.database, self.storage = SimDatabase(host.disk), SimStorage(host.disk)
        self.images: SimImages | None = None
        self.addresses = SimAddresses()
        self.downloads = SimDownloads(host, tasks.history, lambda: tasks.calm)
        self.caches: dict[str, Cache] = {ARTIFACTS: self.downloads}
        self.hooks: Sequence[TaskHook] = [
            self.downloads,
            SimTemplates(tasks.history),
            GreedyWatch(tasks.history, host.name),
        ]
        self.drivers: dict[str, Driver] = {
            name: SimDriver(self.supervisor, self.folders, tasks.history) for name in driver_names
        }

    def install_docker(self, *, healthy: bool) -> None:
        self.images = SimImages(self._tasks.history, self._host.name)
        self.drivers["docker"] = SimDocker(self, self._tasks.history, self.images, healthy=healthy)

    @property
    def boot_id(self) -> str:
        return f"boot-{self._host.boots}"

    async def fingerprint(self) -> Fingerprint:
        attributes = {"kernel.name": "linux", "cpu.arch": "amd64", "unique.hostname": self._host.name}
        return Fingerprint(self._room, attributes)

    async def usage(self, run: Run) -> Usage:
        return Usage()

    async def probe(self, check: Check, address: str, port: int) -> CheckResult:
        is_down = check.name == FLAPPING_CHECK and self._host.loop.now % _FLAP_S > 0.75 * _FLAP_S
        return CheckResult(passing=self._tasks.calm or not (is_down or check.name == FAILING_CHECK))
