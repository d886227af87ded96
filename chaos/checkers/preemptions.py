"""I18: a copy makes way only for a job well above its own, and never leaves its data behind to do so."""

from collections.abc import Iterator

from chaos.checkers.timeline import Sight, Timeline, Violation
from chaos.history.view import AllocRow

_PRIORITY_GAP = 10


def preemptions_are_justified(timeline: Timeline) -> Iterator[Violation]:
    for life in timeline.lives.values():
        for sight, victim in [(sight, row) for sight, row in life.rows if row.preempted_by][:1]:
            if problem := _problem(sight, victim):
                yield Violation("I18", sight.t, f"{victim} was preempted {problem}", (victim.node,))


def _problem(sight: Sight, victim: AllocRow) -> str | None:
    view = sight.view
    spec = view.spec(victim)
    if spec.sticky and (not spec.disk_migrates or view.versions[victim.version].per_node):
        return "although its sticky disk cannot follow it"
    # It may have been collected before this read.
    if (winner := view.allocs.get(victim.preempted_by)) is None:
        return None
    if winner.node != victim.node:
        return f"for {winner}, which is on another node"
    low, high = min(_priorities(sight, victim)), max(_priorities(sight, winner))
    return f"at priority {low} for {winner}, whose priority is {high}" if high < low + _PRIORITY_GAP else None


def _priorities(sight: Sight, alloc: AllocRow) -> list[int]:
    """Its job may have changed between the two reads."""
    versions = (
        sight.view.versions[alloc.version],
        sight.before.current(alloc.job),
        sight.view.current(alloc.job),
    )
    return [version.priority for version in versions if version]
