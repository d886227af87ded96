"""The leader's watch over nodes: who has gone silent, and whose leases have expired."""

import asyncio
import logging
import math

from fsm import words
from fsm.alarm import Alarm
from fsm.commands import EndQuarantine, ExpireLeases
from fsm.lease.messages import lease_wait_ns
from fsm.quarantine import awaited_nodes
from fsm.records.base import SECOND
from fsm.records.node import Node, NodeStatus
from fsm.store import Change
from rpc.link.protocol import RECONNECT_ROUND_TRIPS
from rpc.server.log import Log
from rpc.server.nodes.shared_entries import SharedEntries
from rpc.server.nodes.silence import SilencePolicy
from scheduler.nodes.brake import Contact, longest_gap_s
from scheduler.nodes.liveness import FAILOVER_BEATS, HeartbeatPolicy, Liveness

_TICK_S = 0.5
# Waking this late means that this process stood still, and the silence was its own.
_STALL_S = 0.75
# How often it looks at the clock during a quorum round, where a stall would pass for a slow network.
_PULSE_S = 0.05
# Two slow quorum rounds that agree this closely show distance between the servers, and no stall.
_ALIKE_S = 0.2
# A verdict looks at the whole fleet. So a large one is judged less often, a tenth of it at a time.
_NODES_PER_VERDICT = 25
_REST_PER_NODE_S = 50e-6
_LEASES_PER_ENTRY = 250
# Cluster time is slow to work out, and a verdict asks when each node of the fleet was heard.
_READING_KEEPS_S = 0.01

_log = logging.getLogger("moorage.server")


class HeartbeatMonitor:
    def __init__(
        self, log: Log, term: int, policy: HeartbeatPolicy, silence: SilencePolicy, entries: SharedEntries
    ) -> None:
        self._silence, self._entries = silence, entries
        self._log, self._term, self._policy = log, term, policy
        self._clock = log.world.clock
        self._started_s = self._clock.monotonic()
        self._liveness = Liveness(self._started_s)
        self._steady_since_s: dict[str, float] = {}
        # Cluster time, and the monotonic time at which it was read.
        self._reading = (0, -math.inf)
        # Heartbeats stay out of the log. Of a ready node that this leader never hears, all that is known
        # is that the last leader had not yet found it silent.
        self._inherited_ns = max(log.store.now_ns, log.last_led_ns)
        # Never rung: unlike asyncio's, its sleep cannot spin on a deadline that is a rounding error away.
        self._alarm = Alarm()
        # Held from deciding that a lease has expired until that is applied.
        self.expiring = asyncio.Lock()
        # Nodes whose reports wait for the log. They beat no more until they are answered.
        self.reporting: dict[str, int] = {}
        self._give_everyone_time()
        for alloc in log.store.allocs.values():
            if alloc.lease_ns:
                self._liveness.track_lease(alloc.id, alloc, self._started_s)

    def interval_s(self, node_id: str = "") -> float:
        """The fleet's, or the node's own if it has asked for a longer one."""
        nodes = self._log.store.nodes
        asked_ns = nodes[node_id].info.heartbeat_ns if node_id in nodes else 0
        return max(self._policy.interval_s(len(nodes)), asked_ns / SECOND)

    def heard(self, node_id: str, interval_s: float = 0.0) -> float:
        """Returns the interval that the node is now held to."""
        interval_s, now_s = interval_s or self.interval_s(node_id), self._clock.monotonic()
        if now_s - self._liveness.heard_s.get(node_id, -math.inf) > longest_gap_s(interval_s):
            self._steady_since_s[node_id] = now_s
        self._liveness.heard(node_id, now_s, self._allowance_s(node_id, interval_s))
        return interval_s

    def allow_for(self, node_id: str, interval_s: float) -> None:
        self._liveness.allow([node_id], self._clock.monotonic() + self._allowance_s(node_id, interval_s))

    def _allowance_s(self, node_id: str, interval_s: float) -> float:
        node = self._log.store.nodes.get(node_id)
        reconnect_s = RECONNECT_ROUND_TRIPS * node.info.round_trip_ns / SECOND if node else 0.0
        return self._policy.allowance_s(interval_s) + reconnect_s

    def contact(self, node: Node) -> Contact:
        interval_s, heard_s = self.interval_s(node_id := node.id), self._liveness.heard_s.get(node_id)
        return Contact(
            self._last_heard_ns(node_id) or self._inherited_ns,
            self._clock.monotonic() - (self._started_s if heard_s is None else heard_s),
            interval_s + node.info.round_trip_ns / SECOND,
            self._allowance_s(node_id, interval_s),
            (heard_s or 0) - self._steady_since_s.get(node_id, 0),
        )

    def last_contacts(self, only: str = "") -> dict[str, int]:
        known = self._log.store.nodes
        nodes = filter(None, [known.get(only)]) if only else known.values()
        return {node.id: self._last_heard_ns(node.id) or node.last_heard_ns for node in nodes}

    def changed(self, changes: list[Change]) -> None:
        store = self._log.store
        for table, key, old, new in changes:
            if table is store.allocs and ((old and old.lease_ns) or (new and new.lease_ns)):
                self._liveness.track_lease(key, new, self._clock.monotonic())
            elif table is store.nodes and new and new.status is NodeStatus.READY:
                if (
                    old is None
                    or old.session != new.session
                    or old.info.round_trip_ns != new.info.round_trip_ns
                ):
                    self.allow_for(key, self.interval_s(key))
                if old and old.status is not NodeStatus.READY:
                    _log.info("node %s has returned", new.info.name)
                    self._log.counters["returns"] += 1
            elif table is store.nodes:
                self._liveness.stop_expecting(key)

    async def run(self) -> None:
        if quarantine := self._log.store.cluster.quarantine:
            _log.warning(
                "after a restore, fenced placements wait up to %s for word from %s",
                words.duration(lease_wait_ns(quarantine.lease_ns)),
                words.some(awaited_nodes(self._log.store)),
            )
        rest_s = 0.0
        while True:
            now_s = self._clock.monotonic()
            nap_s = min(_TICK_S, max(rest_s, self._liveness.next_deadline_s() - now_s))
            await self._alarm.sleep(nap_s)
            self._forgive_stall(now_s + nap_s)
            await self._expire_leases()
            rest_s = 0.0
            if self._liveness.silent(self._clock.monotonic(), 1):
                await self._mark_silent()
                rest_s = len(self._log.store.nodes) * _REST_PER_NODE_S
            await self._end_quarantine()

    def _forgive_stall(self, expected_s: float) -> None:
        if self._clock.monotonic() - expected_s > _STALL_S:
            self._stalled()

    def _stalled(self) -> None:
        self._log.counters["stalls"] += 1
        self._give_everyone_time()

    def _give_everyone_time(self) -> None:
        nodes = self._log.store.nodes
        ready = sorted(node.id for node in nodes.values() if node.status is NodeStatus.READY)
        self._liveness.allow(ready, self._clock.monotonic() + self._policy.failover_allowance_s(len(nodes)))
        for node_id in ready:
            if nodes[node_id].info.heartbeat_ns or nodes[node_id].info.round_trip_ns:
                self.allow_for(node_id, FAILOVER_BEATS * self.interval_s(node_id))

    async def _expire_leases(self) -> None:
        began_s = self._clock.monotonic()
        if self._liveness.next_deadline_s() > began_s:
            return
        async with self.expiring:
            if leases := self._liveness.expired(self._clock.monotonic(), _LEASES_PER_ENTRY):
                await self._log.write(ExpireLeases(leases), self._term)
                self._log.counters["leases_expired"] += len(leases)
        self._forgive_stall(began_s)

    async def _mark_silent(self) -> None:
        # A leader that is cut off hears from nobody, and must not take that for their silence.
        round_s = await self._quorum_round_s()
        if round_s > _STALL_S and not await self._is_distance(round_s):
            self._stalled()
        silent, most = [], max(_NODES_PER_VERDICT, len(self._log.store.nodes) // 10)
        for node_id in self._liveness.silent(self._clock.monotonic(), most):
            node = self._log.store.nodes.get(node_id)
            if node is None or node.status is not NodeStatus.READY:
                self._liveness.stop_expecting(node_id)
            elif node_id in self.reporting:
                self.allow_for(node_id, self.interval_s(node_id))
            else:
                silent.append(node)
        if not (commands := self._silence.judge(silent, self.contact) if silent else []):
            self._liveness.allow((node.id for node in silent), self._clock.monotonic() + _TICK_S)
        async with asyncio.TaskGroup() as writes:
            for node, command in zip(silent, commands, strict=False):
                _log.warning("node %s has gone silent", node.info.name)
                self._log.counters["disconnects"] += 1
                writes.create_task(self._entries.write(command))

    async def _is_distance(self, round_s: float) -> bool:
        return round_s < math.inf and abs(round_s - await self._quorum_round_s()) <= _ALIKE_S

    async def _quorum_round_s(self) -> float:
        """Infinite if this process stood still during the round."""
        began_s, overslept_s = self._clock.monotonic(), 0.0
        confirming = asyncio.create_task(self._log.raft.confirm())
        try:
            while not confirming.done():
                due_s = self._clock.monotonic() + _PULSE_S
                await asyncio.wait([confirming], timeout=_PULSE_S)
                overslept_s = max(overslept_s, self._clock.monotonic() - due_s)
        finally:
            confirming.cancel()
        confirming.result()
        return math.inf if overslept_s > _STALL_S else self._clock.monotonic() - began_s

    async def _end_quarantine(self) -> None:
        store = self._log.store
        if not (quarantine := store.cluster.quarantine):
            return
        waited = self._clock.monotonic() - self._started_s >= lease_wait_ns(quarantine.lease_ns) / SECOND
        if waited or not awaited_nodes(store):
            await self._log.write(EndQuarantine(store.cluster.generation), self._term)
            _log.info("the wait after the restore is over")

    def _last_heard_ns(self, node_id: str) -> int:
        if (heard_s := self._liveness.heard_s.get(node_id)) is None:
            return 0
        if (now_s := self._clock.monotonic()) - self._reading[1] > _READING_KEEPS_S:
            self._reading = (self._log.now_ns(), now_s)
        read_ns, read_s = self._reading
        return read_ns - int((read_s - heard_s) * SECOND)
