"""The node's record and its allocations' records, saved together.

Each transaction holds every change made so far. So the disk always shows a state that the agent was once
in between two waits: a crash keeps all of a desired set or none of it.
"""

import asyncio
import contextlib
import sqlite3
from collections.abc import Callable

from client.cipher import CLEAR, Cipher
from client.interfaces.database import Database, Statement
from client.state import migration, tables
from client.state.durable import Durable, keep_saving
from client.state.records import AllocRecord, NodeRecord
from client.wakeup import Wakeup
from fsm.records.job import Job
from fsm.world import World


class NodeStore:
    def __init__(
        self, world: World, database: Database, node_changed: Wakeup, cipher: Cipher = CLEAR
    ) -> None:
        """Reads what is there, and writes nothing. Raises NodeError."""
        self._disk, self._database, self.path = world.disk, database, database.path
        self._cipher = cipher
        stored = migration.read_state(world.disk, database, cipher)
        self._must_rebuild, self._tidied = not stored.intact, False
        self.in_files = stored.in_files
        self._due = asyncio.Event()
        # Why the last save failed, or "".
        self.failure = ""
        self.node = Durable(self.path, stored.node or NodeRecord(world.new_id()), stored.node, node_changed)
        node_changed.listen(lambda: self._due.set() if self.node.unsaved else None)
        self.allocs: dict[str, Durable[AllocRecord]] = {}
        # Of allocations whose records could not be read.
        self.damaged = [alloc_id for alloc_id, record in stored.allocs.items() if record is None]
        # The ids of those that are unsaved or removed.
        self._dirty: dict[str, None] = {}
        # By allocation: its job as last saved, with that job's digest.
        self._saved_jobs: dict[str, tuple[Job, str]] = {}
        self.on_saved: Callable[[str], None] = lambda alloc_id: None
        for record in filter(None, stored.allocs.values()):
            self._track(Durable(self.path, record, record, Wakeup()))

    def add(self, record: AllocRecord) -> Durable[AllocRecord]:
        self._mark(record.alloc.id)
        return self._track(Durable(self.path, record, None, Wakeup()))

    def remove(self, alloc_id: str) -> None:
        self.allocs.pop(alloc_id, None)
        self._mark(alloc_id)

    async def keep_saved(self) -> None:
        await keep_saving(self.path, self._until_due, self.save)

    async def save(self) -> None:
        """Once, now. Raises OSError."""
        self.in_files = self.in_files and not migration.is_due(self.node.now)
        anew = self._must_rebuild and not self.in_files
        dirty, self._dirty = self._dirty | dict.fromkeys(self.allocs if anew else ()), {}
        self._due.clear()
        allocs = {alloc_id: self.allocs[alloc_id] for alloc_id in dirty if alloc_id in self.allocs}
        if self.in_files:
            jobs: dict[str, tuple[Job, str]] = {}
            records = dict.fromkeys(dirty) | {alloc_id: durable.now for alloc_id, durable in allocs.items()}
            writing = migration.write_files(self._disk, self.node.now if self.node.unsaved else None, records)
        else:
            statements, jobs = self._statements(dirty, anew=anew)
            writing = self._write(statements, anew=anew)
        finishers = [durable.begin_save() for durable in allocs.values()]
        finishers += [self.node.begin_save()] if self.node.unsaved else []
        try:
            await writing
        except OSError as error:
            self._set_failure(f"the node's state cannot be written: {error.strerror or error}")
            self._dirty = dirty | self._dirty
            self._due.set()
            # A commit that reports an error may yet have taken effect.
            self._saved_jobs = {}
            raise
        self._set_failure("")
        for alloc_id in dirty:
            self._saved_jobs.pop(alloc_id, None)
        self._saved_jobs |= jobs
        for finish in finishers:
            finish()
        for alloc_id in allocs:
            self.on_saved(alloc_id)

    def _set_failure(self, failure: str) -> None:
        if failure != self.failure:
            self.failure = failure
            self.node.changed.notify()

    async def _until_due(self) -> None:
        await self._due.wait()
        # One more turn, so that a new allocation's record and its admission share a transaction.
        await asyncio.sleep(0)

    def _track(self, durable: Durable[AllocRecord]) -> Durable[AllocRecord]:
        alloc_id = durable.now.alloc.id
        self.allocs[alloc_id] = durable
        durable.changed.listen(lambda: self._mark(alloc_id) if durable.unsaved else None)
        return durable

    def _mark(self, alloc_id: str) -> None:
        self._dirty[alloc_id] = None
        self._due.set()

    def _statements(
        self, dirty: dict[str, None], *, anew: bool
    ) -> tuple[list[Statement], dict[str, tuple[Job, str]]]:
        """With the job of each allocation that they write."""
        statements = list(tables.SCHEMA) if anew else []
        if anew or self.node.unsaved:
            statements.append(tables.put_node(self.node.now))
        jobs: dict[str, tuple[Job, str]] = {}
        # By identity: copies of one version share their job, and encoding a large one is slow.
        digests: dict[int, str] = {}
        for alloc_id in dirty:
            if alloc_id not in self.allocs:
                statements.append(tables.delete_alloc(alloc_id))
                continue
            record, saved = self.allocs[alloc_id].now, self._saved_jobs.get(alloc_id)
            job = record.version.job
            if saved and saved[0] is job and not anew:
                jobs[alloc_id] = saved
            else:
                if id(job) not in digests:
                    digests[id(job)], statement = tables.put_job(job, self._cipher)
                    statements.append(statement)
                jobs[alloc_id] = job, digests[id(job)]
            statements.append(tables.put_alloc(record, jobs[alloc_id][1]))
        if digests or len(jobs) < len(dirty):
            statements.append(tables.DROP_UNUSED_JOBS)
        return statements, jobs

    async def _write(self, statements: list[Statement], *, anew: bool) -> None:
        try:
            await self._database.commit(statements, anew=anew)
        except sqlite3.Error as error:
            # Memory has all that the database should.
            self._must_rebuild |= tables.is_corruption(error)
            raise OSError(str(error)) from None
        if anew:
            await migration.switch_to_database(self._disk)
            self._must_rebuild = False
        if not self._tidied:
            self._tidied = True
            with contextlib.suppress(OSError):
                await migration.remove_old_files(self._disk)
