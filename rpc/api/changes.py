"""When each thing that a read can depend on last changed, so that a blocking query wakes only for its own."""

import asyncio
import contextlib
import itertools
from operator import attrgetter

from fsm.records.alloc import Alloc
from fsm.records.evaluation import EvalStatus, Evaluation
from fsm.records.scopes import key_for, namespace_of
from fsm.store import Change, Store

# A kind of read and the id that it is about, or "" for a whole list. Every table is a kind: ("nodes", id)
# is one row of it, and ("nodes", "") all of them. Stories are read only by job or all together.
Topic = tuple[str, str]

# Beyond these, a generation has room for one for each allocation. Churn must not make it grow.
_TOPICS_PER_GENERATION = 5_000
_UNREAD_TABLES = frozenset({"receipts", "slots", "versions", "saved_chunks"})
_LISTS_OF_ALLOCS = (
    ("job-allocs", attrgetter("slot.job_id")),
    ("job-scale", attrgetter("slot.job_id")),
    ("node-allocs", attrgetter("node_id")),
    ("eval-allocs", attrgetter("eval_id")),
    ("deployment-allocs", attrgetter("deployment_id")),
)


class ChangeIndex:
    def __init__(self, store: Store) -> None:
        self._waiters: dict[Topic, dict[asyncio.Event, None]] = {}
        self.reset(store)

    def reset(self, store: Store) -> None:
        self._allocs = store.allocs
        self._recent: dict[Topic, int] = {}
        self._older: dict[Topic, int] = {}
        # No topic that has been forgotten changed after the first, and none in `_older` after the second.
        self._forgotten_index = self._older_index = self._reset_index = store.index
        self._job_statuses: dict[str, str] = {}
        for topic in list(self._waiters):
            self._wake(topic)

    def index(self, topic: Topic) -> int:
        """The topic has not changed since this index."""
        if topic[0] == "allocs" and (alloc := self._allocs.get(topic[1])):
            # They are too many to keep a topic for each, until it is deleted.
            return max(alloc.modify_index, self._reset_index)
        return self._recent.get(topic) or self._older.get(topic, self._forgotten_index)

    async def wait(self, topic: Topic, index: int, timeout_s: float) -> None:
        if self.index(topic) > index:
            return
        changed = asyncio.Event()
        self._waiters.setdefault(topic, {})[changed] = None
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(timeout_s):
                    while self.index(topic) <= index:
                        changed.clear()
                        await changed.wait()
        finally:
            del self._waiters[topic][changed]
            if not self._waiters[topic]:
                del self._waiters[topic]

    def note(self, store: Store, changes: list[Change]) -> list[str]:
        """Returns the jobs whose status, which is derived and so in no row, has changed."""
        topics = dict.fromkeys(_topics(store, changes), store.index)
        restated = [job_id for kind, job_id in topics if kind == "summary" and self._restated(store, job_id)]
        topics.update((("jobs", job_id), store.index) for job_id in restated)
        parents = (version.job.parent_id for version in map(store.current, restated) if version)
        topics.update((("summary", parent_id), store.index) for parent_id in parents if parent_id)
        self._recent.update(topics)
        if self._waiters:
            for topic in topics:
                self._wake(topic)
            for change in changes:
                if change.table is store.allocs:
                    self._wake(("allocs", change.key))
        if len(self._recent) > _TOPICS_PER_GENERATION + len(store.allocs):
            self._older, self._recent = self._recent, {topic: self.index(topic) for topic in self._waiters}
            self._forgotten_index, self._older_index = self._older_index, store.index
        return restated

    def _restated(self, store: Store, job_id: str) -> bool:
        before = self._job_statuses.pop(job_id, None)
        if job_id not in store.jobs:
            return False
        status = self._job_statuses[job_id] = store.job_status(job_id)
        return status != before

    def _wake(self, topic: Topic) -> None:
        for changed in self._waiters.get(topic, ()):
            changed.set()


def _topics(store: Store, changes: list[Change]) -> list[Topic]:
    topics: list[Topic] = []
    allocs: list[Change] = []
    story_jobs: dict[str, None] = {}
    for change in changes:
        if (table := change.table) is store.allocs:
            allocs.append(change)
        elif table is store.stories:
            story_jobs[(change.new or change.old).slot.job_id] = None
        elif table.name not in _UNREAD_TABLES:
            topics += _row_topics(change)
    if story_jobs:
        topics += ("stories", ""), *(("job-stories", job_id) for job_id in story_jobs)
    return topics + _alloc_topics(allocs) if allocs else topics


def _row_topics(change: Change) -> list[Topic]:
    table, row = change.table.name, change.new or change.old
    topics = [(table, ""), (table, change.key)]
    if table in ("nodes", "sites"):
        topics.append(("fleet", ""))
    if table == "evals":
        topics += _eval_topics(change.old, change.new, row)
    elif table == "jobs":
        topics += [("summary", row.id), ("job-scale", row.id), ("job-deployments", row.id)]
    elif table in ("nodes", "node_pools"):
        topics.append(("pools", ""))
    elif table == "deployments":
        topics.append(("job-deployments", row.job_id))
    elif table in ("tokens", "policies", "roles"):
        topics.append(("acl", ""))
    return topics


def _eval_topics(old: Evaluation | None, new: Evaluation | None, row: Evaluation) -> list[Topic]:
    topics = [("job-evals", row.job_id)]
    before, after = (e.shortfalls if e and e.status is not EvalStatus.COMPLETE else None for e in (old, new))
    if before != after:
        topics += [("summary", row.job_id), ("jobs", "")]
    return topics


def _alloc_topics(changes: list[Change]) -> list[Topic]:
    """An entry's allocations share most of their topics, so each is made once."""
    topics = [("allocs", ""), ("fleet", "")]
    rows: list[Alloc] = []
    recounted: dict[str, None] = {}
    for _, key, old, new in changes:
        rows.append(row := new or old)
        if new is None:
            topics.append(("allocs", key))
        elif old and old.deployment_id != new.deployment_id:
            topics.append(("deployment-allocs", old.deployment_id))
        if not (old and new and old.client_status == new.client_status):
            recounted[row.slot.job_id] = None
        if row.observed.services or (old and old.observed.services):
            topics += _service_topics(old, new, row.job_id)
    for kind, id_of in _LISTS_OF_ALLOCS:
        topics += zip(itertools.repeat(kind), dict.fromkeys(map(id_of, rows)))
    if recounted:
        topics += *(("summary", job_id) for job_id in recounted), ("jobs", "")
    return topics


def _service_topics(old: Alloc | None, new: Alloc | None, job_id: str) -> list[Topic]:
    before, after = old.listed_services if old else (), new.listed_services if new else ()
    if before == after:
        return []
    names = (key_for(namespace_of(job_id), entry.name) for entry in before + after)
    return [("services", ""), ("job-services", job_id), *(("services", name) for name in names)]
