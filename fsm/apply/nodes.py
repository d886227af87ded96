"""Eligibility and drains."""

from msgspec.structs import replace

from fsm.apply.allocs import warn_of_unreachable
from fsm.apply.liveness import evaluate_per_node_jobs
from fsm.apply.transaction import RefusedError, Transaction
from fsm.commands import AdvanceDrain, DrainNode, SetEligibility
from fsm.records.cluster import Refusal
from fsm.records.evaluation import Trigger
from fsm.records.node import Drain, LastDrain, LocalDrain, Node


def set_eligibility(transaction: Transaction, command: SetEligibility) -> None:
    node = transaction.node(command.node_id)
    if command.eligible and node.drain:
        message = "can not set node's scheduling eligibility to eligible while it is draining"
        raise RefusedError(Refusal.INVALID, message)
    if node.eligible != command.eligible:
        event = f"Node marked as {'eligible' if command.eligible else 'ineligible'} for scheduling"
        transaction.change_node(node, ("Cluster", event), eligible=command.eligible)
        evaluate_per_node_jobs(transaction, node.id)


def drain(transaction: Transaction, command: DrainNode) -> None:
    node, now_ns, spec = transaction.node(command.node_id), transaction.now_ns, command.spec
    if spec is None:
        transaction.change_node(
            node,
            ("Drain", "Node drain disabled") if node.drain else None,
            drain=None,
            last_drain=_last_drain(transaction, node, "canceled") if node.drain else node.last_drain,
            eligible=node.eligible or command.mark_eligible,
        )
    else:
        warn_of_unreachable(transaction, transaction.store.allocs_by_node[node.id].values())
        started_ns = node.drain.started_ns if node.drain else now_ns
        transaction.change_node(
            node,
            ("Drain", "Node drain strategy updated" if node.drain else "Node drain strategy set"),
            drain=Drain(spec, started_ns, spec.force_at_ns(now_ns)),
            last_drain=LastDrain("draining", started_ns, now_ns, command.meta),
            eligible=False,
        )
    _evaluate_residents(transaction, node.id)
    evaluate_per_node_jobs(transaction, node.id)


def take_local_drain(transaction: Transaction, node_id: str, local: LocalDrain | None) -> None:
    node = transaction.node(node_id)
    if local is not None and local.number > node.local_drain_number:
        transaction.change_node(node, local_drain_number=local.number)
        meta = {"message": "requested on the node while it was cut off"}
        drain(transaction, DrainNode(node_id, local.spec, mark_eligible=True, meta=meta))


def advance_drain(transaction: Transaction, command: AdvanceDrain) -> None:
    node = transaction.node(command.node_id)
    if node.drain is None or node.modify_index != command.node_index:
        raise RefusedError(Refusal.STALE, "the node has changed")
    if command.complete:
        last_drain = _last_drain(transaction, node, "complete")
        transaction.change_node(node, ("Drain", "Node drain complete"), drain=None, last_drain=last_drain)
    else:
        transaction.change_node(node, drain=replace(node.drain, system_jobs_leave=True))
    _evaluate_residents(transaction, node.id)


def _last_drain(transaction: Transaction, node: Node, status: str) -> LastDrain | None:
    return node.last_drain and replace(node.last_drain, status=status, updated_ns=transaction.now_ns)


def _evaluate_residents(transaction: Transaction, node_id: str) -> None:
    allocs = transaction.store.allocs_by_node[node_id].values()
    for job_id in sorted({alloc.job_id for alloc in allocs if alloc.wanted}):
        transaction.evaluate(job_id, Trigger.NODE_DRAIN, node_id)
