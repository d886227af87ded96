"""S4: after a return the servers show exactly what runs."""

from collections.abc import Iterator

from chaos.checkers.timeline import Timeline, Violation
from chaos.history.view import View


def returns_show_what_runs(timeline: Timeline) -> Iterator[Violation]:
    trouble, prompt_s = timeline.trouble, timeline.prompt_s
    for node in filter(timeline.setup.site_of, timeline.setup.node_names):
        for _, heal_t in trouble.cuts(node):
            for t, view in timeline.shown(trouble.in_step_by(node, heal_t, prompt_s), timeline.end_t):
                if not (trouble.within(node, t - prompt_s, t) or timeline.restored(0, t)):
                    for problem in _differences(timeline, node, view, t):
                        text = f"after the return of {node} at {heal_t:.1f}s, {problem}"
                        yield Violation("S4", t, text, (node,))
                    break


def _differences(timeline: Timeline, node: str, view: View, t: float) -> Iterator[str]:
    """What has changed in the last moments may still be on its way."""
    since_t = t - timeline.prompt_s
    for process in timeline.alive(since_t):
        life = timeline.lives.get(process.start.alloc)
        if process.start.node != node or min(process.signalled_t, process.end_t) <= t:
            continue
        row = view.allocs.get(process.start.alloc) or view.prepared.get(process.start.alloc)
        # One that is told to stop may be waiting out a delay.
        is_leaving = life is not None and any(each.desired == "stop" for _, each in life.rows)
        if not (row and row.status in ("running", "pending")) and not is_leaving:
            yield f"{process} runs, but is shown {row.status if row else 'nowhere'}"
    for row in (row for row in view.all_allocs if row.node == node):
        processes = timeline.processes_of.get(row.id, ())
        if row.status == "unknown":
            yield f"{row} is still shown unknown"
        elif row.status == "running" and all(process.end_t < since_t for process in processes):
            yield f"{row} is shown running, but nothing of it runs"
