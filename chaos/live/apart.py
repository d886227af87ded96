"""A live run in a process of its own: beside other runs, or sealed in a network that leads nowhere.

The child reads a pickled call, and answers with a pickle for each event and one for the result. It ends its
run when its standard input closes, as that does even on a kill -9 of the parent.
"""

import contextlib
import fcntl
import os
import pickle
import shutil
import signal
import socket
import struct
import subprocess
import sys
import threading
from collections.abc import Callable

import psutil

from chaos.history.events import Event
from chaos.live.waiting import LiveError, first_cause

Listener = Callable[[Event], None]
Run = Callable[[Listener], list[Event]]

# These would point an agent at something outside the run.
_OUTSIDE = ("NOMAD_", "CONSUL_", "VAULT_", "DOCKER_", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")
_NOBODY = 65534
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1


def in_a_seal(*command: str) -> list[str]:
    """It has only loopback, and its own processes. Nor is it root there, or Nomad would set up cgroups."""
    if not (unshare := shutil.which("unshare")):
        raise LiveError("sealing a run needs `unshare`: install util-linux")
    user = [f"--map-user={os.geteuid() or _NOBODY}", f"--map-group={os.getegid() or _NOBODY}", "--keep-caps"]
    return [unshare, *user, "--net", "--pid", "--mount-proc", "--kill-child", *command]


def sealed_environ() -> dict[str, str]:
    inside = {name: value for name, value in os.environ.items() if not name.upper().startswith(_OUTSIDE)}
    return inside | {"CHECKPOINT_DISABLE": "1"}


def is_sealed() -> bool:
    """A machine that is merely offline has only loopback too, but its own services listen there."""
    up = [name for name, stats in psutil.net_if_stats().items() if stats.isup]
    return up == ["lo"] and os.getpid() == 1


class Apart:
    """Any thread may `end` the runs that others wait for."""

    def __init__(self) -> None:
        self._children: list[subprocess.Popen[bytes]] = []
        self._lock, self._ended = threading.Lock(), False

    def run(self, run: Run, listener: Listener, *, sealed: bool) -> list[Event]:
        with self._start(run, sealed) as child, contextlib.suppress(EOFError):
            assert child.stdout
            while True:
                match message := pickle.load(child.stdout):
                    case list():
                        return message
                    case LiveError():
                        raise message
                listener(message)
        raise LiveError(f"the run's process ended with code {child.returncode}")

    def end(self) -> None:
        with self._lock:
            self._ended = True
            for child in self._children:
                assert child.stdin
                with contextlib.suppress(OSError):
                    child.stdin.close()

    def _start(self, run: Run, sealed: bool) -> "subprocess.Popen[bytes]":
        command = [sys.executable, "-P", "-m", "chaos.live.apart"]
        with self._lock:
            if self._ended:
                raise LiveError("the runs were ended")
            # Its own session keeps a terminal's Ctrl-C away from it.
            child = subprocess.Popen(
                in_a_seal(*command, "sealed") if sealed else command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=sealed_environ() if sealed else None,
                start_new_session=True,
            )
            self._children.append(child)
            assert child.stdin
            pickle.dump(run, child.stdin)
            child.stdin.flush()
        return child


def _serve() -> None:
    def send(message: object) -> None:
        with contextlib.suppress(BrokenPipeError), open(1, "wb", closefd=False) as parent:
            pickle.dump(message, parent)

    def interrupt_when_orphaned() -> None:
        os.read(0, 1)
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    run: Run = pickle.load(sys.stdin.buffer)
    threading.Thread(target=interrupt_when_orphaned, daemon=True).start()
    try:
        result: object = run(send)
    except LiveError as error:
        result = error
    except Exception as error:
        if os.environ.get("MOORAGE_TRACEBACK"):
            raise
        result = LiveError(f"unexpected {first_cause(error)!r} (MOORAGE_TRACEBACK=1 shows where)")
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    send(result)


if __name__ == "__main__":
    if sys.argv[1:] == ["sealed"]:
        with socket.socket() as any_socket:
            fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    with contextlib.suppress(KeyboardInterrupt):
        _serve()
