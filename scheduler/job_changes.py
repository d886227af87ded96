"""Operators' changes to a job, as commands. What depends on policy is decided here, before the log."""

from msgspec.structs import replace

from fsm.commands import RevertJob, ScaleJob
from fsm.records.deployment import DeploymentStatus
from fsm.records.job import JobType
from fsm.store import Store
from scheduler.job_state import JobState, gather
from scheduler.planning.skipped_nodes import as_warnings, skipped_nodes
from scheduler.reconciler.history import History, differ_only_in_counts
from scheduler.sites.wording import site_warnings
from scheduler.steps import Steps


def decide_scale(store: Store, command: ScaleJob) -> ScaleJob:
    """A deployment blocks scaling only while it rolls out more than a count."""
    if not (history := store.history(command.job_id)):
        return command
    current, earlier = history[0], history[1:2]
    only_scaled = any(v.run == current.run and differ_only_in_counts(v.job, current.job) for v in earlier)
    return replace(
        command,
        corrects_index=current.index if only_scaled else 0,
        worst_first=current.job.type is JobType.SERVICE,
    )


def decide_revert(store: Store, command: RevertJob) -> RevertJob:
    """A job goes back to a version as that was, which may be stopped."""
    history = store.history(command.job_id)
    return replace(command, stopped=any(v.stopped and v.version == command.version for v in history))


def warnings_after_change(store: Store, job_id: str, now_ns: int) -> Steps[tuple[str, ...]]:
    """Where the job, as it has just been submitted or scaled, will not do all that it seems to say."""
    current, deployment = store.current(job_id), store.latest_deployment(job_id)
    has_failed = deployment is not None and deployment.status is DeploymentStatus.FAILED
    of_sites = site_warnings(store, current.job, now_ns) if current and not current.stopped else ()
    if current is None or not (current.job.type.per_node or has_failed):
        return of_sites
    state = yield from gather(store, job_id, now_ns)
    return of_sites + failure_warnings(state) + as_warnings((yield from skipped_nodes(store, state)))


def failure_warnings(state: JobState) -> tuple[str, ...]:
    current, deployment = state.current, state.deployment
    if not (current and deployment and History(state, current).still_failed(deployment)):
        return ()
    return (
        f"job version {deployment.job_version} failed its deployment, and only counts have changed since: "
        "no more copies take it, and new ones run the last version that worked",
    )
