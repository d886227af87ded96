"""The cluster's identity, format level and generations, and the comparison of its replicas."""

from msgspec.structs import replace

from fsm import epochs
from fsm.apply.failover import await_reports
from fsm.apply.transaction import RefusedError, Transaction
from fsm.commands import (
    CheckState,
    ConfigureScheduler,
    EndQuarantine,
    FoundCluster,
    NewGeneration,
    RaiseLevel,
    ReportDigest,
    RestorePart,
)
from fsm.quarantine import assess
from fsm.records.base import SECOND
from fsm.records.cluster import Refusal, SavedChunk, StateDigest
from fsm.records.evaluation import Trigger
from fsm.store import Store


def found(transaction: Transaction, command: FoundCluster) -> None:
    store = transaction.store
    if not store.cluster.id:
        store.clusters.put(replace(store.cluster, id=command.cluster_id))


def raise_level(transaction: Transaction, command: RaiseLevel) -> None:
    store = transaction.store
    store.clusters.put(replace(store.cluster, level=max(store.cluster.level, command.level)))


def begin_check(transaction: Transaction, command: CheckState) -> None:
    store = transaction.store
    for server_id in sorted(store.digests):
        store.digests.delete(server_id)
    store.clusters.put(replace(store.cluster, check_id=command.check_id))


def record_digest(transaction: Transaction, command: ReportDigest) -> None:
    store = transaction.store
    if command.check_id == store.cluster.check_id:
        store.digests.put(StateDigest(command.server_id, command.digest))


def new_generation(transaction: Transaction, command: NewGeneration) -> None:
    begin_generation(transaction.store, transaction.store, transaction.now_ns, command.epoch_floor)


def begin_generation(store: Store, replaced: Store, now_ns: int, epoch_floor: int) -> None:
    """Above the clock too, since a generation that neither state knows of may have come between."""
    generation = max(store.cluster.generation + 1, replaced.cluster.generation + 1, now_ns // SECOND + 1)
    if epoch_floor:
        cluster = epochs.after_restore(store.cluster, replaced.cluster, generation, epoch_floor)
    else:
        cluster = replace(store.cluster, generation=generation, last_epoch=0, epoch_base=0)
    quarantine = assess(store, replaced, now_ns)
    await_reports(store, replaced)
    store.clusters.put(replace(cluster, quarantine=quarantine, level=replaced.cluster.level, stopped_jobs=()))


def end_quarantine(transaction: Transaction, command: EndQuarantine) -> None:
    store = transaction.store
    if store.cluster.generation == command.generation and (quarantine := store.cluster.quarantine):
        store.clusters.put(replace(store.cluster, quarantine=None))
        # A job that only waited for this, or only for a standby, has no open evaluation to show it.
        jobs = (version.job for version in store.versions.values())
        fenced = (job for job in jobs if any(g.fence_ns(0) or g.fails_over for g in job.task_groups))
        held = (job_id for job_id in quarantine.groups if job_id in store.jobs)
        waiting = {*store.open_evals_by_job, *store.per_node_jobs(), *held, *(job.id for job in fenced)}
        for job_id in sorted(waiting):
            transaction.evaluate(job_id, Trigger.NODE_UPDATE)


def stage_restore(transaction: Transaction, command: RestorePart) -> None:
    """Only keeps the chunk. The machine reads it, since a restore replaces the store itself."""
    chunks = transaction.store.saved_chunks
    if command.number == 0:
        for number in sorted(chunks):
            chunks.delete(number)
    elif command.number != len(chunks) or chunks[0].restore_id != command.restore_id:
        raise RefusedError(Refusal.CONFLICT, "this restore stalled, or another has begun since it did")
    chunks.put(SavedChunk(command.restore_id, command.number, command.chunk, transaction.now_ns))


def configure_scheduler(transaction: Transaction, command: ConfigureScheduler) -> None:
    store = transaction.store
    if command.check_index not in (None, store.cluster.scheduler.modify_index):
        raise RefusedError(Refusal.CONFLICT, "the scheduler's settings have changed")
    settings = replace(command.settings, modify_index=transaction.index)
    store.clusters.put(replace(store.cluster, scheduler=settings))
    for job_id in sorted(store.open_evals_by_job):
        transaction.evaluate(job_id, Trigger.QUEUED_ALLOCS)
