"""I8, I3 and I9 for two things that a job can say: where it may run, and how to tell that it is healthy."""

import math
from collections.abc import Iterator

from chaos.checkers.timeline import Timeline, Violation
from chaos.history.events import Stage


def processes_run_where_they_may(timeline: Timeline) -> Iterator[Violation]:
    versions = (version for sight in timeline.sights for version in sight.changed.versions.values())
    specs = {spec.release: spec for v in versions for spec in v.groups.values() if spec.allowed_nodes}
    for process in timeline.processes.values() if specs else ():
        start = process.start
        if start.release in specs and not specs[start.release].allows(start.node):
            yield Violation("I8", start.t, f"{process} ran on a node that its job rules out", (start.node,))


def allowed_nodes_are_used(timeline: Timeline) -> Iterator[Violation]:
    """The other checkers take the scheduler's word that no node suits a job with constraints."""
    t, view = timeline.stages.get(Stage.SETTLED, (0.0, None))
    for job in view.jobs if view else ():
        assert view is not None
        if (current := view.current(job)) is None or not current.asks_for_copies:
            continue
        status = deployment.status if (deployment := view.deployment_of(current)) else ""
        # Once an update has failed, an earlier version fills the slots.
        is_held = status == "paused" or (status == "failed" and current.version > 0)
        if is_held or any(alloc.job == job and alloc.desired == "run" for alloc in view.all_allocs):
            continue
        for spec in (spec for spec in current.groups.values() if spec.allowed_nodes and spec.count):
            for node in (node for node in view.nodes.values() if node.takes_work and spec.allows(node.id)):
                used = sum(view.spec(a).cpu for a in view.all_allocs if a.node == node.id and a.wanted)
                if used + spec.cpu <= node.cpu:
                    yield Violation("I3", t, f"{job} runs nowhere, although {node.id} suits it", (node.id,))


def failing_checks_prove_nothing(timeline: Timeline) -> Iterator[Violation]:
    calm_t = timeline.stages.get(Stage.CALM, (math.inf,))[0]
    for life in (life for life in timeline.lives.values() if life.specs[0].check_fails):
        for sight, alloc in life.rows:
            is_proved = alloc.healthy and alloc.deployment and sight.t < calm_t and not alloc.rolled_back
            # A copy that is adopted after a restore counts as healthy until its node has spoken.
            is_assumed = timeline.asked("set-health", 0, sight.t, alloc=alloc.id) or (
                life.gone and life.gone[0].t < sight.t
            )
            if is_proved and not is_assumed:
                yield Violation("I9", sight.t, f"{alloc} is shown healthy, but its check has never passed")
