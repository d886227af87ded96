"""An allocation's files and logs."""

import asyncio
import base64
import codecs
import contextlib
import os
import stat
from collections.abc import AsyncGenerator
from pathlib import Path, PurePosixPath
from typing import BinaryIO

import orjson

from client.api import confined
from client.api.call import Call, Routes
from client.api.following import CHUNK_BYTES, Log, Pieces, read_file
from rpc.http.errors import ApiError
from rpc.http.exchange import JSON
from rpc.http.lists import send_list
from rpc.views.common import Json, timestamp

routes = Routes()

_HEARTBEAT_S = 1.0
_TEXT = "text/plain; charset=utf-8"
_BYTES = "application/octet-stream"


@routes.get("/v1/client/fs/ls/{alloc}", needs="read-fs")
async def list_folder(call: Call) -> object:
    entries = await asyncio.to_thread(confined.list_folder, _root(call), call.text("path") or "/")
    return await send_list(call, entries, lambda entry: _file_view(*entry))


@routes.get("/v1/client/fs/stat/{alloc}", needs="read-fs")
async def describe_file(call: Call) -> object:
    root, path = _root(call), _path(call)
    status, content_type = confined.status(root, path), _BYTES
    if stat.S_ISREG(status.st_mode):
        with confined.open_file(root, path) as file:
            content_type = _content_type(file.read(512))
    return _file_view(PurePosixPath(path).name or call.alloc.id, status) | {"ContentType": content_type}


@routes.get("/v1/client/fs/cat/{alloc}", needs="read-fs")
@routes.get("/v1/client/fs/readat/{alloc}", needs="read-fs")
async def read_bytes(call: Call) -> object:
    limit = call.number("limit")
    with confined.open_file(_root(call), _path(call)) as file:
        left = _size(file) - file.seek(min(call.number("offset"), _size(file)))
        return await call.stream(_TEXT, _chunks(file, min(limit or left, left)))


@routes.get("/v1/client/fs/stream/{alloc}", needs="read-fs")
async def stream_file(call: Call) -> object:
    root, path, offset, follow = _root(call), _path(call), call.number("offset"), call.flag("follow", True)
    with confined.open_file(root, path) as file:
        file.seek(max(_size(file) - offset, 0) if _from_end(call) else min(offset, _size(file)))
        return await call.stream(JSON, _frames(read_file(root, path, file, follow=follow)))


@routes.get("/v1/client/fs/logs/{alloc}", needs="read-logs")
async def stream_log(call: Call) -> object:
    task, stream = call.task_name(), call.text("type")
    if stream not in ("stdout", "stderr"):
        raise ApiError(400, "must provide log type (stdout/stderr)")
    log, follow = Log(_root(call), task, stream), call.flag("follow")
    state = call.alloc.observed.tasks.get(task)
    if not (log.sizes() or follow or (state and state.started_ns)):
        raise ApiError(404, f'task "{task}" not started yet. No logs available')
    pieces = log.read(call.number("offset"), from_end=_from_end(call), follow=follow)
    return await (
        call.stream(_TEXT, _plain(pieces)) if call.flag("plain") else call.stream(JSON, _frames(pieces))
    )


def _root(call: Call) -> Path:
    return call.agent.alloc_folder(call.alloc.id)


def _path(call: Call) -> str:
    if not (path := call.text("path")):
        raise ApiError(400, "must provide a file name")
    return path


def _from_end(call: Call) -> bool:
    if (origin := call.text("origin") or "start") not in ("start", "end"):
        raise ApiError(400, "origin must be start or end")
    return origin == "end"


def _size(file: BinaryIO) -> int:
    return os.fstat(file.fileno()).st_size


def _file_view(name: str, status: os.stat_result) -> Json:
    return {
        "Name": os.fsencode(name).decode(errors="replace"),
        "IsDir": stat.S_ISDIR(status.st_mode),
        "Size": status.st_size,
        "FileMode": stat.filemode(status.st_mode),
        "ModTime": timestamp(min(max(status.st_mtime_ns, 1), 2**63)),
    }


def _content_type(start: bytes) -> str:
    try:
        codecs.getincrementaldecoder("utf-8")().decode(start)
    except UnicodeDecodeError:
        return _BYTES
    return _BYTES if b"\0" in start else _TEXT


async def _chunks(file: BinaryIO, count: int) -> AsyncGenerator[bytes, None]:
    while count and (data := file.read(min(count, CHUNK_BYTES))):
        count -= len(data)
        yield data


async def _plain(pieces: Pieces) -> AsyncGenerator[bytes, None]:
    async with contextlib.aclosing(pieces):
        async for piece in pieces:
            if piece.data:
                yield piece.data


async def _frames(pieces: Pieces) -> AsyncGenerator[bytes, None]:
    now = asyncio.get_running_loop().time
    sent_at = now()
    async with contextlib.aclosing(pieces):
        async for piece in pieces:
            if piece.data:
                frame = {
                    "Data": base64.b64encode(piece.data).decode(),
                    "File": piece.file,
                    "Offset": piece.offset,
                }
            elif piece.event:
                frame = {"File": piece.file, "FileEvent": piece.event}
            elif now() - sent_at >= _HEARTBEAT_S:
                frame = {}
            else:
                continue
            yield orjson.dumps(frame)
            sent_at = now()
