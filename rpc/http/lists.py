"""Lists: prefix, order, filter and pages, in a bounded number of rows for each turn of the loop."""

from bisect import bisect_left, bisect_right
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import Protocol, TypeVar
from urllib.parse import quote, unquote

from aiohttp import web

from fsm.records.scopes import name_of
from rpc.http.exchange import JSON, Exchange
from rpc.http.filters import compile_filter
from rpc.http.turns import take_turn
from rpc.views.common import Json

ROWS_PER_TURN = 100
_BYTES_PER_TURN = 256 * 1024
_FILTERED_ROWS_PER_TURN = 10
_MOST_SHARED_BYTES = 4 * 1024 * 1024

Row = TypeVar("Row")
View = Callable[[Row], Json]


class Created(Protocol):
    @property
    def id(self) -> str: ...

    @property
    def create_index(self) -> int: ...


class _OfJob(Protocol):
    @property
    def job_id(self) -> str: ...


OfJob = TypeVar("OfJob", bound=_OfJob)


def by_creation(row: Created) -> str:
    return f"{row.create_index:020d}.{row.id}"


def with_prefix(call: Exchange, rows: Mapping[str, Row]) -> list[Row]:
    """A copy, which later entries leave as it is."""
    prefix = call.text("prefix")
    return [row for key, row in rows.items() if key.startswith(prefix)] if prefix else list(rows.values())


def named(call: Exchange, rows: Mapping[str, Row], needs: str) -> list[Row]:
    """Of rows by key: those that the call covers, and whose names have its prefix."""
    prefix = call.text("prefix")
    return [row for key, row in rows.items() if name_of(key).startswith(prefix) and call.covers(key, needs)]


def owned(call: Exchange, rows: Mapping[str, OfJob]) -> list[OfJob]:
    """Those with the prefix whose jobs the call covers."""
    covers = cache(call.covers)
    return [row for row in with_prefix(call, rows) if covers(row.job_id)]


async def send_page(
    call: Exchange,
    rows: list[Row],
    key: Callable[[Row], str],
    view: View[Row],
    whole: View[Row] | None = None,
) -> web.StreamResponse:
    """Sorted by `key`, which is also the page token. A filter sees the fields of `view` and of `whole`."""
    per_page, token, reverse = call.number("per_page"), unquote(call.text("next_token")), call.flag("reverse")
    rows.sort(key=key)
    if token:
        rows = (
            rows[: bisect_right(rows, token, key=key)]
            if reverse
            else rows[bisect_left(rows, token, key=key) :]
        )
    if reverse:
        rows.reverse()
    if expression := call.text("filter"):
        rows = await _filtered(rows, expression, view, whole, per_page)
    if 0 < per_page < len(rows):
        call.headers["X-Nomad-NextToken"] = quote(key(rows[per_page]))
        rows = rows[:per_page]
    return await send_list(call, rows, view)


async def send_list(call: Exchange, rows: Sequence[Row], view: View[Row]) -> web.StreamResponse:
    slices = encoded_slices(rows, lambda row: call.encode(view(row)))
    first, more = next(slices, (b"", False))
    while more and call.is_shared and len(first) < _MOST_SHARED_BYTES:
        await call.take_turn()
        encoded, more = next(slices)
        first += b"," + encoded
    if not more:
        return web.Response(body=b"[%b]" % first, content_type=JSON, headers=call.headers)
    call.admit_reply(first)

    async def chunks() -> AsyncGenerator[bytes, None]:
        yield b"[" + first
        for encoded, _ in slices:
            yield b"," + encoded
        yield b"]"

    return await call.stream(JSON, chunks())


def encoded_slices(rows: Sequence[Row], encode: Callable[[Row], bytes]) -> Iterator[tuple[bytes, bool]]:
    """One turn's worth of rows at a time, with commas between them, and whether more follow."""
    parts, size = [], 0
    for number, row in enumerate(rows, 1):
        parts.append(encode(row))
        size += len(parts[-1])
        if len(parts) == ROWS_PER_TURN or size >= _BYTES_PER_TURN or number == len(rows):
            # orjson gives each part 4 KiB at least, which a waiting reader must not hold on to.
            joined, parts, size = b",".join(parts), [], 0
            yield joined, number < len(rows)


async def _filtered(
    rows: list[Row], expression: str, view: View[Row], whole: View[Row] | None, per_page: int
) -> list[Row]:
    test, kept = compile_filter(expression), []
    for number, row in enumerate(rows, 1):
        if test(view(row) | whole(row) if whole else view(row)):
            kept.append(row)
            if 0 < per_page < len(kept):
                break
        if number % _FILTERED_ROWS_PER_TURN == 0:
            await take_turn()
    return kept
