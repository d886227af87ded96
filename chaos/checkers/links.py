"""I3 on a slow link: work arrives, although it takes a while."""

from collections.abc import Iterator

from chaos.checkers.timeline import Life, Timeline, Violation
from chaos.checkers.trouble import PROFILES

# The workload's largest job takes a third of this on the thinnest link.
_ARRIVES_S = 90.0


def work_crosses_slow_links(timeline: Timeline) -> Iterator[Violation]:
    trouble = timeline.trouble
    for life in timeline.lives.values():
        node, due_t = life.first.node, life.rows[0][0].t + _ARRIVES_S
        faults = trouble.own_faults(node)
        if len(faults) != 1 or faults[0].began.kind not in PROFILES or faults[0].end_t < due_t:
            continue
        if trouble.of_servers or timeline.restored(0, due_t) or not _needs_only_its_job(timeline, life):
            continue
        for t, view in timeline.shown(due_t, faults[0].end_t):
            alloc = view.allocs.get(life.first.id)
            if alloc and alloc.live and all(p.start.t > t for p in timeline.processes_of.get(alloc.id, ())):
                text = f"{alloc} has not started after {_ARRIVES_S:g}s, with no trouble but a slow link"
                yield Violation("I3", t, text, (node,))
            break


def _needs_only_its_job(timeline: Timeline, life: Life) -> bool:
    waits = any(
        spec.download_s or spec.sticky or spec.static_ports or spec.reads_peers or spec.failover
        for spec in life.specs
    )
    is_plain = not (life.first.previous or life.first.timer or life.first.job in timeline.own_jobs)
    return is_plain and not (waits or timeline.may_be_fenced(life) or timeline.has_old_agents)
