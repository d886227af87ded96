"""S7: an offline timer runs each period once on each node or site, and the servers learn of every run."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from chaos.checkers.timeline import Process, Timeline, Violation
from chaos.history.events import Stage
from chaos.history.versions import VersionRow

# The longest that a node waits for a sibling which it has not heard since it started, and a little more.
_SIBLING_WAIT_S = 45.0
# After an outage no more periods than this are made up.
_MOST_MADE_UP = 100


@dataclass
class _Place:
    """One copy of one job, on the node or in the site where each period should run once."""

    job: VersionRow
    nodes: list[str]
    # By period and allocation, its first process.
    runs: dict[int, dict[str, Process]] = field(default_factory=lambda: defaultdict(dict))


def _places(timeline: Timeline) -> list[_Place]:
    jobs = {v.job: v for sight in timeline.sights for v in sight.changed.versions.values() if v.offline}
    places: dict[tuple[str, str, str], _Place] = {}
    for process in timeline.processes.values():
        start = process.start
        parent, _, rest = start.name.partition("/periodic-")
        if job := jobs.get(parent):
            period, _, copy = rest.partition(".")
            where = start.node if job.per_node else timeline.setup.site_of(start.node)
            nodes = [start.node] if job.per_node else timeline.setup.nodes_of(where)
            place = places.setdefault((parent, copy, where), _Place(job, nodes))
            place.runs[int(period)].setdefault(start.alloc, process)
    return list(places.values())


def timers_repeat_no_period(timeline: Timeline) -> Iterator[Violation]:
    for place in _places(timeline):
        for first, again, *_ in (list(runs.values()) for runs in place.runs.values() if len(runs) > 1):
            t, nodes = again.start.t, [first.start.node, again.start.node]
            is_apart = nodes[0] != nodes[1] and timeline.trouble.disturbed(
                nodes, first.start.t - _SIBLING_WAIT_S, t
            )
            if not (is_apart or _forgot(timeline, place, t)):
                yield Violation("S7", t, f"{again} repeats the period of {first}", tuple(nodes))


def timers_miss_no_period(timeline: Timeline) -> Iterator[Violation]:
    """Those that a node was away for are made up, so there is no gap between two that ran."""
    for place in _places(timeline):
        every_s = place.job.every_s
        for before, after in itertools.pairwise(sorted(place.runs)) if every_s else ():
            began, next_one = (next(iter(place.runs[period].values())) for period in (before, after))
            is_gap = every_s < after - before < _MOST_MADE_UP * every_s / 2
            if is_gap and not _may_leave_out(timeline, place, max(began.start.t, next_one.start.t)):
                text = f"the period after that of {began} was never run"
                yield Violation("S7", next_one.start.t, text, tuple(place.nodes))


def timers_need_no_server(timeline: Timeline) -> Iterator[Violation]:
    """While a node that has run one stays up, the next period follows in time, whatever its links do."""
    for place in _places(timeline):
        for period, runs in place.runs.items() if place.job.every_s else ():
            run = next(iter(runs.values()))
            run_s = max(spec.run_s for spec in place.job.groups.values())
            due_t = run.start.t + place.job.every_s + run_s + 2 * timeline.prompt_s
            due_t += _SIBLING_WAIT_S * timeline.trouble.disturbed(place.nodes, 0, due_t) + 2 * len(
                place.nodes
            )
            if due_t > timeline.end_t or any(
                later > period and any(each.start.t <= due_t for each in others.values())
                for later, others in place.runs.items()
            ):
                continue
            is_steady = not timeline.trouble.disturbed([run.start.node], run.start.t, due_t, lan=False)
            if is_steady and not (_may_leave_out(timeline, place, due_t) or _may_be_fenced(timeline, place)):
                yield Violation("S7", due_t, f"no period followed that of {run}", (run.start.node,))


def the_servers_learn_of_every_run(timeline: Timeline) -> Iterator[Violation]:
    for place in _places(timeline):
        for run in (run for runs in place.runs.values() for run in runs.values()):
            life, t = timeline.lives.get(run.start.alloc), timeline.end_t
            # One can come and be collected between two reads.
            may_be_unseen = timeline.setup.collect_after_s or timeline.asked(
                "gc", run.start.t, _settled_t(timeline)
            )
            if _forgot(timeline, place, t) or may_be_unseen or _settled_t(timeline) > t:
                continue
            if life is None:
                yield Violation("S7", t, f"the servers never showed {run}", (run.start.node,))
            elif not life.rows[-1][1].terminal:
                yield Violation("S7", t, f"the servers never showed how {run} ended", (run.start.node,))


def _settled_t(timeline: Timeline) -> float:
    return timeline.stages[Stage.STOPPED][0] if Stage.STOPPED in timeline.stages else math.inf


def _forgot(timeline: Timeline, place: _Place, t: float) -> bool:
    damaged = any(timeline.trouble.struck(node, "damage", 0, t) for node in place.nodes)
    return damaged or timeline.asked("restore node-purge", 0, t)


def _may_be_fenced(timeline: Timeline, place: _Place) -> bool:
    has_policy = any(policy_s for node in place.nodes for _, policy_s in timeline.policies(node))
    return has_policy or any(spec.fence_s for spec in place.job.groups.values())


def _was_ruled_out(timeline: Timeline, place: _Place, t: float) -> bool:
    specs = (spec for group in place.job.groups for spec in timeline.specs_seen(place.job.job, group, t))
    return any(not spec.allows(node) for spec in specs for node in place.nodes)


def _may_leave_out(timeline: Timeline, place: _Place, t: float) -> bool:
    """A fenced run can lose its lease before it has had a process."""
    return (
        _forgot(timeline, place, t)
        or _may_be_fenced(timeline, place)
        or timeline.asked("stop purge scale", 0, t, job=place.job.job)
        or _was_ruled_out(timeline, place, t)
        or any(timeline.asked("drain local-drain ineligible", 0, t, node=node) for node in place.nodes)
        or any(
            timeline.trouble.struck(node, kind, 0, t)
            for node in place.nodes
            for kind in ("step-clock", "full-disk", "slow-disk")
        )
    )
