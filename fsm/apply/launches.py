"""Children of periodic and parameterized jobs. The leader reads the cron, and the log only counts periods."""

from msgspec.structs import replace

from fsm.apply.jobs import submit
from fsm.apply.transaction import RefusedError, Transaction
from fsm.commands import DispatchJob, LaunchPeriodic
from fsm.records.base import SECOND
from fsm.records.cluster import Refusal
from fsm.records.evaluation import Trigger
from fsm.records.job import JobVersion
from fsm.records.timer import periodic_child


def launch(transaction: Transaction, command: LaunchPeriodic) -> None:
    """A period is used up in the entry that launches it, so no change of leader can repeat or lose one."""
    store, parent = transaction.store, _parent(transaction, command.job_id, command.version_index)
    head, periodic = store.jobs[command.job_id], parent.job.periodic
    assert periodic, "that version is periodic"
    if command.period_ns:
        if command.period_ns <= head.launched_ns:
            raise RefusedError(Refusal.STALE, "that period has been launched")
        store.jobs.put(replace(head, launched_ns=command.period_ns))
        # Each site minds its own overlaps, or one that is dark would cost all the others their runs.
        as_a_whole = periodic.prohibit_overlap and not all(group.per_site for group in parent.job.task_groups)
        if as_a_whole and any(store.job_status(c) != "dead" for c in store.children(head.id)):
            return
    child = periodic_child(parent.job, command.period_ns or transaction.now_ns)
    if child.id not in store.jobs:
        submit(transaction, child, None)
        if not command.period_ns:
            store.versions.put(replace(transaction.job(child.id), forced=True))
        transaction.answer_with_eval(child.id, Trigger.PERIODIC_JOB)
    elif not command.period_ns:
        raise RefusedError(Refusal.CONFLICT, "the job was launched in this same second")


def dispatch(transaction: Transaction, command: DispatchJob) -> None:
    store, job = transaction.store, _parent(transaction, command.job_id, command.version_index).job
    for child_id in store.children(job.id) if command.token else ():
        if (earlier := transaction.job(child_id)).job.dispatch_idempotency_token == command.token:
            transaction.version_index = earlier.index
            return
    parts = (command.id_prefix, str(transaction.now_ns // SECOND), transaction.new_id()[:8])
    suffix = f"/dispatch-{'-'.join(filter(None, parts))}"
    child = replace(
        job,
        id=job.id + suffix,
        name=job.name + suffix,
        parent_id=job.id,
        parameterized_job=None,
        dispatched=True,
        dispatch_idempotency_token=command.token,
        payload=command.payload,
        meta=job.meta | command.meta,
        priority=command.priority or job.priority,
    )
    submit(transaction, child, None)
    transaction.answer_with_eval(child.id, Trigger.JOB_REGISTER)


def _parent(transaction: Transaction, job_id: str, version_index: int) -> JobVersion:
    parent = transaction.job(job_id)
    if parent.stopped:
        raise RefusedError(Refusal.INVALID, "a stopped job launches nothing")
    if parent.index != version_index:
        raise RefusedError(Refusal.CONFLICT, "the job has just been changed: try again")
    return parent
