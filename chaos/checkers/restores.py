"""I6 and I2 across a restore: an unfenced copy that the state lacks runs on, and tokens stay usable."""

from collections.abc import Iterator

from chaos.checkers.stops import node_has_own_cause
from chaos.checkers.timeline import Life, Timeline, Violation


def restores_stop_nothing(timeline: Timeline) -> Iterator[Violation]:
    for life in timeline.lives.values():
        if not (life.gone and timeline.restored(life.gone[-1].after_t, life.gone[-1].t)):
            continue
        gone, (last_seen, last) = life.gone[-1], life.rows[-1]
        # One that is adopted is judged like any other from then on.
        if last_seen.t > gone.t or not last.wanted or _may_have_to_stop(timeline, life, gone.after_t):
            continue
        # An agent at level 1 stops whatever its servers do not list.
        if (node := gone.before.nodes.get(last.node)) and node.level == 1:
            continue
        for process in timeline.processes_of.get(last.id, ()):
            t = process.signalled_t
            asked = timeline.asked("stop purge", life.born_after_t, t, job=last.job)
            if gone.t < t < timeline.end_t and not (asked or node_has_own_cause(timeline, life, process, t)):
                text = f"{process} was stopped, only because a restore took it out of the state"
                yield Violation("I6", t, text, (last.node,))


def _may_have_to_stop(timeline: Timeline, life: Life, since_t: float) -> bool:
    """It, or a successor, may be fenced. Or it was stopped by a request that no read showed."""
    job = life.first.job
    versions = (version for sight in timeline.sights for version in sight.changed.versions.values())
    fenced = any(spec.fence_s for v in versions if v.job == job for spec in v.groups.values())
    policies = (policy_s for node in timeline.setup.node_names for _, policy_s in timeline.policies(node))
    # The last read may have shown the request, and not yet the plan that came of it.
    verbs, since_t = "register scale revert alloc-stop drain", since_t - timeline.prompt_s
    unseen = timeline.asked(verbs, since_t, life.gone[-1].t)
    return fenced or any(policies) or unseen


def tokens_fit_a_double(timeline: Timeline) -> Iterator[Violation]:
    """Or JavaScript and Lua could no longer order them. Level 1 made no such promise."""
    for process in () if timeline.has_old_agents else timeline.processes.values():
        if process.start.token >= 2**53:
            text = f"{process} got the fencing token {process.start.token}, which a double cannot hold"
            yield Violation("I2", process.start.t, text, (process.start.node,))
