"""Copies that were placed in history which a restore undid. They run on until a job adopts or stops them."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from fsm.apply.transaction import RefusedError, Transaction
from fsm.commands import AdoptAllocs, StopUnclaimed
from fsm.records.alloc import Reach, Slot, Unclaimed
from fsm.records.cluster import Refusal
from fsm.records.evaluation import Trigger
from fsm.records.observation import Observation

_KEPT_STOPPED_JOBS = 1000


def record(transaction: Transaction, copies: Iterable[Unclaimed]) -> None:
    for copy in copies:
        transaction.store.unclaimed.put(copy)
        if copy.slot.job_id in transaction.store.jobs:
            transaction.evaluate(copy.slot.job_id, Trigger.RECONNECT, copy.node_id)


def observe(transaction: Transaction, node_id: str, seen: Mapping[str, Observation], *, whole: bool) -> None:
    store = transaction.store
    for copy in store.unclaimed_by_node.sorted(node_id):
        if (observed := seen.get(copy.id)) is None and not whole:
            continue
        if observed is None or observed.dead:
            store.unclaimed.delete(copy.id)
        elif observed.phase is not copy.phase:
            store.unclaimed.put(replace(copy, phase=observed.phase))


def forget_node(transaction: Transaction, node_id: str) -> None:
    observe(transaction, node_id, {}, whole=True)


def stop(transaction: Transaction, command: StopUnclaimed) -> None:
    if (copy := transaction.store.unclaimed.get(command.alloc_id)) is None:
        raise RefusedError(Refusal.NOT_FOUND, "no unclaimed allocation has that id")
    _stop(transaction, copy)


def stop_job(transaction: Transaction, job_id: str) -> None:
    """Also those on nodes that have not yet reported, even if the job is purged by the time that they do."""
    store, cluster = transaction.store, transaction.store.cluster
    for copy in store.unclaimed_by_job.sorted(job_id):
        _stop(transaction, copy)
    if cluster.lost_epochs and job_id not in cluster.stopped_jobs:
        stopped = (*cluster.stopped_jobs, job_id)[-_KEPT_STOPPED_JOBS:]
        store.clusters.put(replace(cluster, stopped_jobs=stopped))


def _stop(transaction: Transaction, copy: Unclaimed) -> None:
    node = transaction.node(copy.node_id)
    transaction.store.unclaimed.delete(copy.id)
    transaction.change_node(node, strays=(*node.strays, copy.id))


def adopt(transaction: Transaction, command: AdoptAllocs) -> None:
    store = transaction.store
    for alloc in command.allocs:
        current = store.current(alloc.job_id)
        if alloc.id not in store.unclaimed or current is None or current.index != alloc.version_index:
            raise RefusedError(Refusal.STALE, "the copy or its job has changed")
        store.unclaimed.delete(alloc.id)
        rivals = store.allocs_by_slot[alloc.slot].values()
        duplicate = any(rival.wanted and rival.reach is not Reach.UNKNOWN for rival in rivals)
        alloc = transaction.change_alloc(
            alloc,
            reach=Reach.RECONNECTING if duplicate else Reach.REACHABLE,
            create_ns=transaction.now_ns,
            create_index=transaction.index,
        )
        if not duplicate:
            store.slots.put(
                Slot(alloc.slot, alloc.run, alloc.id, alloc.epoch, modify_index=transaction.index)
            )
        version = "a job version that the restore undid" if alloc.runs_lost_version else "the job as it is"
        transaction.tell(
            alloc, "adopted", f"Adopted after a restore: {alloc.node_name} runs it on {version}."
        )
        transaction.evaluate(alloc.job_id, Trigger.RECONNECT, alloc.node_id)
