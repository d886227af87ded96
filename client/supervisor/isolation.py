"""Entering the namespaces that bubblewrap has made for a task, and giving up privileges there.

The task joins them, and is not started by bubblewrap. So it stays the supervisor's own child, with its true
signals and exit code, and no program that runs as root ever gets its environment.
"""

import contextlib
import ctypes
import os
from collections.abc import Collection, Iterator

from client.supervisor import linux
from client.supervisor.linux import Process

# What bubblewrap runs to keep the namespaces. It says that they are ready, and stays only if it is answered.
HOLDER = ("/bin/sh", "-c", "echo && read -r stay && exec sleep 2147483647 <&- >&- 2>&-")
READY = b"\n"

_PR_SET_KEEPCAPS, _PR_CAPBSET_DROP, _PR_SET_NO_NEW_PRIVS = 8, 24, 38
_PR_CAP_AMBIENT, _PR_CAP_AMBIENT_RAISE = 47, 2
_CAPABILITY_VERSION_3 = 0x20080522

_libc = ctypes.CDLL(None, use_errno=True)


@contextlib.contextmanager
def forking_beside(holder: Process) -> Iterator[None]:
    """A pid namespace can be entered only by birth. Meanwhile this thread cannot start threads."""
    with open("/proc/self/ns/pid") as own:
        _join(holder, "pid")
        try:
            yield
        finally:
            _check(_libc.setns(own.fileno(), 0))


def enter(holder: Process, root: str) -> None:
    # The mounts come last, since they hide the host's /proc.
    for kind in ("ipc", "mnt"):
        _join(holder, kind)
    os.chroot(root)
    os.chdir("/")


@contextlib.contextmanager
def keeping_only(capabilities: Collection[int]) -> Iterator[None]:
    """Around the change of user. Afterwards no program, setuid or not, can gain anything."""
    for number in range(int(linux.read("/proc/sys/kernel/cap_last_cap")) + 1):
        if number not in capabilities:
            _prctl(_PR_CAPBSET_DROP, number)
    _prctl(_PR_SET_KEEPCAPS, 1)
    yield
    high, low = divmod(sum(1 << number for number in set(capabilities)), 1 << 32)
    # Each half has the effective, the permitted and the inheritable set.
    sets = (ctypes.c_uint32 * 6)(low, low, low, high, high, high)
    _check(_libc.capset((ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0), sets))
    for number in capabilities:
        _prctl(_PR_CAP_AMBIENT, _PR_CAP_AMBIENT_RAISE, number)
    _prctl(_PR_SET_NO_NEW_PRIVS, 1)


def _join(holder: Process, kind: str) -> None:
    with open(f"/proc/{holder.pid}/ns/{kind}") as namespace:
        # Or the pid could be another process's by now.
        if not linux.is_alive(holder):
            raise OSError("the task's sandbox has gone")
        _check(_libc.setns(namespace.fileno(), 0))


def _prctl(option: int, first: int, second: int = 0) -> None:
    _check(_libc.prctl(option, *map(ctypes.c_ulong, (first, second, 0, 0))))


def _check(result: int) -> None:
    if result < 0:
        raise OSError(f"cannot isolate the task: {os.strerror(ctypes.get_errno())}")
