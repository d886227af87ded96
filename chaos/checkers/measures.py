"""What a job's users would have noticed, from the process table. These are figures, and judge nothing."""

import itertools

from chaos.checkers.timeline import Process, Timeline
from chaos.history.events import Stage
from chaos.history.view import View

_NONE, _DOUBLE = "no copy running", "two copies of one slot"
_NONE_IN_TOUCH = "no copy on a node that reaches the servers"


def measures(timeline: Timeline) -> dict[str, str]:
    """From each job's first start until the jobs are stopped."""
    end_t = timeline.stages.get(Stage.STOPPING, (timeline.end_t,))[0]
    figures = {}
    firsts = {life.first.job: life.first_version for life in timeline.lives.values()}
    for job in sorted(job for job, version in firsts.items() if not version.parent):
        copies = _main_processes(timeline, job, end_t)
        spans_s = _spans_s(timeline, job, copies, end_t)
        figures[f"{job}: starts of main tasks"] = str(len(copies))
        for state in (_DOUBLE,) if firsts[job].finishes else (_NONE, _NONE_IN_TOUCH, _DOUBLE):
            figures[f"{job}: time with {state}"] = f"{spans_s[state]:.1f} s"
    if Stage.HEALED in timeline.stages:
        healed_t = timeline.stages[Stage.HEALED][0]
        changes_t = [t for p in timeline.processes.values() for t in (p.start.t, p.end_t) if t < end_t]
        figures["From the heal to the last start or end"] = f"{max([healed_t, *changes_t]) - healed_t:.1f} s"
    return figures


def _main_processes(timeline: Timeline, job: str, end_t: float) -> list[tuple[object, Process]]:
    """Each with its task and slot. A canary shares the slot of the copy that it is to replace."""
    return [
        ((process.start.task, life.slot), process)
        for life in timeline.lives.values()
        if life.first.job == job
        for process in timeline.processes_of.get(life.first.id, ())
        if life.role(process) == "main" and process.start.t < end_t
    ]


def _spans_s(
    timeline: Timeline, job: str, copies: list[tuple[object, Process]], end_t: float
) -> dict[str, float]:
    asks = [(sight.t, _asks(sight.view, job)) for sight in timeline.sights]
    cuts = {node: timeline.trouble.cuts(node) for node in timeline.setup.node_names}
    spans = [*((p.start.t, p.end_t) for _, p in copies), *itertools.chain(*cuts.values())]
    first_t = min((process.start.t for _, process in copies), default=0.0)
    times = {first_t, end_t, *(t for t, _ in asks), *itertools.chain(*spans)}
    spans_s = dict.fromkeys((_NONE, _NONE_IN_TOUCH, _DOUBLE), 0.0)
    for t, next_t in itertools.pairwise(sorted(t for t in times if first_t <= t <= end_t)):
        running = [(slot, p.start.node) for slot, p in copies if p.start.t <= t < p.end_t]
        is_asked = next((asked for seen_t, asked in reversed(asks) if seen_t <= t), False)
        all_cut = all(any(start <= t < end for start, end in cuts[node]) for _, node in running)
        spans_s[_NONE] += (next_t - t) * (is_asked and not running)
        spans_s[_NONE_IN_TOUCH] += (next_t - t) * (is_asked and all_cut)
        spans_s[_DOUBLE] += (next_t - t) * (len(dict(running)) < len(running))
    return spans_s


def _asks(view: View, job: str) -> bool:
    current = view.current(job)
    return bool(current and not current.stopped and any(spec.count for spec in current.groups.values()))
