"""The history: two rings, so that no flood of events from nodes can push out the record of who did what."""

from collections.abc import Iterable

from msgspec.structs import replace

from fsm.apply.transaction import Transaction
from fsm.commands import RecordEvent
from fsm.records.history import Event
from fsm.records.node import Node
from fsm.store import Store, Table


def record(transaction: Transaction, command: RecordEvent) -> None:
    add(transaction, command.event)


def add(transaction: Transaction, event: Event) -> None:
    """An event that names a node is that node's word, or about its link. Level 1 keeps none."""
    store = transaction.store
    if store.cluster.level > 1:
        ring = store.node_events if event.node_name else store.requests
        _append(
            ring, replace(event, time_ns=event.time_ns or transaction.now_ns), transaction.retention.events
        )


def about(node: Node, kind: str, text: str) -> Event:
    return Event(kind, text, node_id=node.id, node_name=node.info.name)


def take_from_node(transaction: Transaction, node: Node, events: Iterable[Event]) -> None:
    """A node sends them again until it hears that they are on record."""
    if news := [event for event in events if event.number > node.last_event]:
        transaction.change_node(node, last_event=max(event.number for event in news))
    for event in news:
        add(transaction, replace(event, node_id=node.id, node_name=node.info.name))


def keep_through_restore(restored: Store, replaced: Store) -> None:
    """A restore undoes what was done, but not that it was done."""
    if restored.cluster.id == replaced.cluster.id:
        for ring, kept in (
            (restored.requests, replaced.requests),
            (restored.node_events, replaced.node_events),
        ):
            ring.clear()
            ring.update(kept)
    elif last := next(reversed(replaced.requests.values()), None):
        _append(restored.requests, last, len(restored.requests) + 1)


def _append(ring: Table[int, Event], event: Event, most: int) -> None:
    number = next(reversed(ring), 0) + 1
    ring.put(replace(event, number=number))
    ring.delete(number - most)
