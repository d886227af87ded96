"""S2 after `site release`: a slot that had lost its majority runs again, on a machine that is left."""

from collections.abc import Iterator

from chaos.checkers.failover import wait_s
from chaos.checkers.timeline import Life, Timeline, Violation
from chaos.history.events import Result

_CHANGES = (
    "register stop purge scale revert alloc-stop local-stop drain local-drain ineligible node-purge restore"
)


def released_slots_run_again(timeline: Timeline) -> Iterator[Violation]:
    for operation in timeline.operations.values():
        if (operation.request.verb, operation.answer.result) != ("site-release", Result.DONE):
            continue
        site, t = operation.request.key, operation.answered_t
        for life in timeline.lives.values():
            due_t = t + wait_s(life.specs[0]) + 3 * timeline.prompt_s
            if life.first.site == site and due_t < timeline.end_t and _could_run(timeline, life, t, due_t):
                starts = (p.start for p in timeline.processes.values() if p.end_t > t and p.start.t <= due_t)
                if not any((s.name, timeline.setup.site_of(s.node)) == life.slot for s in starts):
                    text = f"{life.first.name} was released, and still did not run on {life.first.node}"
                    yield Violation("S2", due_t, text, (life.first.node,))


def _could_run(timeline: Timeline, life: Life, t: float, due_t: float) -> bool:
    """It is a fenced member that nothing has touched since it was placed, and its siblings are all off."""
    node, trouble = life.first.node, timeline.trouble
    rows = [row for sight, row in life.rows if sight.t <= due_t]
    return (
        life.specs[0].failover == "fenced"
        and life.rows[0][0].t < t
        and any(row.ready or row.status == "running" for row in rows)
        and all(row.desired == "run" and not row.terminal for row in rows)
        and all(trouble.was_off(other, t, due_t) for other in timeline.setup.siblings_of(node))
        and not any(fault.began.t <= due_t for fault in trouble.own_faults(node))
        and not any(start <= due_t and t <= end for start, end in trouble.of_servers)
        and not timeline.asked(_CHANGES, life.rows[0][0].t + timeline.prompt_s, due_t)
    )
