"""Writing what many nodes have to say in few entries. An entry costs far more than a small command does."""

import asyncio
from collections import deque
from typing import NamedTuple

from fsm.commands import NodeBatch, NodeCommand, NodeSilent, NodeUpdate
from fsm.records.cluster import Outcome
from rpc.server.log import Log

# Nothing waits for a batch to fill: it is what has arrived while this many entries were on their way.
_ENTRIES_AT_ONCE = 2
# In allocations, since `apply` takes an entry in one turn of the loop.
_BATCH_WEIGHT = 500
_BYTES_PER_WEIGHT = 2048


class _Waiting(NamedTuple):
    command: NodeCommand
    weight: int
    outcome: asyncio.Future[Outcome]


class SharedEntries:
    def __init__(self, log: Log, term: int) -> None:
        self._log, self._term = log, term
        # Every node may have an update here, and only a few may have a report. In one queue, those few would
        # wait for thousands of updates, with their nodes' leases running out.
        self._updates: deque[_Waiting] = deque()
        self._others: deque[_Waiting] = deque()
        self._updates_first = False
        self._writers: dict[asyncio.Task[None], None] = {}

    async def write(self, command: NodeCommand, size_bytes: int = 0) -> Outcome:
        """As `Log.write`, except that the outcome names no evaluations of its own."""
        # An entry can make only one job version, and a timer's run makes one.
        if self._log.store.cluster.level < 2 or (isinstance(command, NodeUpdate) and command.timer_run):
            return await self._log.write(command, self._term)
        outcome: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        (self._updates if isinstance(command, NodeUpdate) else self._others).append(
            _Waiting(command, self._weight(command) + size_bytes // _BYTES_PER_WEIGHT, outcome)
        )
        if len(self._writers) < _ENTRIES_AT_ONCE:
            self._writers[asyncio.create_task(self._keep_writing())] = None
        return await outcome

    def _weight(self, command: NodeCommand) -> int:
        if isinstance(command, NodeUpdate):
            return 1 + len(command.allocs)
        held = len(self._log.store.allocs_by_node[command.node_id])
        return 4 + (held if isinstance(command, NodeSilent) else max(held, len(command.allocs)))

    async def _keep_writing(self) -> None:
        try:
            while batch := self._next_batch():
                await self._write(batch)
        finally:
            del self._writers[asyncio.current_task()]  # type: ignore[arg-type]

    def _next_batch(self) -> list[_Waiting]:
        """The two queues take turns to be first, so that neither starves."""
        batch: list[_Waiting] = []
        room = _BATCH_WEIGHT
        queues = (self._updates, self._others) if self._updates_first else (self._others, self._updates)
        self._updates_first = not self._updates_first
        for queue in queues:
            while queue and (not batch or queue[0].weight <= room):
                if not (each := queue.popleft()).outcome.cancelled():
                    batch.append(each)
                    room -= each.weight
        return batch

    async def _write(self, batch: list[_Waiting]) -> None:
        commands = tuple(each.command for each in batch)
        try:
            outcome = await self._log.write(NodeBatch(commands) if batch[1:] else commands[0], self._term)
        except Exception as error:
            for each in batch:
                if not each.outcome.done():
                    each.outcome.set_exception(error)
            return
        if outcome.refusal and batch[1:]:
            # It was all or nothing. Halving finds the few that are refused.
            half = len(batch) // 2
            await asyncio.gather(self._write(batch[:half]), self._write(batch[half:]))
            return
        self._log.counters["shared_entries"] += len(batch) > 1
        for each in batch:
            if not each.outcome.done():
                each.outcome.set_result(outcome)
