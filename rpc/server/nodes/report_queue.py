"""The reports that begin sessions, on their way into the log. After an outage, thousands wait here."""

import asyncio

from fsm.apply.reports import abridged
from fsm.commands import NodeReport
from fsm.records.cluster import Outcome, Refusal
from fsm.records.node import NodeStatus
from fsm.world import Channel
from rpc.link.protocol import Hello
from rpc.server.log import Log
from rpc.server.nodes import after_restore, validation
from rpc.server.nodes.shared_entries import SharedEntries

# Of each kind. The others wait outside the log, where they hold up no heartbeat and no plan.
_REPORTS_AT_ONCE = 64


class ReportQueue:
    def __init__(self, log: Log, entries: SharedEntries, waiting: dict[str, int]) -> None:
        """It keeps in `waiting` each node that has a report here, with the session of its latest."""
        self._log, self._entries, self._waiting = log, entries, waiting
        # A ready node may have leases to renew, so it does not queue behind those that were silent.
        self._of_ready, self._of_others = (asyncio.Semaphore(_REPORTS_AT_ONCE) for _ in range(2))

    async def commit(self, hello: Hello, size_bytes: int, channel: Channel) -> Outcome:
        node_id, store = hello.info.id, self._log.store
        is_ready = node_id in store.nodes and store.nodes[node_id].status is NodeStatus.READY
        self._waiting[node_id] = max(hello.session, self._waiting.get(node_id, 0))
        try:
            async with self._of_ready if is_ready else self._of_others:
                if self._waiting.get(node_id) != hello.session:
                    # Nobody waits for its answer, and committing it would only keep the later one waiting.
                    return Outcome(store.index, Refusal.STALE, "the report was overtaken")
                if channel.is_closed and not is_ready:
                    # It would be ready with no link: given work, and then judged silent once more.
                    return Outcome(store.index, Refusal.STALE, "the node has hung up")
                return await self._write(hello, size_bytes)
        finally:
            if self._waiting.get(node_id) == hello.session:
                del self._waiting[node_id]

    async def _write(self, hello: Hello, size_bytes: int) -> Outcome:
        store = self._log.store
        allocs = validation.trimmed(store, hello.info.id, hello.allocs)
        report = NodeReport(hello.info, hello.session, allocs, hello.local_drain)
        report = after_restore.with_lost_history(store, report, hello, self._log.now_ns())
        short = abridged(store, report) if store.cluster.level > 1 else None
        if short is None or (outcome := await self._entries.write(short, size_bytes)).refusal:
            return await self._entries.write(report, size_bytes)
        self._log.counters["sessions_resumed"] += 1
        return outcome
