"""I4, I5 and I6: what is not wanted stops, and what is wanted does not."""

import itertools
import math
from collections.abc import Iterator

from chaos.checkers.failover import may_step_down
from chaos.checkers.fencing import fence_s
from chaos.checkers.rollbacks import may_roll_back
from chaos.checkers.timeline import Life, Process, Sight, Timeline, Violation, slot_of
from chaos.checkers.trouble import SLOWEST_RATE
from chaos.history.events import End, Stage
from chaos.history.versions import VersionRow
from chaos.history.view import AllocRow, View

_SHORTEST_FENCE_S = 1.0
# After a restore, a leader plans nothing until the nodes have reported or this long has passed.
_REPORTS_WAIT_S = 15.0 / SLOWEST_RATE


def unwanted_processes_stop(timeline: Timeline) -> Iterator[Violation]:
    for alloc_id, life in timeline.lives.items():
        node = life.first.node
        # Main tasks stop first, then their sidecars, and then the last hooks run.
        need_s = max(2 * spec.kill_timeout_s + spec.shutdown_delay_s for spec in life.specs) / SLOWEST_RATE
        for known_t, until_t in _unwanted_spans(timeline, life):
            due_t = timeline.trouble.in_step_by(node, known_t, need_s + timeline.prompt_s)
            for process in timeline.processes_of.get(alloc_id, ()):
                if life.role(process) == "poststop" or timeline.restored(known_t, due_t):
                    continue
                if due_t < min(process.end_t, until_t) and process.start.t <= until_t:
                    text = f"{process} still ran, although it had been unwanted since {known_t:.1f}s"
                    yield Violation("I4", max(due_t, process.start.t), text, (node,))


def _unwanted_spans(timeline: Timeline, life: Life) -> Iterator[tuple[float, float]]:
    """A stop is final, but for one that is taken back because its dark site never heard of it."""
    known_t = math.inf
    for sight, row in life.rows:
        if row.desired == "stop":
            known_t = min(known_t, sight.t)
        elif row.desired == "run" and row.site and known_t < math.inf:
            yield known_t, sight.after_t
            known_t = math.inf
    gone = (sight.t for sight in life.gone if not timeline.restored(sight.after_t, sight.t))
    if (known_t := min([known_t, *gone])) < math.inf:
        yield known_t, timeline.end_t


def replaced_allocations_are_closed(timeline: Timeline) -> Iterator[Violation]:
    """One that finished its work after all has not been replaced: its replacement is what stops."""
    for sight in timeline.sights:
        for _, alloc in sight.alloc_changes():
            finished = alloc.status == "complete" and alloc.exited
            if alloc.next and alloc.terminal and alloc.desired != "stop" and not finished:
                need_s = timeline.prompt_s + _REPORTS_WAIT_S * timeline.restored(0, sight.t)
                due_t = timeline.trouble.servers_done_by(sight.t, need_s)
                t, view = next(timeline.shown(due_t, timeline.end_t), (0.0, sight.before))
                if t and view.allocs.get(alloc.id) is alloc:
                    text = (
                        f"{alloc} is {alloc.status} and replaced, but its desired status is {alloc.desired}"
                    )
                    yield Violation("I4", t, text, (alloc.node,))


def nodes_stop_tasks_only_with_cause(timeline: Timeline) -> Iterator[Violation]:
    for process in timeline.processes.values():
        t = min(process.signalled_t, process.end_t if process.how is End.STOPPED else math.inf)
        life = timeline.lives.get(process.start.alloc)
        if t < math.inf and life and not _may_be_stopped(timeline, life, process, t):
            text = f"{process} was stopped, although it was wanted and no lease could have run out"
            yield Violation("I6", t, text, (process.start.node,))


def _may_be_stopped(timeline: Timeline, life: Life, process: Process, t: float) -> bool:
    unwanted = [sight for sight, row in life.rows if row.desired == "stop" and _told_to_stop(life, sight)]
    next_read_t = next((read.t for read, _ in timeline.reads if read.asked_t >= t), t)
    return (
        any(sight.after_t <= t + timeline.slack_s for sight in unwanted + life.gone)
        # A restore before the next read erases the cause of a stop that no read has shown.
        or timeline.restored(life.born_after_t, next_read_t)
        or node_has_own_cause(timeline, life, process, t)
    )


def node_has_own_cause(timeline: Timeline, life: Life, process: Process, t: float) -> bool:
    start, born_t, late_t = process.start, life.born_after_t, t + timeline.slack_s
    return (
        timeline.asked("local-stop restart stop-unclaimed", born_t, late_t, alloc=start.alloc)
        or _drained_locally(timeline, life, late_t)
        or _may_have_failed_its_check(timeline, life, t)
        or _restarted_for_its_peers(timeline, life, process)
        or timeline.trouble.struck(start.node, "damage", born_t, t)
        or (bool(start.ports) and timeline.trouble.struck(start.node, "readdress", born_t, late_t))
        or _follows_a_sibling(timeline, life, process, late_t)
        or _lease_may_have_run_out(timeline, life, t)
        or may_step_down(timeline, life, process, t)
        or may_roll_back(timeline, life, process, late_t)
    )


def _may_have_failed_its_check(timeline: Timeline, life: Life, t: float) -> bool:
    calm_t = timeline.stages.get(Stage.CALM, (math.inf,))[0]
    return life.specs[0].check_restarts and t <= calm_t + timeline.prompt_s


def _restarted_for_its_peers(timeline: Timeline, life: Life, process: Process) -> bool:
    """I14 judges these. A restart ends in a new start, unless something else comes between."""
    if not (life.specs[0].reads_peers and life.role(process) == "main"):
        return False
    node, t = process.start.node, process.signalled_t
    by_t = timeline.trouble.in_step_by(node, process.end_t, timeline.prompt_s)
    restarted = any(life.role(p) == "main" and p.start.t > t for p in timeline.processes_of[life.first.id])
    ended = any(sight.after_t <= by_t and not row.live for sight, row in life.rows) or bool(life.gone)
    return restarted or ended or by_t > timeline.end_t


def _drained_locally(timeline: Timeline, life: Life, t: float) -> bool:
    """Such a drain reaches the servers only once its node does."""
    node = life.first.node
    return any(
        (operation.request.verb, operation.request.node) == ("local-drain", node)
        and operation.may_act_within(0, t)
        and life.born_after_t <= timeline.trouble.in_step_by(node, operation.answered_t, timeline.prompt_s)
        for operation in timeline.operations.values()
    )


def _follows_a_sibling(timeline: Timeline, life: Life, process: Process, t: float) -> bool:
    """One whose download has failed has had no process."""
    if life.role(process) != "main" and life.specs[0].download_s and life.rows[-1][1].status == "failed":
        return True
    return any(
        life.role(sibling) == "main" or (sibling.how is not End.STOPPED and not sibling.succeeded)
        for sibling in timeline.processes_of[process.start.alloc]
        if sibling.start.task != process.start.task and sibling.end_t <= t
    )


def _lease_may_have_run_out(timeline: Timeline, life: Life, t: float) -> bool:
    """A node beats three times in each lease, so one lost beat never costs it the lease."""
    node = life.first.node
    fences_s = {fence_s(spec, policy_s) for spec in life.specs for _, policy_s in timeline.policies(node)}
    numbers = {sight.view.versions[row.version].version for sight, row in life.rows}
    if max(numbers) - min(numbers) >= len(numbers) or life.first_version.index > life.first.create_index:
        # It may have been updated in place to a version that no read showed.
        fences_s.add(_SHORTEST_FENCE_S)
    return any(timeline.trouble.within(node, t - s / SLOWEST_RATE, t) > s / 2 for s in fences_s - {math.inf})


def stopped_tasks_stay_stopped(timeline: Timeline) -> Iterator[Violation]:
    """A stop and an expiry are final on the node, across restarts of its agent and of its machine."""
    for alloc_id, life in timeline.lives.items():
        mains = [
            process for process in timeline.processes_of.get(alloc_id, ()) if life.role(process) == "main"
        ]
        for stopped, again in itertools.combinations(mains, 2):
            node, t = again.start.node, again.start.t
            if stopped.signalled_t > t or stopped.start.task != again.start.task or life.specs[0].choosy:
                continue
            moved = stopped.start.ports and timeline.trouble.struck(node, "readdress", 0, t)
            reads_peers = any(spec.reads_peers for spec in life.specs)
            restarted = reads_peers or _may_have_failed_its_check(timeline, life, stopped.signalled_t)
            if restarted or moved or again.start.token != stopped.start.token:
                continue
            if again.start.release != stopped.start.release and may_roll_back(timeline, life, stopped, t):
                continue
            # A node does not wait for a failing disk before it stops a task.
            forgot = any(
                timeline.trouble.struck(node, kind, 0, t) for kind in ("slow-disk", "full-disk", "damage")
            )
            if not (
                forgot
                or timeline.asked("restart local-start", 0, t, alloc=alloc_id)
                or timeline.restored(0, t)
            ):
                yield Violation("I4", t, f"{again} had been stopped, and was started again", (node,))


def _told_to_stop(life: Life, sight: Sight) -> bool:
    """As against closed, once its end was on record."""
    before = sight.before.allocs.get(life.first.id)
    return before is None or before.status not in ("complete", "failed")


def servers_stop_allocations_only_with_cause(timeline: Timeline) -> Iterator[Violation]:
    for sight in timeline.sights:
        for before, alloc in sight.alloc_changes():
            if not (before and before.wanted and alloc.desired == "stop") or alloc.terminal:
                continue
            if _no_longer_asked_for(timeline, sight, alloc):
                continue
            rivals = _rivals(timeline, sight, alloc)
            if not (rivals or _finished_by_a_collected_copy(timeline, sight, alloc)):
                text = f"{alloc} was told to stop ({alloc.why}), although nothing called for it"
                yield Violation("I6", sight.t, text, (alloc.node,))
            elif len(rivals) == 1:
                yield from _judge_survivor(timeline, sight, rivals[0], alloc)


def _no_longer_asked_for(timeline: Timeline, sight: Sight, alloc: AllocRow) -> bool:
    life, view = timeline.lives[alloc.id], sight.view
    since_t, current = life.born_after_t, view.current(alloc.job)
    earlier = sight.before.current(alloc.job)
    if current is None or earlier is None or current.version > earlier.version + 1:
        return True
    for version in (earlier, current):
        group = version.groups.get(alloc.group)
        if (
            version.stopped
            or not group
            or _is_surplus(sight, alloc, version)
            or group.release != view.spec(alloc).release
        ):
            return True
    node = view.nodes.get(alloc.node)
    return (
        (alloc.canary and current.id != alloc.version)
        or (alloc.canary and not ((rollout := view.deployment_of(current)) and rollout.active))
        or _trial_is_over(view, current, alloc)
        or _is_withdrawn(life, sight, alloc)
        or node is None
        # A move is called off if its cause ends, or its job changes.
        or alloc.surge
        # I18 judges these.
        or bool(alloc.preempted_by)
        or (alloc.cause == "migrated" and timeline.asked("rebalance", since_t, sight.t, job=alloc.job))
        or timeline.asked("drain local-drain node-purge", since_t, sight.t, node=alloc.node)
        or any(
            alloc.node in s.view.nodes and s.view.nodes[alloc.node].draining for s in (life.rows[0][0], sight)
        )
        or _drained_locally(timeline, life, sight.t)
        or (
            bool(alloc.site)
            and timeline.trouble.struck(
                alloc.node, "leave-site", since_t - timeline.trouble.reconnect_s, sight.t
            )
        )
        or timeline.asked("stop purge", since_t, sight.t, job=alloc.job)
        or timeline.servers_asked_to_stop(alloc, sight.t)
        or timeline.restored(since_t, sight.t)
    )


def _is_withdrawn(life: Life, sight: Sight, alloc: AllocRow) -> bool:
    """A failed version is taken back from a dark site that was never heard to have it."""
    deployment = sight.view.deployments.get(alloc.deployment)
    has_failed = deployment is not None and deployment.status == "failed"
    was_heard = any(row.status == "running" for seen, row in life.rows if seen.t <= sight.t)
    return bool(alloc.site) and has_failed and not was_heard


def _trial_is_over(view: View, current: VersionRow, alloc: AllocRow) -> bool:
    """A sticky group's canary has no slot's data, and so is stopped at its promotion."""
    rollout = view.deployment_of(current)
    group = rollout.groups.get(alloc.group) if rollout else None
    return alloc.canary and view.spec(alloc).sticky and group is not None and group.promoted


def _is_surplus(sight: Sight, alloc: AllocRow, version: VersionRow) -> bool:
    """A service that is scaled down may give up any of its indexes, so long as it has too many."""
    count = version.groups[alloc.group].count
    if version.type != "service" or alloc.cause != "not-needed":
        return alloc.number >= count
    rows = (*sight.before.allocs.values(), *sight.view.allocs.values())
    return any(a.number >= count for a in rows if (a.job, a.group) == (alloc.job, alloc.group))


def _rivals(timeline: Timeline, sight: Sight, alloc: AllocRow) -> list[AllocRow]:
    """The other copies that may have won its slot, or finished its work."""
    view, slot = sight.view, slot_of(sight.view, alloc)
    # Between two reads of a troubled cluster, a whole departure and return may have passed.
    unseen = timeline.trouble.within(alloc.node, sight.after_t, sight.t) > 0

    def may_have_won(other: AllocRow) -> bool:
        before = sight.before.allocs.get(other.id)
        if view.versions[other.version].finishes and other.status in ("complete", "lost"):
            return True
        # It may also have won, and been stopped for a cause of its own before the next read.
        stayed = other.wanted or other.terminal or _no_longer_asked_for(timeline, sight, other)
        # Or a restore took it out of the state, and it has just been adopted.
        was_adopted = any(gone.t < sight.t for gone in timeline.lives[other.id].gone)
        return stayed and (before.wanted if before else unseen or was_adopted)

    others = (
        other for other in view.allocs.values() if other.id != alloc.id and slot_of(view, other) == slot
    )
    return [other for other in others if may_have_won(other) and (not other.canary or alloc.canary)]


def _finished_by_a_collected_copy(timeline: Timeline, sight: Sight, alloc: AllocRow) -> bool:
    """A copy can report its success and be collected between two reads. Only its process shows it then."""
    own = timeline.lives[alloc.id]
    return any(
        process.succeeded and process.end_t <= sight.t and life.role(process) == "main"
        for life in timeline.lives.values()
        if life.slot == own.slot and life.first_version.finishes
        if life.specs[0].release == own.specs[0].release
        if any(sight.after_t - timeline.prompt_s < gone.t <= sight.t for gone in life.gone)
        if not timeline.asked("stop purge", life.born_after_t, sight.t, job=alloc.job)
        for process in timeline.processes_of.get(life.first.id, ())
    )


def _judge_survivor(
    timeline: Timeline, sight: Sight, winner: AllocRow, loser: AllocRow
) -> Iterator[Violation]:
    """Only where both copies were plainly running the same work, so that the strategy alone decides."""
    original, replacement = sorted((winner, loser), key=lambda alloc: alloc.create_index)
    before, current = sight.before, sight.view.current(winner.job)
    if not (current and winner.live and original.id in before.allocs and replacement.id in before.allocs):
        return
    statuses = (before.allocs[original.id].status, before.allocs[replacement.id].status)
    if statuses != ("unknown", "running") or before.current(winner.job) != current:
        return
    spec, since_t = current.groups[winner.group], sight.after_t - timeline.prompt_s
    if sight.view.spec(winner).release != spec.release or before.allocs[winner.id].canary != loser.canary:
        return
    if not all(_ran_throughout(timeline, alloc, since_t, sight.t) for alloc in (original, replacement)):
        return
    if any(row.healthy is False for row in (winner, loser)) or (
        loser is replacement and _start_may_be_unheard(timeline, loser, sight)
    ):
        return
    expected = {"keep_original": original, "keep_replacement": replacement}.get(spec.reconcile)
    if spec.reconcile == "best_score" and original.score != replacement.score:
        expected = max(original, replacement, key=lambda alloc: alloc.score)
    if spec.reconcile == "longest_running" and not any(
        f.began.kind == "step-clock" for f in timeline.faults.values()
    ):
        born_t = timeline.lives[replacement.id].born_after_t
        expected = (
            original if _ran_throughout(timeline, original, born_t - timeline.prompt_s, sight.t) else None
        )
    if expected is loser:
        text = f"{winner} was kept and {loser} was stopped, against reconcile = {spec.reconcile}"
        yield Violation("I5", sight.t, text, (winner.node, loser.node))


def _start_may_be_unheard(timeline: Timeline, alloc: AllocRow, sight: Sight) -> bool:
    """A copy shows as running from its prestart task on, and the servers go by its main task."""
    life, trouble = timeline.lives[alloc.id], timeline.trouble
    if "prestart" not in life.specs[0].tasks.values():
        return False
    starts_t = [p.start.t for p in timeline.processes_of[alloc.id] if life.role(p) == "main"]
    return trouble.in_step_by(alloc.node, min(starts_t), timeline.prompt_s) > sight.after_t


def _ran_throughout(timeline: Timeline, alloc: AllocRow, start_t: float, end_t: float) -> bool:
    processes = [p for p in timeline.processes_of.get(alloc.id, ()) if p.end_t > start_t]
    steady = all(p.start.t < start_t and (p.end_t > end_t or p.how is End.STOPPED) for p in processes)
    return steady and any(timeline.lives[alloc.id].role(p) == "main" for p in processes)
