"""The verdict on a history."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

from chaos.checkers import (
    addresses,
    admissions,
    availability,
    consistency,
    coverage,
    disks,
    dispatches,
    failover,
    fencing,
    full_disks,
    groups,
    job_settings,
    lifecycles,
    links,
    nomad,
    on_nodes,
    outages,
    periods,
    placements,
    preemptions,
    records,
    releases,
    rest,
    restores,
    returns,
    rollbacks,
    siblings,
    sites,
    statuses,
    stops,
    timers,
    trials,
    upgrades,
    variables,
)
from chaos.checkers.timeline import Operation, Timeline, Violation
from chaos.history.events import Crashed, End, Event, Led, Result, Stage

INVARIANTS = {
    "R1": "No acknowledged write is lost or missed by a later read",
    "R2": "Replicas at one index have the same state",
    "I1": "A slot has at most one wanted, reachable allocation",
    "I2": "A fenced process dies on time and before its successor; ports are not shared",
    "I3": "Once faults end, every slot that may fill does, unaided",
    "I4": "Unwanted processes stop; ended allocations turn terminal and can be collected",
    "I5": "A return is resolved once, by the job's strategy",
    "I6": "A healthy, wanted task is never stopped, unless its lease runs out",
    "I7": "Finished work never runs again",
    "I8": "Placements respect replace, delay, attempts, capacity and the promoted version",
    "I9": "Node and allocation statuses match the evidence in time",
    "I10": "Follow-ups commit with their cause and end with their owner",
    "I11": "A reconciled allocation behaves like one never disconnected",
    "I12": "Summaries, deployment counts and service entries add up",
    "I13": "A working copy is stopped by choice only within max_parallel, and after any broken one",
    "I14": "With faults ended and intent unchanged, restarts end too",
    "I15": "A sticky disk's data reaches its slot's next copy, or the loss is recorded",
    "Disk": "A node with a full disk says so, gets no new work, obeys stops, and recovers unaided",
    "I16": "Services follow their node's address",
    "I17": "Each period of a periodic job, and each dispatch, launches exactly once",
    "I18": "A copy is preempted only for a job 10 priorities above it, and never away from its data",
    "S1": "A site's going dark, or coming back, stops, starts and moves nothing",
    "S2": "A slot with a standby that may act runs again in time",
    "S3": "Two copies of a slot with fenced failover never run at once, and its tokens rise",
    "S4": "After a site's return the servers show exactly what runs, and every takeover with its reason",
    "S5": "No node holds another site's variables",
    "S6": "A version keeps to its waves, and replaces running copies only inside its windows",
    "S7": "An offline timer runs each period once on each node or site, and the servers learn of every run",
    "S8": "With auto_revert, a node takes back a version that has not proved healthy by its deadline",
    "Catalog": "A per-site template lists its own site's copies in reach, lit or dark",
    "Order": "Prestart tasks run before main tasks, after a reboot too, and sidecars stop after them",
    "Up": "No agent fails of itself",
}
# These need a fault that no live run causes, or a look at renderings.
_SIMULATED_ONLY = ("Disk", "I16", "Catalog")


def agents_stay_up(timeline: Timeline) -> Iterable[Violation]:
    return [
        Violation("Up", event.t, event.message) for event in timeline.others if isinstance(event, Crashed)
    ]


_CHECKERS: tuple[Callable[[Timeline], Iterable[Violation]], ...] = (
    agents_stay_up,
    consistency.reads_see_acknowledged_writes,
    consistency.acknowledged_writes_last,
    consistency.new_jobs_appear,
    consistency.jobs_go_only_when_they_may,
    consistency.refused_writes_leave_no_trace,
    consistency.replicas_agree,
    records.records_read_as_last_written,
    records.revoked_machines_stay_out,
    records.mistakes_are_refused,
    admissions.revoked_nodes_are_cut_off,
    admissions.an_id_has_one_credential,
    admissions.expired_tokens_are_refused,
    admissions.acls_are_bootstrapped_once,
    admissions.join_tokens_keep_their_limits,
    on_nodes.needed_images_stay,
    on_nodes.signals_reach_their_task_alone,
    job_settings.processes_run_where_they_may,
    job_settings.allowed_nodes_are_used,
    job_settings.failing_checks_prove_nothing,
    fencing.fenced_processes_die_on_time,
    fencing.fenced_processes_never_meet_a_successor,
    fencing.ports_are_not_shared,
    fencing.updates_respect_replace_false,
    addresses.services_follow_their_nodes_address,
    placements.slots_have_one_holder,
    placements.finished_tasks_stay_finished,
    placements.finished_slots_stay_finished,
    placements.nodes_are_not_overfilled,
    placements.placements_respect_policy,
    periods.periods_launch_once,
    periods.no_period_is_missed,
    dispatches.dispatches_make_one_child_each,
    upgrades.levels_follow_the_agents,
    preemptions.preemptions_are_justified,
    stops.unwanted_processes_stop,
    stops.stopped_tasks_stay_stopped,
    stops.replaced_allocations_are_closed,
    stops.nodes_stop_tasks_only_with_cause,
    restores.restores_stop_nothing,
    restores.tokens_fit_a_double,
    outages.copies_are_lost_only_with_cause,
    outages.replaced_copies_are_not_waited_for,
    outages.the_brake_holds,
    stops.servers_stop_allocations_only_with_cause,
    availability.working_copies_are_spared,
    trials.doubtful_versions_spread_no_further,
    trials.automatic_reverts_need_nobody,
    statuses.silent_nodes_are_noticed,
    statuses.nodes_in_touch_are_ready,
    statuses.allocations_follow_their_nodes,
    statuses.allocations_match_their_processes,
    statuses.endings_are_told_truly,
    statuses.leases_expire_on_time,
    statuses.windows_last_as_long_as_asked,
    statuses.follow_ups_need_no_sweep,
    statuses.follow_ups_do_not_pile_up,
    statuses.summaries_add_up,
    statuses.services_follow_allocations,
    returns.returns_show_what_runs,
    failover.standbys_take_over_in_time,
    failover.fenced_copies_never_meet,
    failover.takeovers_have_a_cause,
    failover.tolerant_copies_settle,
    failover.takeovers_are_shown,
    releases.released_slots_run_again,
    variables.variables_stay_in_their_site,
    siblings.templates_list_their_own_site,
    siblings.one_uplink_is_enough,
    disks.sticky_disks_follow_their_slots,
    full_disks.pressure_is_reported,
    full_disks.full_disks_get_no_work,
    full_disks.stops_need_no_disk,
    sites.copies_stay_in_their_site,
    sites.nodes_that_leave_take_nothing_along,
    sites.darkness_moves_nothing,
    sites.versions_keep_to_their_waves,
    sites.copies_are_replaced_inside_their_window,
    timers.timers_repeat_no_period,
    timers.timers_miss_no_period,
    timers.timers_need_no_server,
    timers.the_servers_learn_of_every_run,
    rollbacks.unhealthy_versions_give_way,
    lifecycles.restarts_end,
    lifecycles.no_storm_of_restarts,
    lifecycles.prestart_tasks_come_first,
    lifecycles.sidecars_stop_last,
    groups.vacancies_fill_during_faults,
    links.work_crosses_slow_links,
    rest.comes_to_rest,
    rest.everything_can_be_stopped,
)


class Outcome(IntEnum):
    """Each value is the command's exit code."""

    PASS = 0
    VIOLATION = 1
    INCONCLUSIVE = 2


@dataclass(frozen=True)
class Verdict:
    # In order of time, each text once.
    violations: list[Violation]
    # Why finding no violation would prove little.
    doubts: list[str]
    reached: Counter[str]
    duration_s: float
    # Invariants of which this kind of run shows nothing, each with the reason.
    unjudged: dict[str, str] = field(default_factory=dict)
    # What ran in moorage's place.
    against: str = ""
    # The requests of a written scenario that were refused, each with the reason.
    refusals: list[str] = field(default_factory=list)

    def word(self, invariant: str) -> str:
        if invariant in self.broken:
            return "differs" if self.against else "FAIL"
        return "not judged" if invariant in self.unjudged else "ok"

    @property
    def outcome(self) -> Outcome:
        return Outcome.VIOLATION if self.violations else Outcome.INCONCLUSIVE if self.doubts else Outcome.PASS

    @property
    def broken(self) -> list[str]:
        return [
            name for name in INVARIANTS if any(violation.invariant == name for violation in self.violations)
        ]


def judge(events: Sequence[Event]) -> Verdict:
    timeline = Timeline(events)
    checkers = (agents_stay_up, *nomad.CHECKERS) if timeline.against else _CHECKERS
    violations: dict[str, Violation] = {}
    for violation in sorted((v for checker in checkers for v in checker(timeline)), key=lambda v: v.t):
        violations.setdefault(violation.text, violation)
    found, reached = list(violations.values()), coverage.reached(timeline)
    doubts, unjudged = _doubts(timeline), _unjudged(timeline)
    return Verdict(found, doubts, reached, timeline.end_t, unjudged, timeline.against, _refusals(timeline))


def _last_answers(timeline: Timeline) -> dict[str, Operation]:
    """Of a written scenario. A random one asks for much that makes no sense."""
    operations = () if timeline.scenario == "random" else timeline.operations.values()
    return {str(each.request): each for each in operations}


def _refusals(timeline: Timeline) -> list[str]:
    return [
        f"`{request}`: {each.answer.message}"
        for request, each in _last_answers(timeline).items()
        if each.answer.result is Result.REFUSED
    ]


def _unjudged(timeline: Timeline) -> dict[str, str]:
    unseen = (
        {}
        if timeline.runner == "sim"
        else dict.fromkeys(_SIMULATED_ONLY, "only the simulator can show these")
    )
    names = [name for name in INVARIANTS if timeline.against and name not in nomad.JUDGED]
    return {name: nomad.why_not_judged(name) for name in names} | unseen


def _doubts(timeline: Timeline) -> list[str]:
    processes = timeline.processes.values()
    bit = (
        any(node.status != "ready" for sight in timeline.sights for node in sight.changed.nodes.values())
        or any(process.how is End.FAULT for process in processes)
        or sum(isinstance(event, Led) and event.leading for event in timeline.others) > 1
        or any(operation.answer.result is Result.UNKNOWN for operation in timeline.operations.values())
    )
    refusals = (
        f" (`{operation.request}` was refused: {operation.answer.message})"
        for operation in timeline.operations.values()
        if (operation.request.verb, operation.answer.result) == ("register", Result.REFUSED)
    )
    ran = {
        life.first_version.parent or row.job
        for life in timeline.lives.values()
        for _, row in life.rows
        if row.status in ("running", "complete") and row.id in timeline.processes_of
    }
    last_stage = Stage.STOPPED if timeline.against else Stage.COLLECTED
    doubts = {
        "the run was cut short": last_stage not in timeline.stages,
        "no fault bit: no node went silent, no task died and no leader fell": not bit,
        f"no work succeeded: no task was ever shown running{next(refusals, '')}": not ran,
    }
    idle = (
        f"your job {job} never ran: {_why_idle(timeline, job)}" for job in timeline.own_jobs if job not in ran
    )
    failing = (
        f"your job {job} was stopped, since its program keeps exiting with every fault healed"
        for job in rest.own_jobs_that_keep_failing(timeline)
    )
    submitted = [each for each in _last_answers(timeline).values() if each.request.verb == "register"]
    taken = {each.request.job for each in submitted if each.answer.result is not Result.REFUSED}
    absent = (
        f"the job {job} was refused"
        for job in sorted({each.request.job for each in submitted} - taken)
        if ran
    )
    return [*(doubt for doubt, holds in doubts.items() if holds), *idle, *failing, *absent]


def _why_idle(timeline: Timeline, job: str) -> str:
    if lives := [life for life in timeline.lives.values() if life.first.job == job]:
        last = lives[-1].rows[-1][1]
        return f"it was placed, but no copy got to start, and the last ended up {last.status}"
    if any(job in sight.view.jobs for sight in timeline.sights):
        return "no node that suited it was ready and had room while it was wanted"
    asked = [
        op for op in timeline.operations.values() if (op.request.verb, op.request.job) == ("register", job)
    ]
    return f"the servers did not take it ({asked[-1].answer.message})" if asked else "no step submitted it"
