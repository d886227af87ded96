"""Copying a container's output from the engine to the allocation's log files.

The engine keeps it meanwhile, and a bookmark says how far the copy has got, so a new agent loses no line.
"""

import asyncio
import contextlib
import os
import stat
import struct
from collections.abc import AsyncIterator, Iterator
from datetime import datetime

import aiohttp

from client.drivers.docker.engine import QUICK_S, Engine, EngineError, read_frame
from client.hooks.sandbox import Sandbox
from client.host import TaskHandle
from client.supervisor.logs import LogFiles
from fsm.records.base import SECOND

_FORMAT = 1
# The format, the container, the last message's time, and how many messages of that time are copied.
_BOOKMARK = struct.Struct(">B64sQI")
_MESSAGES_PER_TURN = 200


async def copy(engine: Engine, task: TaskHandle, container_id: str, *, follow: bool) -> None:
    """Returns when the output ends, or cannot be had or written: a task never stops for its logs."""
    has_terminal = task.task.config.get("tty", False)
    async with asyncio.TaskGroup() as copies:
        for stream in ("stdout",) if has_terminal else ("stdout", "stderr"):
            copies.create_task(_copy(engine, task, container_id, stream, follow))


async def _copy(engine: Engine, task: TaskHandle, container_id: str, stream: str, follow: bool) -> None:
    if (logs := task.launch().logs) is None:
        return
    with (
        contextlib.suppress(EngineError, OSError),
        contextlib.closing(LogFiles(logs, f"{task.task.name}.{stream}")) as files,
        _bookmark_file(task, stream) as bookmark,
    ):
        time_ns, count = copied = _recall(bookmark, container_id)
        since = f"{time_ns // SECOND}.{time_ns % SECOND:09d}"
        query = {stream: "1", "timestamps": "1", "follow": str(int(follow)), "since": since}
        path, count, is_new = f"/containers/{container_id}/logs", 0, False
        async with engine.stream("GET", path, patience_s=None if follow else QUICK_S, query=query) as reply:
            async for stamp_ns, text in _messages(reply, task.task.config.get("tty", False)):
                time_ns, count = stamp_ns or time_ns, count + 1 if stamp_ns in (0, time_ns) else 1
                # Once past the bookmark all is new, whatever the clock has done since.
                if is_new := is_new or (time_ns, count) > copied:
                    files.write(text)
                    os.pwrite(bookmark, _BOOKMARK.pack(_FORMAT, container_id.encode(), time_ns, count), 0)


async def _messages(reply: aiohttp.StreamReader, has_terminal: bool) -> AsyncIterator[tuple[int, bytes]]:
    messages = _lines(reply) if has_terminal else _frames(reply)
    count = 0
    async for message in messages:
        stamp, _, text = message.partition(b" ")
        try:
            seconds = datetime.fromisoformat(stamp[:19].decode() + "Z").timestamp()
            stamped = int(seconds) * SECOND + int(stamp[20:29]), text
        except ValueError:
            stamped = 0, message
        yield stamped
        if (count := count + 1) % _MESSAGES_PER_TURN == 0:
            await asyncio.sleep(0)


async def _frames(reply: aiohttp.StreamReader) -> AsyncIterator[bytes]:
    while frame := await read_frame(reply):
        yield frame[1]


async def _lines(reply: aiohttp.StreamReader) -> AsyncIterator[bytes]:
    rest = b""
    async for chunk in reply.iter_any():
        *lines, rest = (rest + chunk).split(b"\n")
        for line in lines:
            yield line + b"\n"
        if len(rest) > 1 << 20:
            yield rest
            rest = b""
    if rest:
        yield rest


@contextlib.contextmanager
def _bookmark_file(task: TaskHandle, stream: str) -> Iterator[int]:
    sandbox, name = Sandbox(task.alloc_folder, task.task.name), f"{stream}-bookmark"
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
