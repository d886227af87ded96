"""Recording a run that a node's own timer has launched, as an allocation of that period's child job."""

from msgspec.structs import replace

from fsm import words
from fsm.apply import history
from fsm.apply.allocs import stop_alloc
from fsm.apply.jobs import submit
from fsm.apply.transaction import Transaction
from fsm.records.alloc import Alloc, Slot, Stop, StopCause
from fsm.records.evaluation import Trigger
from fsm.records.job import Job, JobVersion
from fsm.records.node import Node
from fsm.records.scopes import namespace_of
from fsm.records.timer import TimerRun, alloc_of_run, periodic_child


def record(transaction: Transaction, node: Node, run: TimerRun) -> None:
    """A node sends it again until it hears that it is on record."""
    store, period = transaction.store, words.moment(run.period_ns)
    if run.alloc_id in store.allocs or run.alloc_id in store.stories:
        return
    timer = store.allocs_by_node[node.id].get(run.timer_id)
    # A node's word alone earns it no job, and so no secrets.
    if not (
        timer and timer.slot.timer and not timer.dead and store.has_namespace(namespace_of(timer.job_id))
    ):
        text = f"Its run for {period} is not recorded, since the servers no longer have that timer"
        history.add(transaction, history.about(node, "timer", text))
        return
    child = _version_of(transaction, periodic_child(store.versions[timer.version_index].job, run.period_ns))
    alloc = alloc_of_run(run, timer, child.job, node.info.site)
    alloc = replace(alloc, version_index=child.index, job_version=child.version, run=child.run)
    if lease_ns := child.group_of(alloc).lease_ns(node.info.fence_ns):
        store.clusters.put(replace(store.cluster, last_epoch=store.cluster.last_epoch + 1))
        alloc = replace(alloc, epoch=store.cluster.epoch, lease_ns=lease_ns)
    alloc = transaction.change_alloc(
        alloc,
        in_timers_room=run.in_timers_room and timer.wanted,
        create_ns=transaction.now_ns,
        create_index=transaction.index,
    )
    when = f"at {words.moment(run.launched_ns)}, for the period of {period}"
    transaction.tell(alloc, "timer", f"Launched by the timer on {node.info.name} {when}.")
    _take_slot(transaction, alloc)
    if not child.launched_by_timers or node.drain or transaction.job(child.job.id).stopped:
        transaction.evaluate(child.job.id, Trigger.PERIODIC_JOB)


def _version_of(transaction: Transaction, child: Job) -> JobVersion:
    """A site that was dark through an update launches the same period from an earlier version."""
    store, current = transaction.store, transaction.store.current(child.id)
    if known := next((version for version in store.history(child.id) if version.job == child), None):
        return known
    submit(transaction, child, None, stopped=bool(current and current.stopped))
    version = replace(transaction.job(child.id), launched_by_timers=not current or current.launched_by_timers)
    store.versions.put(version)
    return version


def _take_slot(transaction: Transaction, alloc: Alloc) -> None:
    store = transaction.store
    if (slot := store.slots.get(alloc.slot)) is None:
        store.slots.put(Slot(alloc.slot, alloc.run, alloc.id, alloc.epoch, modify_index=transaction.index))
        return
    first = store.allocs[slot.holder]
    repeats = f"{words.short(first.id)} on {first.node_name} was launched for the same period"
    if alloc.lease_ns:
        # It has had no lease, so it has not started.
        stop_alloc(transaction, alloc, Stop(StopCause.DUPLICATE, repeats))
    else:
        transaction.tell(alloc, "timer", f"It is a repeat: {repeats}, and its node had not heard of that.")
