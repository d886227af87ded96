"""I6 for what a node does on its own: removing images, and passing on an operator's signal."""

from collections.abc import Iterator

from chaos.checkers.timeline import Timeline, Violation
from chaos.history.events import ImagePulled, ImageRemoved, Result, SignalReceived
from chaos.history.view import View


def needed_images_stay(timeline: Timeline) -> Iterator[Violation]:
    pulled_t: dict[tuple[str, str], float] = {}
    for event in timeline.others:
        if isinstance(event, ImagePulled):
            pulled_t[event.node, event.release] = event.t
        elif isinstance(event, ImageRemoved):
            key, t = (event.node, event.release), event.t
            is_in_use = any((p.start.node, p.start.release) == key for p in timeline.alive(t))
            # The servers' word may be old by the time that the node acts on it.
            sights = [s for s in timeline.sights if s.t >= pulled_t[key] and s.after_t <= t]
            views = [view for sight in sights for view in (sight.before, sight.view)]
            is_current = bool(views) and all(_is_current(view, event.release) for view in views)
            if is_in_use or (is_current and not timeline.restored(0, t)):
                text = f"{event.node} removed the image of release {event.release}, which was needed"
                yield Violation("I6", t, text, (event.node,))


def _is_current(view: View, release: str) -> bool:
    versions = filter(None, map(view.current, view.jobs))
    return any(spec.release == release for version in versions for spec in version.groups.values())


def signals_reach_their_task_alone(timeline: Timeline) -> Iterator[Violation]:
    asked = [op for op in timeline.operations.values() if op.request.verb == "signal"]
    received = [(e.t, timeline.processes[e.pid]) for e in timeline.others if isinstance(e, SignalReceived)]
    for t, process in received:
        start = process.start
        if not any(
            op.request.alloc == start.alloc and op.request.key in ("", start.task) and op.asked_t <= t
            for op in asked
        ):
            yield Violation("I6", t, f"{process} got a signal that was not meant for it", (start.node,))
    for op in (op for op in asked if op.answer.result is Result.DONE):
        for process in timeline.processes_of.get(op.request.alloc, ()):
            ran = process.start.t + timeline.prompt_s < op.asked_t and op.answered_t < process.end_t
            if (
                ran
                and op.request.key in ("", process.start.task)
                and all(p is not process for _, p in received)
            ):
                text = f"{process} never got the signal that was acknowledged"
                yield Violation("I6", op.answered_t, text, (process.start.node,))
