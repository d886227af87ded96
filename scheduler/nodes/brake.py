"""The outage brake. When most nodes fall silent together, the likelier fault is the servers' own link.

The nodes are then *braked*: nothing of theirs that is unfenced is replaced or given up until they are
released. That happens at a limited rate once the hold has passed, and at once when most nodes are back.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from fsm.commands import ReleaseBrake
from fsm.records.base import SECOND
from fsm.records.node import Node, NodeStatus
from fsm.store import Store

_FEWEST_NODES = 3
_SLACK_S = 0.5
_NODES_PER_ENTRY = 50


@dataclass(frozen=True)
class BrakePolicy:
    # 0 turns the brake off.
    hold_ns: int
    release_every_s: float


class Contact(NamedTuple):
    """What the leader knows of a node's heartbeats."""

    heard_ns: int
    unheard_s: float
    interval_s: float
    # The silence after which it is judged.
    allowance_s: float
    # For how long, up to its last heartbeat, it had missed none.
    steady_s: float = 0.0

    @property
    def overdue_s(self) -> float:
        """How long ago it missed a heartbeat, with some slack for its link. Negative if it has not."""
        return self.unheard_s - longest_gap_s(self.interval_s)


def longest_gap_s(interval_s: float) -> float:
    """Between two heartbeats, with none missed."""
    return 1.1 * interval_s + _SLACK_S


class NodeCounts(NamedTuple):
    quiet: int
    heard: int

    @property
    def is_outage(self) -> bool:
        return self.quiet > self.heard and self.quiet + self.heard >= _FEWEST_NODES


class OutageBrake:
    def __init__(self, policy: BrakePolicy) -> None:
        self._policy = policy
        # Since when most nodes have been heard, since when any has, and when a node was last released.
        self._recovered_s = self._any_heard_s = math.inf
        self._released_s = -math.inf

    def hold_until_ns(
        self, store: Store, now_ns: int, contact: Callable[[Node], Contact], silent: Contact
    ) -> int | None:
        """For a silent node: the end of its hold, 0 for no brake, or None if it is too soon."""
        if not self._policy.hold_ns:
            return 0
        contacts = _contacts(store, contact)
        if self._count(store, now_ns, contacts, silent.allowance_s).is_outage:
            return _until_ns(store) or now_ns + self._policy.hold_ns
        # Nodes beat out of step. One that has not been heard since this one missed its beat may be gone too.
        doubt_s = silent.unheard_s - silent.interval_s
        may_be_outage = self._count(store, now_ns, contacts, silent.allowance_s, doubt_s).is_outage
        return None if may_be_outage and silent.overdue_s < silent.allowance_s else 0

    def release(
        self, store: Store, now_ns: int, now_s: float, contact: Callable[[Node], Contact]
    ) -> ReleaseBrake | None:
        """Nodes that return together do not all dial at once, so each sign of recovery must last a while."""
        if not store.braked_nodes:
            self._recovered_s = self._any_heard_s = math.inf
            return None
        allowance_s = min(contact(node).allowance_s for node in store.braked_nodes.values())
        counts = self._count(store, now_ns, _contacts(store, contact), allowance_s)
        self._recovered_s = math.inf if counts.is_outage else min(self._recovered_s, now_s)
        self._any_heard_s = min(self._any_heard_s, now_s) if counts.heard else math.inf
        waiting = sorted(store.braked_nodes, key=lambda id: (store.nodes[id].status_ns, id))[
            :_NODES_PER_ENTRY
        ]
        if now_s - self._recovered_s >= allowance_s:
            return ReleaseBrake(tuple(waiting), "most nodes are in reach again")
        # With no node in reach there is nowhere to put a replacement, and the first to return would get all.
        may_release = now_ns >= _until_ns(store) and now_s - self._any_heard_s >= allowance_s
        if not may_release or now_s - self._released_s < self._policy.release_every_s:
            return None
        # Only a node with something to replace takes a turn.
        busy = next((node_id for node_id in waiting if _has_replaceable_work(store, node_id)), None)
        if busy:
            self._released_s, waiting = now_s, waiting[: waiting.index(busy) + 1]
        return ReleaseBrake(tuple(waiting), "its hold has ended")

    def _count(
        self,
        store: Store,
        now_ns: int,
        contacts: list[Contact],
        allowance_s: float,
        doubt_s: float = math.inf,
    ) -> NodeCounts:
        """Nodes that were dark before, or whose silence an operator has accepted, count on neither side."""
        began_ns = _until_ns(store) - self._policy.hold_ns if store.braked_nodes else now_ns
        together_ns, accepted_ns = began_ns - int(allowance_s * SECOND), store.cluster.brake_released_ns
        silent = (node for node in store.nodes.values() if node.status is not NodeStatus.READY)
        quiet, heard = sum(n.status_ns >= together_ns and n.last_heard_ns > accepted_ns for n in silent), 0
        for last in contacts:
            if last.overdue_s > 0 or last.unheard_s > doubt_s:
                quiet += last.heard_ns > accepted_ns
            else:
                heard += 1
        return NodeCounts(quiet, heard)


def _contacts(store: Store, contact: Callable[[Node], Contact]) -> list[Contact]:
    return [contact(node) for node in store.nodes.values() if node.status is NodeStatus.READY]


def _until_ns(store: Store) -> int:
    return max((node.braked_until_ns for node in store.braked_nodes.values()), default=0)


def _has_replaceable_work(store: Store, node_id: str) -> bool:
    allocs = list(store.allocs_by_node[node_id].values())
    if store.nodes[node_id].went_dark:
        allocs = [alloc for alloc in allocs if not alloc.slot.site]
    return any(alloc.wanted and not (alloc.slot.node_id or alloc.lease_ns or alloc.held) for alloc in allocs)
