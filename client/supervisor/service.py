"""The supervisor's socket and its main loop. Nothing here waits for a disk, or for the agent."""

import array
import contextlib
import os
import signal
import socket
from collections.abc import Callable, Mapping
from functools import partial

from msgspec.structs import replace

from client.interfaces.supervisor import Lease
from client.supervisor import linux, wire
from client.supervisor.linux import Process
from client.supervisor.loop import Loop
from client.supervisor.runs import RunManager
from client.supervisor.shutdown import Shutdown
from client.supervisor.spawn import SpawnError
from client.supervisor.starts import Starter
from client.supervisor.state_dir import StateDir

# How long a new supervisor waits for the agent that started it.
_FIRST_AGENT_S = 10.0
_FOLDER_CHECK_S = 2.0


class _Connection:
    """Never blocks, so that a frozen agent cannot hold up a deadline."""

    def __init__(self, sock: socket.socket, loop: Loop, serve: Callable[["_Connection"], None]) -> None:
        self._socket, self._loop, self._ready = sock, loop, partial(serve, self)
        self._outbox = bytearray()
        self.inbox = bytearray()
        self.fds: list[int] = []
        self.guest: Process | None = None
        self.level = 1
        # A request with no id is under way, and its reply must come before any other.
        self.held = False
        self.closed = False
        sock.setblocking(False)
        loop.watch(sock.fileno(), self._ready)

    def receive(self) -> bool:
        """False once the other side has gone."""
        try:
            data, extras, _, _ = self._socket.recvmsg(1 << 16, socket.CMSG_SPACE(12), socket.MSG_CMSG_CLOEXEC)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        for _, _, fds in extras:
            self.fds += array.array("i", fds)
        self.inbox += data
        return bool(data)

    def send(self, frame: wire.Frame) -> None:
        if not self.closed:
            self._outbox += wire.pack(frame)
            self.flush()

    def flush(self) -> None:
        if self._outbox:
            with contextlib.suppress(OSError):
                del self._outbox[: self._socket.send(self._outbox)]
            self._loop.watch(self._socket.fileno(), self._ready, writing=bool(self._outbox))

    def close(self) -> None:
        self.closed = True
        _close_all(self.fds)
        self._loop.unwatch(self._socket.fileno())
        self._socket.close()


class Service:
    def __init__(self, state_dir: StateDir, lock: int, cgroup_parent: str) -> None:
        self._state_dir, self._lock, self._loop = state_dir, lock, Loop()
        self._agent: _Connection | None = None
        self._connections = 0
        self._stay_until_s = linux.now_s() + _FIRST_AGENT_S
        self._check_folder_at_s: float | None = 0.0
        self._folder_is_gone = False
        self._shutdown = Shutdown()
        self._runs = RunManager(state_dir, self._loop, cgroup_parent, self._shutdown, self._notify)
        self._starter = Starter(state_dir, self._loop, self._runs)
        self._listener = socket.socket(socket.AF_UNIX)

    def run(self, known_leases: Mapping[str, Lease]) -> None:
        """Until it has neither tasks nor an agent. Going sooner would leave fences unenforced."""
        alarm = linux.Alarm()
        self._loop.watch(alarm.fd, lambda: None)
        signal.set_wakeup_fd(self._loop.wake_fd, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, lambda *_: self._shutdown.signalled(linux.now_s()))
        self._runs.take_over(known_leases)
        alarm.set(self._runs.tick())
        # The first inventory must not call running what ended while there was no supervisor.
        self._loop.spawn(
            self._listen_once(lambda: not any(live.finishing for live in self._runs.live.values()))
        )
        while True:
            if not self._agent:
                self._watch_folder()
            alarm.set(self._runs.tick())
            if self._may_go():
                return
            self._loop.turn(None if self._agent else _FOLDER_CHECK_S)

    def _may_go(self) -> bool:
        if self._connections or self._loop.pending or linux.now_s() < self._stay_until_s:
            return False
        # Under a lease, a container may yet start that nobody has told us of.
        return not self._runs.live and (self._folder_is_gone or not self._runs.has_current_lease)

    async def _listen_once(self, ready: Callable[[], bool]) -> None:
        await self._loop.until(ready)
        await self._runs.disk.run(self._bind)
        self._loop.watch(self._listener.fileno(), self._accept)

    def _bind(self) -> None:
        path = self._state_dir.socket_path(os.open(self._state_dir.folder, os.O_RDONLY))
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
        self._listener.bind(path)
        self._listener.listen()

    def _watch_folder(self) -> None:
        async def check() -> None:
            self._check_folder_at_s = None
            self._folder_is_gone = (await self._runs.disk.run(os.fstat, self._lock)).st_nlink == 0
            self._check_folder_at_s = linux.now_s() + _FOLDER_CHECK_S
            if self._folder_is_gone and not self._agent:
                # No agent can ever find these tasks again.
                self._runs.stop_all()

        if self._check_folder_at_s is not None and self._check_folder_at_s <= linux.now_s():
            self._loop.spawn(check())

    def _notify(self, frame: wire.Frame) -> None:
        if self._agent and (self._agent.level > 1 or not isinstance(frame, wire.Started)):
            self._agent.send(frame)

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            _Connection(self._listener.accept()[0], self._loop, self._serve)
            self._connections += 1

    def _serve(self, connection: _Connection) -> None:
        connection.flush()
        if not connection.receive():
            self._hang_up(connection)
        elif not connection.held:
            self._take_requests(connection)

    def _take_requests(self, connection: _Connection) -> None:
        while not (connection.held or connection.closed) and (body := wire.take_frame(connection.inbox)):
            self._loop.spawn(self._reply(connection, body))
        if connection.held:
            self._loop.spawn(self._take_requests_later(connection))

    async def _take_requests_later(self, connection: _Connection) -> None:
        await self._loop.until(lambda: not connection.held)
        self._take_requests(connection)

    async def _reply(self, connection: _Connection, body: bytes) -> None:
        request_id = 0
        try:
            request = wire.decode_request(body)
            request_id, connection.held = request.id, not request.id
            reply = await self._answer(connection, request)
        except (SpawnError, ValueError) as error:
            reply = wire.Reply(error=str(error))
        except OSError as error:
            reply = wire.Reply(error=str(error), recoverable=True)
        connection.send(replace(reply, id=request_id))
        if not request_id:
            connection.held = False
        if reply.inventory:
            self._runs.announce_all()

    def _hang_up(self, connection: _Connection) -> None:
        connection.close()
        self._connections -= 1
        if connection is self._agent:
            self._agent = None
            self._shutdown.agent_left(linux.now_s())
        _kill_guest(connection)

    async def _answer(self, connection: _Connection, request: wire.Request) -> wire.Reply:
        runs = self._runs
        match request:
            case wire.Attach(version) if version > wire.WIRE_VERSION:
                return wire.Reply(error=f"this supervisor speaks version {wire.WIRE_VERSION}, not {version}")
            case wire.Attach():
                self._agent, self._stay_until_s, connection.level = connection, 0.0, request.level
                self._shutdown.agent_came()
                return wire.Reply(inventory=runs.inventory(), level=wire.LEVEL)
            case wire.Start(launch):
                # A later agent would not know of a start that was still under way when it came.
                run = await self._starter.start(launch, wanted=lambda: connection is self._agent)
                return wire.Reply(run=run, no_lease=run is None)
            case wire.SetLeases(leases):
                return wire.Reply(expired=runs.set_leases(leases))
            case wire.Stop(key, timeout_s):
                runs.stop(key, timeout_s)
            case wire.Signal(key, number):
                runs.signal(key, number)
            case wire.Forget(alloc_id):
                await runs.forget(alloc_id)
            case wire.Exec():
                await self._exec(connection, request)
        return wire.Reply()

    async def _exec(self, connection: _Connection, request: wire.Exec) -> None:
        stdio, connection.fds = connection.fds, []
        try:
            if not request.argv or len(stdio) != 3:
                raise SpawnError("a command and three descriptors are needed")
            connection.guest = await self._starter.exec(
                request, stdio, partial(self._tell_exit_code, connection)
            )
        finally:
            _close_all(stdio)
        if connection.closed:
            _kill_guest(connection)

    def _tell_exit_code(self, connection: _Connection, code: int) -> None:
        async def after_the_reply() -> None:
            await self._loop.until(lambda: not connection.held)
            connection.send(wire.ExecEnded(code))

        self._loop.spawn(after_the_reply())


def _kill_guest(connection: _Connection) -> None:
    if connection.guest and linux.is_alive(connection.guest):
        with contextlib.suppress(OSError):
            os.killpg(connection.guest.pid, signal.SIGKILL)


def _close_all(fds: list[int]) -> None:
    while fds:
        os.close(fds.pop())
