"""Bounding what a node keeps of the runs that the servers have yet to hear of."""

import contextlib
from collections import Counter
from collections.abc import Callable

from msgspec.structs import replace

from client import journal
from client.allocs.local_alloc import LocalAlloc
from client.allocs.manager import Allocs
from client.allocs.timer_runs import unreported
from client.context import NodeContext
from client.errors import NodeError
from client.state.records import DroppedRuns
from fsm import words
from fsm.records.observation import Phase

# A month of an hourly job, with room to spare.
MOST_RUNS = 1000


class Backlog:
    def __init__(
        self, node: NodeContext, allocs: Allocs, most_folders: int, connected: Callable[[], bool]
    ) -> None:
        self._node, self._allocs, self._most_folders, self._connected = node, allocs, most_folders, connected

    async def run(self) -> None:
        while True:
            before = self._inputs()
            with contextlib.suppress(NodeError, OSError):
                await self._trim()
            if self._connected():
                self._tell_servers()
            await self._node.changed.until(lambda: self._inputs() != before)  # noqa: B023

    def _inputs(self) -> object:
        return len(self._ended()), self._connected(), self._node.info.disk_pressure

    def _ended(self) -> list[LocalAlloc]:
        return [local for local in unreported(self._allocs.unreported()) if local.ended]

    async def _trim(self) -> None:
        while len(ended := self._ended()) > MOST_RUNS and not self._connected():
            # The servers may have the first already.
            dropped = _least_missed(ended[1:])
            self._count(dropped, with_record=True)
            await self._allocs.collect(dropped.id)
        while with_folders := [local for local in self._ended() if not local.record.folder_dropped]:
            if len(with_folders) <= self._most_folders and not await self._node.host.storage.is_low():
                return
            dropped = _least_missed(with_folders)
            await self._node.host.folders.remove(dropped.id)
            dropped.durable.change(folder_dropped=True)
            self._count(dropped, with_record=False)

    def _count(self, local: LocalAlloc, *, with_record: bool) -> None:
        assert local.record.timer_run
        job_id, period_ns = local.record.version.job.parent_id, local.record.timer_run.period_ns
        dropped = self._node.record.now.dropped_runs
        was = dropped.get(job_id) or DroppedRuns(period_ns, period_ns)
        now = replace(
            was,
            first_ns=min(was.first_ns, period_ns),
            last_ns=max(was.last_ns, period_ns),
            runs=was.runs + with_record,
            failed=was.failed + (with_record and local.observed.phase is Phase.FAILED),
            logs=was.logs + (-local.record.folder_dropped if with_record else 1),
        )
        self._node.record.change(dropped_runs=dropped | {job_id: now})

    def _tell_servers(self) -> None:
        for job_id, dropped in self._node.record.now.dropped_runs.items():
            parts = [f"{dropped.runs} runs ({dropped.failed} of them failed)"] * bool(dropped.runs)
            parts += [f"the logs of {dropped.logs} {'others' if parts else 'runs'}"] * (dropped.logs > 0)
            span = f"from {words.moment(dropped.first_ns)} to {words.moment(dropped.last_ns)}"
            journal.note(
                self._node, "timer", f"While cut off it dropped {' and '.join(parts)}, {span}", job_id
            )
        self._node.record.change(dropped_runs={})


def _least_missed(runs: list[LocalAlloc]) -> LocalAlloc:
    """The oldest success of the job with the most runs, so that a busy job costs a nightly one nothing."""
    [(job_id, _)] = Counter(local.record.version.job.parent_id for local in runs).most_common(1)
    of_job = [local for local in runs if local.record.version.job.parent_id == job_id]
    # The newest is what a person on the spot asks for.
    return min(of_job[:-1] or of_job, key=lambda local: local.observed.phase is Phase.FAILED)
