"""The event stream."""

import asyncio
from collections.abc import AsyncGenerator
from functools import cache, partial

import orjson

from rpc.api.call import Call, Routes
from rpc.api.event_log import Event
from rpc.auth.grants import Grants, Need, capability
from rpc.http.errors import ApiError
from rpc.http.exchange import JSON
from rpc.http.lists import encoded_slices
from rpc.http.turns import take_turn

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
    for topic in sorted({topic for topic, _ in subscription}):
        call.require(
            Need(" or ".join(capability(each).name for each in _needs(topic)), partial(_may_see, topic))
        )
    asked, store = call.number("index"), await call.read()
    # Once caught up, an index from the future can only mean "from now on".
    start = max(asked if call.flag("stale") else min(asked, store.index + 1), call.events.first_index)
    headers = {"X-Moorage-First-Index": str(call.events.first_index), "Cache-Control": "no-cache"}
    return await call.stream(JSON, _lines(call, subscription, start), headers)


def _parse_topic(text: str) -> tuple[str, str]:
    topic, _, key = text.partition(":")
    if not topic or ":" in key:
        raise ApiError(400, f"Invalid topic query: expected TOPIC or TOPIC:KEY, not {text!r}")
    return topic, key or "*"


def _needs(topic: str) -> tuple[str, ...]:
    if topic.startswith("ACL"):
        return ("management",)
    return {"*": ("read-job", "node:read"), "Node": ("node:read",), "NodePool": ("node:read",)}.get(
        topic, ("read-job",)
    )


def _may_see(topic: str, grants: Grants, namespace: str) -> bool:
    needs = _needs(topic)
    return any(grants.allow(each, namespace) for each in needs)


def _wanted(subscription: Subscription, event: Event) -> bool:
    keys = ("*", event.key, *event.filter_keys)
    return any((topic, key) in subscription for topic in (event.topic, "*") for key in keys)


async def _lines(call: Call, subscription: Subscription, index: int) -> AsyncGenerator[bytes, None]:
    now = asyncio.get_running_loop().time
    heartbeat_at = now()
    while True:
        if now() >= heartbeat_at:
            yield _HEARTBEAT
            heartbeat_at = now() + HEARTBEAT_S
        try:
            async with asyncio.timeout_at(heartbeat_at):
                batch = await call.events.next_from(index)
        except TimeoutError:
            continue
        if batch is None:
            # Not JSON, so that every client fails and none carries on across the gap.
            yield _FELL_BEHIND.encode() + b"\n"
            return
        index = batch.state_index + 1
        covers = cache(call.covers)
        shown = (
            e for e in batch.events if (covers(e.job_id) if e.job_id else _may_see(e.topic, call.grants, ""))
        )
        if events := [event for event in shown if _wanted(subscription, event)]:
            async for piece in _line(batch.state_index, events):
                yield piece
        await take_turn()


async def _line(index: int, events: list[Event]) -> AsyncGenerator[bytes, None]:
    """One line for each index, so that resuming after it neither repeats nor skips an event."""
    opening = b'{"Index":%d,"Events":[' % index
    for encoded, more in encoded_slices(events, lambda event: orjson.dumps(event.view(index))):
        yield opening + encoded + (b"" if more else b"]}\n")
        opening = b","
