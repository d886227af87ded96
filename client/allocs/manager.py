"""All of a node's allocations: found again at start, brought in line with the servers, and collected."""

import asyncio
import logging
from collections.abc import Callable, Collection, Iterator

from client import journal
from client.allocs import second_start, timer_runs
from client.allocs.alloc_runner import AllocRunner
from client.allocs.fallbacks import Fallbacks
from client.allocs.local_alloc import LocalAlloc, new_record, stand_in_record
from client.allocs.roles import runs_once
from client.context import NodeContext
from client.errors import NodeError, UnknownAllocError
from client.interfaces.supervisor import Inventory, Run, TaskKey
from client.state.records import AllocRecord
from client.state.store import NodeStore
from fsm.records.alloc import Alloc
from fsm.records.job import JobVersion
from fsm.records.observation import Ending
from rpc.link.protocol import Desired, MalformedFrameError

log = logging.getLogger(__name__)


class Allocs:
    def __init__(
        self,
        node: NodeContext,
        store: NodeStore,
        tasks: asyncio.TaskGroup,
        on_saved: Callable[[LocalAlloc], None],
    ) -> None:
        self._node, self._store, self._tasks, self._on_saved = node, store, tasks, on_saved
        store.on_saved = self._saved
        self.runners: dict[str, AllocRunner] = {}
        self.fallbacks = Fallbacks(node, store, tasks)
        # Ended allocations pile up, and most questions are about the few in these two.
        self._living: dict[str, LocalAlloc] = {}
        self._unreported: dict[str, LocalAlloc] = {}
        self._lives: dict[str, asyncio.Task[None]] = {}
        # What the servers last said: the version of each listed allocation, and the ids of those retired.
        self.listed: dict[str, JobVersion] = {}
        self._retired: set[str] = set()
        self.synced, self._generation = False, 0

    def addresses_changed(self) -> None:
        for local in self.locals():
            local.changed.notify()

    def locals(self) -> Iterator[LocalAlloc]:
        return (runner.local for runner in self.runners.values())

    def living(self) -> Collection[LocalAlloc]:
        return self._living.values()

    def unreported(self) -> Collection[LocalAlloc]:
        """Timers' runs that the servers have yet to hear of, by their record in memory or on disk."""
        return self._unreported.values()

    def runner(self, alloc_id: str) -> AllocRunner:
        if runner := self.runners.get(alloc_id):
            return runner
        raise UnknownAllocError(f'this node has no allocation "{alloc_id}"')

    def disk_owner(self, alloc_id: str) -> LocalAlloc | None:
        local = runner.local if (runner := self.runners.get(alloc_id)) else None
        if local and not local.record.disk_passed_on:
            return local
        owners = (each for each in self.locals() if not each.record.disk_passed_on)
        return next((each for each in owners if alloc_id in each.record.disk_owners), local)

    def is_forgotten(self, alloc_id: str) -> bool:
        """By the servers."""
        return self.synced and alloc_id not in self.listed and alloc_id not in self._retired

    def has_unclaimed_disk(self, local: LocalAlloc) -> bool:
        """The servers have forgotten it in a restore, and not released it. It may be the only data."""
        record = local.record
        has_disk = local.group.ephemeral_disk.is_kept and record.admitted and not record.disk_passed_on
        return has_disk and record.generation < self._generation and self.is_forgotten(local.id)

    def restore(self, inventory: Inventory) -> None:
        runs: dict[str, dict[str, Run]] = {}
        for run in inventory.runs:
            runs.setdefault(run.key.alloc_id, {})[run.key.task] = run
        store = self._store
        fallbacks = {id_: found for id_, found in sorted(store.allocs.items()) if found.now.fallback_for}
        for alloc_id in sorted({*store.allocs, *store.damaged, *runs, *inventory.leases} - fallbacks.keys()):
            found, own_runs = store.allocs.get(alloc_id), runs.get(alloc_id, {})
            local = LocalAlloc(
                self._node, found or store.add(stand_in_record(self._node, alloc_id, own_runs))
            )
            if found is None or local.alloc.node_id != self._node.info.id:
                local.emit_to_living("Failed Restoring Task", "The node's record of the allocation is lost")
                local.end(Ending.VANISHED, abrupt=True)
            self._add(local).restore(own_runs, inventory.leases.get(alloc_id))
        for found in fallbacks.values():
            owner = self.runners.get(found.now.fallback_for)
            self.fallbacks.restore(found, owner.local if owner else None)

    def exited(self, run: Run) -> None:
        if runner := self.runners.get(run.key.alloc_id):
            runner.exited(run)

    def exit_code_matters(self, key: TaskKey) -> bool:
        """A task that is meant to run on is restarted whatever its code."""
        runner = self.runners.get(key.alloc_id)
        task = runner.tasks.get(key.task) if runner else None
        return task is not None and task.view.alive and runs_once(task.task, task.job.type.finishes)

    def expired(self, alloc_id: str) -> None:
        if runner := self.runners.get(alloc_id):
            runner.local.expire()

    def apply(self, desired: Desired) -> None:
        """Raises MalformedFrameError, and then has changed nothing."""
        versions = {version.index: version for version in (*self.listed.values(), *desired.versions)}
        for alloc in desired.allocs:
            if alloc.version_index not in versions or not versions[alloc.version_index].job.group(
                alloc.slot.group
            ):
                raise MalformedFrameError(f"allocation {alloc.id} came without its job")
        if desired.whole:
            self.listed, self._retired = {}, set()
        for alloc_id in (*desired.retired, *desired.removed):
            self.listed.pop(alloc_id, None)
        self._retired.update(desired.retired)
        self._retired.difference_update(desired.removed)
        for alloc in desired.allocs:
            version = self.listed[alloc.id] = versions[alloc.version_index]
            self._take(alloc, version)
            fallback = versions.get(alloc.fallback.version_index) if alloc.fallback and alloc.wanted else None
            if fallback and fallback.job.group(alloc.slot.group):
                self.fallbacks.keep(self.runners[alloc.id].local, fallback)
        strays = [alloc_id for alloc_id in desired.strays if not self._report_again(alloc_id)]
        self.synced, self._generation = True, desired.revision.generation
        for alloc_id in (*(alloc.id for alloc in desired.allocs), *desired.retired):
            if (runner := self.runners.get(alloc_id)) and runner.local.group.ephemeral_disk.is_kept:
                runner.local.durable.change(generation=self._generation)
        for alloc_id in (*desired.retired, *desired.removed, *strays):
            if runner := self.runners.get(alloc_id):
                # A fenced copy's lease is no longer renewed, and its successor may be waiting for it.
                runner.local.end(Ending.STOPPED, abrupt=bool(runner.local.fence_ns or runner.local.lease))
        if desired.whole or desired.removed or strays:
            self._tell_of_unclaimed_disks()
        self._node.changed.notify()

    def launch(self, record: AllocRecord) -> None:
        """A run of one of the node's own timers."""
        log.info("launching allocation %s (%s)", record.alloc.id[:8], record.alloc.slot.name)
        self._add_new(record)

    async def start_again(self, local: LocalAlloc) -> None:
        """One that was stopped on the spot, and whose end the servers have not recorded."""
        if not local.observed.dead:
            local.durable.change(starts_again=True, stopped_by_drain=False)
            return
        await asyncio.wait([self._lives[local.id]])
        if local.observed.dead and local.may_run_again:
            second_start.reset(local)
            local.durable.change(awaits_servers=False)
            self._add(local)

    def reported(self, run_id: str, *, unwanted: bool) -> None:
        if runner := self.runners.get(run_id):
            runner.local.durable.change(unreported=0, generation=self._generation)
            # The desired set that names it may be yet to come, and its logs must not go meanwhile.
            self._retired.add(run_id)
            if unwanted:
                runner.local.end(Ending.STOPPED)

    def collectable(self, named: str = "") -> list[LocalAlloc]:
        """Those whose end the servers know, and whose disk no successor may want."""
        heirs = [local.record for local in self.living() if not local.record.admitted]
        awaited = {id for each in heirs for id in (each.alloc.previous_id, each.disk_from)}
        awaited.update(source.alloc_id for each in heirs for source in each.alloc.disk_sources)
        ended = (self.runners[alloc_id].local for alloc_id, life in self._lives.items() if life.done())
        return [
            local
            for local in ended
            if local.record.retired and local.id not in awaited
            if not (local.group.ephemeral_disk.is_kept and self._disk_is_of_use(local))
            if local.id == named or not self.has_unclaimed_disk(local)
        ]

    async def collect(self, alloc_id: str) -> None:
        """Raises NodeError."""
        if (runner := self.runners.pop(alloc_id, None)) is None:
            return
        self.fallbacks.drop(runner.local)
        self._node.template_data.release(alloc_id)
        del self._lives[alloc_id]
        self._living.pop(alloc_id, None)
        self._unreported.pop(alloc_id, None)
        try:
            # The record last, so that a crash leaves no folder that nothing remembers.
            await self._node.host.folders.remove(alloc_id)
        except OSError as error:
            raise NodeError(f"cannot remove what allocation {alloc_id[:8]} left: {error}") from None
        if alloc_id not in self.runners:
            self._store.remove(alloc_id)

    def _saved(self, alloc_id: str) -> None:
        if runner := self.runners.get(alloc_id):
            if runner.local.ended and not runner.local.may_run_again:
                self.fallbacks.drop(runner.local)
                if runner.local.observed.ending is Ending.STOPPED_LOCALLY:
                    self._node.template_data.release(alloc_id)
            self._on_saved(runner.local)

    def _take(self, alloc: Alloc, version: JobVersion) -> None:
        if alloc.id not in self.runners:
            log.info("received allocation %s (%s)", alloc.id[:8], alloc.slot.name)
            self._add_new(new_record(self._node, alloc, version))
        local = self.runners[alloc.id].local
        local.update(alloc, version)
        if local.ended:
            # The servers do not know, or no longer know, that it has ended.
            local.durable.change(retired=False)
            self._on_saved(local)

    def _report_again(self, stray_id: str) -> bool:
        """Whether it is a timer's run, which the servers have yet to hear of, or have lost in a restore."""
        local = runner.local if (runner := self.runners.get(stray_id)) else None
        if local is None or local.record.timer_run is None:
            return False
        if not local.record.unreported:
            if local.record.leased:
                return False
            local.durable.change(unreported=timer_runs.last_place(self.unreported()) + 1)
        return True

    def _add_new(self, record: AllocRecord) -> None:
        local = LocalAlloc(self._node, self._store.add(record))
        local.refence()
        self._add(local)

    def _add(self, local: LocalAlloc) -> AllocRunner:
        if local.id not in self.runners:
            local.changed.listen(lambda: self._index(local))
            local.neighbours = self.living
        runner = self.runners[local.id] = AllocRunner(local, self.locals, self.disk_owner)
        self._index(local)
        self._lives[local.id] = life = self._tasks.create_task(self._live(runner))
        life.add_done_callback(lambda _: self._node.changed.notify())
        return runner

    def _index(self, local: LocalAlloc) -> None:
        # One that was collected can still finish a save, and by then another may have its id.
        if (runner := self.runners.get(local.id)) is None or runner.local is not local:
            return
        now, saved = local.record, local.durable.saved or local.record
        for subset, belongs in (
            (self._living, not now.observed.dead),
            (self._unreported, now.unreported or saved.unreported),
        ):
            if belongs:
                subset[local.id] = local
            else:
                subset.pop(local.id, None)

    def _tell_of_unclaimed_disks(self) -> None:
        """A copy that runs on may yet be adopted."""
        for local in self.locals():
            is_over = local.record.ending or local.observed.dead
            if is_over and not local.record.disk_is_unclaimed and self.has_unclaimed_disk(local):
                local.durable.change(disk_is_unclaimed=True)
                text = (
                    f"a restore has undone {local.id} ({local.alloc.slot.name}). "
                    "Its sticky disk stays on this node until that allocation is collected by its id"
                )
                log.warning("%s", text)
                journal.note(self._node, "disk", text, local.alloc.job_id)

    def _disk_is_of_use(self, local: LocalAlloc) -> bool:
        """The servers keep an allocation for as long as its disk, or the word that it has none, is of use."""
        owners = (local.id, *local.record.disk_owners)
        return not local.record.disk_passed_on and not all(map(self.is_forgotten, owners))

    async def _live(self, runner: AllocRunner) -> None:
        local = runner.local
        await runner.run()
        while not local.observed.dead:
            await local.durable.flush()
            runner = self.runners[local.id] = AllocRunner(local, self.locals, self.disk_owner)
            await runner.run()
