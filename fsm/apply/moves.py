"""Marking the copies that a rebalance moves. The scheduler moves them, each in its turn."""

from fsm.apply.transaction import RefusedError, Transaction
from fsm.commands import MoveAllocs
from fsm.records.cluster import Refusal
from fsm.records.evaluation import Trigger


def mark(transaction: Transaction, command: MoveAllocs) -> None:
    store = transaction.store
    if transaction.job(command.job_id).index != command.version_index:
        raise RefusedError(Refusal.CONFLICT, "the job changed while its rebalance was worked out: try again")
    for alloc_id, node_id in sorted(command.targets.items()):
        alloc, node = store.allocs_by_job[command.job_id].get(alloc_id), store.nodes.get(node_id)
        if alloc and alloc.live and node and not alloc.move_to:
            transaction.change_alloc(alloc, move_to=node_id)
            transaction.tell(alloc, "rebalance", f"An operator's rebalance moves it to {node.info.name}.")
    transaction.answer_with_eval(command.job_id, Trigger.ALLOC_STOP)
