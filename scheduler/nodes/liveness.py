"""When a node counts as silent and a lease as expired. Both go by the leader's monotonic clock."""

from collections.abc import Iterable
from dataclasses import dataclass

from fsm.lease.messages import lease_wait_ns
from fsm.records.alloc import Alloc
from fsm.records.base import SECOND
from fsm.records.node import Node, NodeStatus
from scheduler.nodes.deadlines import Deadlines

# After a cut a node needs a moment to dial again, which must not come out of the grace period.
_MAX_REDIAL_S = 3.0
FAILOVER_BEATS = 3


def lease_end_ns(alloc: Alloc, node: Node | None) -> int:
    """For telling operators: when its lease expires, unless the leader changes. 0 where that is not known."""
    if not alloc.lease_ns or node is None or node.status is NodeStatus.READY:
        return 0
    return node.last_heard_ns + lease_wait_ns(alloc.lease_ns)


@dataclass(frozen=True)
class HeartbeatPolicy:
    min_ttl_s: float
    grace_s: float
    max_per_second: float
    # 0 means a few heartbeats.
    failover_ttl_s: float = 0.0

    def interval_s(self, nodes: int) -> float:
        return max(self.min_ttl_s, nodes / self.max_per_second)

    def allowance_s(self, interval_s: float) -> float:
        return interval_s + self.grace_s + min(interval_s, _MAX_REDIAL_S)

    def failover_allowance_s(self, nodes: int) -> float:
        interval_s = self.interval_s(nodes)
        usual_s = self.allowance_s(interval_s)
        return max(usual_s, self.failover_ttl_s or FAILOVER_BEATS * interval_s + self.grace_s)


class Liveness:
    """Built anew each term: a new leader has heard from nobody, and counts from its own start."""

    def __init__(self, started_s: float) -> None:
        self._started_s = started_s
        self.heard_s: dict[str, float] = {}
        self._silence = Deadlines()
        self._expiry = Deadlines()
        # Allocation id to its node, its lease, and when this leader first knew of that lease.
        self._leases: dict[str, tuple[str, int, float]] = {}

    def heard(self, node_id: str, now_s: float, allowance_s: float) -> None:
        self.heard_s[node_id] = now_s
        self._silence.set(node_id, now_s + allowance_s)

    def allow(self, node_ids: Iterable[str], until_s: float) -> None:
        for node_id in node_ids:
            self._silence.set(node_id, max(until_s, self._silence.get(node_id) or until_s))

    def stop_expecting(self, node_id: str) -> None:
        self._silence.discard(node_id)

    def silent(self, now_s: float, limit: int) -> list[str]:
        """Named again and again until `stop_expecting`, since a proposal can vanish."""
        return self._silence.due(now_s, limit)

    def track_lease(self, alloc_id: str, alloc: Alloc | None, now_s: float) -> None:
        if alloc is None or not (alloc.lease_ns and alloc.possibly_running):
            self._leases.pop(alloc_id, None)
            self._expiry.discard(alloc_id)
        elif alloc_id not in self._leases or self._leases[alloc_id][1] != alloc.lease_ns:
            self._leases[alloc_id] = (alloc.node_id, alloc.lease_ns, now_s)
            self._expiry.set(alloc_id, self._expires_s(alloc_id))

    def expired(self, now_s: float, limit: int) -> dict[str, int]:
        """Allocation id to the lease that has been waited out."""
        expired = {}
        # A heartbeat does not touch its node's leases, so each is worked out afresh when its old time comes.
        for alloc_id in self._expiry.due(now_s, limit):
            if (expires_s := self._expires_s(alloc_id)) <= now_s:
                expired[alloc_id] = self._leases[alloc_id][1]
            else:
                self._expiry.set(alloc_id, expires_s)
        return expired

    def next_deadline_s(self) -> float:
        return min(self._silence.soonest(), self._expiry.soonest())

    def _expires_s(self, alloc_id: str) -> float:
        node_id, lease_ns, known_since_s = self._leases[alloc_id]
        return (
            max(known_since_s, self.heard_s.get(node_id, self._started_s)) + lease_wait_ns(lease_ns) / SECOND
        )
