"""The Engine API, over the engine's Unix socket."""

import asyncio
import contextlib
import struct
from collections.abc import AsyncIterator, Mapping
from typing import Any
from urllib.parse import quote

import aiohttp
import orjson
from aiohttp.http_exceptions import HttpProcessingError

Json = dict[str, Any]

QUICK_S = 5.0
# Creating or starting a container takes long on a small board with a slow card.
SLOW_S = 120.0
# A stream's number, and the length of what follows.
FRAME_HEADER = struct.Struct(">BxxxI")


class EngineError(Exception):
    """A status of 0 means that the engine did not answer."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class Engine:
    """Paths name no API version: what is used here means the same in all, and engines drop old ones."""

    def __init__(self, socket_path: str) -> None:
        self.socket_path = socket_path

    async def call(
        self, method: str, path: str, body: object = None, *, timeout_s: float | None = QUICK_S, **query: str
    ) -> Any:
        async with self.stream(method, path, body, timeout_s=timeout_s, query=query) as reply:
            return orjson.loads(await reply.read() or b"null")

    async def inspect(self, kind: str, name: str) -> Json | None:
        """A container or an image, or None if the engine has none of that name."""
        try:
            found: Json = await self.call("GET", f"/{kind}/{quote(name, safe='/:@')}/json", timeout_s=30)
        except EngineError as error:
            if error.status != 404:
                raise
            return None
        return found

    async def remove(self, container: str, timeout_s: float = SLOW_S) -> None:
        try:
            await self.call("DELETE", f"/containers/{container}", timeout_s=timeout_s, force="1", v="1")
        except EngineError as error:
            # 409: its removal is under way.
            if error.status not in (404, 409):
                raise

    @contextlib.asynccontextmanager
    async def stream(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        timeout_s: float | None,
        query: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> AsyncIterator[aiohttp.StreamReader]:
        """`timeout_s` is the longest silence to put up with."""
        is_archive = isinstance(body, bytes | AsyncIterator)
        data = body if body is None or is_archive else _encode(body)
        kind = "application/x-tar" if is_archive else "application/json"
        timeout = aiohttp.ClientTimeout(sock_connect=QUICK_S, sock_read=timeout_s)
        try:
            async with (
                aiohttp.ClientSession(
                    connector=aiohttp.UnixConnector(self.socket_path), timeout=timeout
                ) as session,
                session.request(
                    method,
                    f"http://docker{path}",
                    params=query,
                    data=data,
                    headers={"Content-Type": kind, **(headers or {})},
                ) as response,
            ):
                if response.status >= 400:
                    raise EngineError(_message(await response.read()), response.status)
                yield response.content
        except TimeoutError:
            raise EngineError(f"the Docker engine was silent for {timeout_s or QUICK_S:g} s") from None
        except orjson.JSONDecodeError:
            raise EngineError(f"what answers at {self.socket_path} is not a Docker engine") from None
        except (aiohttp.ClientError, HttpProcessingError) as error:
            cause = getattr(error, "strerror", None) or "the connection broke"
            raise EngineError(f"cannot reach the Docker engine at {self.socket_path}: {cause}") from None

    async def hijack(self, path: str, body: Json) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """A request after which the connection carries raw bytes both ways, as aiohttp's cannot."""
        data = _encode(body)
        head = f"POST {path} HTTP/1.1\r\nHost: docker\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n"
        head += f"Content-Type: application/json\r\nContent-Length: {len(data)}\r\n\r\n"
        with contextlib.ExitStack() as undo:
            try:
                async with asyncio.timeout(SLOW_S):
                    reader, writer = await asyncio.open_unix_connection(self.socket_path)
                    undo.callback(writer.close)
                    writer.write(head.encode() + data)
                    status = (await reader.readuntil(b"\r\n\r\n")).partition(b"\r\n")[0].decode("latin-1")
            except (OSError, EOFError):
                raise EngineError(f"cannot reach the Docker engine at {self.socket_path}") from None
            if status.split()[1:2] not in (["101"], ["200"]):
                raise EngineError(f"the Docker engine answered {status}", 500)
            undo.pop_all()
        return reader, writer


async def read_frame(reader: asyncio.StreamReader) -> tuple[str, bytes] | None:
    """From the output of a command that has no terminal. None at its end."""
    try:
        stream, length = FRAME_HEADER.unpack(await reader.readexactly(FRAME_HEADER.size))
        return "stdout" if stream == 1 else "stderr", await reader.readexactly(length)
    except asyncio.IncompleteReadError:
        return None


def _encode(body: object) -> bytes:
    try:
        return orjson.dumps(body)
    except orjson.JSONEncodeError as error:
        raise EngineError(f"the engine cannot be given this: {error}", 400) from None


def _message(body: bytes) -> str:
    try:
        return str(orjson.loads(body)["message"])
    except (orjson.JSONDecodeError, KeyError, TypeError):
        return body[:500].decode(errors="replace").strip()
