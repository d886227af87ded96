"""Carrying a task's output into numbered files."""

import contextlib
import fcntl
import os

from client.interfaces.supervisor import Launch, Logs
from client.supervisor.state_dir import StateDir

# What a task can write before it has to wait, while no supervisor is reading.
_PIPE_BYTES = 256 * 1024
_CHUNK_BYTES = 64 * 1024


class LogFiles:
    """`PREFIX.0`, `PREFIX.1` and so on, going on from the last one there. Only the newest are kept."""

    def __init__(self, logs: Logs, prefix: str) -> None:
        self._logs, self._prefix = logs, prefix
        self._fd = -1
        self._index = self._size = 0
        self._open(max(self._indexes(), default=0))

    def write(self, data: bytes) -> None:
        while data:
            room = max(0, self._logs.max_file_bytes - self._size)
            if len(data) <= room:
                self._append(data)
                return
            # Change files between lines where there is a choice.
            cut = data.rfind(b"\n", 0, room) + 1
            if not cut and (not self._size or room >= _CHUNK_BYTES):
                cut = room
            self._append(data[:cut])
            data = data[cut:]
            self._open(self._index + 1)

    def close(self) -> None:
        if self._fd >= 0:
            os.close(self._fd)
            self._fd = -1

    def _append(self, data: bytes) -> None:
        while data:
            written = os.write(self._fd, data)
            self._size += written
            data = data[written:]

    def _path(self, index: int) -> str:
        return f"{self._logs.folder}/{self._prefix}.{index}"

    def _indexes(self) -> list[int]:
        parts = (name.rpartition(".") for name in os.listdir(self._logs.folder))
        return [int(index) for prefix, _, index in parts if prefix == self._prefix and index.isdecimal()]

    def _open(self, index: int) -> None:
        for old in self._indexes():
            if old <= index - max(1, self._logs.max_files):
                os.unlink(self._path(old))
        # A task that runs as our user can put a pipe there, which would block a thread for ever.
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW | os.O_NONBLOCK
        fd = os.open(self._path(index), flags, 0o644)
        self.close()
        self._fd, self._index, self._size = fd, index, os.fstat(fd).st_size


class LogPump:
    """A named pipe, so that the next supervisor can take it up where a dead one left off."""

    def __init__(self, fifo: str, files: LogFiles) -> None:
        self._fifo, self._files = fifo, files
        try:
            with contextlib.suppress(FileExistsError):
                os.mkfifo(fifo, 0o600)
            self.fd = os.open(fifo, os.O_RDWR | os.O_NONBLOCK)
        except OSError:
            files.close()
            raise
        with contextlib.suppress(OSError):
            fcntl.fcntl(self.fd, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)

    def open_for_task(self) -> int:
        """For reading too: a pipe that keeps a reader never breaks, so the task outlives the supervisor."""
        return os.open(self._fifo, os.O_RDWR)

    def pump(self) -> bool:
        """Carry one chunk. False if there was none."""
        try:
            data = os.read(self.fd, _CHUNK_BYTES)
        except BlockingIOError:
            return False
        # A full disk costs log lines rather than the task.
        with contextlib.suppress(OSError):
            self._files.write(data)
        return True

    def close(self) -> None:
        for _ in range(fcntl.fcntl(self.fd, fcntl.F_GETPIPE_SZ) // _CHUNK_BYTES + 1):
            self.pump()
        os.close(self.fd)
        self._files.close()
        with contextlib.suppress(OSError):
            os.unlink(self._fifo)


def open_pumps(state_dir: StateDir, launch: Launch, mark: str) -> list[LogPump]:
    """For standard output and error, or none. Raises OSError."""
    pumps: list[LogPump] = []
    if launch.logs and not launch.guard_pid:
        with contextlib.ExitStack() as undo:
            for stream in ("stdout", "stderr"):
                files = LogFiles(launch.logs, f"{launch.key.task}.{stream}")
                pumps.append(LogPump(state_dir.fifo(mark, stream), files))
                undo.callback(pumps[-1].close)
            undo.pop_all()
    return pumps
