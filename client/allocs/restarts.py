"""The restart policy."""

from dataclasses import dataclass

from msgspec.structs import replace

from client.state.records import TaskProgress
from fsm.records.job import RestartPolicy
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


def delay_left_ns(policy: RestartPolicy, progress: TaskProgress, now_ns: int) -> int:
    """Bounded, because the clock may have been set back since the delay began."""
    longest_ns = int(policy.delay_ns * (1 + _MOST_JITTER))
    if policy.mode != "fail" and not progress.attempts:
        longest_ns = max(longest_ns, policy.interval_ns)
    return max(0, min(progress.restart_at_ns - now_ns, longest_ns))
