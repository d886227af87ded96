"""Operators' changes to a job, as commands. What depends on policy is decided here, before the log."""

from msgspec.structs import replace

from fsm.commands import RevertJob, ScaleJob
from fsm.records.job import JobType
from fsm.store import Store
from scheduler.reconciler.history import differ_only_in_counts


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
