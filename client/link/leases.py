"""Turning acknowledged heartbeats into deadlines for the supervisor."""

from collections.abc import Callable, Iterable, Mapping

from client.allocs.local_alloc import LocalAlloc
from client.context import NodeContext
from client.interfaces.supervisor import Lease
from client.wakeup import Wakeup
from fsm.records.base import SECOND


def _lease(local: LocalAlloc, since_s: float) -> Lease:
    timeouts_s = {task.name: task.kill_timeout_ns / SECOND for task in local.group.tasks}
    return Lease(since_s + local.fence_ns / SECOND, timeouts_s)


def _is_the_sites(local: LocalAlloc) -> bool:
    """Its leases are set by `client.site.failover.fences`."""
    return local.group.fails_over


class Leases:
    def __init__(self, node: NodeContext, living: Callable[[], Iterable[LocalAlloc]]) -> None:
        self._node, self._allocs = node, living
        # By allocation: when the heartbeat was sent that renews it.
        self._renewals: dict[str, float] = {}
        # Apart from the node's own, whose many waiters a renewal does not concern.
        self._due = Wakeup()
        node.changed.listen(self._due.notify)

    def shortest_fence_s(self) -> float | None:
        fences_ns = [
            fence_ns
            for local in self._living()
            for fence_ns in (local.fence_ns, local.lease_fence_ns if local.lease else 0)
            if fence_ns
        ]
        if (policy_ns := self._node.record.now.fence_ns) and any(map(_is_the_sites, self._allocs())):
            fences_ns.append(policy_ns)
        return min(fences_ns) / SECOND if fences_ns else None

    def renew(self, alloc_ids: Iterable[str], sent_s: float) -> None:
        if self.shortest_fence_s():
            self._renewals.update(dict.fromkeys(alloc_ids, sent_s))
            self._due.notify()

    async def impose_policy(self, running: Iterable[LocalAlloc]) -> None:
        """Before the servers hear of the node's policy, hold to it whatever runs or might restart."""
        now_s = self._node.world.clock.monotonic()
        leases = {}
        running = (local for local in running if not local.group.fails_over)
        for local in dict.fromkeys([*running, *(local for local in self._living() if local.lease)]):
            lease = _lease(local, now_s)
            if held := local.lease:
                deadline_s = min(held.deadline_s, now_s + self._node.record.now.fence_ns / SECOND)
                timeouts_s = {
                    task: min(timeout_s, held.kill_timeouts_s.get(task, timeout_s))
                    for task, timeout_s in lease.kill_timeouts_s.items()
                }
                lease = Lease(deadline_s, timeouts_s)
            leases[local] = lease
        await self._set(leases, confirm=False)

    async def run(self) -> None:
        while True:
            await self._due.until(lambda: self._renewals or self._to_lift())
            renewals, self._renewals = self._renewals, {}
            leases: dict[LocalAlloc, Lease | None] = dict.fromkeys(self._to_lift())
            now_s = self._node.world.clock.monotonic()
            for local in self._living():
                # The servers wait by the fence of the version that they know it to have.
                is_known = bool(local.observed.rolled_back) == bool(local.alloc.rollback)
                if local.id in renewals and local.fence_ns and is_known:
                    lease = _lease(local, renewals[local.id])
                    # An answer that took longer than the fence grants nothing.
                    if lease.deadline_s > now_s:
                        leases[local] = lease
            await self._set(leases, confirm=True)

    def _living(self) -> list[LocalAlloc]:
        """Those whose lease can still change. One that must go at once keeps the deadline that it has."""
        return [local for local in self._allocs() if not (local.record.abrupt or local.group.fails_over)]

    def _to_lift(self) -> list[LocalAlloc]:
        # Only once the disk agrees, or a new agent would take the missing lease for a power cut.
        return [
            local
            for local in self._living()
            if local.lease and not local.fence_ns and local.durable.saved and not local.durable.saved.leased
        ]

    async def _set(self, leases: Mapping[LocalAlloc, Lease | None], *, confirm: bool) -> None:
        if not leases:
            return
        terms = {local: (local.record.version.index, local.fence_ns) for local in leases}
        expired = await self._node.host.supervisor.set_leases(
            {local.id: lease for local, lease in leases.items()}
        )
        for local, lease in leases.items():
            if local.observed.dead:
                continue
            if local.id in expired:
                local.expire()
                local.lease = None
                continue
            version_index, local.lease_fence_ns = terms[local]
            local.lease = lease
            if lease and local.fence_ns:
                local.durable.change(leased=True)
                if confirm:
                    local.observe(version_index=version_index)
            local.changed.notify()
