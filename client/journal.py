"""What a node has seen, kept until the servers have it in their history."""

from msgspec.structs import replace

from client.context import NodeContext
from fsm.records.history import Event

# Enough for a night of trouble. A longer cut keeps its first events, which say how it began, and its latest.
_MOST_KEPT = 400
_MAX_TEXT_CHARACTERS = 200


def note(node: NodeContext, kind: str, text: str, job_id: str = "", actor: str = "") -> None:
    record = node.record.now
    number, events = record.last_event + 1, record.events
    if len(events) >= _MOST_KEPT:
        events = events[: _MOST_KEPT // 4] + events[_MOST_KEPT // 4 + 1 :]
    event = Event(kind, text[:_MAX_TEXT_CHARACTERS], actor, job_id, time_ns=node.now_ns(), number=number)
    node.record.change(events=(*events, event), last_event=number)


def unsent(node: NodeContext, most: int) -> tuple[Event, ...]:
    """Each with its age for a time, since only the servers' clocks count."""
    now_ns = node.now_ns()
    return tuple(replace(e, time_ns=max(now_ns - e.time_ns, 0)) for e in node.record.now.events[:most])


def forget_through(node: NodeContext, number: int) -> None:
    node.record.change(events=tuple(event for event in node.record.now.events if event.number > number))
