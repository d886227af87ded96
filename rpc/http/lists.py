"""Lists: prefix, order, filter and pages, in a bounded number of rows for each turn of the loop."""

import asyncio
from bisect import bisect_left, bisect_right
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from typing import Protocol, TypeVar
from urllib.parse import quote, unquote

from aiohttp import web

from rpc.http.exchange import JSON, Exchange
from rpc.http.filters import compile_filter
from rpc.views.common import Json

ROWS_PER_TURN = 100
_FILTERED_ROWS_PER_TURN = 10

Row = TypeVar("Row")
View = Callable[[Row], Json]


class Created(Protocol):
    @property
    def id(self) -> str: ...

    @property
    def create_index(self) -> int: ...


def by_creation(row: Created) -> str:
    return f"{row.create_index:020d}.{row.id}"


def with_prefix(call: Exchange, rows: Mapping[str, Row]) -> list[Row]:
    """A copy, which later entries leave as it is."""
    prefix = call.text("prefix")
    return [row for key, row in rows.items() if key.startswith(prefix)] if prefix else list(rows.values())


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
    if len(rows) <= ROWS_PER_TURN:
        return call.json([view(row) for row in rows])

    async def slices() -> AsyncGenerator[bytes, None]:
        for start in range(0, len(rows), ROWS_PER_TURN):
            encoded = call.encode([view(row) for row in rows[start : start + ROWS_PER_TURN]])
            yield (b"," if start else b"[") + encoded[1:-1]
        yield b"]"

    return await call.stream(JSON, slices())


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
            await asyncio.sleep(0)
    return kept
