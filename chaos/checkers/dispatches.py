"""I17: each dispatch makes one child, and a repeat of its idempotency token makes none."""

import itertools
from collections.abc import Iterator

from chaos.checkers.timeline import Operation, Timeline, Violation
from chaos.history.events import Result
from chaos.history.rows import in_namespace


def dispatches_make_one_child_each(timeline: Timeline) -> Iterator[Violation]:
    asked = [op for op in timeline.operations.values() if op.request.verb == "dispatch"]
    children: dict[str, set[str]] = {}
    for sight in timeline.sights:
        for child in (version for version in sight.changed.versions.values() if version.is_dispatched):
            made = children.setdefault(child.parent, set())
            made.add(child.job)
            calls = sum(op.request.job == child.parent and op.may_act_within(0, sight.t) for op in asked)
            if len(made) > calls:
                yield Violation(
                    "I17", sight.t, f"{calls} dispatches of {child.parent} made {len(made)} children"
                )
    done = [op for op in asked if op.answer.result is Result.DONE]
    for op in done:
        t = next((r.t for r, view in timeline.reads if view and r.asked_t > op.answered_t), None)
        if t and _child(op) not in children.get(op.request.job, ()) and not _may_be_gone(timeline, op, t):
            yield Violation("I17", t, f"`{op.request}` was acknowledged, but no read shows {_child(op)}")
    for one, other in itertools.combinations(done, 2):
        if problem := one.request.job == other.request.job and _problem(timeline, one, other):
            yield Violation("I17", other.answered_t, f"two dispatches of {one.request.job} {problem}")


def _child(operation: Operation) -> str:
    return in_namespace(operation.request.job.rpartition(" ")[0], operation.answer.value)


def _may_be_gone(timeline: Timeline, operation: Operation, t: float) -> bool:
    return bool(timeline.setup.collect_after_s) or timeline.asked("gc restore purge", operation.asked_t, t)


def _problem(timeline: Timeline, one: Operation, other: Operation) -> str:
    if not one.request.key or one.request.key != other.request.key:
        return f"were both answered with {_child(one)}" if _child(one) == _child(other) else ""
    if _child(one) == _child(other) or _may_be_gone(timeline, one, max(one.answered_t, other.answered_t)):
        return ""
    return f"with the token {one.request.key} made a child each"
