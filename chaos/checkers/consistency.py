"""R1 and R2: the servers act as one store."""

from collections.abc import Iterator

from chaos.checkers.timeline import Operation, Timeline, Violation
from chaos.history.events import Replica, Result, Stage
from chaos.history.view import View

_JOB_WRITES = "register stop purge scale revert"
# Unasked, and left to their defaults, the servers collect no job younger than this.
_YOUNGEST_COLLECTED_S = 3600.0


def reads_see_acknowledged_writes(timeline: Timeline) -> Iterator[Violation]:
    """Each read is at least as new as all that was acknowledged or shown before it was asked."""
    done = [op for op in timeline.operations.values() if op.answer.result is Result.DONE]
    known = [(op.answered_t, op.answer.index, f"`{op.request}` was acknowledged") for op in done]
    known += [(read.t, read.changed.index, f"{read.server} had answered") for read, _ in timeline.reads]
    known.sort(reverse=True)
    floor, source = 0, ""
    for read, _ in sorted(timeline.reads, key=lambda pair: pair[0].asked_t):
        while known and known[-1][0] < read.asked_t:
            floor, source = max((floor, source), known.pop()[1:])
        if read.changed.index < floor:
            text = f"{read.server} answered a read from index {read.changed.index}, after {source} at {floor}"
            yield Violation("R1", read.t, text, (read.server,))


def acknowledged_writes_last(timeline: Timeline) -> Iterator[Violation]:
    for operation in timeline.operations.values():
        request = operation.request
        if request.verb not in _JOB_WRITES.split() or operation.answer.result is not Result.DONE:
            continue
        rivals = [
            other.asked_t
            for other in timeline.operations.values()
            if other is not operation
            and other.may_act_within(operation.asked_t, timeline.end_t)
            and (other.request.verb == "restore" or other.request.job == request.job)
            and other.request.verb in f"{_JOB_WRITES} restore".split()
        ]
        until_t, checked = min(rivals, default=timeline.end_t), None
        for read, view in timeline.reads:
            if view is None or view is checked or read.asked_t <= operation.answered_t or read.t >= until_t:
                continue
            checked = view
            if not _shows(timeline, view, operation):
                text = f"`{request}` was acknowledged, but a later read of {read.server} does not show it"
                yield Violation("R1", read.t, text, (read.server,))
                break


def _shows(timeline: Timeline, view: View, operation: Operation) -> bool:
    request, current = operation.request, view.current(operation.request.job)
    if current is None:
        # Collection takes stopped jobs and finished ones, which I3 and I6 tell from lost ones.
        return True
    if current.index > operation.answer.index:
        # A failed deployment reverts its job unasked.
        return request.verb not in ("stop", "purge")
    match request.verb:
        case "register":
            return not current.stopped and all(g.release == request.release for g in current.groups.values())
        case "scale":
            return current.groups[request.group].count == request.count
        case "revert":
            return current.stopped in timeline.was_stopped(request.job, request.version)
    return request.verb == "stop" and current.stopped


def new_jobs_appear(timeline: Timeline) -> Iterator[Violation]:
    """The other checks begin with a job's first sight, and would miss one that was lost before it."""
    seen = {job for sight in timeline.sights for job in sight.changed.jobs}
    for operation in timeline.operations.values():
        request, asked_t = operation.request, operation.asked_t
        if request.verb != "register" or operation.answer.result is not Result.DONE or request.job in seen:
            continue
        read = next((r for r, view in timeline.reads if view and r.asked_t > operation.answered_t), None)
        if read is None or timeline.asked("purge", asked_t, read.t, job=request.job):
            continue
        seen.add(request.job)
        age_s = read.t - asked_t + timeline.trouble.clock_error_s(read.t - asked_t)
        young = age_s < (timeline.setup.collect_after_s or _YOUNGEST_COLLECTED_S)
        if young and not timeline.asked("gc restore", asked_t, read.t):
            yield Violation("R1", read.t, f"`{request}` was acknowledged, but no read shows the job")


def jobs_go_only_when_they_may(timeline: Timeline) -> Iterator[Violation]:
    for sight in timeline.sights:
        for job in sight.gone.get("jobs", ()):
            last = sight.before.current(job)
            if last is None or last.stopped or last.finishes or timeline.restored(sight.after_t, sight.t):
                continue
            if not timeline.asked("stop purge", sight.after_t, sight.t, job=job):
                yield Violation("R1", sight.t, f"job {job} has gone, although nobody stopped it")


def refused_writes_leave_no_trace(timeline: Timeline) -> Iterator[Violation]:
    for sight in timeline.sights:
        for version in sight.changed.versions.values():
            for release in sorted({group.release for group in version.groups.values()} - {""}):
                if not timeline.asked(
                    "register", 0, sight.t, job=version.parent or version.job, release=release
                ):
                    text = f"release {release} of {version.job} is on record, although it was refused"
                    yield Violation("R1", sight.t, text)


def replicas_agree(timeline: Timeline) -> Iterator[Violation]:
    first: dict[int, Replica] = {}
    latest: dict[str, Replica] = {}
    for replica in timeline.others:
        if isinstance(replica, Replica):
            other = first.setdefault(replica.index, replica)
            latest[replica.server] = replica
            if other.digest != replica.digest:
                text = f"{other.server} and {replica.server} hold different states at index {replica.index}"
                yield Violation("R2", replica.t, text, (other.server, replica.server))
    if Stage.STOPPING in timeline.stages:
        settled_t, view = timeline.stages[Stage.SETTLED]
        for server in timeline.setup.server_names:
            if (last := latest.get(server)) is None or last.t < settled_t:
                text = f"{server} did not show its state, although every fault was over"
                yield Violation("R2", timeline.stages[Stage.STOPPING][0], text, (server,))
            elif last.index < view.index:
                text = f"{server} is still at index {last.index}, behind {view.index}"
                yield Violation("R2", last.t, text, (server,))
            elif last.voters not in (0, timeline.setup.servers):
                text = f"{server} counts {last.voters} voters, although {timeline.setup.servers} servers run"
                yield Violation("R2", last.t, text, (server,))
