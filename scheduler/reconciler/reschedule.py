"""When a failed allocation may be replaced."""

from fsm.records.alloc import Alloc, Attempt
from fsm.records.job import ReschedulePolicy

# Enough for the delay functions, and for an operator to see a pattern.
_MIN_ATTEMPTS_KEPT = 5


def next_delay_ns(policy: ReschedulePolicy, attempts: tuple[Attempt, ...], failed_ns: int) -> int | None:
    """None when the attempts are spent."""
    recent = sum(attempt.time_ns > failed_ns - policy.interval_ns for attempt in attempts)
    if not policy.unlimited and recent >= policy.attempts:
        return None
    if policy.delay_function == "constant" or not attempts:
        return policy.delay_ns
    last = attempts[-1]
    if policy.max_delay_ns and failed_ns - last.time_ns > policy.max_delay_ns:
        # It ran for longer than the longest delay, so this failure starts a new series.
        return policy.delay_ns
    if policy.delay_function == "exponential":
        delay_ns = 2 * last.delay_ns
    else:
        same_series = len(attempts) > 1 and attempts[-2].delay_ns <= last.delay_ns
        delay_ns = last.delay_ns + (attempts[-2].delay_ns if same_series else 0)
    return max(policy.delay_ns, min(delay_ns, policy.max_delay_ns or delay_ns))


def with_attempt(
    policy: ReschedulePolicy, attempts: tuple[Attempt, ...], failed: Alloc, delay_ns: int, now_ns: int
) -> tuple[Attempt, ...]:
    attempt = Attempt(now_ns, delay_ns, failed.id, failed.node_id)
    return (*attempts, attempt)[-max(policy.attempts, _MIN_ATTEMPTS_KEPT) :]
