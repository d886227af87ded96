"""I13: a copy that works is stopped by choice only within `max_parallel`, and never before a broken one.

What the servers knew at the moment of a stop lies between two reads. So a stopped copy counts only if it
certainly worked, and every other counts as working if it may have.
"""

import itertools
from collections.abc import Iterator

from chaos.checkers.groups import may_lag
from chaos.checkers.timeline import Sight, Timeline, Violation, slot_of
from chaos.checkers.trouble import SLOWEST_RATE
from chaos.history.events import Downloaded
from chaos.history.versions import VersionRow
from chaos.history.view import AllocRow


def working_copies_are_spared(timeline: Timeline) -> Iterator[Violation]:
    for sight in timeline.sights:
        for before, alloc in sight.alloc_changes():
            if not (before and before.live and alloc.desired == "stop") or before.canary or before.surge:
                continue
            stop = _Stop(timeline, sight, alloc)
            if stop.is_by_choice() and stop.took_a_working_copy() and (problem := stop.problem()):
                text = f"{alloc} worked, and was told to stop ({alloc.why}) {problem}"
                yield Violation("I13", sight.t, text, (alloc.node,))


class _Stop:
    def __init__(self, timeline: Timeline, sight: Sight, alloc: AllocRow) -> None:
        self._timeline, self._sight, self._alloc = timeline, sight, alloc
        self._slot = slot_of(sight.view, alloc)
        currents = (sight.before.current(alloc.job), sight.view.current(alloc.job))
        # The job as it was at either read.
        self._versions: list[VersionRow] = [version for version in currents if version]
        self._specs = [v.groups[alloc.group] for v in self._versions if alloc.group in v.groups]
        rows = (sight.before.allocs | sight.view.allocs).values()
        own = (alloc.job, alloc.group, alloc.site)
        self._others = [a for a in rows if (a.job, a.group, a.site) == own and a.id != alloc.id]
        if (
            alloc.site
            and len(self._specs) == 2
            and any(may_lag(s, v) for s, v in zip((sight.before, sight.view), self._versions, strict=True))
        ):
            self._specs = timeline.specs_seen(alloc.job, alloc.group, sight.t) + self._specs

    def is_by_choice(self) -> bool:
        timeline, sight, alloc = self._timeline, self._sight, self._alloc
        if len(self._specs) < 2 or any(version.stopped or version.finishes for version in self._versions):
            return False
        earlier, later = self._versions
        born_t = timeline.lives[alloc.id].born_after_t
        return not (
            later.version > earlier.version + 1
            or timeline.asked("stop purge", born_t, sight.t, job=alloc.job)
            or timeline.servers_asked_to_stop(alloc, sight.t)
            or alloc.preempted_by
            or timeline.restored(0, sight.t)
            or self._drain_may_be_overdue()
            # A system job leaves a node that is drained, or that it no longer suits.
            or (later.per_node and alloc.cause != "updated")
            or (bool(alloc.site) and alloc.cause == "not-needed" and self._has_no_place_in_its_site())
        )

    def _has_no_place_in_its_site(self) -> bool:
        timeline, alloc = self._timeline, self._alloc
        since_t = timeline.lives[alloc.id].born_after_t - timeline.trouble.reconnect_s
        return timeline.trouble.struck(alloc.node, "leave-site", since_t, self._sight.t) or any(
            not any(map(spec.allows, timeline.setup.nodes_of(alloc.site))) for spec in self._specs
        )

    def took_a_working_copy(self) -> bool:
        timeline, sight, alloc = self._timeline, self._sight, self._alloc
        life = timeline.lives[alloc.id]
        verdicts = [row.healthy for seen, row in life.rows if seen.t <= sight.t and row.healthy is not None]
        since_t = sight.after_t - timeline.prompt_s - max(s.min_healthy_s for s in life.specs) / SLOWEST_RATE
        processes = [p for p in timeline.processes_of.get(alloc.id, ()) if p.end_t > since_t]
        return (
            verdicts[-1:] == [True]
            and sight.before.allocs[alloc.id].status == "running"
            and (not timeline.trouble.within(alloc.node, since_t, sight.t) or self._has_just_returned())
            and any(life.role(process) == "main" for process in processes)
            and all(
                p.start.t < since_t and (p.end_t > sight.t or p.signalled_t > sight.after_t)
                for p in processes
            )
            and not any(p.end_t <= sight.t < p.signalled_t for p in processes)
        )

    def _has_just_returned(self) -> bool:
        """Then the servers have its node's full report, whatever its link was like before."""
        rows = self._timeline.lives[self._alloc.id].rows
        return any(
            (before.status, row.status) == ("unknown", "running")
            and self._sight.t - self._timeline.prompt_s < seen.after_t
            and seen.t < self._sight.t
            for (_, before), (seen, row) in itertools.pairwise(rows)
        )

    def problem(self) -> str | None:
        view, alloc = self._sight.view, self._alloc
        working = {slot_of(view, other) for other in self._others if self._may_work(other)}
        if self._slot in working or self._lost_by_strategy():
            return None
        if alloc.cause == "updated" and self._stopped_before_the_download():
            return "before its successor's download had ended"
        if alloc.cause == "migrated" and not working and self._could_start_first():
            return "although it was the last that did, and its successor could have started first"
        if self._versions[0].per_node:
            down = len({self._slot} | (self._system_slots() - working))
        else:
            down = min(spec.count for spec in self._specs) - len(working)
        if alloc.cause == "not-needed":
            return "while a copy that did not work was kept in its place" if down > 0 else None
        limits = [
            spec.migrate_parallel if alloc.cause == "migrated" else spec.max_parallel for spec in self._specs
        ]
        if alloc.cause and all(limits) and down > max(limits):
            return f"although that left {down} down, with max_parallel = {max(limits)}"
        if alloc.cause == "updated" and (broken := self._passed_over()):
            return f"while the broken {broken} was left"
        return None

    def _could_start_first(self) -> bool:
        """A node that is drained from its own port does not wait for the servers."""
        timeline, life = self._timeline, self._timeline.lives[self._alloc.id]
        is_exclusive = any(
            spec.fence_s or spec.failover or spec.sticky or not spec.replace
            for spec in (*self._specs, *life.specs)
        )
        is_local = timeline.asked("local-drain", 0, self._sight.t, node=self._alloc.node)
        return not (is_exclusive or is_local or timeline.may_be_fenced(life) or timeline.has_old_agents)

    def _stopped_before_the_download(self) -> bool:
        if any(node.level == 1 for node in self._sight.before.nodes.values()):
            # Its successor may be bound for a node that cannot download ahead.
            return False
        releases = {spec.release for spec in self._specs}
        return all(spec.download_s for spec in self._specs) and not any(
            isinstance(event, Downloaded)
            and event.t <= self._sight.t
            and event.name == self._alloc.name
            and event.release in releases
            for event in self._timeline.others
        )

    def _may_work(self, other: AllocRow) -> bool:
        timeline, sight = self._timeline, self._sight
        before, now = sight.before.allocs.get(other.id), sight.view.allocs.get(other.id)
        if before and before.desired == "run" and (earlier := self._when_planned(other)):
            before = earlier
        # A system job's canary takes its node's own slot.
        if (other.canary and not self._versions[0].per_node) or (before and not before.wanted):
            return False
        # Of two that one plan may have stopped, neither covers for the other.
        if now and now.desired == "stop" and not now.terminal and now.cause == self._alloc.cause:
            return False
        if before and before == now and before.status == "pending":
            return False
        life = timeline.lives[other.id]
        steady_s = min(spec.min_healthy_s for spec in life.specs) * SLOWEST_RATE - timeline.slack_s
        return any(row.healthy for seen, row in life.rows if seen.t <= sight.t) or any(
            min(process.end_t, sight.t) - process.start.t >= steady_s
            for process in timeline.processes_of.get(other.id, ())
            if life.role(process) == "main"
        )

    def _when_planned(self, other: AllocRow) -> AllocRow | None:
        """A node's report can be committed while the plan is on its way through the log."""
        rows = [row for seen, row in self._timeline.lives[other.id].rows if seen.t < self._planned_t()]
        return rows[-1] if rows and rows[-1].wanted and rows[-1].status in ("running", "unknown") else None

    def _planned_t(self) -> float:
        """At the earliest."""
        setup, t = self._timeline.setup, self._sight.t
        return t - 4 * (setup.latency_s + setup.disk_latency_s) - self._timeline.trouble.commit_delay_s(t)

    def _system_slots(self) -> set[tuple[str, str]]:
        """Those that had a copy before this read, on nodes that could replace it."""
        meanwhile = (view for _, view in self._timeline.shown(self._planned_t(), self._sight.t))
        views = (self._sight.before, self._sight.view, *meanwhile)
        return {
            slot_of(views[0], other)
            for other in self._others
            if other.id in views[0].allocs and views[0].allocs[other.id].desired == "run"
            if other.version == self._versions[-1].id and not self._specs[-1].choosy
            if all(other.node in view.nodes and view.nodes[other.node].takes_work for view in views)
        }

    def _lost_by_strategy(self) -> bool:
        """Between copies of the same release, the group's `reconcile` is the operator's own choice."""
        view, release = self._sight.view, self._sight.view.spec(self._alloc).release
        rivals = (a for a in self._others if a.id in view.allocs and slot_of(view, a) == self._slot)
        return self._alloc.cause == "lost-contest" and any(view.spec(a).release == release for a in rivals)

    def _passed_over(self) -> AllocRow | None:
        """An outdated copy that was not running, and that nothing kept from being replaced."""
        sight, timeline, current = self._sight, self._timeline, self._versions[-1]
        if current.per_node or "Queued" in sight.view.jobs[current.job].summary.get(self._alloc.group, {}):
            return None
        for other in self._others:
            if sight.before.allocs.get(other.id) is not sight.view.allocs.get(other.id) or other.surge:
                continue
            spec, alone = sight.view.spec(other), not timeline.may_be_fenced(timeline.lives[other.id])
            outdated = all(spec.release != each.release for each in self._specs)
            if other.live and other.status == "pending" and outdated and alone and spec.replace:
                return other
        return None

    def _drain_may_be_overdue(self) -> bool:
        timeline, t = self._timeline, self._sight.t
        return self._alloc.cause == "migrated" and any(
            request.verb in ("drain", "local-drain")
            and request.node == self._alloc.node
            and request.deadline_s
            and operation.may_act_within(
                0, t - request.deadline_s + timeline.trouble.clock_error_s(request.deadline_s)
            )
            for operation in timeline.operations.values()
            for request in [operation.request]
        )
