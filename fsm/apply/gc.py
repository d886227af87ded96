"""Deleting what is over."""

from msgspec.structs import replace

from fsm import rules
from fsm.apply import unclaimed
from fsm.apply.jobs import forget_job, prune_versions
from fsm.apply.liveness import evaluate_per_node_jobs
from fsm.apply.transaction import Transaction
from fsm.commands import Collect
from fsm.records.evaluation import EvalStatus


def collect(transaction: Transaction, command: Collect) -> None:
    store = transaction.store
    for job_id in command.jobs:
        if rules.job_is_collectable(store, job_id):
            for slot in store.slots_by_job.sorted(job_id):
                store.slots.delete(slot.key)
            forget_job(transaction, job_id)
    for node_id in command.nodes:
        if rules.node_is_collectable(store, node_id):
            unclaimed.forget_node(transaction, node_id)
            evaluate_per_node_jobs(transaction, node_id)
            store.nodes.delete(node_id)
    for deployment_id in command.deployments:
        if rules.deployment_is_collectable(store, deployment_id):
            store.deployments.delete(deployment_id)
    for eval_id in command.evals:
        if eval_id in store.evals and store.evals[eval_id].status is EvalStatus.COMPLETE:
            store.evals.delete(eval_id)
    for alloc_id in command.stories:
        if alloc_id not in store.allocs:
            store.stories.delete(alloc_id)
    if store.saved_chunks and store.saved_chunks[0].restore_id == command.restore:
        for number in sorted(store.saved_chunks):
            store.saved_chunks.delete(number)
    _collect_allocs(transaction, command.allocs)


def _collect_allocs(transaction: Transaction, alloc_ids: tuple[str, ...]) -> None:
    store = transaction.store
    job_ids = set()
    for alloc_id in alloc_ids:
        alloc = store.allocs.get(alloc_id)
        if alloc and rules.alloc_is_collectable(store, alloc):
            store.allocs.delete(alloc_id)
            job_ids.add(alloc.job_id)
            if story := store.stories.get(alloc_id):
                store.stories.put(replace(story, collected_ns=transaction.now_ns))
    for job_id in sorted(job_ids):
        prune_versions(transaction, job_id)
