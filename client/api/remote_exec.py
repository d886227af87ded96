"""A command inside a task, over a WebSocket in Nomad's frames."""

import asyncio
import base64
import contextlib
from typing import Annotated

import msgspec
import orjson
from aiohttp import WSCloseCode, WSMsgType, web

from client.api.call import Call, Routes
from client.interfaces.host import ExecSession
from rpc.auth.grants import to_exec_in
from rpc.http.errors import ApiError
from rpc.views.common import Json

routes = Routes()

_Cells = Annotated[int, msgspec.Meta(ge=0, le=0xFFFF)]


class _Stdin(msgspec.Struct):
    data: bytes | None = None
    close: bool = False


class _Size(msgspec.Struct):
    height: _Cells = 0
    width: _Cells = 0


class _Input(msgspec.Struct):
    """With neither field, it is a heartbeat."""

    stdin: _Stdin | None = None
    tty_size: _Size | None = None


@routes.get("/v1/client/allocation/{alloc}/exec", needs="alloc-exec")
async def run_command(call: Call) -> object:
    task, argv, tty = call.task_name(), _argv(call.text("command")), call.flag("tty")
    group = call.group
    call.require(to_exec_in(group, task))
    socket = call.websocket()
    with contextlib.closing(await call.agent.exec(call.alloc.id, task, argv, tty)) as session:
        await socket.prepare(call.request)
        async with asyncio.TaskGroup() as tasks:
            output = tasks.create_task(_send_output(session, socket, tty))
            feed = tasks.create_task(_take_input(socket, session))
            await asyncio.wait((output, feed), return_when=asyncio.FIRST_COMPLETED)
            problem = feed.result() if feed.done() else ""
            output.cancel()
            feed.cancel()
    await socket.close(
        code=WSCloseCode.UNSUPPORTED_DATA if problem else WSCloseCode.OK, message=problem.encode()
    )
    return socket


def _argv(text: str) -> list[str]:
    with contextlib.suppress(orjson.JSONDecodeError, msgspec.ValidationError):
        argv = msgspec.convert(orjson.loads(text), list[str])
        if argv and argv[0] and not any("\0" in word for word in argv):
            return argv
    raise ApiError(400, "command must be a JSON array of strings, the first of which names a program")


async def _send_output(session: ExecSession, socket: web.WebSocketResponse, tty: bool) -> None:
    async def send(frame: Json) -> None:
        await socket.send_frame(orjson.dumps(frame), WSMsgType.TEXT)

    with contextlib.suppress(ConnectionError):
        while output := await session.read():
            await send({output[0]: {"data": base64.b64encode(output[1]).decode()}})
        for stream in ("stdout",) if tty else ("stdout", "stderr"):
            await send({stream: {"close": True}})
        await send({"exited": True, "result": {"exit_code": await session.wait()}})


async def _take_input(socket: web.WebSocketResponse, session: ExecSession) -> str:
    """Until the caller goes. Returns what was wrong with its last frame, if anything was."""
    while (message := await socket.receive()).type in (WSMsgType.TEXT, WSMsgType.BINARY):
        try:
            frame = msgspec.convert(orjson.loads(message.data), _Input)
        except (orjson.JSONDecodeError, msgspec.ValidationError):
            return "invalid exec frame"
        # A command may end, or close its input, before it has read everything.
        with contextlib.suppress(OSError):
            if frame.tty_size:
                session.resize(frame.tty_size.height, frame.tty_size.width)
            if frame.stdin and frame.stdin.data:
                await session.write(frame.stdin.data)
            if frame.stdin and frame.stdin.close:
                session.close_stdin()
    return ""
