"""Whether a group has all the allocations that it may have, each at the right version."""

import math
from collections.abc import Iterator

from chaos.checkers.timeline import Life, Timeline, Violation, slot_of
from chaos.history.events import Stage
from chaos.history.versions import GroupSpec, VersionRow
from chaos.history.view import AllocRow, DeploymentRow, NodeRow, View


def vacancies_fill_during_faults(timeline: Timeline) -> Iterator[Violation]:
    """Healthy servers do not wait for a silent node before they replace what may be replaced."""
    for sight in timeline.sights:
        due_t = timeline.trouble.servers_done_by(sight.t, timeline.prompt_s)
        t, view = next(timeline.shown(due_t, timeline.end_t), (0.0, None))
        if view is None or view.index != sight.view.index or timeline.restored(0, t):
            continue
        for job in view.jobs:
            if (current := view.current(job)) and current.asks_for_copies:
                for group in groups_at_rest(timeline, view, current, t):
                    yield from group.vacancies()


def groups_at_rest(timeline: Timeline, view: View, current: VersionRow, t: float) -> Iterator["GroupAtRest"]:
    for name, spec in current.groups.items():
        for site in timeline.setup.site_names if spec.per_site else [""]:
            yield GroupAtRest(timeline, view, current, name, t, site)


def may_lag(view: View, current: VersionRow) -> bool:
    """Whether a site may still go by an earlier version, with that one's groups and counts."""
    deployment = view.deployment_of(current) or _standing_failure(view, current)
    return deployment is not None and deployment.status != "successful"


def _standing_failure(view: View, current: VersionRow) -> DeploymentRow | None:
    """A version that only scales a failed one has no deployment of its own."""
    own = (
        d
        for d in view.deployments.values()
        if (d.job, d.job_create_index) == (current.job, current.create_index)
    )
    latest = max(own, key=lambda deployment: deployment.version, default=None)
    return latest if latest and latest.status == "failed" else None


class GroupAtRest:
    """A running job's group, or its part in one site, once the scheduler has had time to act."""

    def __init__(
        self, timeline: Timeline, view: View, current: VersionRow, name: str, t: float, site: str
    ) -> None:
        self._timeline, self._view, self._current, self._name, self._t = timeline, view, current, name, t
        self._spec, self._site, own = current.groups[name], site, (current.job, name, site)
        self._allocs = [a for a in view.allocs.values() if (a.job, a.group, a.site) == own]
        self._prepared = [
            a for a in view.prepared.values() if (a.job, a.group, a.site) == own and not a.standby
        ]
        self._nodes = [n for n in view.nodes.values() if site in ("", timeline.setup.site_of(n.id))]
        if site:
            self._nodes = [n for n in self._nodes if not timeline.trouble.may_seem_siteless(n.id, t)]
        self._deployment = deployment = view.deployment_of(current) or _standing_failure(view, current)
        self._rollout = deployment.groups.get(name) if deployment else None
        self._status = deployment.status if deployment and self._rollout else ""
        self._held_back = self._status in ("paused", "failed") or bool(
            self._rollout and self._rollout.awaits_promotion
        )
        self._lags = bool(site) and may_lag(view, current)
        # Outside its window a site stays as it is, and the deployment may have ended without it.
        self._may_be_behind = self._lags or bool(self._spec.window_s)
        self._queued = "Queued" in view.jobs[current.job].summary.get(name, {})
        # A successor that failed is tried again by the group's reschedule policy.
        self._surging = any(a.surge and (a.desired, a.status) == ("run", "failed") for a in self._allocs)

    def _empty_slots(self) -> tuple[list[tuple[str, str]], int]:
        """Those that it may be asking for, and how many of them it is."""
        prefix, view, per_node = f"{self._current.job}.{self._name}", self._view, self._current.per_node
        count = self._spec.count
        if self._may_be_behind:
            versions = (v for v in self._versions_seen() if not v.stopped)
            count = min(v.groups[self._name].count if self._name in v.groups else 0 for v in versions)
        slots = [(f"{prefix}[{number}]", self._site) for number in range(count)]
        if per_node:
            slots = [(name, node.id) for name, _ in slots for node in view.nodes.values() if node.takes_work]
        asked = len(slots)
        copies = [alloc for alloc in self._allocs if per_node or not (alloc.canary or alloc.surge)]
        if self._current.type == "service":
            # One that was scaled down may have kept any of its indexes.
            kept = (a for a in copies if a.number >= asked and not (a.cause == "not-needed" and a.ending))
            slots += sorted({slot_of(view, alloc) for alloc in kept})
        filled = {slot_of(view, alloc) for alloc in copies if alloc.live}
        empty = [slot for slot in slots if slot not in filled]
        return empty, asked - (len(slots) - len(empty))

    def _site_may_skip_launch(self) -> bool:
        """One that was away runs only the latest. With `prohibit_overlap`, a busy one leaves a period out."""
        child = self._current
        seen = (v for s in self._timeline.sights if s.t <= self._t for v in s.changed.versions.values())
        if child.parent not in self._view.jobs and not child.is_dispatched:
            return True
        if any(other.parent == child.parent and other.index > child.index for other in seen):
            return True
        since = [s.view for s in self._timeline.sights if s.t <= self._t and child.job in s.view.jobs]
        parent = since[0].current(child.parent)
        # A site that was away may begin an earlier launch only after this one has been made.
        return bool(parent and parent.prohibits_overlap) and any(
            (view.versions[alloc.version].parent, alloc.site) == (child.parent, self._site)
            for view in since
            for alloc in view.allocs.values()
            if not alloc.terminal
        )

    def vacancies(self) -> Iterator[Violation]:
        if self._site and not any(node.takes_work and self._spec.allows(node.id) for node in self._nodes):
            return
        if self._site and self._current.parent and not self._allocs and self._site_may_skip_launch():
            return
        empty, missing = self._empty_slots()
        fillable = [slot for slot in empty if not (self._waits_for_a_node(slot) or self._may_be_empty(slot))]
        for slot in fillable[: max(0, missing - (len(empty) - len(fillable)))]:
            where = f" on {slot[1]}" if slot[1] else ""
            yield Violation("I3", self._t, f"{slot[0]}{where} is empty, although it could be filled")

    def unrest(self) -> Iterator[Violation]:
        yield from self.vacancies()
        unproven = [alloc for alloc in self._allocs if alloc.live and alloc.healthy is False]
        down = max(0, self._empty_slots()[1]) + len(unproven)
        for alloc in self._allocs:
            if alloc.live and (problem := self._misfit(alloc, down)):
                yield Violation("I11", self._t, f"{alloc} {problem}", (alloc.node,))
        up_to_date = {
            slot_of(self._view, a)
            for a in self._allocs
            if a.live and a.version == self._current.id and not a.canary
        }
        for alloc in self._prepared:
            if alloc.live and (self._status == "failed" or slot_of(self._view, alloc) in up_to_date):
                yield Violation(
                    "I4", self._t, f"{alloc} is prepared for an update that is off", (alloc.node,)
                )
        yield from self._unrest_of_rollout()

    def _waits_for_a_node(self, slot: tuple[str, str]) -> bool:
        """For a fence to expire, or for the return of a copy that may not be replaced."""
        kinds = {spec.failover for spec in self._timeline.specs_seen(self._current.job, self._name, self._t)}
        if len(kinds) > 1 and self._t < self._timeline.stages.get(Stage.SETTLED, (math.inf,))[0]:
            # For the copies, standbys and voters of another kind of failover to be gone.
            return True
        for life in self._timeline.lives.values():
            alloc = self._view.allocs.get(life.first.id)
            if alloc is None or life.slot != slot or alloc.ending:
                continue
            if life.fails_over:
                if alloc.status == "unknown" and alloc.desired == "run":
                    return True
                continue
            specs = [*life.specs, *self._specs_for_a_refill()]
            if self._timeline.may_be_fenced(life) and not alloc.lease_expired:
                return True
            if not (alloc.terminal or all(spec.replace for spec in specs)):
                return True
            node = self._view.nodes.get(alloc.node)
            no_attempts = any(spec.lost_after_s and not spec.attempts for spec in specs)
            if alloc.status == "unknown" and (
                no_attempts or (node and (node.braked or (self._site and node.went_dark)))
            ):
                return True
        return False

    def _misfit(self, alloc: AllocRow, down: int) -> str | None:
        node, current = self._view.nodes.get(alloc.node), self._current
        # A site's last working copy waits for a node of its own site.
        nowhere = bool(self._site) and not any(each.takes_work for each in self._nodes)
        if (
            node
            and node.draining
            and current.type == "service"
            and not (down or self._queued or self._surging or nowhere)
        ):
            return "has not left its draining node"
        if alloc.canary and not (self._deployment and self._deployment.active) and not current.per_node:
            return "is a canary of a deployment that is over"
        stuck = self._held_back or self._queued or (current.per_node and not (node and node.takes_work))
        stuck = (
            stuck
            or self._lags
            or nowhere
            or any((a.desired, a.status, a.node) == ("run", "failed", alloc.node) for a in self._prepared)
        )
        # Its node took it back from this very version, and only another moves it on.
        stuck = stuck or (
            alloc.rolled_back
            and any(row.version == current.id for _, row in self._timeline.lives[alloc.id].rows)
        )
        # A node that lacks a volume for the new version keeps the old one.
        stuck = stuck or (current.per_node and not self._spec.allows(alloc.node))
        spent = 0 < self._spec.max_parallel <= down
        if (alloc.version != current.id or alloc.lost_version) and not (stuck or spent or alloc.surge):
            return f"has not been updated to version {current.version}"
        return None

    def _unrest_of_rollout(self) -> Iterator[Violation]:
        deployment, rollout, where = self._deployment, self._rollout, f"{self._current.job}.{self._name}"
        if not (deployment and rollout and deployment.active):
            return
        members = [a for a in self._view.all_allocs if (a.deployment, a.group) == (deployment.id, self._name)]
        counted = (len(members), sum(alloc.live and bool(alloc.healthy) for alloc in members))
        if (rollout.placed, rollout.healthy) != counted:
            said = (rollout.placed, rollout.healthy)
            yield Violation(
                "I12", self._t, f"the deployment of {where} has {said} placed and healthy, not {counted}"
            )
        if deployment.status != "running":
            return
        # A system job's deployment waits for as long as no node may take its version.
        takers = (
            node for node in self._view.nodes.values() if node.takes_work and self._spec.allows(node.id)
        )
        no_room = self._queued and all(alloc.desired == "stop" for alloc in members)
        nowhere = self._current.per_node and (no_room or not any(takers))
        # With every site in reach, only one that cannot run the version holds a wave for a person.
        is_held = deployment.wave == "held" and {"silent", "dark"}.isdisjoint(deployment.site_states)
        if not (
            nowhere
            or is_held
            or deployment.wave == "awaits-promotion"
            or any(group.awaits_promotion for group in deployment.groups.values())
        ):
            yield Violation("I3", self._t, f"the deployment of {where} neither ends nor waits for promotion")
        lacking = rollout.awaits_promotion and sum(a.live and a.canary for a in members) < rollout.canaries
        if lacking and not self._canary_waits_for_a_node():
            yield Violation("I3", self._t, f"the deployment of {where} lacks a canary")

    def _canary_waits_for_a_node(self) -> bool:
        """A system job's canary displaces a copy. Its deadline stands still while a node takes no work."""
        nodes = self._view.nodes
        if not self._current.per_node or all(node.takes_work for node in nodes.values()):
            return False
        outdated = (alloc for alloc in self._allocs if alloc.live and alloc.version != self._current.id)
        return not any(
            nodes[alloc.node].takes_work and self._fits(self._spec, nodes[alloc.node], in_place_of=alloc)
            for alloc in outdated
        )

    def _may_be_empty(self, slot: tuple[str, str]) -> bool:
        lives = [life for life in self._timeline.lives.values() if life.slot == slot]
        lives = [life for life in lives if life.rows[0][0].t <= self._t]
        if self._current.finishes and any(map(self._finished, lives)):
            return True
        copies = [alloc for alloc in self._allocs if slot_of(self._view, alloc) == slot]
        if self._status == "paused" and not any(alloc.desired == "run" for alloc in copies):
            return True
        specs = self._specs_for_a_refill()
        if any((alloc.desired, alloc.status) == ("run", "failed") for alloc in copies):
            failures = sum(any(row.status == "failed" for _, row in life.rows) for life in lives)
            delayed = any(
                e.job == self._current.job and e.delayed and e.status == "pending"
                for e in self._view.evals.values()
            )
            if delayed or self._current.per_node or any(0 <= spec.attempts < failures for spec in specs):
                return True
        nodes = [node for node in self._nodes if node.takes_work and slot[1] in (self._site, node.id)]
        if not self._current.per_node and any(alloc.lease_expired for alloc in copies):
            nodes = [node for node in nodes if not self._unheard_since_an_expiry(node)]
        if any(spec.choosy for spec in specs):
            return self._queued or self._current.per_node
        return self._queued and any(not any(self._fits(spec, node) for node in nodes) for spec in specs)

    def _unheard_since_an_expiry(self, node: NodeRow) -> bool:
        timeline = self._timeline
        return timeline.trouble.within(node.id, self._t - 2 * timeline.prompt_s, self._t) > 0 and any(
            alloc.node == node.id and alloc.lease_expired and not alloc.ending
            for alloc in self._view.allocs.values()
        )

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
            process.succeeded and process.start.release == self._spec.release and life.role(process) == "main"
            for process in self._timeline.processes_of.get(life.first.id, ())
        )

    def _specs_for_a_refill(self) -> list[GroupSpec]:
        """While a rollout is held back, an earlier version fills the slots. So it does where a copy on
        trial has fallen silent, which its version may have caused."""
        in_doubt = self._status == "running" and any(
            alloc.status in ("unknown", "lost")
            and not alloc.ending
            and alloc.deployment
            and not alloc.healthy
            for alloc in self._allocs
        )
        if not (self._held_back or self._may_be_behind or in_doubt):
            return [self._spec]
        return [v.groups[self._name] for v in self._versions_seen() if self._name in v.groups]

    def _versions_seen(self) -> list[VersionRow]:
        versions = (version for sight in self._timeline.sights for version in sight.changed.versions.values())
        return [version for version in versions if version.job == self._current.job]

    def _fits(self, spec: GroupSpec, node: NodeRow, in_place_of: AllocRow | None = None) -> bool:
        wanted = (alloc for alloc in self._view.all_allocs if alloc.wanted and alloc is not in_place_of)
        residents = [alloc for alloc in wanted if alloc.node == node.id]
        others = [self._view.spec(alloc) for alloc in residents]
        return (
            # A history does not show how much room the copies take that a restore has left unclaimed.
            not node.unclaimed
            and spec.cpu + sum(other.cpu for other in others) <= node.cpu
            and spec.memory_mb + sum(other.memory_mb for other in others) <= node.memory_mb
            and not any(port in other.static_ports for other in others for port in spec.static_ports)
            and not (spec.distinct_hosts and any(alloc in self._allocs for alloc in residents))
        )
