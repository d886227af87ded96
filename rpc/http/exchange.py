"""One request and its reply."""

import asyncio
import contextlib
import re
from collections.abc import AsyncGenerator, Callable, Mapping

import orjson
from aiohttp import StreamReader, web

from fsm.records.scopes import DEFAULT, EVERY, namespace_of
from rpc.auth.grants import NOTHING, Need, capability
from rpc.auth.secrets import presented
from rpc.http.bodies import AnyBody, parse_body
from rpc.http.errors import UNSUPPORTED, ApiError, denied
from rpc.http.reply_memory import FREE_BYTES, ReplyMemory
from rpc.http.turns import take_background_turn, take_turn

JSON = "application/json"
MAX_BODY_BYTES = 8 * 1024 * 1024
BROKEN_BODY = "The request body is cut short or badly encoded"
# For the bodies of all requests together, beyond the first bytes of each.
MAX_HELD_BYTES = 128 * 1024 * 1024
_FREE_BODY_BYTES = 64 * 1024
DEFAULT_WAIT_S = 300.0
MAX_WAIT_S = 600.0
# Indexes from here up come from a cut-off node's own view. To a server, such an index is always out of date.
FIRST_LOCAL_INDEX = 2**50
_BODY_TIMEOUT_S = 60.0
# A reader that takes nothing for this long is dropped, with whatever was kept for it.
_STALLED_READER_S = 120.0
# Kept with the request, which a node's API and a server's in the same process may both look at.
_BODY = web.RequestKey("body", bytes)

_FLAGS = dict.fromkeys(("", "1", "t", "true"), True) | dict.fromkeys(("0", "f", "false"), False)
_UNITS_S = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0}
_DURATION_PART = re.compile(r"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h)")
_DURATION = re.compile(f"0|(?:{_DURATION_PART.pattern}){{1,7}}")
_NUMBER = re.compile(r"[0-9]{1,19}")


def _too_large(most_bytes: int) -> ApiError:
    return ApiError(413, f"The request body is larger than {most_bytes // 1024} KiB")


_NOT_RECORDED = ("region", "namespace", "X-Nomad-Token", "token")


class Exchange:
    _all_held_bytes = 0
    _replies = ReplyMemory()

    def __init__(self, request: web.BaseRequest, path: Mapping[str, str]) -> None:
        self.request = request
        # The values of the route's `{names}`.
        self.path = path
        # For the reply, whether it is a success or not.
        self.headers: dict[str, str] = {}
        # What the caller's token may do, what that must go on allowing, and how to look at it afresh.
        self.grants = NOTHING
        self.needs: list[Need] = []
        self.recheck: Callable[[], None] = lambda: None
        self._held_bytes = 0
        # Set where the WebSocket had to be opened first, for the token in its first message.
        self.opened: web.WebSocketResponse | None = None
        self._owner: Callable[[], str] | None = None
        # Set for a blocking query, once it has been woken.
        self.in_background = False

    async def take_turn(self) -> None:
        await (take_background_turn() if self.in_background else take_turn())

    @property
    def is_shared(self) -> bool:
        """Other requests wait for this one's reply, which must then be made whole and not streamed."""
        return False

    def stop_sharing(self) -> None:
        pass

    @property
    def namespace(self) -> str:
        """The one that it is judged in. For a list, that may be `EVERY`."""
        return namespace_of(self._owner()) if self._owner else self.text("namespace") or DEFAULT

    def judge_by(self, owner: Callable[[], str]) -> None:
        """`owner` gives the key of the job that the request is about."""
        self._owner = owner

    def websocket(self) -> web.WebSocketResponse:
        """Yet to be prepared, which does no harm to one that is open."""
        if self.opened is not None:
            return self.opened
        socket = web.WebSocketResponse(compress=False, max_msg_size=MAX_BODY_BYTES)
        if not socket.can_prepare(self.request).ok:
            raise ApiError(400, "This needs a WebSocket, and the handshake is not one's")
        return socket

    def require_on(self, key: str, needs: str) -> None:
        self.judge_by(lambda: key)
        self.require(capability(needs))

    def may(self, needs: str, key: str) -> bool:
        return self.grants.allow(needs, namespace_of(key))

    def covers(self, key: str, needs: str = "read-job") -> bool:
        """Whether a list shows this job's rows: it is in a namespace that was asked for, and may be seen."""
        return self.namespace in (EVERY, namespace_of(key)) and self.may(needs, key)

    def require(self, *needs: Need) -> None:
        """For what a route's capability cannot say, as it depends on the request."""
        self.needs += needs
        if lack := self.unmet_need():
            raise denied(lack)

    def unmet_need(self) -> str:
        """As a refusal words it, or ""."""
        name = next((need.name for need in self.needs if not need.is_met(self.grants, self.namespace)), "")
        return name and f"this needs {name}" + (
            "" if presented(self.request.headers) else ", and has no token"
        )

    def hold(self, body_bytes: int) -> None:
        """Count this much against the memory for bodies. `answer` gives it back."""
        counted = max(0, body_bytes - _FREE_BODY_BYTES)
        Exchange._all_held_bytes += counted - self._held_bytes
        self._held_bytes = counted
        if counted and Exchange._all_held_bytes > MAX_HELD_BYTES:
            raise ApiError(429, "This agent is busy with other large requests: try again in a moment")

    def text(self, name: str, default: str = "") -> str:
        return self.request.query.get(name, default)

    @property
    def actor(self) -> str:
        """Who asked, for the history."""
        where = f"from {self.request.remote}" if self.request.remote else "through a node"
        return f"{self.grants.holder} {where}".lstrip()[:256]

    def for_history(self) -> tuple[str, str]:
        """What was asked: its kind, and its words."""
        request = self.request
        if "alloc" in self.path and request.path.endswith("/exec"):
            return "exec", f"{self.path['alloc'][:8]} {self.text('task')}: {self.text('command')}"[:256]
        options = [f"{name}={value}" for name, value in request.query.items() if name not in _NOT_RECORDED]
        return "write", " ".join([request.method, request.path, *options])[:256]

    def flag(self, name: str, default: bool = False) -> bool:
        if (text := self.request.query.get(name)) is None:
            return default
        if (value := _FLAGS.get(text.lower())) is None:
            raise ApiError(400, f"Expect `true` or `false` for `{name}` query string parameter")
        return value

    def number(self, name: str, default: int = 0) -> int:
        if not (text := self.text(name)):
            return default
        if not _NUMBER.fullmatch(text) or int(text) >= 2**63:
            problem = f"Expect a number for `{name}` query string parameter"
            raise ApiError(400, "Invalid index" if name == "index" else problem)
        return int(text)

    def wait_s(self) -> float:
        """How long a blocking query may wait."""
        text = self.text("wait")
        if text and (len(text) > 64 or not _DURATION.fullmatch(text)):
            raise ApiError(400, "Invalid wait time")
        asked_s = sum(float(amount) * _UNITS_S[unit] for amount, unit in _DURATION_PART.findall(text))
        return min(asked_s or DEFAULT_WAIT_S, MAX_WAIT_S)

    def check_scope(self, region: str) -> None:
        if self.text("region") not in ("", region):
            raise ApiError(UNSUPPORTED, f'No path to region: moorage runs one region, and this is "{region}"')
        if " " in self.text("namespace"):
            raise ApiError(400, "A namespace's name cannot hold a space")

    async def raw_body(self, most_bytes: int = MAX_BODY_BYTES) -> bytes:
        if _BODY not in self.request:
            self.request[_BODY] = await self._read_body(most_bytes) if self.request.body_exists else b""
        if len(self.request[_BODY]) > most_bytes:
            raise _too_large(most_bytes)
        return self.request[_BODY]

    def unread_body(self) -> bytes | StreamReader | None:
        """The body, for passing on: whole if it has been read, else as it arrives."""
        if not self.request.body_exists:
            return None
        body: bytes | StreamReader = self.request.get(_BODY, self.request.content)
        return body

    async def body(self, kind: type[AnyBody], *, required: bool = False) -> AnyBody:
        """`required` is for routes where the defaults would undo something that the caller meant to do."""
        if required and not await self.raw_body(kind.most_bytes):
            raise ApiError(400, "Request body is empty")
        data = await self.raw_body(kind.most_bytes)
        await take_turn()
        return parse_body(data, kind)

    def encode(self, value: object) -> bytes:
        pretty = self.text("pretty", "false").lower() not in ("0", "false")
        return orjson.dumps(value, option=orjson.OPT_INDENT_2 if pretty else None)

    def json(self, value: object, status: int = 200) -> web.Response:
        return web.Response(status=status, body=self.encode(value), content_type=JSON, headers=self.headers)

    def empty(self) -> web.Response:
        return web.Response(headers=self.headers)

    async def stream(
        self,
        content_type: str,
        chunks: AsyncGenerator[bytes, None],
        headers: Mapping[str, str] | None = None,
        status: int = 200,
    ) -> web.StreamResponse:
        """Reply at the reader's pace. If `chunks` fails the connection breaks: a part is not the whole."""
        self.stop_sharing()
        response = web.StreamResponse(status=status, headers={**self.headers, **(headers or {})})
        response.headers.update({"Content-Type": content_type, "X-Content-Type-Options": "nosniff"})
        whole = False
        try:
            with contextlib.suppress(ApiError, ConnectionError, TimeoutError):
                async with contextlib.aclosing(chunks):
                    await response.prepare(self.request)
                    async for chunk in chunks:
                        await self._write(response, chunk)
                        # `write` returns without a pause while the reader keeps up.
                        await self.take_turn()
                whole = True
        finally:
            if not whole and (transport := self.request.transport):
                transport.abort()
        return response

    def admit_reply(self, body: bytes) -> None:
        """Only a read may be turned away, since a 429 says that nothing was done."""
        if self.request.method == "GET":
            self._replies.admit(body)

    async def paced(self, response: web.StreamResponse) -> web.StreamResponse:
        """Sends a large body here, where it is counted, and a reader who takes none of it is dropped."""
        body = response.body if isinstance(response, web.Response) else None
        if not isinstance(body, bytes) or len(body) <= FREE_BYTES:
            return response
        self.admit_reply(body)

        async def whole() -> AsyncGenerator[bytes, None]:
            yield body

        headers = {**response.headers, "Content-Length": str(len(body))}
        return await self.stream(
            headers.get("Content-Type", response.content_type), whole(), headers, response.status
        )

    async def _write(self, response: web.StreamResponse, chunk: bytes) -> None:
        """In slices, or the transport would keep a copy of all that the reader has yet to take."""
        with self._replies.holding(chunk):
            for start in range(0, len(chunk), FREE_BYTES):
                async with asyncio.timeout(_STALLED_READER_S):
                    await response.write(chunk[start : start + FREE_BYTES])

    async def _read_body(self, most_bytes: int) -> bytes:
        too_large = _too_large(most_bytes)
        if (self.request.content_length or 0) > most_bytes:
            raise too_large
        body = bytearray()
        try:
            async with asyncio.timeout(_BODY_TIMEOUT_S):
                while chunk := await self.request.content.readany():
                    body += chunk
                    if len(body) > most_bytes:
                        raise too_large
                    self.hold(len(body))
        except TimeoutError:
            raise ApiError(408, f"The request body did not arrive within {_BODY_TIMEOUT_S:.0f} s") from None
        except (web.RequestPayloadError, ConnectionError):
            raise ApiError(400, BROKEN_BODY) from None
        return bytes(body)
