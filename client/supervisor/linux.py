"""Processes and timers, as Linux shows them."""

import contextlib
import ctypes
import fcntl
import math
import os
import re
import socket
import struct
import time
from typing import NamedTuple

from client.interfaces.supervisor import Exit
from fsm.records.base import Record

_PR_SET_CHILD_SUBREAPER = 36
_MCL_CURRENT_ON_FAULT = 1 | 4
_TFD_TIMER_ABSTIME = 1
_SYS_PIDFD_SEND_SIGNAL, _SYS_PIDFD_OPEN = 424, 434
_PIDFD_GET_INFO = 0xC040FF0B
_PIDFD_INFO_EXIT = 8
_PIDFD_INFO = struct.Struct("Q52xi")
_CREDENTIALS = struct.Struct("3i")

_libc = ctypes.CDLL(None, use_errno=True)


class Process(Record, frozen=True, array_like=True):
    """Within one boot, a pid and a start time name one process for ever."""

    pid: int
    start_ticks: int


class Stat(NamedTuple):
    process: Process
    parent: int
    alive: bool
    # Of a zombie.
    wait_status: int


def now_s() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def boot_id() -> str:
    with open("/proc/sys/kernel/random/boot_id") as file:
        return file.read().strip()


def read(path: str) -> bytes:
    """Empty if it cannot be read: what /proc and /sys describe may go at any moment."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""


def write(path: str, data: bytes) -> None:
    """To a file of /proc or /sys, some of which cannot be opened for reading. Raises OSError."""
    fd = os.open(path, os.O_WRONLY)
    try:
        os.write(fd, data)
    finally:
        os.close(fd)


def stat(pid: int) -> Stat | None:
    fields = read(f"/proc/{pid}/stat").rpartition(b") ")[2].split()
    if len(fields) < 50:
        return None
    # A process whose first thread has ended shows as a zombie while its other threads run.
    alive = fields[0] not in (b"Z", b"X") or int(fields[17]) > 1
    return Stat(Process(pid, int(fields[19])), int(fields[1]), alive, int(fields[49]))


def living() -> list[Stat]:
    stats = (stat(int(name)) for name in os.listdir("/proc") if name.isdigit())
    return [found for found in stats if found and found.alive]


def is_alive(process: Process) -> bool:
    found = stat(process.pid)
    return found is not None and found.process == process and found.alive


def process_behind(sock: socket.socket) -> Process | None:
    """The one at the other end of a Unix socket."""
    pid, _, _ = _CREDENTIALS.unpack(sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size))
    found = stat(pid)
    return found.process if found else None


def pidfd_open(pid: int) -> int | None:
    """By its number, since a Python that was built against old headers has no `os.pidfd_open`."""
    pidfd: int = _libc.syscall(*map(ctypes.c_long, (_SYS_PIDFD_OPEN, pid, 0)))
    return pidfd if pidfd >= 0 else None


def pidfd_send_signal(pidfd: int, signal: int) -> None:
    """Does nothing if the process is gone."""
    _libc.syscall(*map(ctypes.c_long, (_SYS_PIDFD_SEND_SIGNAL, pidfd, signal, 0, 0)))


def open_pidfd(process: Process) -> int | None:
    """None if it is gone, or if the kernel is older than 5.3."""
    if (pidfd := pidfd_open(process.pid)) is None:
        return None
    if is_alive(process):
        return pidfd
    os.close(pidfd)
    return None


def send_signal(process: Process, signal: int) -> None:
    """Does nothing if its pid has gone to another process."""
    if is_alive(process):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(process.pid, signal)


def foreign_wait_status(process: Process, pidfd: int | None) -> int | None:
    """How a process ended that is not our child: from its zombie, or else from Linux 6.15 and later."""
    found = stat(process.pid)
    if found and found.process == process:
        return found.wait_status
    if pidfd is None:
        return None
    try:
        mask, status = _PIDFD_INFO.unpack(
            fcntl.ioctl(pidfd, _PIDFD_GET_INFO, _PIDFD_INFO.pack(_PIDFD_INFO_EXIT, 0))
        )
    except OSError:
        return None
    return status if mask & _PIDFD_INFO_EXIT else None


def exit_of(wait_status: int | None) -> Exit:
    if wait_status is None:
        return Exit(time.time_ns(), code=-1)
    if os.WIFSIGNALED(wait_status):
        return Exit(time.time_ns(), code=128 + os.WTERMSIG(wait_status), signal=os.WTERMSIG(wait_status))
    return Exit(time.time_ns(), code=os.WEXITSTATUS(wait_status))


def adopt_orphans() -> None:
    """Descendants whose parent dies become this process's children. The setting survives exec."""
    _libc.prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def stay_in_memory() -> None:
    """Where allowed, keep the code that has run from being paged out to a disk that may later hang."""
    _libc.mlockall(_MCL_CURRENT_ON_FAULT)


def tells_foreign_exits() -> bool:
    """Whether `foreign_wait_status` always has an answer."""
    return tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) >= (6, 15)


class Alarm:
    """A descriptor that turns readable at a time on the clock that counts suspend, as poll's does not."""

    def __init__(self) -> None:
        self.fd: int = _libc.timerfd_create(time.CLOCK_BOOTTIME, os.O_CLOEXEC | os.O_NONBLOCK)
        if self.fd < 0:
            raise OSError(ctypes.get_errno(), "cannot create a timer")

    def set(self, at_s: float | None) -> None:
        """Also makes it unreadable until then."""
        at_ns = 0 if at_s is None else max(1, math.ceil(at_s * 1e9))
        setting = (ctypes.c_long * 4)(0, 0, *divmod(at_ns, 1_000_000_000))
        _libc.timerfd_settime(self.fd, _TFD_TIMER_ABSTIME, setting, None)

    def close(self) -> None:
        os.close(self.fd)
