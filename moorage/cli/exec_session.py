"""The WebSocket of `alloc exec`, joined to this process's terminal or pipes."""

import asyncio
import base64
import contextlib
import os
import signal
import termios
import threading
import tty as terminal
from collections.abc import AsyncIterator, Iterator, Sequence

import aiohttp
import click
import orjson

from moorage.cli.lookup import Json
from moorage.cli.output import write_raw
from rpc.api_client import ApiClient, ApiError, NoReplyError, UnreachableError
from rpc.auth.admin_socket import short_name

_HEARTBEAT_S = 10
_FRAMES_AHEAD = 8
_HUNG_UP = 1


class EscapeWatcher:
    """Finds ssh's way to hang up in what is typed: Enter, the escape character, and a dot."""

    def __init__(self, escape: bytes) -> None:
        self._escape = escape
        self._at_line_start, self._escaped = True, False

    def filter(self, typed: bytes) -> bytes | None:
        """What to send on, or None to hang up."""
        passed = bytearray()
        for key in (bytes([byte]) for byte in typed):
            if self._escaped and key == b".":
                return None
            if self._escaped:
                passed += key if key == self._escape else self._escape + key
                self._escaped = False
            elif self._at_line_start and key == self._escape:
                self._escaped = True
            else:
                passed += key
            self._at_line_start = key in b"\r\n"
        return bytes(passed)


def run_session(
    api: ApiClient, alloc_id: str, task: str, argv: Sequence[str], with_input: bool, tty: bool, escape: bytes
) -> int:
    query = api.query({"task": task, "tty": tty, "command": orjson.dumps(list(argv)).decode()})
    url = f"{api.address}/v1/client/allocation/{alloc_id}/exec{query}"
    return asyncio.run(_session(api, url, with_input, EscapeWatcher(escape) if tty else None))


@contextlib.asynccontextmanager
async def _connector(api: ApiClient) -> AsyncIterator[aiohttp.BaseConnector | None]:
    with short_name(api.socket_path) if api.socket_path else contextlib.nullcontext() as name:
        yield aiohttp.UnixConnector(name) if name else None


async def _session(api: ApiClient, url: str, with_input: bool, tty_keys: EscapeWatcher | None) -> int:
    timeout = aiohttp.ClientTimeout(total=None, connect=api.timeout_s)
    async with (
        _connector(api) as connector,
        aiohttp.ClientSession(connector=connector, timeout=timeout, raise_for_status=_raise_refusal) as http,
    ):
        try:
            # No pings: they would wait behind input that the command is not reading. TCP finds a dead peer.
            websocket = await http.ws_connect(
                url,
                headers=api.headers,
                ssl=api.ssl_context or True,
                server_hostname=api.tls.server_name or None,
            )
        except (aiohttp.ClientError, OSError) as error:
            raise UnreachableError(f"cannot reach {api.address}: {error}") from None
        outbox: asyncio.Queue[Json | None] = asyncio.Queue()
        # Input is read no faster than it is sent.
        room = threading.Semaphore(_FRAMES_AHEAD)
        with _raw_terminal(outbox) if tty_keys else contextlib.nullcontext():
            if with_input:
                loop = asyncio.get_running_loop()
                threading.Thread(target=_read_input, args=(loop, outbox, room, tty_keys), daemon=True).start()
            else:
                outbox.put_nowait({"stdin": {"close": True}})
            sides = [
                asyncio.create_task(_receive(websocket)),
                asyncio.create_task(_send(websocket, outbox, room)),
            ]
            ended, _ = await asyncio.wait(sides, return_when=asyncio.FIRST_COMPLETED)
            for side in sides:
                side.cancel()
            return next(side for side in sides if side in ended).result()


async def _raise_refusal(response: aiohttp.ClientResponse) -> None:
    """aiohttp's own error for a failed handshake leaves the reason out."""
    if response.status >= 400:
        raise ApiError((await response.text(errors="replace")).strip(), response.status)


async def _receive(websocket: aiohttp.ClientWebSocketResponse) -> int:
    while (message := await websocket.receive()).type in (aiohttp.WSMsgType.TEXT, aiohttp.WSMsgType.BINARY):
        frame = orjson.loads(message.data)
        for stream in ("stdout", "stderr"):
            if data := (frame.get(stream) or {}).get("data"):
                write_raw(base64.b64decode(data), err=stream == "stderr")
        if frame.get("exited"):
            return int((frame.get("result") or {}).get("exit_code", 0))
    if message.type is aiohttp.WSMsgType.CLOSE and message.extra:
        raise click.ClickException(message.extra)
    raise NoReplyError("the connection ended before the command did")


async def _send(
    websocket: aiohttp.ClientWebSocketResponse, outbox: asyncio.Queue[Json | None], room: threading.Semaphore
) -> int:
    while True:
        try:
            async with asyncio.timeout(_HEARTBEAT_S):
                frame = await outbox.get()
        except TimeoutError:
            frame = {}
        if frame is None:
            return _HUNG_UP
        if "stdin" in frame:
            room.release()
        try:
            await websocket.send_str(orjson.dumps(frame).decode())
        except (aiohttp.ClientError, OSError):
            # The command may have ended without reading its input. The receiving side knows.
            await asyncio.Future()


def _read_input(
    loop: asyncio.AbstractEventLoop,
    outbox: asyncio.Queue[Json | None],
    room: threading.Semaphore,
    tty_keys: EscapeWatcher | None,
) -> None:
    """A thread, because the loop cannot wait on a regular file."""

    def put(frame: Json | None) -> None:
        room.acquire()
        loop.call_soon_threadsafe(outbox.put_nowait, frame)

    # The loop closes when the command ends, which may be before the input does.
    with contextlib.suppress(RuntimeError):
        with contextlib.suppress(OSError):
            while data := os.read(0, 32 * 1024):
                passed = tty_keys.filter(data) if tty_keys else data
                put(None if passed is None else {"stdin": {"data": base64.b64encode(passed).decode()}})
        put({"stdin": {"close": True}})


@contextlib.contextmanager
def _raw_terminal(outbox: asyncio.Queue[Json | None]) -> Iterator[None]:
    def send_size() -> None:
        columns, lines = os.get_terminal_size(0)
        outbox.put_nowait({"tty_size": {"height": lines, "width": columns}})

    loop, before = asyncio.get_running_loop(), termios.tcgetattr(0)
    loop.add_signal_handler(signal.SIGWINCH, send_size)
    loop.add_signal_handler(signal.SIGTERM, outbox.put_nowait, None)
    send_size()
    terminal.setraw(0, termios.TCSANOW)
    try:
        yield
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, before)
