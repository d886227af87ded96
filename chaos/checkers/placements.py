"""I1, I7 and I8: what is placed, where, and when."""

from collections import Counter
from collections.abc import Iterator

from chaos.checkers.timeline import Life, Sight, Timeline, Violation, slot_of
from chaos.history.events import End
from chaos.history.view import AllocRow, View


def slots_have_one_holder(timeline: Timeline) -> Iterator[Violation]:
    for sight in timeline.sights:
        holders: dict[object, AllocRow] = {}
        for alloc in sight.view.allocs.values() if sight.changed.allocs else ():
            # S7 judges the runs that timers launch.
            if alloc.live and not alloc.timed:
                slot = slot_of(sight.view, alloc)
                # A system job's canary takes its node's own slot.
                other = holders.setdefault((slot, alloc.canary and not slot[1], alloc.surge), alloc)
                if other is not alloc:
                    yield Violation(
                        "I1", sight.t, f"{other} and {alloc} are both wanted", (other.node, alloc.node)
                    )


def finished_tasks_stay_finished(timeline: Timeline) -> Iterator[Violation]:
    for alloc_id, processes in timeline.processes_of.items():
        life = timeline.lives.get(alloc_id)
        if life is None or not life.first_version.finishes:
            continue
        for done in processes:
            if not done.succeeded or life.role(done) != "main":
                continue
            again = next(
                (p for p in processes if p.start.task == done.start.task and p.start.t > done.end_t), None
            )
            if again is None or timeline.asked("restart", 0, again.start.t, alloc=alloc_id):
                continue
            node = done.start.node
            if not timeline.trouble.struck(node, "power-cut", done.end_t, done.end_t + timeline.slack_s):
                yield Violation("I7", again.start.t, f"{again} had finished, and was started again", (node,))


def _births(timeline: Timeline) -> Iterator[tuple[Sight, AllocRow]]:
    for life in timeline.lives.values():
        if not (life.first.timed or timeline.restored(life.born_after_t, life.rows[0][0].t)):
            yield life.rows[0]


def finished_slots_stay_finished(timeline: Timeline) -> Iterator[Violation]:
    finished: dict[tuple[str, str], list[tuple[Life, int]]] = {}
    for life in timeline.lives.values():
        mains = [p for p in timeline.processes_of.get(life.first.id, ()) if life.role(p) == "main"]
        shown = [(sight, row) for sight, row in life.rows if (row.desired, row.status) == ("run", "complete")]
        if life.first_version.finishes and shown and mains and mains[-1].succeeded and shown[0][1].exited:
            finished.setdefault(life.slot, []).append((life, shown[0][0].view.index))
    for sight, alloc in _births(timeline):
        for life, known_index in finished.get(slot_of(sight.view, alloc), ()):
            if alloc.create_index > known_index and _same_work_throughout(timeline, life, sight):
                text = f"{life.first} was known to have finished, yet {alloc} was placed to do the same work"
                yield Violation("I7", sight.t, text, (alloc.node,))


def _same_work_throughout(timeline: Timeline, life: Life, until: Sight) -> bool:
    alloc, last = life.first, life.first_version
    if timeline.asked("stop purge", life.born_after_t, until.t, job=alloc.job):
        return False
    if timeline.asked("restore node-purge", life.born_after_t, until.t):
        return False
    for sight in timeline.sights:
        if life.rows[0][0].t <= sight.t <= until.t:
            current = sight.view.current(alloc.job)
            group = current and current.groups.get(alloc.group)
            if (
                not (current and group and alloc.node in sight.view.nodes)
                or current.version > last.version + 1
            ):
                return False
            if (group.release, current.create_index) != (life.specs[0].release, last.create_index):
                return False
            last = current
    return True


def nodes_are_not_overfilled(timeline: Timeline) -> Iterator[Violation]:
    for sight, alloc in _births(timeline):
        view = sight.view
        if (node := view.nodes.get(alloc.node)) and alloc.wanted:
            others = [other for other in view.allocs.values() if other.wanted and other.node == alloc.node]
            # One that was adopted after a restore keeps the room of the version that it runs.
            specs = [timeline.lives[o.id].specs[0] if o.lost_version else view.spec(o) for o in others]
            ports = Counter(port for spec in specs for port in spec.static_ports)
            if sum(spec.cpu for spec in specs) > node.cpu or max(ports.values(), default=0) > 1:
                yield Violation("I8", sight.t, f"{alloc} does not fit beside the others there", (alloc.node,))


def placements_respect_policy(timeline: Timeline) -> Iterator[Violation]:
    for sight, alloc in _births(timeline):
        for rule in (_eligibility, _expiry, _hold, _rescheduling, _promotion):
            if problem := rule(timeline, sight, alloc):
                yield Violation("I8", sight.t, f"{alloc} was placed {problem}", (alloc.node,))


def _eligibility(timeline: Timeline, sight: Sight, alloc: AllocRow) -> str | None:
    before, after = sight.before.nodes.get(alloc.node), sight.view.nodes.get(alloc.node)
    if before is None or after is None:
        return None
    if not (
        before.eligible
        or after.eligible
        or timeline.asked("undrain eligible node-purge", sight.after_t, sight.t)
    ):
        return "on an ineligible node"
    cut = any(
        start + timeline.silence_s <= sight.after_t and sight.t <= end
        for start, end in timeline.trouble.cuts(alloc.node)
    )
    return "on a node that was not ready" if cut and "ready" not in (before.status, after.status) else None


def _expiry(timeline: Timeline, sight: Sight, alloc: AllocRow) -> str | None:
    view = sight.view
    previous, spec = view.allocs.get(alloc.previous), view.spec(alloc)
    is_bound = view.versions[alloc.version].per_node or spec.sticky
    if is_bound or not (previous and previous.lease_expired and previous.node == alloc.node):
        return None
    if timeline.has_old_agents:
        return None
    expiry = next(seen for seen, row in timeline.lives[previous.id].rows if row.lease_expired)
    unheard = timeline.trouble.unheard(alloc.node, expiry.after_t - timeline.prompt_s, sight.t)
    return f"on the node that has not been heard since the lease of {previous} expired" if unheard else None


def _hold(timeline: Timeline, sight: Sight, alloc: AllocRow) -> str | None:
    view, slot = sight.view, slot_of(sight.view, alloc)
    for other in view.allocs.values():
        if (
            other.status != "unknown"
            or other.create_index >= alloc.create_index
            or slot_of(view, other) != slot
        ):
            continue
        before, life = sight.before.allocs.get(other.id), timeline.lives[other.id]
        # With its node back, it waits only to hear which copy is kept.
        away = other.node in view.nodes and view.nodes[other.node].status != "ready"
        was_away = (
            before is not None and before.status == "unknown" and sight.after_t > sight.t - timeline.silence_s
        )
        if not away or not (was_away or (alloc.previous == other.id and other.wanted)):
            continue
        if timeline.lives[alloc.id].was_canary != other.canary or timeline.servers_asked_to_stop(
            other, sight.t
        ):
            continue
        if alloc.surge or other.surge:
            continue
        if not any(spec.replace for spec in life.specs):
            return f"while `replace = false` held its slot for {other}"
        spec = view.spec(alloc)
        if alloc.previous == other.id and other.wanted and spec.lost_after_s and not spec.attempts:
            return f"for the unknown {other}, although rescheduling is off"
    return None


def _is_retry(timeline: Timeline, view: View, alloc: AllocRow) -> Life | None:
    """The failed allocation that this one replaces by the reschedule policy, and for no other reason."""
    life = timeline.lives.get(alloc.previous)
    if life is None or view.versions[alloc.version].per_node:
        return None
    born_t, last = timeline.lives[alloc.id].rows[0][0].t, life.rows[-1][1]
    excused = (
        not any((row.desired, row.status) == ("run", "failed") and s.t < born_t for s, row in life.rows)
        or not last.exited
        or life.first.version != alloc.version
        or timeline.servers_asked_to_stop(last, born_t)
        or timeline.asked(
            "register scale revert stop purge reschedule", life.born_after_t, born_t, job=alloc.job
        )
        or timeline.restored(0, born_t)
    )
    return None if excused else life


def _rescheduling(timeline: Timeline, sight: Sight, alloc: AllocRow) -> str | None:
    if (failed := _is_retry(timeline, sight.view, alloc)) is None:
        return None
    spec, error_s = sight.view.spec(alloc), timeline.trouble.clock_error_s
    ends_t = [p.end_t for p in timeline.processes_of.get(failed.first.id, ()) if p.how is not End.STOPPED]
    if ends_t and sight.t < min(ends_t) + spec.delay_s - error_s(spec.delay_s) - timeline.slack_s:
        return (
            f"{sight.t - min(ends_t):.1f}s after {failed.first} failed, within its delay of {spec.delay_s:g}s"
        )
    attempts, life = 1, failed
    while earlier := _is_retry(timeline, life.rows[0][0].view, life.first):
        if life.born_after_t < sight.t - spec.interval_s + error_s(spec.interval_s) + timeline.slack_s:
            break
        attempts, life = attempts + 1, earlier
    return f"as attempt {attempts} of {spec.attempts}" if 0 <= spec.attempts < attempts else None


def _promotion(timeline: Timeline, sight: Sight, alloc: AllocRow) -> str | None:
    version = sight.view.versions[alloc.version]
    deployment = sight.view.deployment_of(version)
    rollout = deployment and deployment.groups.get(alloc.group)
    if not (rollout and rollout.awaits_promotion) or alloc.canary or sight.view.current(alloc.job) != version:
        return None
    # Placed at a promoted version with the same work, it may have been updated in place before this read.
    before, release = sight.before, sight.view.spec(alloc).release
    siblings = (
        other for other in before.allocs.values() if (other.job, other.group) == (alloc.job, alloc.group)
    )
    if any(not other.canary and before.spec(other).release == release for other in siblings):
        return None
    return f"at version {version.version}, which has not been promoted"
