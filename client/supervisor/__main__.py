"""The supervisor's process: one thread that serves a socket, carries logs and keeps deadlines.

It imports little, because every node pays for its memory.
"""

import array
import contextlib
import fcntl
import os
import resource
import selectors
import signal
import socket
import sys
from collections.abc import Callable

from client.supervisor import linux, wire
from client.supervisor.linux import Process
from client.supervisor.runs import RunManager
from client.supervisor.spawn import SpawnError
from client.supervisor.state_dir import NewerFormatError, StateDir

# How long a new supervisor waits for the agent that started it.
_FIRST_AGENT_S = 10.0
_FOLDER_CHECK_S = 2.0
_FILES = 65536


class _Connection:
    """Never blocks, so that a frozen agent cannot hold up a deadline."""

    def __init__(
        self, sock: socket.socket, selector: selectors.BaseSelector, ready: Callable[[], None]
    ) -> None:
        self._socket, self._selector, self._ready = sock, selector, ready
        self._outbox = bytearray()
        self.inbox = bytearray()
        self.fds: list[int] = []
        self.guest: Process | None = None
        self.closed = False
        sock.setblocking(False)
        selector.register(sock, selectors.EVENT_READ, ready)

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
            events = selectors.EVENT_READ | (selectors.EVENT_WRITE if self._outbox else 0)
            self._selector.modify(self._socket, events, self._ready)

    def close_fds(self) -> None:
        while self.fds:
            os.close(self.fds.pop())

    def close(self) -> None:
        self.closed = True
        self.close_fds()
        self._selector.unregister(self._socket)
        self._socket.close()


class _Service:
    def __init__(self, state_dir: StateDir, lock: int, cgroup_parent: str) -> None:
        self._lock = lock
        self._selector = selectors.DefaultSelector()
        self._agent: _Connection | None = None
        self._connections = 0
        self._stay_until_s = linux.now_s() + _FIRST_AGENT_S
        self._runs = RunManager(state_dir, self._selector, cgroup_parent, self._notify)
        self._alarm = linux.Alarm()
        self._selector.register(self._alarm.fd, selectors.EVENT_READ, lambda: None)
        self._wake_on_child_exit()
        self._runs.take_over()
        self._listener = socket.socket(socket.AF_UNIX)
        path = state_dir.socket_path(os.open(state_dir.folder, os.O_RDONLY))
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
        self._listener.bind(path)
        self._listener.listen()
        self._selector.register(self._listener, selectors.EVENT_READ, self._accept)

    def run(self) -> None:
        while True:
            if not self._agent and os.fstat(self._lock).st_nlink == 0:
                # The data folder was deleted. No agent can ever find these tasks again.
                self._runs.stop_all()
            self._alarm.set(self._runs.tick())
            if self._runs.idle and not self._connections and linux.now_s() >= self._stay_until_s:
                return
            for key, _ in self._selector.select(None if self._agent else _FOLDER_CHECK_S):
                # Serving one may have closed the next, whose number may even be in use again.
                if self._selector.get_map().get(key.fd) is key:
                    key.data()

    def _wake_on_child_exit(self) -> None:
        woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        self._selector.register(woken, selectors.EVENT_READ, lambda: os.read(woken, 4096))

    def _notify(self, frame: wire.Frame) -> None:
        if self._agent:
            self._agent.send(frame)

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            sock, _ = self._listener.accept()
            connection: _Connection = _Connection(sock, self._selector, lambda: self._serve(connection))
            self._connections += 1

    def _serve(self, connection: _Connection) -> None:
        connection.flush()
        if not connection.receive():
            self._hang_up(connection)
            return
        while (body := wire.take_frame(connection.inbox)) is not None:
            try:
                reply = self._answer(connection, wire.decode_request(body))
            except (SpawnError, ValueError) as error:
                reply = wire.Reply(error=str(error))
            except OSError as error:
                reply = wire.Reply(error=str(error), recoverable=True)
            connection.close_fds()
            connection.send(reply)
            # A burst of starts must not hold up a deadline.
            self._runs.tick()

    def _hang_up(self, connection: _Connection) -> None:
        connection.close()
        self._connections -= 1
        if connection is self._agent:
            self._agent = None
        if connection.guest and linux.is_alive(connection.guest):
            with contextlib.suppress(OSError):
                os.killpg(connection.guest.pid, signal.SIGKILL)

    def _answer(self, connection: _Connection, request: wire.Request) -> wire.Reply:
        runs = self._runs
        match request:
            case wire.Attach(version) if version > wire.WIRE_VERSION:
                return wire.Reply(error=f"this supervisor speaks version {wire.WIRE_VERSION}, not {version}")
            case wire.Attach():
                self._agent, self._stay_until_s = connection, 0.0
                return wire.Reply(inventory=runs.inventory())
            case wire.Start(launch):
                if run := runs.known(launch):
                    return wire.Reply(run=run)
                if not runs.may_start(launch):
                    return wire.Reply(no_lease=True)
                return wire.Reply(run=runs.start(launch))
            case wire.SetLeases(leases):
                return wire.Reply(expired=runs.set_leases(leases))
            case wire.Stop(key, timeout_s):
                runs.stop(key, timeout_s)
            case wire.Signal(key, number):
                runs.signal(key, number)
            case wire.Forget(alloc_id):
                runs.forget(alloc_id)
            case wire.Exec(key, argv, tty):
                if not argv or len(connection.fds) != 3:
                    raise SpawnError("a command and three descriptors are needed")
                connection.guest = runs.exec(
                    key, argv, connection.fds, tty, lambda code: connection.send(wire.ExecEnded(code))
                )
        return wire.Reply()


def main(folder: str, cgroup_parent: str) -> None:
    # It goes when it has neither tasks nor an agent. Going sooner would leave fences unenforced.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    # Each task costs four descriptors.
    files, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(files, min(most_files, _FILES)), most_files))
    linux.adopt_orphans()
    state_dir = StateDir(folder)
    lock = os.open(state_dir.lock_path, os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return
    us = linux.stat(os.getpid())
    assert us
    state_dir.owner()  # Refuses a newer format before anything is written.
    state_dir.save_owner(us.process)
    _Service(state_dir, lock, cgroup_parent).run()


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except NewerFormatError as error:
        sys.exit(str(error))
