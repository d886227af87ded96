"""What can fairly be asked of a run on Nomad.

These checkers need only its API and the process table. But for a lease's own deadline, none sets a time
limit: Nomad's agents retry more slowly than moorage's, and the run waits for them.
"""

from collections.abc import Callable, Iterable, Iterator

from chaos.checkers import consistency, fencing, lifecycles, periods, placements, rest, statuses, stops
from chaos.checkers.timeline import Timeline, Violation, slot_of
from chaos.history.events import Stage
from chaos.history.view import AllocRow, View

# Added to each wait for rest. After a failed request, a Nomad node may wait a minute before the next.
PATIENCE_S = 90.0

# Each invariant that is judged, and how far if not in full.
JUDGED = {
    "R1": "by what reads show, not by their indexes",
    "R2": "",
    "I1": "at rest",
    "I2": "",
    "I3": "at rest",
    "I4": "at rest, and without collection",
    "I5": "",
    "I6": "for stops that a node decides",
    "I7": "within one allocation",
    "I8": "",
    "I9": "at rest, and for starts and ends",
    "I11": "",
    "I12": "for service entries and deployments, at rest",
    "I14": "",
    "I17": "for repeats",
    "Order": "",
    "Up": "",
}
# Where the two are known to be designed differently.
BY_DESIGN = {
    "I2": "Nomad's stop_on_client_after is a timer in the agent, and not a lease.",
    "I5": "Under any strategy moorage prefers a copy that runs, and the two score nodes differently.",
    "I8": "With replace = false, Nomad still replaces a copy on an update, or where there is no lost_after.",
}


def why_not_judged(invariant: str) -> str:
    is_of_sites = invariant[0] == "S" and invariant[1:].isdigit()
    return "Nomad has no sites" if is_of_sites else "the checkers need facts that only moorage's API gives"


def unrest(timeline: Timeline, view: View, t: float) -> Iterator[Violation]:
    """Nomad keeps an evaluation for each timer, so open ones say nothing."""
    yield from (found for found in rest.unrest(timeline, view, t) if found.invariant != "I10")
    holders: dict[object, AllocRow] = {}
    for alloc in (alloc for alloc in view.allocs.values() if alloc.live and not alloc.canary):
        if (other := holders.setdefault(slot_of(view, alloc), alloc)) is not alloc:
            yield Violation("I1", t, f"{other} and {alloc} are both wanted", (other.node, alloc.node))


def comes_to_rest(timeline: Timeline) -> Iterator[Violation]:
    if Stage.SETTLED in timeline.stages:
        t, view = timeline.stages[Stage.SETTLED]
        yield from unrest(timeline, view, t)


def returns_keep_to_their_strategy(timeline: Timeline) -> Iterator[Violation]:
    return (v for v in stops.servers_stop_allocations_only_with_cause(timeline) if v.invariant == "I5")


CHECKERS: tuple[Callable[[Timeline], Iterable[Violation]], ...] = (
    consistency.acknowledged_writes_last,
    consistency.new_jobs_appear,
    consistency.jobs_go_only_when_they_may,
    consistency.refused_writes_leave_no_trace,
    consistency.replicas_agree,
    fencing.fenced_processes_die_on_time,
    fencing.fenced_processes_never_meet_a_successor,
    fencing.ports_are_not_shared,
    placements.finished_tasks_stay_finished,
    placements.nodes_are_not_overfilled,
    placements.placements_respect_policy,
    periods.periods_launch_once,
    stops.nodes_stop_tasks_only_with_cause,
    returns_keep_to_their_strategy,
    statuses.allocations_match_their_processes,
    lifecycles.restarts_end,
    lifecycles.no_storm_of_restarts,
    lifecycles.prestart_tasks_come_first,
    comes_to_rest,
    rest.everything_can_be_stopped,
)
