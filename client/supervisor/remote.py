"""The agent's end of the supervisor. It starts one, and replaces one that dies or hangs."""

import asyncio
import contextlib
import logging
import os
import signal
import socket
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from client.errors import NodeError
from client.interfaces.host import ExecSession, NoLeaseError, TaskError
from client.interfaces.supervisor import Inventory, Launch, Lease, Run, TaskKey
from client.supervisor import linux, wire
from client.supervisor.backup_fence import BackupFence
from client.supervisor.exec_session import start_exec
from client.supervisor.notices import Notices
from client.supervisor.state_dir import NewerFormatError, StateDir

log = logging.getLogger(__name__)

# Counted in one-second waits, so that a pause of the agent itself is not held against the supervisor.
_TIMEOUT_TICKS = 5
_DIAL_EVERY_S = 0.01
_DIALS = 2000
_DYING_S = 0.1
_RETRY_S = 1.0


class RemoteSupervisor:
    """A `client.host.Supervisor`. Every request is safe to repeat, and is repeated until it is answered."""

    def __init__(self, folder: Path, cgroup_parent: str) -> None:
        self._state_dir, self._cgroup_parent = StateDir(str(folder)), cgroup_parent
        self._unanswered: deque[tuple[wire.Request, asyncio.Future[wire.Reply] | None]] = deque()
        self._writer: asyncio.StreamWriter | None = None
        self._backup_fence = BackupFence(self._state_dir)
        self._answers = 0
        self._asked = asyncio.Event()
        self._child: subprocess.Popen[bytes] | None = None
        self._tasks: list[asyncio.Task[None]] = []

    async def attach(self, on_exit: Callable[[Run], None], on_expiry: Callable[[str], None]) -> Inventory:
        self._on_exit, self._on_expiry = on_exit, on_expiry
        try:
            os.makedirs(self._state_dir.folder, mode=0o700, exist_ok=True)
            self._backup_fence.open(on_expiry)
            frames, inventory = await self._connect()
        except (OSError, NewerFormatError) as error:
            self.detach()
            raise NodeError(f"cannot start the task supervisor: {error}") from None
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

    async def start(self, launch: Launch) -> Run:
        # Before the request, in case the supervisor dies between starting it and saying so.
        self._backup_fence.started(launch.key, launch.number)
        reply = await self._ask(wire.Start(launch))
        if reply.no_lease:
            raise NoLeaseError
        if reply.run is None:
            raise TaskError(reply.error, recoverable=reply.recoverable)
        self._backup_fence.hold(launch.key)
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

    async def exec(self, key: TaskKey, argv: Sequence[str], tty: bool) -> ExecSession:
        try:
            return await start_exec(self._dial(), wire.Exec(key, tuple(argv), tty))
        except OSError as error:
            raise TaskError(f"cannot reach the task supervisor: {error}") from None

    async def _ask(self, request: wire.Request) -> wire.Reply:
        reply: asyncio.Future[wire.Reply] = asyncio.get_running_loop().create_future()
        self._unanswered.append((request, reply))
        self._asked.set()
        if self._writer:
            self._writer.write(wire.pack(request))
        return await reply

    async def _stay_attached(self, frames: Notices) -> None:
        while True:
            since_s = linux.now_s()
            with contextlib.suppress(OSError):
                while True:
                    self._take(await frames.next())
            self._hang_up()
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
                _, reply = self._unanswered.popleft()
                if reply and not reply.done():
                    reply.set_result(notice)
            case wire.Exited(run):
                self._on_exit(self._backup_fence.ended(run))
            case wire.Expired(alloc_id):
                self._backup_fence.enforced(alloc_id)
                self._on_expiry(alloc_id)

    async def _reconnect(self) -> tuple[Notices, Inventory]:
        while True:
            try:
                return await self._connect()
            except (OSError, NewerFormatError) as error:
                log.error("cannot start the task supervisor, so the agent enforces the fences: %s", error)
                await asyncio.sleep(_RETRY_S)

    async def _connect(self, *, last_try: bool = False) -> tuple[Notices, Inventory]:
        reader, writer = await asyncio.open_unix_connection(sock=await self._dial_or_start())
        try:
            writer.write(wire.pack(wire.Attach(wire.WIRE_VERSION)))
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
        self._writer = writer
        self._unanswered.extendleft((request, None) for request in self._backup_fence.handover())
        for request, _ in self._unanswered:
            writer.write(wire.pack(request))
        return frames, reply.inventory

    async def _dial_or_start(self) -> socket.socket:
        with contextlib.suppress(OSError):
            return self._dial()
        child = self._spawn()
        for _ in range(_DIALS):
            await asyncio.sleep(_DIAL_EVERY_S)
            with contextlib.suppress(OSError):
                return self._dial()
            if child.poll():
                last_words = (
                    linux.read(self._state_dir.log_path).decode(errors="replace").strip().splitlines()
                )
                raise ConnectionError(last_words[-1] if last_words else f"it exited with {child.returncode}")
            if child.returncode == 0:
                # The last one still held the lock.
                child = self._spawn()
        self._kill_supervisor()
        raise TimeoutError("it did not open its socket")

    def _dial(self) -> socket.socket:
        with contextlib.ExitStack() as cleanup:
            folder = os.open(self._state_dir.folder, os.O_RDONLY)
            cleanup.callback(os.close, folder)
            sock = cleanup.enter_context(socket.socket(socket.AF_UNIX))
            sock.setblocking(False)
            sock.connect(self._state_dir.socket_path(folder))
            return sock.dup()

    def _spawn(self) -> subprocess.Popen[bytes]:
        if self._child:
            self._child.poll()
        # Without `site`, and with none of the agent's environment, which may hold secrets.
        paths = [str(Path(__file__).parents[2]), *(os.path.abspath(path) for path in sys.path if path)]
        arguments = [
            "-SP",
            "-X",
            "utf8",
            "-m",
            "client.supervisor",
            self._state_dir.folder,
            self._cgroup_parent,
        ]
        env = {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "PYTHONHOME") if name in os.environ}
        with open(self._state_dir.log_path, "ab") as output:
            self._child = subprocess.Popen(
                [sys.executable, *arguments],
                env=env | {"PYTHONPATH": os.pathsep.join(paths)},
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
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
                if ticks >= _TIMEOUT_TICKS:
                    log.warning("the task supervisor does not answer")
                    self._kill_supervisor()

    def _kill_supervisor(self) -> None:
        if owner := self._state_dir.owner():
            linux.send_signal(owner, signal.SIGKILL)

    def _hang_up(self) -> None:
        if self._writer:
            self._writer.close()
            self._writer = None
