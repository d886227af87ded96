"""I17: each period of a periodic job launches exactly once."""

import math
from collections import defaultdict
from collections.abc import Iterator

from chaos.checkers.timeline import Timeline, Violation
from chaos.history.versions import VersionRow


def periods_launch_once(timeline: Timeline) -> Iterator[Violation]:
    """A child's id names its period. So a second launch is one id made twice, or an id that names none."""
    first: dict[str, VersionRow] = {}
    untimely: dict[str, set[str]] = defaultdict(set)
    for sight in timeline.sights:
        for child in sight.changed.versions.values():
            if (
                not child.parent
                or child.is_dispatched
                or child.launched_by_timers
                or timeline.restored(0, sight.t)
            ):
                continue
            if first.setdefault(child.job, child).create_index != child.create_index:
                # A clock that is put back brings a period round again.
                if not _clocks_stepped(timeline):
                    yield Violation("I17", sight.t, f"{child.job} was launched twice")
            elif (steps := _steps_s(timeline, child.parent)) and all(_period(child.job) % s for s in steps):
                untimely[child.parent].add(child.job)
                if len(untimely[child.parent]) > _launches_by_hand(timeline, child.parent, sight.t):
                    yield Violation("I17", sight.t, f"{child.job} was launched at a time that is no period")


def _launches_by_hand(timeline: Timeline, job: str, t: float) -> int:
    asked = (op for op in timeline.operations.values() if op.may_act_within(0, t))
    return sum((op.request.verb, op.request.job) == ("launch", job) for op in asked)


def no_period_is_missed(timeline: Timeline) -> Iterator[Violation]:
    if _clocks_stepped(timeline) or timeline.restored(0, timeline.end_t):
        return
    launched = {job for sight in timeline.sights for job in sight.changed.jobs}
    # A child may come, run and be collected between two reads.
    launched.update(process.start.name.rpartition(".")[0] for process in timeline.processes.values())
    for parent, since_t, until_t in _schedules(timeline):
        period = (math.floor(parent.submit_s) // parent.every_s + 1) * parent.every_s
        while True:
            wait_s = period - parent.submit_s
            t = since_t + wait_s + timeline.trouble.clock_error_s(wait_s)
            if (due_t := timeline.trouble.servers_done_by(t, timeline.prompt_s)) > until_t:
                break
            # After a long outage, only the latest period is made up.
            is_owed = due_t - t < min(3600, 100 * parent.every_s)
            if is_owed and (child := f"{parent.job}/periodic-{period}") not in launched:
                yield Violation("I17", due_t, f"{child} was never launched")
            period += parent.every_s


def _schedules(timeline: Timeline) -> Iterator[tuple[VersionRow, float, float]]:
    """Each version that has a schedule, from the read that first showed it to the last."""
    for sight in timeline.sights:
        for version in sight.changed.versions.values():
            if version.every_s and not (version.stopped or version.offline):
                later = (
                    s for s in timeline.sights if s.t > sight.t and s.view.current(version.job) != version
                )
                yield version, sight.t, next((s.after_t for s in later), timeline.end_t)


def _steps_s(timeline: Timeline, job: str) -> set[int]:
    versions = (version for sight in timeline.sights for version in sight.changed.versions.values())
    return {version.every_s for version in versions if version.job == job and version.every_s}


def _period(child: str) -> int:
    return int(child.rpartition("-")[2])


def _clocks_stepped(timeline: Timeline) -> bool:
    return any(fault.began.kind == "step-clock" for fault in timeline.faults.values())
