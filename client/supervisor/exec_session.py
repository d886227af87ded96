"""A command run inside a task. The supervisor starts it, so that it is fenced and stopped with the task."""

import asyncio
import contextlib
import os
import socket
import termios
from collections.abc import Callable

from client.interfaces.host import TaskError
from client.supervisor import wire
from client.supervisor.notices import Notices

_CHUNK_BYTES = 32 * 1024
_END_OF_FILE = b"\x04"
_START_TIMEOUT_S = 10


class LocalExec:
    """A `ExecSession`."""

    def __init__(
        self, notices: Notices, writer: asyncio.StreamWriter, stdin: int, outputs: dict[int, str], tty: bool
    ) -> None:
        self._writer, self._outputs, self._tty = writer, outputs, tty
        self._stdin: int | None = stdin
        self._loop = asyncio.get_running_loop()
        self._readable, self._writable = asyncio.Event(), asyncio.Event()
        self._code = asyncio.create_task(self._await_code(notices))
        for fd in (stdin, *outputs):
            os.set_blocking(fd, False)

    async def read(self) -> tuple[str, bytes] | None:
        while self._outputs:
            for fd, stream in list(self._outputs.items()):
                try:
                    data = os.read(fd, _CHUNK_BYTES)
                except BlockingIOError:
                    # What it left in the background may hold the pipe open for ever.
                    if not self._code.done():
                        continue
                    data = b""
                except OSError:
                    data = b""
                if data:
                    return stream, data
                self._close_output(fd)
            if self._outputs:
                await self._ready(self._readable, self._loop.add_reader, list(self._outputs))
        return None

    async def write(self, data: bytes) -> None:
        while data and self._stdin is not None:
            try:
                data = data[os.write(self._stdin, data) :]
            except BlockingIOError:
                await self._ready(self._writable, self._loop.add_writer, [self._stdin])
            except OSError:
                return

    def close_stdin(self) -> None:
        if not self._tty:
            self._close_input()
        elif self._stdin is not None:
            with contextlib.suppress(OSError):
                os.write(self._stdin, _END_OF_FILE)

    def resize(self, height: int, width: int) -> None:
        if self._tty and self._stdin is not None:
            with contextlib.suppress(termios.error, OverflowError):
                termios.tcsetwinsize(self._stdin, (height, width))

    async def wait(self) -> int:
        return await asyncio.shield(self._code)

    def close(self) -> None:
        self._writer.close()
        self._close_input()
        for fd in list(self._outputs):
            self._close_output(fd)

    async def _await_code(self, notices: Notices) -> int:
        try:
            notice = await notices.next()
        except OSError:
            return -1
        finally:
            self._readable.set()
            self._close_input()
        return notice.code if isinstance(notice, wire.ExecEnded) else -1

    async def _ready(self, event: asyncio.Event, add: Callable[..., object], fds: list[int]) -> None:
        def fire(fd: int) -> None:
            self._loop.remove_reader(fd)
            self._loop.remove_writer(fd)
            event.set()

        event.clear()
        for fd in fds:
            add(fd, fire, fd)
        await event.wait()

    def _close_input(self) -> None:
        if self._stdin is not None:
            self._loop.remove_writer(self._stdin)
            os.close(self._stdin)
            self._stdin = None
            self._writable.set()

    def _close_output(self, fd: int) -> None:
        self._loop.remove_reader(fd)
        os.close(fd)
        del self._outputs[fd]
        self._readable.set()


async def start_exec(sock: socket.socket, request: wire.Exec) -> LocalExec:
    """Takes over `sock`, a new connection to the supervisor. Raises TaskError or OSError."""
    with contextlib.ExitStack() as theirs, contextlib.ExitStack() as ours:
        ours.callback(sock.close)
        if request.tty:
            master, terminal = os.openpty()
            stdin, outputs, stdio = os.dup(master), {master: "stdout"}, [terminal] * 3
        else:
            (their_in, stdin), (stdout, their_out), (stderr, their_err) = os.pipe(), os.pipe(), os.pipe()
            outputs, stdio = {stdout: "stdout", stderr: "stderr"}, [their_in, their_out, their_err]
        for fd in dict.fromkeys(stdio):
            theirs.callback(os.close, fd)
        for fd in (stdin, *outputs):
            ours.callback(os.close, fd)
        frame = wire.pack(request)
        sent = socket.send_fds(sock, [frame], stdio)
        reader, writer = await asyncio.open_unix_connection(sock=sock.dup())
        sock.close()
        ours.callback(writer.close)
        writer.write(frame[sent:])
        notices = Notices(reader)
        async with asyncio.timeout(_START_TIMEOUT_S):
            reply = await notices.next()
        if isinstance(reply, wire.Reply) and reply.error:
            raise TaskError(reply.error)
        ours.pop_all()
    return LocalExec(notices, writer, stdin, outputs, request.tty)
