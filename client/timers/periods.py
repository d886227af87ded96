"""Which periods are used up, and which is owed. Pure.

A single "last launch" would not do: a clock that steps a year ahead and back would then silence the timer
for a year. So what is kept is the spans of time whose periods are used up.
"""

from collections.abc import Iterable
from typing import NamedTuple

from client.state.records import Span
from fsm.cron import next_launch, next_period
from fsm.records.job import Periodic

# Each outage or step that leaves periods out begins another. The oldest gaps are then forgotten.
_MOST_SPANS = 16


class Owed(NamedTuple):
    period_ns: int
    # What launching it uses up.
    span: Span
    # The first of the periods before it that are not made up, or 0.
    missed_ns: int = 0


def next_owed(schedule: Periodic, used: tuple[Span, ...], since_ns: int, now_ns: int) -> Owed | None:
    """It may be in the future. No period is owed from before `since_ns`, when the timer came."""
    after_ns = max([since_ns, *(end_ns for start_ns, end_ns in used if start_ns <= now_ns)])
    if (period_ns := next_period(schedule, after_ns, now_ns)) is None:
        return None
    first_ns = next_launch(schedule, after_ns) or period_ns
    if first_ns != period_ns:
        return Owed(period_ns, (period_ns, period_ns), first_ns)
    # Siblings share spans, and one of them may still owe what came before this node's timer.
    return Owed(period_ns, (period_ns if after_ns == since_ns else after_ns, period_ns))


def joined(spans: Iterable[Span]) -> tuple[Span, ...]:
    """In order, with no two that touch."""
    result: list[Span] = []
    for start_ns, end_ns in sorted(spans):
        if result and start_ns <= result[-1][1]:
            result[-1] = result[-1][0], max(end_ns, result[-1][1])
        else:
            result.append((start_ns, end_ns))
    if (surplus := len(result) - _MOST_SPANS) > 0:
        result[: surplus + 1] = [(result[0][0], result[surplus][1])]
    return tuple(result)
