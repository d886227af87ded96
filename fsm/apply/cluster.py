"""The cluster's identity, and its generations."""

from msgspec.structs import replace

from fsm.apply.transaction import RefusedError, Transaction
from fsm.commands import EndQuarantine, FoundCluster, NewGeneration, RestorePart
from fsm.quarantine import assess
from fsm.records.base import SECOND
from fsm.records.cluster import Refusal, SavedChunk
from fsm.records.evaluation import Trigger
from fsm.store import Store


def found(transaction: Transaction, command: FoundCluster) -> None:
    store = transaction.store
    if not store.cluster.id:
        store.clusters.put(replace(store.cluster, id=command.cluster_id))


def new_generation(transaction: Transaction, _: NewGeneration) -> None:
    begin_generation(transaction.store, transaction.store, transaction.now_ns)


def begin_generation(store: Store, replaced: Store, now_ns: int) -> None:
    """Above the clock too, since a generation that neither state knows of may have come between."""
    generation = max(store.cluster.generation + 1, replaced.cluster.generation + 1, now_ns // SECOND + 1)
    quarantine = assess(store, replaced, now_ns)
    store.clusters.put(replace(store.cluster, generation=generation, last_epoch=0, quarantine=quarantine))


def end_quarantine(transaction: Transaction, command: EndQuarantine) -> None:
    store = transaction.store
    if store.cluster.generation == command.generation and (quarantine := store.cluster.quarantine):
        store.clusters.put(replace(store.cluster, quarantine=None))
        # A job that only waited for this has no open evaluation to show it.
        fenced = (v.job for v in store.versions.values() if any(g.fence_ns(0) for g in v.job.task_groups))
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
