"""Telling allocations to stop, and giving them up."""

from collections.abc import Iterable

from msgspec.structs import replace

from fsm import words
from fsm.apply.transaction import RefusedError, Transaction
from fsm.commands import StopAlloc
from fsm.records.alloc import Alloc, Reach, Stop, StopCause
from fsm.records.cluster import Refusal
from fsm.records.evaluation import Trigger
from fsm.records.node import NodeStatus

_MAX_NODES_NAMED = 10


def stop_alloc(transaction: Transaction, alloc: Alloc, stop: Stop) -> Alloc:
    if alloc.stop is not None:
        return alloc
    opening = "Closed" if alloc.dead else words.TOLD_TO_STOP
    transaction.tell(alloc, stop.cause.value, f"{opening}: {stop.reason}.")
    for run in transaction.store.allocs_by_node.sorted(alloc.node_id) if alloc.slot.timer else ():
        if run.timer_id == alloc.id and run.in_timers_room and run.wanted:
            # It outlasts the reservation.
            transaction.change_alloc(run, in_timers_room=False)
    reach = Reach.REACHABLE if alloc.reach is Reach.RECONNECTING else alloc.reach
    return transaction.change_alloc(alloc, stop=stop, reach=reach)


def hurry_stop(transaction: Transaction, alloc: Alloc) -> Alloc:
    if alloc.stop is None or alloc.stop.skip_shutdown_delay or not alloc.possibly_running:
        return alloc
    transaction.tell(alloc, "operator", "An operator hurried its stop: it skips every shutdown_delay.")
    return transaction.change_alloc(alloc, stop=replace(alloc.stop, skip_shutdown_delay=True))


def give_up(transaction: Transaction, alloc: Alloc, rule: str, why: str) -> Alloc:
    transaction.tell(alloc, rule, f"{words.MARKED_LOST}: {why}.")
    return transaction.change_alloc(
        alloc, reach=Reach.LOST, held=False, lost_at_ns=0, ended_ns=transaction.now_ns
    )


def settle_silent_node(transaction: Transaction, node_id: str) -> None:
    """A silent node is disconnected for as long as something on it is waited for, and then down."""
    store = transaction.store
    node = store.nodes.get(node_id)
    if node is None or node.status is not NodeStatus.DISCONNECTED:
        return
    if not any(alloc.reach is Reach.UNKNOWN for alloc in store.allocs_by_node[node_id].values()):
        event = ("Cluster", "Node down: none of its allocations is waited for any longer")
        transaction.change_node(node, event, status=NodeStatus.DOWN, status_ns=transaction.now_ns)


def stop_by_operator(transaction: Transaction, command: StopAlloc) -> None:
    alloc = transaction.store.allocs.get(command.alloc_id)
    if alloc is None:
        raise RefusedError(Refusal.NOT_FOUND, "alloc not found")
    warn_of_unreachable(transaction, [alloc])
    stop = Stop(StopCause.OPERATOR, "an operator stopped it", command.skip_shutdown_delay)
    alloc = stop_alloc(transaction, alloc, stop)
    if command.hurry:
        alloc = hurry_stop(transaction, alloc)
    if alloc.held:
        warn_of_two_copies(transaction, alloc)
        transaction.tell(alloc, "operator", "An operator released its slot, which `replace = false` held.")
        alloc = transaction.change_alloc(alloc, held=False)
        if not alloc.lost_at_ns:
            give_up(transaction, alloc, "operator", "it was released, with no window to wait out")
            settle_silent_node(transaction, alloc.node_id)
    transaction.answer_with_eval(alloc.job_id, Trigger.ALLOC_STOP)


def warn_of_two_copies(transaction: Transaction, alloc: Alloc) -> None:
    if not alloc.lease_ns:
        transaction.warnings.append(
            f"{alloc.slot.name} has replace = false, and {words.short(alloc.id)} may still run on "
            f"{alloc.node_name}: its replacement may be a second copy"
        )


def warn_of_unreachable(transaction: Transaction, allocs: Iterable[Alloc]) -> None:
    """Never let a caller think that an unreachable node has done what it was asked."""
    node_ids = sorted({alloc.node_id for alloc in allocs if alloc.possibly_running})
    nodes = [transaction.store.nodes.get(node_id) for node_id in node_ids]
    silent = [node for node in nodes if node and node.status is not NodeStatus.READY]
    for node in silent[:_MAX_NODES_NAMED]:
        transaction.warnings.append(
            f"pending on node {node.info.name}, last heard at {words.moment(node.last_heard_ns)}: "
            "its tasks may run on until it returns"
        )
    if len(silent) > _MAX_NODES_NAMED:
        transaction.warnings.append(f"pending on {len(silent) - _MAX_NODES_NAMED} more unreachable nodes")
