"""The agent's end of the supervisor. It starts one, and replaces one that dies or hangs."""

import asyncio
import contextlib
import itertools
import logging
import os
import signal
import socket
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from client.errors import NodeError
from client.interfaces.host import ExecSession, NoLeaseError, TaskError
from client.interfaces.supervisor import Inventory, Launch, Lease, Run, TaskKey
from client.supervisor import launcher, linux, wire
from client.supervisor.backup_fence import BackupFence
from client.supervisor.exec_session import start_exec
from client.supervisor.linux import Process
from client.supervisor.notices import Notices
from client.supervisor.state_dir import NewerFormatError, StateDir

log = logging.getLogger(__name__)

# Counted in one-second waits, so that a pause of the agent itself is not held against the supervisor.
_TIMEOUT_TICKS = 5
_DIAL_EVERY_S = 0.01
_DIALS = 2000
_DYING_S = 0.1
_RETRY_S = 1.0
# The file of leases may lag, so a new agent goes by it only if no supervisor has answered by then.
_FIRST_ANSWER_S = 1.0
_UPGRADE_RETRY_S = 60.0
_SYSTEMD_FOLDER = "/run/systemd/system"


class RemoteSupervisor:
    """A `Supervisor`. Every request is safe to repeat, and is repeated until it is answered."""

    def __init__(self, folder: Path, cgroup_parent: str) -> None:
        self._state_dir, self.cgroup_parent = StateDir(str(folder)), cgroup_parent
        # By id, in the order of their sending.
        self._unanswered: dict[int, tuple[wire.Request, asyncio.Future[wire.Reply] | None]] = {}
        self._ids = itertools.count(1)
        # Of the supervisor that was last reached.
        self._process: Process | None = None
        self._level = wire.LEVEL
        self._writer: asyncio.StreamWriter | None = None
        self._backup_fence = BackupFence(self._state_dir)
        self._answers = 0
        self._asked = asyncio.Event()
        self._child: subprocess.Popen[bytes] | None = None
        # One that is about to take the place of an older release's.
        self._successor: subprocess.Popen[bytes] | None = None
        self._tasks: list[asyncio.Task[None]] = []

    async def attach(self, on_exit: Callable[[Run], None], on_expiry: Callable[[str], None]) -> Inventory:
        self._on_exit, self._on_expiry = on_exit, on_expiry
        try:
            os.makedirs(self._state_dir.folder, mode=0o700, exist_ok=True)
            self._backup_fence.open(on_expiry)
            frames, inventory = await self._first_connect()
        except (OSError, NewerFormatError) as error:
            self.detach()
            raise NodeError(f"cannot start the task supervisor: {error}") from None
        self._backup_fence.adopt_leases(inventory.leases)
        for run in inventory.runs:
            if run.exit:
                self._backup_fence.ended(run)
        self._tasks = [
            asyncio.create_task(self._stay_attached(frames)),
            asyncio.create_task(self._end_hangs()),
        ]
        return inventory

    def detach(self) -> None:
        for task in self._tasks:
            task.cancel()
        self._hang_up()
        self._backup_fence.close()
        # systemd stops the Docker engine, and so its containers, long before it signals the supervisor.
        if self._process and _systemd_is_stopping():
            linux.send_signal(self._process, signal.SIGTERM)

    async def upgrade(self, exit_code_matters: Callable[[TaskKey], bool]) -> None:
        """Its tasks lose their parent, and with it their exit codes unless the kernel keeps those."""
        while self._level < wire.LEVEL:
            if not linux.tells_foreign_exits() and any(map(exit_code_matters, self._backup_fence.running)):
                await asyncio.sleep(_RETRY_S)
                continue
            log.info("replacing the task supervisor of an older release")
            try:
                self._successor = await self._launch(self._process)
            except OSError as error:
                log.error("cannot start a new task supervisor, so the old one stays: %s", error)
            await asyncio.sleep(_UPGRADE_RETRY_S)
            if self._level < wire.LEVEL and self._successor:
                self._successor.kill()
                self._successor = None

    @property
    def is_current(self) -> bool:
        return self._level >= wire.LEVEL

    async def start(self, launch: Launch) -> Run:
        if launch.isolation and not self.is_current:
            raise TaskError("the task supervisor of the last release cannot isolate", recoverable=True)
        # Before the request, in case the supervisor dies between starting it and saying so.
        self._backup_fence.starting(launch.key, launch.number)
        reply = await self._ask(wire.Start(launch))
        if reply.no_lease:
            raise NoLeaseError
        if reply.run is None:
            raise TaskError(reply.error, recoverable=reply.recoverable)
        if self._level < 2:
            self._backup_fence.read_tree(launch.key)
        return reply.run

    async def set_leases(self, leases: Mapping[str, Lease | None]) -> Sequence[str]:
        expired = self._backup_fence.set_leases(leases)
        current = {alloc_id: lease for alloc_id, lease in leases.items() if alloc_id not in expired}
        return [*expired, *(await self._ask(wire.SetLeases(current))).expired]

    async def stop(self, key: TaskKey, timeout_s: float) -> None:
        self._backup_fence.stopping(key, timeout_s)
        await self._ask(wire.Stop(key, timeout_s))

    async def signal(self, key: TaskKey, signal: int) -> None:
        await self._ask(wire.Signal(key, signal))

    async def forget(self, alloc_id: str) -> None:
        self._backup_fence.forget(alloc_id)
        await self._ask(wire.Forget(alloc_id))

    async def exec(self, key: TaskKey, argv: Sequence[str], tty: bool, env: Mapping[str, str]) -> ExecSession:
        try:
            return await start_exec(
                launcher.dial(self._state_dir), wire.Exec(key, tuple(argv), tty, dict(env))
            )
        except OSError as error:
            raise TaskError(f"cannot reach the task supervisor: {error}") from None

    async def _ask(self, request: wire.Request) -> wire.Reply:
        reply: asyncio.Future[wire.Reply] = asyncio.get_running_loop().create_future()
        self._send(request, reply)
        return await reply

    def _send(self, request: wire.Request, reply: asyncio.Future[wire.Reply] | None = None) -> None:
        request = replace(request, id=next(self._ids))
        self._unanswered[request.id] = request, reply
        self._asked.set()
        if self._writer:
            self._writer.write(wire.pack(request))

    async def _stay_attached(self, frames: Notices) -> None:
        while True:
            since_s = linux.now_s()
            with contextlib.suppress(OSError):
                while True:
                    self._take(await frames.next())
            self._hang_up()
            if not self._successor:
                log.warning("the task supervisor has gone; starting another")
                if linux.now_s() - since_s < _RETRY_S:
                    # In case each one dies at once.
                    await asyncio.sleep(_DYING_S)
            frames, inventory = await self._reconnect()
            for run in inventory.runs:
                if run.exit and self._backup_fence.awaits(run):
                    self._take(wire.Exited(run))
            for alloc_id, lease in inventory.leases.items():
                if lease.deadline_s <= linux.now_s():
                    self._on_expiry(alloc_id)

    def _take(self, notice: wire.Notice) -> None:
        match notice:
            case wire.Reply():
                self._answers += 1
                _, reply = self._unanswered.pop(notice.id or next(iter(self._unanswered)))
                if reply and not reply.done():
                    reply.set_result(notice)
            case wire.Started():
                self._backup_fence.started(notice)
            case wire.Exited(run):
                self._on_exit(self._backup_fence.ended(run))
            case wire.Expired(alloc_id):
                self._backup_fence.enforced(alloc_id)
                self._on_expiry(alloc_id)

    async def _first_connect(self) -> tuple[Notices, Inventory]:
        def use_the_file() -> None:
            self._backup_fence.adopt_leases(self._state_dir.leases())

        fallback = asyncio.get_running_loop().call_later(_FIRST_ANSWER_S, use_the_file)
        try:
            return await self._connect()
        finally:
            fallback.cancel()

    async def _reconnect(self) -> tuple[Notices, Inventory]:
        while True:
            try:
                return await self._connect()
            except (OSError, NewerFormatError) as error:
                log.error("cannot start the task supervisor, so the agent enforces the fences: %s", error)
                await asyncio.sleep(_RETRY_S)

    async def _connect(self, *, last_try: bool = False) -> tuple[Notices, Inventory]:
        sock = await self._dial_or_start()
        self._process = linux.process_behind(sock)
        reader, writer = await asyncio.open_unix_connection(sock=sock)
        try:
            writer.write(wire.pack(wire.Attach(wire.WIRE_VERSION, wire.LEVEL)))
            frames = Notices(reader)
            async with asyncio.timeout(_TIMEOUT_TICKS):
                reply = await frames.next()
            if not isinstance(reply, wire.Reply) or reply.inventory is None:
                raise ConnectionError(getattr(reply, "error", "it did not answer"))
        except OSError:
            # It hangs, is on its way out, or is too old. Tasks lose nothing by its replacement.
            writer.close()
            self._kill_supervisor()
            if last_try:
                raise
            await asyncio.sleep(_DYING_S)
            return await self._connect(last_try=True)
        except asyncio.CancelledError:
            writer.close()
            raise
        unanswered, self._unanswered = self._unanswered, {}
        self._writer, self._level = writer, reply.level
        # A new agent has nothing to hand over.
        for request in self._backup_fence.handover() if self._tasks else ():
            self._send(request)
        for request, answer in unanswered.values():
            self._send(request, answer)
        return frames, reply.inventory

    async def _dial_or_start(self) -> socket.socket:
        child, self._successor = self._successor, None
        with contextlib.suppress(OSError):
            return launcher.dial(self._state_dir)
        child = child or await self._launch()
        for _ in range(_DIALS):
            await asyncio.sleep(_DIAL_EVERY_S)
            with contextlib.suppress(OSError):
                return launcher.dial(self._state_dir)
            if child.poll():
                raise ConnectionError(launcher.last_words(self._state_dir, child))
            if child.returncode == 0:
                # The last one still held the lock.
                child = await self._launch()
        self._process = self._state_dir.owner()
        self._kill_supervisor()
        raise TimeoutError("it did not open its socket")

    async def _launch(self, replaces: Process | None = None) -> subprocess.Popen[bytes]:
        if self._child:
            self._child.poll()
        briefing = wire.Briefing(self._backup_fence.leases, replaces)
        self._child = await asyncio.to_thread(launcher.launch, self._state_dir, self.cgroup_parent, briefing)
        return self._child

    async def _end_hangs(self) -> None:
        while True:
            await self._asked.wait()
            self._asked.clear()
            ticks, answers = 0, self._answers
            while self._unanswered:
                await asyncio.sleep(1)
                ticks = ticks + 1 if answers == self._answers and self._writer else 0
                answers = self._answers
                if ticks == 1 and self._unanswered:
                    # One that only waits for its disk answers this at once, and still keeps its deadlines.
                    self._send(wire.SetLeases({}))
                elif ticks >= _TIMEOUT_TICKS:
                    log.warning("the task supervisor does not answer")
                    self._kill_supervisor()

    def _kill_supervisor(self) -> None:
        if self._process:
            linux.send_signal(self._process, signal.SIGKILL)

    def _hang_up(self) -> None:
        if self._writer:
            self._writer.close()
            self._writer = None


def _systemd_is_stopping() -> bool:
    if not os.path.isdir(_SYSTEMD_FOLDER):
        return False
    try:
        asked = subprocess.run(
            ["systemctl", "is-system-running"], capture_output=True, timeout=1, check=False
        )
    except (OSError, subprocess.TimeoutExpired):
        return False
    return asked.stdout.strip() == b"stopping"
