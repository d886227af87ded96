"""What must hold once the faults are over: I3 and I11, and the last word on the others."""

from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from chaos.checkers.groups import groups_at_rest, may_lag
from chaos.checkers.timeline import Timeline, Violation
from chaos.history.events import End, Result, Stage
from chaos.history.versions import GroupSpec
from chaos.history.view import AllocRow, View


def _specs(timeline: Timeline) -> list[GroupSpec]:
    return [spec for version in timeline.view.versions.values() for spec in version.groups.values()]


def longest_stop_s(timeline: Timeline) -> float:
    stops_s = (2 * spec.kill_timeout_s + spec.shutdown_delay_s for spec in _specs(timeline))
    return max(stops_s, default=0.0) + 2 * timeline.prompt_s


def quiet_s(timeline: Timeline) -> float:
    """A cluster that has been still for less may yet have a verdict of health or a restart to come."""
    waits_s = [spec.min_healthy_s for spec in _specs(timeline)]
    waits_s += [spec.shutdown_delay_s + spec.kill_timeout_s for spec in _specs(timeline) if spec.reads_peers]
    return max(waits_s, default=0.0) + timeline.prompt_s


def own_jobs_that_keep_failing(timeline: Timeline) -> list[str]:
    """Two copies have failed of themselves since the heal, and each failure brings another copy."""
    if not timeline.own_jobs or Stage.HEALED not in timeline.stages:
        return []
    failures: Counter[str] = Counter()
    for alloc_id, life in timeline.lives.items():
        processes, row = timeline.processes_of.get(alloc_id, []), life.rows[-1][1]
        since_the_heal = bool(processes) and processes[0].start.t > timeline.stages[Stage.HEALED][0]
        if since_the_heal and row.status == "failed" and life.specs[-1].attempts < 0:
            failures[row.job] += any(process.how is End.EXITED for process in processes)
    return [job for job in timeline.own_jobs if failures[job] > 1]


def rest_bound_s(timeline: Timeline) -> float:
    """Time for a rollout to run its course, fail and be reverted, one copy at a time."""
    failures = sum(alloc.status == "failed" for alloc in timeline.view.allocs.values())

    def course_s(spec: GroupSpec) -> float:
        step_s = spec.min_healthy_s + spec.restart_delay_s + spec.download_s + longest_stop_s(timeline)
        delay_s: float = min(spec.max_delay_s, spec.delay_s * 2 ** min(failures, 20))
        steps = spec.count * len(timeline.setup.site_names) if spec.per_site else spec.count
        waits_s = steps * spec.window_every_s + sum(wave.bake_s for wave in spec.waves)
        return max(steps, timeline.setup.nodes) * step_s + spec.progress_deadline_s + delay_s + waits_s

    trouble = timeline.trouble
    longest_s = max(map(course_s, _specs(timeline)), default=0.0)
    # With room for one at a time, all batch work runs in a row.
    work_s = sum(spec.count * (spec.run_s + timeline.prompt_s) for spec in _specs(timeline) if spec.run_s)
    return 2 * (trouble.recovery_s + longest_s) + work_s + timeline.silence_s + trouble.clock_error_s(0)


def comes_to_rest(timeline: Timeline) -> Iterator[Violation]:
    if Stage.SETTLED not in timeline.stages:
        return
    t, view = timeline.stages[Stage.SETTLED]
    problems = list(unrest(timeline, view, t))
    yield from problems
    if not problems and Stage.STOPPING in timeline.stages:
        changes = list(_stays_at_rest(timeline, view, t, timeline.stages[Stage.STOPPING][0]))
        if changes and min(change.t for change in changes) > _last_late_write_t(timeline, t):
            yield from changes


def _last_late_write_t(timeline: Timeline, rest_t: float) -> float:
    """One of unknown outcome may be held in a cut between servers, and resent for as long as that lasted."""
    servers = timeline.setup.server_names
    news = (s.changed for s in timeline.sights if rest_t < s.t <= timeline.stages[Stage.STOPPING][0])
    jobs: set[str] = set()
    for new in news:
        jobs.update(new.jobs, (a.job for a in new.all_allocs), (d.job for d in new.deployments.values()))
    asked = [
        op.asked_t
        for op in timeline.operations.values()
        if op.answer.result is Result.UNKNOWN and op.request.method != "GET"
        # A child's id begins with its parent's.
        if not op.request.job or any(f"{job}/".startswith(f"{op.request.job}/") for job in jobs)
    ]
    return max(
        (
            2 * cut.end_t - cut.began.t + timeline.prompt_s
            for cut in timeline.faults.values()
            if any(one in servers and other in servers for one, other in cut.began.links)
            if any(cut.began.t - timeline.prompt_s <= t <= cut.end_t for t in asked)
        ),
        default=0.0,
    )


def _stays_at_rest(timeline: Timeline, view: View, start_t: float, end_t: float) -> Iterator[Violation]:
    # Nobody knows how long a user's own batch work takes.
    busy = {a.id for a in view.allocs.values() if a.live and view.versions[a.version].finishes}
    busy.update(view.unclaimed)
    for sight in timeline.sights:
        if start_t < sight.t <= end_t:
            moved = (alloc for before, alloc in sight.alloc_changes() if _differs(timeline, before, alloc))
            changes = [str(alloc) for alloc in moved if alloc.id not in busy]
            changes += [
                f"node {name}"
                for name, node in sight.changed.nodes.items()
                # A drain that waits for a disk with nowhere to go ends at its deadline.
                if not view.nodes[name].unclaimed and replace(node, draining=True) != view.nodes[name]
            ]
            changes += [
                f"the deployment of {deployment.job}" for deployment in sight.changed.deployments.values()
            ]
            if changes:
                yield Violation("I3", sight.t, f"{changes[0]} changed after the cluster had come to rest")
    for process in timeline.processes.values():
        for t in (process.start.t, process.end_t):
            if start_t < t <= end_t and process.start.alloc not in busy:
                text = f"{process} started or ended after the cluster had come to rest"
                yield Violation("I3", t, text, (process.start.node,))


def _differs(timeline: Timeline, before: AllocRow | None, alloc: AllocRow) -> bool:
    if before and timeline.trouble.clock_error_s(0):
        # Its times move with the cluster's, which follows a step of the servers' clocks half a minute later.
        before = replace(before, stopped_s=alloc.stopped_s)
    if before and before.status == "lost" and alloc.lease_expired and not before.lease_expired:
        # The servers wait out a lost copy's lease even where nothing waits for its slot.
        before = replace(before, lease_expired=True, modify_index=alloc.modify_index)
    return before != alloc


def unrest(timeline: Timeline, view: View, t: float) -> Iterator[Violation]:
    """All that a healed cluster has yet to put right."""
    for name in timeline.setup.node_names:
        if (status := view.nodes[name].status if name in view.nodes else "missing") != "ready":
            yield Violation("I9", t, f"{name} is {status}, although it is back", (name,))
    for alloc in view.allocs.values():
        if not alloc.terminal and (problem := _unrest_of_allocation(timeline, view, alloc, t)):
            yield Violation(problem[0], t, f"{alloc} {problem[1]}", (alloc.node,))
    for process in timeline.alive(t):
        is_wanted = (owner := view.allocs.get(process.start.alloc)) and owner.live
        if not (is_wanted or process.start.alloc in view.unclaimed):
            yield Violation("I4", t, f"{process} runs, although it is not wanted", (process.start.node,))
    for job in view.jobs:
        if (current := view.current(job)) and current.asks_for_copies:
            for group in groups_at_rest(timeline, view, current, t):
                yield from group.unrest()
    for evaluation in view.evals.values():
        current = view.current(evaluation.job)
        if evaluation.status == "pending" or (
            evaluation.status == "blocked" and (not current or current.stopped)
        ):
            yield Violation(
                "I10", t, f"an evaluation of {evaluation.job} ({evaluation.trigger}) is still open"
            )
    for node in view.nodes.values():
        residents = [alloc for alloc in view.allocs.values() if alloc.node == node.id]
        # A drain also waits for a disk that has yet to find another node.
        sends = any(a.cause == "migrated" and not a.next and view.spec(a).disk_migrates for a in residents)
        if node.draining and not sends and all(alloc.terminal for alloc in residents):
            yield Violation("I10", t, f"{node.id} is empty, but its drain has not ended", (node.id,))


def _unrest_of_allocation(
    timeline: Timeline, view: View, alloc: AllocRow, t: float
) -> tuple[str, str] | None:
    spec, current = view.spec(alloc), view.current(alloc.job)
    asked = None if current is None or current.stopped else current.groups.get(alloc.group)
    running = [p.start for p in timeline.processes_of.get(alloc.id, ()) if p.start.t <= t < p.end_t]
    if alloc.status == "unknown":
        return "I5", "is still unknown, although its node is back"
    if alloc.desired == "stop":
        return "I4", f"was told to stop, but is still {alloc.status}"
    lags = alloc.site and current and not current.stopped and may_lag(view, current)
    if current is None or not (lags or (asked and not _is_surplus(view, alloc, asked.count))):
        return "I4", "is wanted, although its job does not ask for it"
    if alloc.status == "pending" and spec.disk_waits and _may_have_lost_its_disk(timeline, alloc, t):
        return None
    if alloc.status == "pending" or spec.run_s:
        return "I3", f"is still {alloc.status}"
    if not running or (not current.finishes and not any(spec.tasks.get(p.task) == "main" for p in running)):
        return "I9", "is shown running, but its task does not run"
    if alloc.lost_version:
        # It runs what a restore has undone, with that version's tasks and services.
        return None
    if any(process.release != spec.release for process in running):
        return "I11", f"is shown at release {spec.release}, but runs {running[0].release}"
    if spec.services and not any(service.alloc == alloc.id for service in view.services.values()):
        return "I12", "runs, but its service is not listed"
    return None


def _may_have_lost_its_disk(timeline: Timeline, alloc: AllocRow, t: float) -> bool:
    """With the record that said whose it is. A copy that was told to wait for it then waits for a person."""
    lives = [life for life in timeline.lives.values() if life.first.name == alloc.name]
    undone = (gone for life in lives for gone in life.gone if life.rows[-1][1].desired == "run")
    return (timeline.restored(0, t) and any(undone)) or any(
        timeline.trouble.struck(life.first.node, "damage", 0, t) for life in lives
    )


def _is_surplus(view: View, alloc: AllocRow, count: int) -> bool:
    """A service that was scaled down may have kept any of its indexes."""
    if alloc.canary or alloc.number < count:
        return False
    kept = {
        a.number
        for a in view.allocs.values()
        if (a.job, a.group, a.site) == (alloc.job, alloc.group, alloc.site) and a.live and not a.canary
    }
    return view.versions[alloc.version].type != "service" or len(kept) > count


def everything_can_be_stopped(timeline: Timeline) -> Iterator[Violation]:
    if Stage.STOPPED in timeline.stages:
        t, view = timeline.stages[Stage.STOPPED]
        for alloc in view.all_allocs:
            if not alloc.terminal:
                yield Violation(
                    "I4", t, f"{alloc} is {alloc.status}, although every job is stopped", (alloc.node,)
                )
        for process in timeline.alive(t):
            yield Violation("I4", t, f"{process} runs, although every job is stopped", (process.start.node,))
    if Stage.COLLECTED in timeline.stages:
        t, view = timeline.stages[Stage.COLLECTED]
        for table in ("jobs", "allocs", "prepared", "evals", "deployments", "services"):
            if rows := getattr(view, table):
                yield Violation("I4", t, f"collection left {len(rows)} {table}, such as {rows[min(rows)]}")
