"""The program that stands in for one machine's init: `python -m chaos.live.init LOG COMMAND...`.

It adopts every orphan beneath it, so "all that runs on this machine" is exactly its descendants, however
they daemonize. It answers one line for each line on standard input. When that closes, as it does even
on a kill -9 of the owner, it ends them all.
"""

import contextlib
import ctypes
import os
import signal
import sys
import time
from pathlib import Path

_PR_SET_CHILD_SUBREAPER = 36
# A process may be stuck in the kernel, or have become another user.
_KILL_TIMEOUT_S = 30
# A folder that holds this file is removed by the last init to leave, should the owner die.
DISPOSABLE_MARK = ".disposable"
# The one folder of a cluster that belongs to no host.
PLAIN_LINKS_FOLDER = "links"


def descendants(ancestor: int) -> list[int]:
    """The living processes beneath one, parents first."""
    children: dict[int, list[int]] = {}
    for name in os.listdir("/proc"):
        if name.isdigit():
            with contextlib.suppress(OSError, ValueError), open(f"/proc/{name}/stat", "rb") as stat:
                state, parent, _ = stat.read().rpartition(b") ")[2].split(b" ", 2)
                if state != b"Z":
                    children.setdefault(int(parent), []).append(int(name))
    found = [ancestor]
    for pid in found:
        found += children.pop(pid, [])
    return found[1:]


class _Init:
    def __init__(self, log: Path, command: list[str]) -> None:
        self._log, self._command = log, command
        self._pid = 0
        self._exit_code: int | None = None

    def reap(self, *_: object) -> bool:
        """Whether any child is left. With none, there is no descendant either."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._pid:
                    self._exit_code = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:
            return False
        return True

    def end_all(self) -> None:
        """Freeze them all before killing any, so that none can react to another's death."""
        give_up_s = time.monotonic() + _KILL_TIMEOUT_S
        while self.reap() and time.monotonic() < give_up_s:
            pids = descendants(os.getpid())
            for number in (signal.SIGSTOP, signal.SIGKILL):
                for pid in pids:
                    with contextlib.suppress(ProcessLookupError, PermissionError):
                        os.kill(pid, number)
            time.sleep(0.005)

    def answer(self, request: str) -> str:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
        if request == "start":
            self._exit_code, self._pid = None, self._spawn()
        elif request == "power-cut":
            self.end_all()
        self.reap()
        # Until it is reaped, the pid cannot have passed to a stranger.
        if request.startswith("signal ") and self._pid and self._exit_code is None:
            os.kill(self._pid, int(request.split()[1]))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
        return f"{self._pid} {'' if self._exit_code is None else self._exit_code}"

    def _spawn(self) -> int:
        files = [
            (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
            (os.POSIX_SPAWN_OPEN, 1, str(self._log), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644),
            (os.POSIX_SPAWN_DUP2, 1, 2),
        ]
        return os.posix_spawn(
            self._command[0],
            self._command,
            os.environ,
            file_actions=files,
            # Not a session, for which a Python that was built against old headers lacks the flag.
            setpgroup=0,
            setsigmask=[],
            setsigdef=[signal.SIGINT, signal.SIGTERM, signal.SIGPIPE, signal.SIGXFSZ],
        )


def tear_down_node(folder: Path) -> None:
    """Remove what a node leaves outside its process tree: containers and cgroups."""
    if (folder / "data" / "client").is_dir():
        from client.teardown import tear_down

        tear_down(folder / "data")


def _clean_up_for_the_owner(folder: Path) -> None:
    import shutil

    tear_down_node(folder)
    if (folder.parent / DISPOSABLE_MARK).exists():
        shutil.rmtree(folder, ignore_errors=True)
        with contextlib.suppress(OSError):
            if not any(
                entry.is_dir() and entry.name != PLAIN_LINKS_FOLDER for entry in folder.parent.iterdir()
            ):
                shutil.rmtree(folder.parent)


def main(log: Path, command: list[str]) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    init, dismissed = _Init(log, command), False
    signal.signal(signal.SIGCHLD, init.reap)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        with contextlib.suppress(BrokenPipeError):
            for line in sys.stdin:
                if dismissed := line.strip() == "dismiss":
                    break
                os.write(1, f"{init.answer(line.strip())}\n".encode())
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        init.end_all()
        if not dismissed:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            _clean_up_for_the_owner(log.parent)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
