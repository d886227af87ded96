"""Finding what is over, and old enough to delete."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

from fsm import rules
from fsm.commands import Collect
from fsm.records.alloc import Alloc
from fsm.records.base import HOUR, MINUTE
from fsm.records.evaluation import EvalStatus
from fsm.records.job import JobVersion
from fsm.store import Store
from scheduler.disks import keeps_a_disk
from scheduler.sites.batch import awaits_a_site, skippable_launches

# How long, and how many, stories are kept once their allocations are collected.
STORY_LIFE_NS = 72 * HOUR
MAX_ORPHAN_STORIES = 5_000
# A forced collection waits this long too, so that it cannot break a restore that is under way.
STALLED_RESTORE_NS = 10 * MINUTE
_ROWS_PER_STEP = 500

Row = TypeVar("Row")


@dataclass(frozen=True)
class Thresholds:
    """How long each kind is kept after its end. All 0 is a forced collection."""

    job_ns: int = 0
    eval_ns: int = 0
    batch_eval_ns: int = 0
    deployment_ns: int = 0
    node_ns: int = 0


def garbage(store: Store, kept_for: Thresholds, now_ns: int) -> Iterator[Collect]:
    """Each step looks at a bounded number of rows and may find nothing. Commit one before taking the next."""

    def old(time_ns: int, threshold_ns: int) -> bool:
        return time_ns + threshold_ns <= max(now_ns, store.now_ns)

    def old_for_job(job_id: str, time_ns: int) -> bool:
        current = store.current(job_id)
        threshold_ns = kept_for.batch_eval_ns if current and current.job.type.finishes else kept_for.eval_ns
        return old(time_ns, threshold_ns if current else min(kept_for.eval_ns, kept_for.job_ns))

    def job_is_old(job_id: str) -> bool:
        changes = [alloc.modify_ns for alloc in store.allocs_by_job[job_id].values()]
        return old(max([store.versions[store.jobs[job_id].current].submit_ns, *changes]), kept_for.job_ns)

    @cache
    def launches_that_stay(parent_id: str) -> list[JobVersion]:
        return [each for each in skippable_launches(store, parent_id, now_ns) if not job_is_over(each.job.id)]

    def explains_a_skip(alloc: Alloc) -> bool:
        parent_id = alloc.slot.site and store.versions[alloc.version_index].job.parent_id
        launches = launches_that_stay(parent_id) if parent_id else ()
        return any(each.index > alloc.version_index and each.submit_ns < alloc.ended_ns for each in launches)

    def job_may_go(job_id: str) -> bool:
        return job_is_over(job_id) and not any(map(explains_a_skip, store.allocs_by_job[job_id].values()))

    def job_is_over(job_id: str) -> bool:
        if not (rules.job_is_collectable(store, job_id) and job_is_old(job_id)):
            return False
        if awaits_a_site(store, store.versions[store.jobs[job_id].current]):
            return False
        is_batch = store.versions[store.jobs[job_id].current].job.type.finishes
        return is_batch or not any(keeps_a_disk(store, a) for a in store.allocs_by_job[job_id].values())

    def node_may_go(node_id: str) -> bool:
        allocs, node = store.allocs_by_node[node_id].values(), store.nodes.get(node_id)
        # A dark site's machines may all be at work. Only a purge says that they are gone.
        if node and (node.went_dark or store.site_is_dark(node.info.site)):
            return False
        # Its siblings would forget it, and it may have no other way to the servers.
        if node and node.info.relayed_by:
            return False
        return rules.node_is_collectable(store, node_id) and not any(keeps_a_disk(store, a) for a in allocs)

    # Jobs and nodes go first: a job pins the holders of its slots, and a node its lost allocations.
    for job_ids in _steps(store.jobs, 10):
        yield Collect(jobs=tuple(filter(job_may_go, job_ids)))
    for nodes in _steps(store.nodes.values(), 100):
        ids = (node.id for node in nodes if old(node.status_ns, kept_for.node_ns))
        yield Collect(nodes=tuple(filter(node_may_go, ids)))
    for allocs in _steps(store.allocs.values()):
        over = (
            a for a in allocs if rules.alloc_is_collectable(store, a) and old_for_job(a.job_id, a.modify_ns)
        )
        yield Collect(allocs=tuple(a.id for a in over if not (keeps_a_disk(store, a) or explains_a_skip(a))))
    for evaluations in _steps(store.evals.values()):
        done = (
            e for e in evaluations if e.status is EvalStatus.COMPLETE and old_for_job(e.job_id, e.modify_ns)
        )
        yield Collect(evals=tuple(evaluation.id for evaluation in done))
    for deployments in _steps(store.deployments.values()):
        ids = (
            deployment.id for deployment in deployments if old(deployment.modify_ns, kept_for.deployment_ns)
        )
        yield Collect(deployments=tuple(id for id in ids if rules.deployment_is_collectable(store, id)))
    latest = store.saved_chunks.get(len(store.saved_chunks) - 1)
    if latest and old(latest.staged_ns, STALLED_RESTORE_NS):
        yield Collect(restore=latest.restore_id)
    yield from _old_stories(store, now_ns)


def _old_stories(store: Store, now_ns: int) -> Iterator[Collect]:
    orphans: list[tuple[int, str]] = []
    for stories in _steps(store.stories.values()):
        orphans += [(story.collected_ns, story.alloc_id) for story in stories if story.collected_ns]
        yield Collect()
    orphans.sort(reverse=True)
    doomed = [
        alloc_id
        for rank, (collected_ns, alloc_id) in enumerate(orphans)
        if rank >= MAX_ORPHAN_STORIES
        or collected_ns + STORY_LIFE_NS <= now_ns - store.cluster.doubt_ns(now_ns)
    ]
    for alloc_ids in _steps(doomed):
        yield Collect(stories=tuple(alloc_ids))


def _steps(rows: Iterable[Row], size: int = _ROWS_PER_STEP) -> Iterator[list[Row]]:
    remaining = iter(list(rows))
    while step := list(itertools.islice(remaining, size)):
        yield step
