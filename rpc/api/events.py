"""The event stream."""

import asyncio
from collections.abc import AsyncGenerator

import orjson

from rpc.api.call import Call, Routes
from rpc.api.event_log import Event, EventLog
from rpc.http.errors import ApiError
from rpc.http.exchange import JSON
from rpc.http.lists import ROWS_PER_TURN

routes = Routes()

HEARTBEAT_S = 10.0
_HEARTBEAT = b"{}\n"
_FELL_BEHIND = "this server no longer has the next events: read the state again, and subscribe from its index"

# Pairs of topic and key. Either may be "*".
Subscription = set[tuple[str, str]]


@routes.get("/v1/event/stream", needs="filtered")
async def stream_events(call: Call) -> object:
    """Starts at `index`, or at the oldest event kept if that is later. A header says which that is."""
    subscription = {_parse_topic(text) for text in call.request.query.getall("topic", ["*"])}
    asked, store = call.number("index"), await call.read()
    start = max(min(asked, store.index + 1), call.events.first_index)
    headers = {"X-Moorage-First-Index": str(call.events.first_index), "Cache-Control": "no-cache"}
    return await call.stream(JSON, _lines(call.events, subscription, start), headers)


def _parse_topic(text: str) -> tuple[str, str]:
    topic, _, key = text.partition(":")
    if not topic or ":" in key:
        raise ApiError(400, f"Invalid topic query: expected TOPIC or TOPIC:KEY, not {text!r}")
    return topic, key or "*"


def _wanted(subscription: Subscription, event: Event) -> bool:
    keys = ("*", event.key, *event.filter_keys)
    return any((topic, key) in subscription for topic in (event.topic, "*") for key in keys)


async def _lines(log: EventLog, subscription: Subscription, index: int) -> AsyncGenerator[bytes, None]:
    now = asyncio.get_running_loop().time
    heartbeat_at = now()
    while True:
        if now() >= heartbeat_at:
            yield _HEARTBEAT
            heartbeat_at = now() + HEARTBEAT_S
        try:
            async with asyncio.timeout_at(heartbeat_at):
                batch = await log.next_from(index)
        except TimeoutError:
            continue
        if batch is None:
            # Not JSON, so that every client fails and none carries on across the gap.
            yield _FELL_BEHIND.encode() + b"\n"
            return
        index = batch.state_index + 1
        if events := [event for event in batch.events if _wanted(subscription, event)]:
            async for piece in _line(batch.state_index, events):
                yield piece
        await asyncio.sleep(0)


async def _line(index: int, events: list[Event]) -> AsyncGenerator[bytes, None]:
    """One line for each index, so that resuming after it neither repeats nor skips an event."""
    for start in range(0, len(events), ROWS_PER_TURN):
        views = orjson.dumps([event.view(index) for event in events[start : start + ROWS_PER_TURN]])[1:-1]
        opening = b"," if start else b'{"Index":%d,"Events":[' % index
        yield opening + views + (b"]}\n" if start + ROWS_PER_TURN >= len(events) else b"")
