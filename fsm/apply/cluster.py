"""The cluster's identity, and its generations."""

from msgspec.structs import replace

from fsm.apply.transaction import RefusedError, Transaction
from fsm.commands import EndQuarantine, FoundCluster, NewGeneration, RestorePart
from fsm.records.base import SECOND
from fsm.records.cluster import Refusal, SavedChunk
from fsm.records.evaluation import Trigger
from fsm.rules import blocks_slot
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
    nodes = _known_nodes(store) | _known_nodes(replaced)
    quarantine_ns = max(_longest_lease_ns(store), _longest_lease_ns(replaced)) if nodes else 0
    store.clusters.put(
        replace(
            store.cluster,
            generation=generation,
            last_epoch=0,
            quarantine_ns=quarantine_ns,
            awaited_nodes=tuple(sorted(nodes)) if quarantine_ns else (),
        )
    )


def _known_nodes(store: Store) -> set[str]:
    # A purged node has no row, yet holds its leases until they expire.
    purged = (id for id in store.allocs_by_node if id not in store.nodes)
    leased = (id for id in purged if any(map(blocks_slot, store.allocs_by_node[id].values())))
    return {*store.nodes, *leased, *store.cluster.awaited_nodes}


def _longest_lease_ns(store: Store) -> int:
    policy_ns = max((node.info.fence_ns for node in store.nodes.values()), default=0)
    groups = [group for version in store.versions.values() for group in version.job.task_groups]
    leases = [group.lease_ns(policy) for group in groups for policy in (0, policy_ns)]
    return max([*leases, policy_ns, store.cluster.quarantine_ns])


def end_quarantine(transaction: Transaction, command: EndQuarantine) -> None:
    store = transaction.store
    if store.cluster.generation == command.generation and store.cluster.quarantine_ns:
        store.clusters.put(replace(store.cluster, quarantine_ns=0, awaited_nodes=()))
        # A job that only waited for this has no open evaluation to show it.
        fenced = (v.job for v in store.versions.values() if any(g.fence_ns(0) for g in v.job.task_groups))
        for job_id in sorted({*store.open_evals_by_job, *(job.id for job in fenced)}):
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
