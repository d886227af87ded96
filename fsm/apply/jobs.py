"""Registering, stopping, scaling and reverting jobs."""

from msgspec.structs import replace

from fsm import words
from fsm.apply import unclaimed
from fsm.apply.allocs import hurry_stop, stop_alloc, warn_of_unreachable
from fsm.apply.scopes import require_namespace
from fsm.apply.transaction import RefusedError, Transaction
from fsm.commands import EvaluateJob, MarkStable, RegisterJob, RevertJob, ScaleJob, StopJob
from fsm.records.alloc import Stop, StopCause
from fsm.records.cluster import Refusal
from fsm.records.deployment import WAITS_FOR_NODES, Deployment, DeploymentStatus
from fsm.records.evaluation import Trigger
from fsm.records.job import Job, JobHead, JobType, JobVersion, Submission
from fsm.records.scopes import name_of, namespace_of
from fsm.store import Store


def version_after(
    current: JobVersion | None, job: Job, index: int, now_ns: int, submission: Submission | None = None
) -> JobVersion:
    """The version that registering `job` leaves current: the same one if nothing changes."""
    if current is None:
        return JobVersion(index, 0, job, now_ns, create_index=index, run=index, submission=submission)
    if current.job == job and not current.stopped:
        return current
    run = index if current.stopped else current.run
    return JobVersion(
        index, current.version + 1, job, now_ns, current.create_index, run, submission=submission
    )


def job_to_register(current: JobVersion | None, command: RegisterJob) -> Job:
    job = command.job
    if current is None or not command.preserve_counts:
        return job
    counts = {group.name: group.count for group in current.job.task_groups}
    groups = tuple(replace(group, count=counts.get(group.name, group.count)) for group in job.task_groups)
    return replace(job, task_groups=groups)


def kind_change(old: Job, new: Job) -> str:
    """Why a registration is refused, and so also its plan, or ""."""
    if old.type is not new.type:
        return f'cannot update job from type "{old.type}" to "{new.type}"'
    for kind, was, will_be in (
        ("periodic", old.periodic, new.periodic),
        ("parameterized", old.parameterized_job, new.parameterized_job),
    ):
        if bool(was) != bool(will_be):
            return f"cannot change whether a job is {kind}: purge it first, or use another id"
    return ""


def register(transaction: Transaction, command: RegisterJob) -> None:
    current = transaction.store.current(command.job.id)
    _check_index(current, command.check_index)
    job = job_to_register(current, command)
    if current and (problem := kind_change(current.job, job)):
        raise RefusedError(Refusal.INVALID, problem)
    submit(transaction, job, command.submission, stopped=command.stopped and current is None)
    _retry_failed_system_allocs(transaction, job)
    transaction.answer_with_eval(job.id, Trigger.JOB_REGISTER)


def submit(
    transaction: Transaction, job: Job, submission: Submission | None, *, stopped: bool = False
) -> None:
    require_namespace(transaction, job.id)
    current = transaction.store.current(job.id)
    version = version_after(current, job, transaction.index, transaction.now_ns, submission)
    if stopped:
        version = replace(version, stopped=True)
    transaction.version_index = version.index
    if version is not current:
        _warn_of_launch_settings(transaction, job)
        _make_current(transaction, version, "Cancelled due to newer version of job")


def _warn_of_launch_settings(transaction: Transaction, job: Job) -> None:
    """These change in place, but a process is handed them when it starts."""
    current = transaction.store.current(job.id)
    if current is None or current.stopped:
        return
    for group in job.task_groups:
        before = current.job.group(group.name)
        for task in group.tasks:
            old = before.task(task.name) if before else None
            if old and (old.kill_signal, old.log_config) != (task.kill_signal, task.log_config):
                transaction.warnings.append(
                    f'task "{task.name}" keeps its old kill_signal and logs settings until it next starts'
                )


def stop(transaction: Transaction, command: StopJob) -> None:
    store = transaction.store
    unclaimed.stop_job(transaction, command.job_id)
    # Stopping what is not there succeeds, so that a script can be run twice.
    if (current := store.current(command.job_id)) is None:
        return
    allocs = store.allocs_by_job.sorted(command.job_id)
    warn_of_unreachable(transaction, allocs)
    if command.skip_shutdown_delay:
        for alloc in allocs:
            if alloc.wanted:
                stop_alloc(transaction, alloc, Stop(StopCause.NOT_NEEDED, "its job was stopped", True))
            elif command.hurry:
                hurry_stop(transaction, alloc)
    if not current.stopped:
        _make_stopped(transaction, current)
    transaction.version_index = transaction.job(command.job_id).index
    transaction.answer_with_eval(command.job_id, Trigger.JOB_DEREGISTER)
    if command.purge:
        forget_job(transaction, command.job_id)


def forget_job(transaction: Transaction, job_id: str) -> None:
    """Its allocations stay until they are over, so that a fence outlasts a purge."""
    store = transaction.store
    store.jobs.delete(job_id)
    for deployment in store.deployments_by_job.sorted(job_id):
        store.deployments.delete(deployment.id)
    prune_versions(transaction, job_id)


def scale(transaction: Transaction, command: ScaleJob) -> None:
    current = transaction.job(command.job_id)
    _check_index(current, command.check_index)
    job, count = current.job, command.count
    group = job.group(command.group)
    deployment = transaction.store.latest_deployment(job.id)
    if group is None:
        problem = f'task group "{command.group}" specified for scaling does not exist in job'
    elif current.stopped:
        problem = "a stopped job cannot be scaled"
    elif count < 0:
        problem = "scaling action count can't be negative"
    elif job.type.per_node and count > 1:
        problem = f'jobs of type "{job.type}" can only be scaled between 0 and 1'
    elif group.scaling and count < group.scaling.min:
        problem = f"group count was less than scaling policy minimum: {count} < {group.scaling.min}"
    elif group.scaling and count > group.scaling.max:
        problem = f"group count was greater than scaling policy maximum: {count} > {group.scaling.max}"
    elif deployment and _blocks_scaling(deployment, command):
        problem = "job scaling blocked due to active deployment"
    else:
        groups = tuple(replace(each, count=count) if each is group else each for each in job.task_groups)
        submit(transaction, replace(job, task_groups=groups), None)
        copies = (a for a in transaction.store.allocs_by_job[job.id].values() if a.slot.group == group.name)
        if command.worst_first:
            surplus = [a for a in copies if count < group.count and a.stop is None]
        else:
            surplus = [a for a in copies if count <= a.slot.index < group.count]
        warn_of_unreachable(transaction, surplus)
        transaction.answer_with_eval(job.id, Trigger.JOB_SCALING)
        return
    raise RefusedError(Refusal.INVALID, problem)


def _blocks_scaling(deployment: Deployment, command: ScaleJob) -> bool:
    # One that only waits for nodes may wait for days, and the next deployment takes that over.
    is_busy = deployment.active and deployment.description != WAITS_FOR_NODES
    return is_busy and deployment.version_index != command.corrects_index


def revert(transaction: Transaction, command: RevertJob) -> None:
    current = transaction.job(command.job_id)
    if command.prior_version not in (None, current.version):
        message = f"Current job has version {current.version}; enforcing version {command.prior_version}"
        raise RefusedError(Refusal.CONFLICT, message)
    if command.version == current.version:
        raise RefusedError(Refusal.INVALID, "can't revert to current version")
    target = _numbered(transaction.store, command.job_id, command.version)
    if not command.stopped:
        submit(transaction, target.job, target.submission)
        transaction.answer_with_eval(command.job_id, Trigger.JOB_REGISTER)
        return
    unclaimed.stop_job(transaction, command.job_id)
    warn_of_unreachable(transaction, transaction.store.allocs_by_job[command.job_id].values())
    _make_stopped(transaction, replace(current, job=target.job, submission=target.submission))
    transaction.version_index = transaction.index
    transaction.answer_with_eval(command.job_id, Trigger.JOB_DEREGISTER)


def mark_stable(transaction: Transaction, command: MarkStable) -> None:
    store, current = transaction.store, transaction.job(command.job_id)
    set_stable(transaction, _numbered(store, command.job_id, command.version), command.stable)
    deployment = store.latest_deployment(command.job_id)
    is_news = command.stable and not current.stable and command.version == current.version
    if is_news and deployment and store.cluster.level > 1:
        # A deployment is kept true after its success only while its version is stable.
        transaction.evaluate(command.job_id, Trigger.DEPLOYMENT)


def set_stable(transaction: Transaction, version: JobVersion, stable: bool) -> None:
    store = transaction.store
    store.versions.put(replace(version, stable=stable))
    store.jobs.put(replace(store.jobs[version.job.id], modify_index=transaction.index))


def evaluate(transaction: Transaction, command: EvaluateJob) -> None:
    current = transaction.job(command.job_id)
    if current.job.launches_children and not current.job.has_timers and command.trigger is not Trigger.SWEEP:
        raise RefusedError(Refusal.INVALID, "a periodic or parameterized job has nothing to evaluate")
    if command.force_reschedule:
        _release_failed(transaction, command.job_id)
    if command.trigger is not Trigger.SWEEP:
        _retry_failed_system_allocs(transaction, current.job)
    transaction.version_index = current.index
    transaction.answer_with_eval(command.job_id, command.trigger)


def prune_versions(transaction: Transaction, job_id: str) -> None:
    store = transaction.store
    history = store.history(job_id)
    kept = {version.index for version in history[: transaction.retention.job_versions]}
    kept.update([version.index for version in history if version.stable][:1])
    if deployment := store.latest_deployment(job_id):
        kept.update(rollout.promoted_index for rollout in deployment.groups.values())
        kept.update(release.version_index for release in deployment.earlier)
    for version in store.versions_by_job.sorted(job_id):
        if version.index not in kept and not store.allocs_use(version.index):
            store.versions.delete(version.index)


def _make_stopped(transaction: Transaction, current: JobVersion) -> None:
    stopped = replace(
        current,
        index=transaction.index,
        version=current.version + 1,
        submit_ns=transaction.now_ns,
        stopped=True,
        stable=False,
    )
    _make_current(transaction, stopped, "Cancelled because job is stopped")


def _make_current(transaction: Transaction, version: JobVersion, why_cancelled: str) -> None:
    store, job_id = transaction.store, version.job.id
    deployment = store.latest_deployment(job_id)
    if deployment and deployment.active:
        store.deployments.put(
            replace(
                deployment,
                status=DeploymentStatus.CANCELLED,
                description=why_cancelled,
                modify_index=transaction.index,
                modify_ns=transaction.now_ns,
            )
        )
    before, is_the_leaders = store.current(job_id), version.schedule and not version.job.has_timers
    launched_ns = transaction.now_ns if is_the_leaders else 0
    if before and before.schedule and before.schedule == version.schedule:
        # A period that is due just now must not be lost to an edit.
        launched_ns = store.jobs[job_id].launched_ns
    store.versions.put(version)
    store.jobs.put(JobHead(job_id, version.index, transaction.index, launched_ns))
    prune_versions(transaction, job_id)


def _retry_failed_system_allocs(transaction: Transaction, job: Job) -> None:
    # A system job has no reschedule policy, so asking again is how an operator retries it.
    if job.type is JobType.SYSTEM:
        _release_failed(transaction, job.id)


def _release_failed(transaction: Transaction, job_id: str) -> None:
    for alloc in transaction.store.allocs_by_job.sorted(job_id):
        if alloc.client_status == "failed" and alloc.stop is None:
            stop_alloc(transaction, alloc, Stop(StopCause.OPERATOR, "an operator asked for another try"))


def _numbered(store: Store, job_id: str, number: int) -> JobVersion:
    for version in store.history(job_id):
        if version.version == number:
            return version
    raise RefusedError(
        Refusal.NOT_FOUND,
        f'job "{name_of(job_id)}" in namespace "{namespace_of(job_id)}" at version {number} not found',
    )


def _check_index(current: JobVersion | None, wanted: int | None) -> None:
    if wanted is None or wanted == (current.index if current else 0):
        return
    if current is None:
        problem = "job does not exist"
    elif wanted == 0:
        problem = "job already exists"
    else:
        problem = f"job exists with conflicting job modify index: {current.index}"
    raise RefusedError(Refusal.CONFLICT, f"{words.CHECK_INDEX_FAILED} {wanted}: {problem}")
