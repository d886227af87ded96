"""Copying a container's output from the engine to the allocation's log files.

The engine keeps it meanwhile, and a bookmark says how far the copy has got, so a new agent loses no line.
"""

import asyncio
import contextlib
import functools
import os
import re
import stat
import struct
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import aiohttp

from client.drivers.docker.engine import FRAME_HEADER, SLOW_S, Engine, EngineError
from client.hooks.sandbox import Sandbox
from client.interfaces.host import TaskHandle
from client.interfaces.supervisor import Logs
from client.supervisor.logs import LogFiles
from fsm.records.base import SECOND

_FORMAT = 1
# The format, the container, the last message's time, and how many messages of that time are copied.
_BOOKMARK = struct.Struct(">B64sQI")
_STAMP = re.compile(rb"(.{19})(?:\.(\d{1,9}))?(Z|[+-]\d\d:\d\d)")
_BYTES_PER_TURN = 64 * 1024
# The engine cuts a longer line into several messages, each with a stamp.
_LONGEST_MESSAGE_BYTES = len("2000-01-01T00:00:00.000000000Z ") + 16 * 1024
# One thread, so that a cancelled copy's last write and its closing come before the next copy opens its files.
_disk = ThreadPoolExecutor(1, thread_name_prefix="docker-logs")


async def copy(engine: Engine, task: TaskHandle, container_id: str, *, follow: bool) -> bool:
    """Until the output ends or cannot be had. False if it cannot be written, which stops no task."""
    streams = ("stdout",) if task.task.config.get("tty", False) else ("stdout", "stderr")
    async with asyncio.TaskGroup() as group:
        copies = [group.create_task(_copy(engine, task, container_id, stream, follow)) for stream in streams]
    return all(each.result() for each in copies)


class _Output:
    """One stream's files and bookmark. Every method blocks."""

    def __init__(self, task: TaskHandle, logs: Logs, container_id: str, stream: str) -> None:
        self._sandbox, self._prefix = Sandbox(task.alloc_folder, task.task.name), f"{task.task.name}.{stream}"
        self._logs, self._container_id, self._stream = logs, container_id, stream
        self.cleanup = contextlib.ExitStack()

    def open(self) -> tuple[int, int]:
        """Returns the bookmark."""
        self._files = self.cleanup.enter_context(contextlib.closing(LogFiles(self._logs, self._prefix)))
        self._bookmark = self.cleanup.enter_context(_bookmark_file(self._sandbox, self._stream))
        return _recall(self._bookmark, self._container_id)

    def write(self, data: bytes, time_ns: int, count: int) -> None:
        self._files.write(data)
        os.pwrite(self._bookmark, _BOOKMARK.pack(_FORMAT, self._container_id.encode(), time_ns, count), 0)


async def _copy(engine: Engine, task: TaskHandle, container_id: str, stream: str, follow: bool) -> bool:
    if (logs := task.launch().logs) is None:
        return True
    output = _Output(task, logs, container_id, stream)
    try:
        time_ns, count = copied = await asyncio.wrap_future(_disk.submit(output.open))
        since = f"{time_ns // SECOND}.{time_ns % SECOND:09d}"
        query = {stream: "1", "timestamps": "1", "follow": str(int(follow)), "since": since}
        path, count, is_new = f"/containers/{container_id}/logs", 0, False
        async with engine.stream("GET", path, timeout_s=None if follow else SLOW_S, query=query) as reply:
            async for batch in _batches(reply, task.task.config.get("tty", False)):
                texts = []
                for stamp_ns, text in map(_stamped, batch):
                    time_ns, count = stamp_ns or time_ns, count + 1 if stamp_ns in (0, time_ns) else 1
                    # Once past the bookmark all is new, whatever the clock has done since.
                    if is_new := is_new or (time_ns, count) > copied:
                        texts.append(text)
                if texts:
                    await asyncio.wrap_future(_disk.submit(output.write, b"".join(texts), time_ns, count))
    except (EngineError, OSError) as error:
        return isinstance(error, EngineError)
    finally:
        _disk.submit(output.cleanup.close)
    return True


async def _batches(reply: aiohttp.StreamReader, has_terminal: bool) -> AsyncIterator[list[bytes]]:
    """Many messages at a time, so that a talkative task does not cost two writes for each line."""
    split, rest = _split_lines if has_terminal else _split_frames, b""
    while chunk := await reply.read(_BYTES_PER_TURN):
        messages, rest = split(rest + chunk)
        yield messages
        await asyncio.sleep(0)
    if rest and has_terminal:
        yield [rest]


def _split_frames(data: bytes) -> tuple[list[bytes], bytes]:
    """The whole messages, and the start of the next."""
    messages, at = [], 0
    while (start := at + FRAME_HEADER.size) <= len(data):
        if (end := start + FRAME_HEADER.unpack_from(data, at)[1]) > len(data):
            break
        messages.append(data[start:end])
        at = end
    return messages, data[at:]


def _split_lines(data: bytes) -> tuple[list[bytes], bytes]:
    messages: list[bytes] = []
    at = 0
    while True:
        longest = at + _LONGEST_MESSAGE_BYTES
        if (end := data.find(b"\n", at, longest) + 1 or longest) > len(data):
            return messages, data[at:]
        messages.append(data[at:end])
        at = end


def _stamped(message: bytes) -> tuple[int, bytes]:
    """Its time is 0 if it has none."""
    stamp, _, text = message.partition(b" ")
    try:
        # Podman leaves out trailing zeros, and may give its local time.
        if not (parts := _STAMP.fullmatch(stamp)):
            return 0, message
        return _second_ns(parts[1] + parts[3]) + int((parts[2] or b"").ljust(9, b"0")), text
    except ValueError:
        return 0, message


@functools.lru_cache(maxsize=16)
def _second_ns(stamp: bytes) -> int:
    return int(datetime.fromisoformat(stamp.decode()).timestamp()) * SECOND


@contextlib.contextmanager
def _bookmark_file(sandbox: Sandbox, stream: str) -> Iterator[int]:
    name = f"{stream}-bookmark"
    with sandbox.folder(sandbox.private()) as folder:
        with contextlib.suppress(FileNotFoundError):
            if not stat.S_ISREG(os.stat(name, dir_fd=folder, follow_symlinks=False).st_mode):
                os.unlink(name, dir_fd=folder)
        descriptor = os.open(name, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600, dir_fd=folder)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _recall(bookmark: int, container_id: str) -> tuple[int, int]:
    with contextlib.suppress(struct.error):
        format_, of_container, time_ns, count = _BOOKMARK.unpack(os.pread(bookmark, _BOOKMARK.size, 0))
        if format_ == _FORMAT and of_container == container_id.encode():
            return time_ns, count
    return 0, 0
