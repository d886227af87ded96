"""Taking the place of a level 1 supervisor, which has no request for that.

Killed at a random moment, it could lose log lines that it has read and not yet written. But it has one
thread, and writes its leases before it answers. With a full pipe in the place of that file, it stops between
two pieces of work, and can be killed there. Its successor does this, so an agent that dies meanwhile leaves
no task without a supervisor.
"""

import contextlib
import os
import select
import signal
import socket
import time
from collections.abc import Callable

from client.supervisor import linux, wire
from client.supervisor.linux import Process
from client.supervisor.state_dir import StateDir

_TIMEOUT_S = 2.0
_POLL_S = 0.002


def end_old_supervisor(state_dir: StateDir, old: Process) -> None:
    with contextlib.ExitStack() as cleanup:
        # One that cannot be paused hangs, or has a disk that takes no logs either.
        with contextlib.suppress(OSError):
            _pause(state_dir, old, cleanup)
        linux.send_signal(old, signal.SIGKILL)
        _wait(lambda: not linux.is_alive(old))


def clean_up(state_dir: StateDir) -> None:
    for path in _paths(state_dir):
        with contextlib.suppress(OSError):
            os.unlink(path)


def _paths(state_dir: StateDir) -> tuple[str, str]:
    """Where the pipe is made, and where the old supervisor writes its leases."""
    return f"{state_dir.folder}/pause", f"{state_dir.folder}/leases.unfinished"


def _pause(state_dir: StateDir, old: Process, cleanup: contextlib.ExitStack) -> None:
    pipe, target = _paths(state_dir)
    folder = os.open(state_dir.folder, os.O_RDONLY)
    cleanup.callback(os.close, folder)
    sock = cleanup.enter_context(socket.socket(socket.AF_UNIX))
    sock.settimeout(_TIMEOUT_S)
    sock.connect(state_dir.socket_path(folder))
    if linux.process_behind(sock) != old:
        return
    reader = _full_pipe(pipe)
    cleanup.callback(os.close, reader)
    hang_up = select.poll()
    hang_up.register(reader, select.POLLHUP)

    def has_opened_it() -> bool:
        # A link, since that fails while the old one is writing the real file.
        with contextlib.suppress(FileExistsError):
            os.link(pipe, target)
        if not hang_up.poll(0):
            return True
        sock.sendall(wire.pack(wire.SetLeases({})))
        return False

    _wait(has_opened_it)


def _full_pipe(path: str) -> int:
    """Returns its reading end, which shows a hang-up until somebody opens it to write."""
    with contextlib.suppress(FileExistsError):
        os.mkfifo(path, 0o600)
    reader = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    writer = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(writer, bytes(select.PIPE_BUF))
    os.close(writer)
    return reader


def _wait(condition: Callable[[], bool]) -> None:
    give_up_s = linux.now_s() + _TIMEOUT_S
    while not condition() and linux.now_s() < give_up_s:
        time.sleep(_POLL_S)
