"""Where one site stands in a deployment, by what its nodes have reported."""

from collections import Counter
from dataclasses import dataclass, field

from fsm import words
from fsm.plan import Plan
from fsm.records.alloc import Alloc, Reach, StopCause
from fsm.records.deployment import Deployment, SiteState
from fsm.records.job import Group, Update
from fsm.records.node import NodeStatus
from fsm.records.observation import Phase
from scheduler.feasibility.requirements import Requirements, suits_site
from scheduler.job_state import JobState
from scheduler.reconciler.condition import Condition, condition_of, steady_at_ns
from scheduler.reconciler.decisions import Decisions
from scheduler.reconciler.deployments import NOT_PREPARED, failure_by_rollback
from scheduler.sites.targets import Target, Targets


@dataclass
class Standing:
    wave: int
    state: SiteState = SiteState.UPDATING
    # By group and kind: "desired", "placed", "healthy", "unhealthy", "busy" and "downloading".
    counts: Counter[tuple[str, str]] = field(default_factory=Counter)
    # It has a copy of the version that has yet to prove healthy.
    is_trying: bool = False
    # It was sent the version, and went dark with no sign of having got it.
    is_unconfirmed: bool = False
    # The latest start of a copy of the version, from which its bake counts.
    started_ns: int = 0
    # When a copy that has restarted counts as working again.
    steady_at_ns: int = 0
    # What fails the deployment at once, and what to name if its deadline does.
    failure: str = ""
    problem: str = ""


def standing_of(
    state: JobState, targets: Targets, target: Target, decisions: Decisions, plan: Plan
) -> Standing | None:
    """Before the plan. None where there is no deployment, or the version has nothing for the site."""
    current, deployment = targets.current, targets.deployment
    if not (deployment and deployment.waves):
        return None
    per_site = (g for g in current.job.task_groups if g.per_site and g.name in deployment.groups)
    if not (groups := [group for group in per_site if suits_site(state, current.job, group)]):
        return None
    return _Assessment(state, targets, deployment, groups).run(target, decisions, plan)


class _Assessment:
    def __init__(
        self, state: JobState, targets: Targets, deployment: Deployment, groups: list[Group]
    ) -> None:
        assert targets.waves is not None
        self._state, self._current, self._deployment, self._groups = (
            state,
            targets.current,
            deployment,
            groups,
        )
        self._standing = Standing(number := targets.wave_number(state.site.name))
        self._bake_ns = targets.waves.waves[number].bake_ns
        self._is_open = number <= deployment.waves_passed
        # Once its wave has passed, a site is held only to its copies' verdicts, as any copy is.
        self._is_on_trial = deployment.staged and deployment.active and number == deployment.waves_passed
        allocs = (state.allocs[alloc_id] for alloc_id in sorted(state.allocs))
        self._copies = [alloc for alloc in allocs if alloc.deployment_id == deployment.id]
        self._troubled: set[str] = set()
        self._under_way = False

    def run(self, target: Target, decisions: Decisions, plan: Plan) -> Standing:
        standing, counts = self._standing, self._standing.counts
        for alloc in self._copies:
            self._count(alloc)
        rolled_back = (failure_by_rollback(alloc, self._deployment) for alloc in self._state.allocs.values())
        standing.failure = max(rolled_back, default="") or standing.failure
        standing.is_unconfirmed = any(self._fell_silent(a) and self._was_cut_before(a) for a in self._copies)
        for group in self._groups:
            counts[group.name, "desired"] = group.count
        lacking = {g.name for g in self._groups if counts[g.name, "healthy"] < g.count}
        standing.state = self._classify(target, decisions, plan, lacking)
        if standing.state in (SiteState.UPDATING, SiteState.UNHEALTHY) and self._is_open:
            counts.update((name, "busy") for name in self._troubled or lacking)
            standing.is_trying = self._has_begun(plan)
        return standing

    def _has_begun(self, plan: Plan) -> bool:
        copies = (*self._copies, *(placement.alloc for placement in plan.placements))
        # A fenced copy's successor is placed only once that has ended.
        stops = (alloc.stop for alloc in self._state.allocs.values() if alloc.stop and not alloc.next_id)
        return any(not alloc.prepare_only for alloc in copies) or any(
            s.cause is StopCause.UPDATED for s in stops
        )

    def _classify(self, target: Target, decisions: Decisions, plan: Plan, lacking: set[str]) -> SiteState:
        state = self._state
        taken = (alloc for alloc in self._copies if not self._was_cut_before(alloc))
        if self._is_on_trial and any(map(self._fell_silent, taken)):
            return SiteState.SILENT
        if not (lacking or self._troubled):
            return SiteState.HEALTHY
        if state.is_dark:
            return SiteState.DARK
        if not self._takes_work():
            return SiteState.INELIGIBLE
        if self._troubled:
            return SiteState.UNHEALTHY
        if not self._is_open or (
            target.version is not self._current and target.upcoming is not self._current
        ):
            return SiteState.AWAITS_WAVE
        if target.waits:
            return target.waits
        if self._under_way or plan.acts:
            return SiteState.UPDATING
        if any(state.nodes[node_id].went_dark for node_id in state.node_ids):
            return SiteState.DARK
        waits_for_a_node = any(counts.away for counts in decisions.slot_counts.values())
        return SiteState.BLOCKED if plan.shortfalls or waits_for_a_node else SiteState.UPDATING

    def _count(self, alloc: Alloc) -> None:
        standing, group, observed = self._standing, alloc.slot.group, alloc.observed
        standing.counts[group, "placed"] += 1
        standing.counts[group, "unhealthy"] += alloc.healthy is False
        standing.counts[group, "downloading"] += alloc.live and observed.is_downloading
        where = f"on {alloc.node_name} in site {alloc.slot.site}"
        if alloc.live and observed.download:
            standing.problem = f"{where}, {words.download(observed.download)}"
        if alloc.slot.standby:
            # To try again would stop the standby that has just saved the site, over and over.
            slot = self._state.slots.get(alloc.slot.main)
            went_back = slot and self._state.allocs[slot.holder].version_index < alloc.version_index
            if observed.phase is Phase.FAILED and (went_back or (self._is_on_trial and self._bake_ns)):
                standing.failure = f"Failed, and a standby took over: {where}, {words.failure(observed)}"
            return
        if alloc.prepare_only:
            self._under_way |= alloc.live and not observed.prepared
            if observed.phase is Phase.FAILED and alloc.stop is None:
                standing.failure = f"{NOT_PREPARED}: {where}, {words.failure(observed)}"
            return
        if alloc.healthy and observed.phase is Phase.FAILED and self._is_on_trial and self._bake_ns:
            standing.failure = f"Failed before its wave had baked: {where}, {words.failure(observed)}"
        if (slot := self._state.slots.get(alloc.slot)) is None or slot.holder != alloc.id:
            return
        self._under_way |= alloc.live and alloc.healthy is None
        if alloc.wanted and alloc.healthy and not alloc.slot.is_extra:
            standing.counts[group, "healthy"] += 1
            standing.started_ns = max(standing.started_ns, alloc.running_since_ns)
        if self._is_troubled(alloc, is_a_retry=bool(slot.attempts)):
            self._troubled.add(group)
            cause = words.failure(observed) if observed.phase is Phase.FAILED else "a copy is unhealthy"
            standing.problem = f"{where}, {cause}"

    def _is_troubled(self, alloc: Alloc, *, is_a_retry: bool) -> bool:
        if alloc.reach is not Reach.REACHABLE:
            return False
        if not alloc.healthy:
            return alloc.healthy is False or is_a_retry
        if not (self._is_on_trial and alloc.live) or condition_of(self._state, alloc) is Condition.WORKING:
            return False
        if (at_ns := steady_at_ns(self._state, alloc)) > self._state.now_ns:
            self._standing.steady_at_ns = min(self._standing.steady_at_ns or at_ns, at_ns)
        return True

    def _fell_silent(self, alloc: Alloc) -> bool:
        """Marking the node ineligible, or stopping the copy, is how an operator says that this was chance."""
        node = self._state.nodes.get(alloc.node_id)
        if alloc.prepare_only or alloc.dead or node is None or node.status is NodeStatus.READY:
            return False
        if not node.eligible or (alloc.stop and alloc.stop.cause is StopCause.OPERATOR):
            return False
        if not (alloc.healthy and self._bake_ns):
            return not alloc.healthy
        update = self._state.group_of(alloc).update or Update()
        began_ns = max(alloc.running_since_ns, self._deployment.waves[self._standing.wave].opened_ns)
        return node.last_heard_ns < began_ns + update.min_healthy_time_ns + self._bake_ns

    def _was_cut_before(self, alloc: Alloc) -> bool:
        """Its site was dark already, unnoticed. A node sends a heartbeat as soon as it gets such a copy."""
        node = self._state.nodes.get(alloc.node_id)
        if node is None or not node.went_dark:
            return False
        missed_an_update_in_place = alloc.observed.version_index not in (0, alloc.version_index)
        return missed_an_update_in_place or node.last_heard_ns < alloc.create_ns

    def _takes_work(self) -> bool:
        """A node that went dark with the site is about to return, or to be judged alone."""
        needs = [Requirements(self._current.job, group) for group in self._groups]
        nodes = (self._state.nodes[node_id] for node_id in self._state.node_ids)
        return any(
            node.eligible and (node.went_dark or node.takes_work) and each.misfit(node.info) is None
            for node in nodes
            for each in needs
        )
