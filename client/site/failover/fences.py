"""Handing the supervisor the deadlines of copies with failover.

There may be two: the site's lease, and the node's `shutdown_orphaned_tasks`, which counts from contact with
the servers. The earlier wins.
"""

import math
from collections.abc import Callable, Iterable

from client.allocs.local_alloc import LocalAlloc
from client.context import NodeContext
from client.interfaces.supervisor import Lease
from client.site.failover.slot import Slot, kill_timeouts_s
from fsm.alarm import Alarm
from fsm.records.base import SECOND


class Fences:
    def __init__(self, node: NodeContext, slots: Callable[[], Iterable[Slot]]) -> None:
        self._node, self._slots, self._alarm = node, slots, Alarm()
        # By allocation, for those that an earlier agent left running: the policy's deadline until an ack.
        self._inherited_s: dict[str, float] = {}

    def inherit(self, locals_: Iterable[LocalAlloc]) -> None:
        now_s, policy_s = self._node.world.clock.monotonic(), self._node.record.now.fence_ns / SECOND
        for local in locals_:
            held_s = local.lease.deadline_s if local.lease else math.inf
            self._inherited_s[local.id] = min(held_s, now_s + policy_s)

    @property
    def policy_deadline_s(self) -> float:
        policy_ns = self._node.record.now.fence_ns
        return self._node.acknowledged_s + policy_ns / SECOND if policy_ns else math.inf

    def look(self) -> None:
        if self._changes():
            self._alarm.ring()

    async def run(self) -> None:
        """Apart from the votes, which a supervisor that is slow to answer must not hold up."""
        while True:
            await self._alarm.sleep()
            if not (leases := self._changes()):
                continue
            epochs = {local: local.observed.held_epoch for local in leases}
            by_id = {local.id: lease for local, lease in leases.items()}
            expired = await self._node.host.supervisor.set_leases(by_id)
            for local, lease in leases.items():
                if local.observed.held_epoch != epochs[local]:
                    continue
                if local.id in expired:
                    local.expire()
                else:
                    local.lease = lease
                    local.changed.notify()

    def _changes(self) -> dict[LocalAlloc, Lease | None]:
        changes: dict[LocalAlloc, Lease | None] = {}
        for slot in self._slots():
            local = slot.local
            if not (local and slot.holds and local.observed.held_epoch) or local.record.abrupt:
                continue
            if slot.is_fenced and slot.lease is None:
                continue
            deadline_s = max(self.policy_deadline_s, self._inherited_s.get(local.id, -math.inf))
            lease = slot.lease or Lease(math.inf, kill_timeouts_s(local.group))
            lease = Lease(min(deadline_s, lease.deadline_s), lease.kill_timeouts_s)
            if (wanted := None if lease.deadline_s == math.inf else lease) != local.lease:
                changes[local] = wanted
        return changes
