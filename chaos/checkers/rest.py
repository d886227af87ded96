"""What must hold once the faults are over: I3 and I11, and the last word on the others."""

from collections.abc import Iterator

from chaos.checkers.timeline import Life, Timeline, Violation, slot_of
from chaos.history import Stage
from chaos.view import AllocRow, GroupSpec, NodeRow, VersionRow, View


def _specs(timeline: Timeline) -> list[GroupSpec]:
    return [spec for version in timeline.view.versions.values() for spec in version.groups.values()]


def longest_stop_s(timeline: Timeline) -> float:
    stops_s = (2 * spec.kill_timeout_s + spec.shutdown_delay_s for spec in _specs(timeline))
    return max(stops_s, default=0.0) + 2 * timeline.prompt_s


def rest_bound_s(timeline: Timeline) -> float:
    """Time for a rollout to run its course, fail and be reverted, one copy at a time."""
    failures = sum(alloc.status == "failed" for alloc in timeline.view.allocs.values())

    def course_s(spec: GroupSpec) -> float:
        step_s = spec.min_healthy_s + spec.restart_delay_s + longest_stop_s(timeline)
        delay_s: float = min(spec.max_delay_s, spec.delay_s * 2 ** min(failures, 20))
        return (
            max(spec.count, timeline.setup.nodes) * step_s + spec.progress_deadline_s + delay_s + spec.run_s
        )

    trouble = timeline.trouble
    longest_s = max(map(course_s, _specs(timeline)), default=0.0)
    return 2 * (trouble.recovery_s + longest_s) + timeline.silence_s + trouble.clock_steps_s


def comes_to_rest(timeline: Timeline) -> Iterator[Violation]:
    if Stage.SETTLED not in timeline.stages:
        return
    t, view = timeline.stages[Stage.SETTLED]
    problems = list(unrest(timeline, view, t))
    yield from problems
    if not problems and Stage.STOPPING in timeline.stages:
        yield from _stays_at_rest(timeline, view, t, timeline.stages[Stage.STOPPING][0])


def _stays_at_rest(timeline: Timeline, view: View, start_t: float, end_t: float) -> Iterator[Violation]:
    # Nobody knows how long a user's own batch work takes.
    busy = {a.id for a in view.allocs.values() if a.live and view.versions[a.version].finishes}
    for sight in timeline.sights:
        if start_t < sight.t <= end_t:
            changes = [str(alloc) for alloc in sight.changed.allocs.values() if alloc.id not in busy]
            changes += [f"node {name}" for name in sight.changed.nodes]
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


def unrest(timeline: Timeline, view: View, t: float) -> Iterator[Violation]:
    """All that a healed cluster has yet to put right."""
    for name in timeline.setup.node_names:
        if (status := view.nodes[name].status if name in view.nodes else "missing") != "ready":
            yield Violation("I9", t, f"{name} is {status}, although it is back", (name,))
    for alloc in view.allocs.values():
        if not alloc.terminal and (problem := _unrest_of_allocation(timeline, view, alloc, t)):
            yield Violation(problem[0], t, f"{alloc} {problem[1]}", (alloc.node,))
    for process in timeline.alive(t):
        if not ((owner := view.allocs.get(process.start.alloc)) and owner.live):
            yield Violation("I4", t, f"{process} runs, although it is not wanted", (process.start.node,))
    for job in view.jobs:
        if (current := view.current(job)) and not current.stopped:
            for group in current.groups:
                yield from _Group(timeline, view, current, group, t).unrest()
    for evaluation in view.evals.values():
        current = view.current(evaluation.job)
        if evaluation.status == "pending" or (
            evaluation.status == "blocked" and (not current or current.stopped)
        ):
            yield Violation(
                "I10", t, f"an evaluation of {evaluation.job} ({evaluation.trigger}) is still open"
            )
    for node in view.nodes.values():
        if node.draining and all(alloc.terminal for alloc in view.allocs.values() if alloc.node == node.id):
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
    if current is None or asked is None or (alloc.number >= asked.count and not alloc.canary):
        return "I4", "is wanted, although its job does not ask for it"
    if alloc.status == "pending" or spec.run_s:
        return "I3", f"is still {alloc.status}"
    if not running or (not current.finishes and not any(spec.tasks[p.task] == "main" for p in running)):
        return "I9", "is shown running, but its task does not run"
    if any(process.release != spec.release for process in running):
        return "I11", f"is shown at release {spec.release}, but runs {running[0].release}"
    if spec.services and not any(service.alloc == alloc.id for service in view.services.values()):
        return "I12", "runs, but its service is not listed"
    return None


class _Group:
    def __init__(self, timeline: Timeline, view: View, current: VersionRow, name: str, t: float) -> None:
        self._timeline, self._view, self._current, self._name, self._t = timeline, view, current, name, t
        self._spec = current.groups[name]
        self._allocs = [a for a in view.allocs.values() if (a.job, a.group) == (current.job, name)]
        self._deployment = deployment = view.deployment_of(current)
        self._rollout = deployment.groups.get(name) if deployment else None
        self._status = deployment.status if deployment and self._rollout else ""
        self._held_back = self._status in ("paused", "failed") or bool(
            self._rollout and self._rollout.awaits_promotion
        )
        self._queued = "Queued" in view.jobs[current.job].summary.get(name, {})

    def unrest(self) -> Iterator[Violation]:
        prefix, view = f"{self._current.job}.{self._name}", self._view
        slots = [(f"{prefix}[{number}]", "") for number in range(self._spec.count)]
        if self._current.per_node:
            slots = [(name, node.id) for name, _ in slots for node in view.nodes.values() if node.takes_work]
        filled = {
            slot_of(view, a) for a in self._allocs if a.live and (self._current.per_node or not a.canary)
        }
        for slot in slots:
            if slot not in filled and not self._may_be_empty(slot):
                where = f" on {slot[1]}" if slot[1] else ""
                yield Violation("I3", self._t, f"{slot[0]}{where} is empty, although it could be filled")
        for alloc in self._allocs:
            if alloc.live and (problem := self._misfit(alloc, all_filled=filled.issuperset(slots))):
                yield Violation("I11", self._t, f"{alloc} {problem}", (alloc.node,))
        yield from self._unrest_of_rollout()

    def _misfit(self, alloc: AllocRow, *, all_filled: bool) -> str | None:
        node, current = self._view.nodes.get(alloc.node), self._current
        if node and node.draining and current.type == "service" and all_filled:
            return "has not left its draining node"
        if alloc.canary and not (self._deployment and self._deployment.active) and not current.per_node:
            return "is a canary of a deployment that is over"
        stuck = self._held_back or self._queued or (current.per_node and not (node and node.takes_work))
        if alloc.version != current.id and not stuck:
            return f"has not been updated to version {current.version}"
        return None

    def _unrest_of_rollout(self) -> Iterator[Violation]:
        deployment, rollout, where = self._deployment, self._rollout, f"{self._current.job}.{self._name}"
        if not (deployment and rollout and deployment.active):
            return
        members = [alloc for alloc in self._allocs if alloc.deployment == deployment.id]
        counted = (len(members), sum(alloc.live and bool(alloc.healthy) for alloc in members))
        if (rollout.placed, rollout.healthy) != counted:
            said = (rollout.placed, rollout.healthy)
            yield Violation(
                "I12", self._t, f"the deployment of {where} has {said} placed and healthy, not {counted}"
            )
        if deployment.status != "running":
            return
        if not any(group.awaits_promotion for group in deployment.groups.values()):
            yield Violation("I3", self._t, f"the deployment of {where} neither ends nor waits for promotion")
        elif rollout.awaits_promotion and sum(a.live and a.canary for a in members) < rollout.canaries:
            yield Violation("I3", self._t, f"the deployment of {where} lacks a canary")

    def _may_be_empty(self, slot: tuple[str, str]) -> bool:
        lives = [
            life
            for life in self._timeline.lives.values()
            if slot_of(life.rows[0][0].view, life.first) == slot
        ]
        lives = [life for life in lives if life.rows[0][0].t <= self._t]
        if self._current.finishes and any(map(self._finished, lives)):
            return True
        copies = [alloc for alloc in self._allocs if slot_of(self._view, alloc) == slot]
        if self._status == "paused" and not any(alloc.desired == "run" for alloc in copies):
            return True
        specs = self._specs_for_a_refill()
        if any((alloc.desired, alloc.status) == ("run", "failed") for alloc in copies):
            failures = sum(any(row.status == "failed" for _, row in life.rows) for life in lives)
            if self._current.per_node or any(0 <= spec.attempts < failures for spec in specs):
                return True
        nodes = [node for node in self._view.nodes.values() if node.takes_work and slot[1] in ("", node.id)]
        if self._spec.choosy:
            return self._queued or self._current.per_node
        return self._queued and any(not any(self._fits(spec, node) for node in nodes) for spec in specs)

    def _finished(self, life: Life) -> bool:
        """In this run of the job: one that was stopped and submitted again starts afresh."""
        stops = [
            version.index
            for sight in self._timeline.sights
            for version in sight.changed.versions.values()
            if version.job == self._current.job and version.stopped and version.index < self._current.index
        ]
        if life.first.create_index < max(
            self._current.create_index, *stops, 0
        ) and not self._timeline.restored(0, self._t):
            return False
        return any(
            process.succeeded
            and process.start.release == self._spec.release
            and life.specs[0].tasks[process.start.task] == "main"
            for process in self._timeline.processes_of.get(life.first.id, ())
        )

    def _specs_for_a_refill(self) -> list[GroupSpec]:
        """While a rollout is held back, an earlier version fills the slots."""
        if not self._held_back:
            return [self._spec]
        versions = (version for sight in self._timeline.sights for version in sight.changed.versions.values())
        return [
            v.groups[self._name] for v in versions if v.job == self._current.job and self._name in v.groups
        ]

    def _fits(self, spec: GroupSpec, node: NodeRow) -> bool:
        residents = [alloc for alloc in self._view.allocs.values() if alloc.wanted and alloc.node == node.id]
        others = [self._view.spec(alloc) for alloc in residents]
        return (
            spec.cpu + sum(other.cpu for other in others) <= node.cpu
            and spec.memory_mb + sum(other.memory_mb for other in others) <= node.memory_mb
            and not any(port in other.static_ports for other in others for port in spec.static_ports)
            and not (spec.distinct_hosts and any(alloc in self._allocs for alloc in residents))
        )


def everything_can_be_stopped(timeline: Timeline) -> Iterator[Violation]:
    if Stage.STOPPED in timeline.stages:
        t, view = timeline.stages[Stage.STOPPED]
        for alloc in view.allocs.values():
            if not alloc.terminal:
                yield Violation(
                    "I4", t, f"{alloc} is {alloc.status}, although every job is stopped", (alloc.node,)
                )
        for process in timeline.alive(t):
            yield Violation("I4", t, f"{process} runs, although every job is stopped", (process.start.node,))
    if Stage.COLLECTED in timeline.stages:
        t, view = timeline.stages[Stage.COLLECTED]
        for table in ("jobs", "allocs", "evals", "deployments", "services"):
            if rows := getattr(view, table):
                yield Violation("I4", t, f"collection left {len(rows)} {table}, such as {rows[min(rows)]}")
