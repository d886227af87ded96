"""The restart policy."""

from dataclasses import dataclass

from msgspec.structs import replace

from client.state.records import TaskProgress
from fsm.records.base import SECOND
from fsm.records.job import Group, JobType, RestartPolicy
from jobspec.durations import format_duration

# Tasks that failed together should not all come back together.
_MOST_JITTER = 0.25


@dataclass(frozen=True)
class Verdict:
    progress: TaskProgress
    reason: str
    # None to give up.
    delay_ns: int | None


def judge_failure(policy: RestartPolicy, progress: TaskProgress, now_ns: int, chance: float) -> Verdict:
    """`chance` is drawn from 0 to 1."""
    if not 0 <= now_ns - progress.interval_start_ns <= policy.interval_ns:
        progress = replace(progress, interval_start_ns=now_ns, attempts=0)
    progress = replace(progress, attempts=progress.attempts + 1)
    if progress.attempts <= policy.attempts:
        return Verdict(progress, "Restart within policy", int(policy.delay_ns * (1 + _MOST_JITTER * chance)))
    if policy.mode == "fail":
        limit = f"{policy.attempts} in interval {format_duration(policy.interval_ns)}"
        return Verdict(progress, f'Exceeded allowed attempts {limit} and mode is "fail"', None)
    interval_end_ns = progress.interval_start_ns + policy.interval_ns
    progress = replace(progress, interval_start_ns=interval_end_ns, attempts=0)
    return Verdict(progress, "Exceeded allowed attempts, applying a delay", interval_end_ns - now_ns)


def retry_alone_ns(job_type: JobType, group: Group) -> int:
    """The wait between tries of a copy that is out of attempts where nobody can replace it. 0 for no tries.

    A per-site service would be rescheduled within its site, so in the dark its node stands in for that.
    """
    policy = group.reschedule_policy
    if not (group.per_site and job_type is JobType.SERVICE and policy and policy.unlimited):
        return 0
    return max(policy.delay_ns, SECOND)


def delay_left_ns(policy: RestartPolicy, progress: TaskProgress, now_ns: int, retry_ns: int = 0) -> int:
    """Bounded, because the clock may have been set back since the delay began."""
    longest_ns = int(policy.delay_ns * (1 + _MOST_JITTER))
    if policy.mode != "fail" and not progress.attempts:
        longest_ns = max(longest_ns, policy.interval_ns)
    if progress.attempts > policy.attempts:
        longest_ns = max(longest_ns, retry_ns)
    return max(0, min(progress.restart_at_ns - now_ns, longest_ns))
