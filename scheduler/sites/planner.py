"""Planning a job with per-site groups.

Each site that has changed is planned by itself, and the results are packed into plans of bounded size. The
deployment is judged on sums over all the sites, which the cache keeps. A site with something to do is looked
at again once that is committed, so the sums always come to rest on what the state says.
"""

import random
from collections import Counter, deque
from collections.abc import Hashable
from dataclasses import dataclass

from msgspec.structs import replace

from fsm.plan import Plan, Wake
from fsm.records.deployment import WAITS_FOR_NODES, Deployment, DeploymentStatus, SiteState
from fsm.records.evaluation import Trigger
from fsm.store import Store
from scheduler.job_state import JobState, gather, gather_site, sites_of
from scheduler.planning.planner import MAX_CHANGES, Drafts, has_moved_on, new_id
from scheduler.planning.preemption import GroupKey, may_preempt
from scheduler.reconciler import deployments
from scheduler.reconciler.decisions import Decisions
from scheduler.reconciler.deployments import Progress
from scheduler.reconciler.reconcile import empty_surplus_slots, reconcile
from scheduler.reconciler.timers import reconcile_runs
from scheduler.sites.batch import Period
from scheduler.sites.cache import JobCache, SiteCache
from scheduler.sites.progress import judge_sites, next_in_turn
from scheduler.sites.reconcile import reconcile_site
from scheduler.sites.standing import standing_of
from scheduler.sites.tally import FleetTally, SiteSummary
from scheduler.sites.targets import Target, Targets
from scheduler.sites.waves import with_waves
from scheduler.steps import Steps

_CHANGES = ("stops", "keeps", "updates", "placements", "dropped_slots", "handovers", "preemptions")


@dataclass(frozen=True)
class SitePlan:
    state: JobState
    # None once the job is stopped, and in a site that leaves a periodic launch out.
    target: Target | None
    decisions: Decisions
    plan: Plan
    summary: SiteSummary


class SitePlanner:
    """Plans any site of one job, at one moment."""

    def __init__(
        self, store: Store, wide: JobState, deployment: Deployment | None, rng: random.Random
    ) -> None:
        self._store, self._rng = store, rng
        current = wide.current
        self._has_runs = bool(current and current.launched_by_timers and not current.stopped)
        runs = current and not (current.stopped or current.job.launches_children or self._has_runs)
        self.targets = Targets(wide, current, deployment) if current and runs else None
        self._period = Period(store, current, wide.now_ns) if current and current.job.parent_id else None
        self._preempted: Counter[GroupKey] = Counter()

    def plan(self, state: JobState, *, has_turn: bool = False) -> Steps[SitePlan]:
        is_left_out = self._period is not None and self._period.skips(state)
        target = self.targets.of(state) if self.targets and not is_left_out else None
        planned = yield from self.plan_toward(state, target)
        # Only a site that could begin asks for a turn, so one with no room keeps no other waiting.
        if target and target.without_a_turn and not has_turn and _begins(planned):
            return (yield from self.plan_toward(state, target.without_a_turn))
        # Likewise, one with no room does not seem to wait for its window, night after night.
        if target and target.until_ns and not planned.plan.acts:
            trial = yield from self.plan_toward(state, Target(target.upcoming or target.version))
            standing = trial.summary.standing
            if not trial.plan.acts and (
                trial.plan.shortfalls or (standing and standing.state is SiteState.BLOCKED)
            ):
                return trial
        return planned

    def plan_toward(self, state: JobState, target: Target | None) -> Steps[SitePlan]:
        if self.targets and target:
            decisions = yield from reconcile_site(state, self.targets, target)
        else:
            decisions = Decisions()
            asked = (yield from reconcile_runs(state, decisions)) if self._has_runs else set()
            yield from empty_surplus_slots(state, decisions, asked)
        plan = yield from Drafts(
            self._store, state, decisions, self._rng, MAX_CHANGES, self._preempted
        ).unjudged()
        standing = (
            standing_of(state, self.targets, target, decisions, plan) if self.targets and target else None
        )
        times = (target.until_ns if target else 0, standing.steady_at_ns if standing else 0)
        wake = _soonest(plan.wake, *(Wake(at_ns, Trigger.DEPLOYMENT) for at_ns in times if at_ns))
        # A copy that breaks needs no window.
        watches = decisions.watches_copies or bool(target and target.waits)
        site = state.site.name if state.site else ""
        shortfalls = {
            group: replace(each, sites={site: each.missing}) for group, each in plan.shortfalls.items()
        }
        return SitePlan(state, target, decisions, plan, SiteSummary(standing, shortfalls, wake, watches))


def reconcile_wide(store: Store, wide: JobState, new_deployment_id: str) -> Steps[Decisions]:
    """The groups that are not per site, and the deployment that all groups share."""
    decisions = yield from reconcile(wide, new_deployment_id)
    if decisions.deployment and decisions.deployment is not wide.deployment:
        decisions.deployment = with_waves(store, wide, decisions.deployment)
    return decisions


class FleetPlanner:
    """Stands in for `JobPlanner`."""

    def __init__(self, store: Store, job_id: str, now_ns: int, rng: random.Random, cache: SiteCache) -> None:
        self._store, self._job_id, self._now_ns, self._rng, self._cache = store, job_id, now_ns, rng, cache
        self._waiting: deque[Plan] = deque()
        self._decided_on: tuple[JobState, Deployment | None] | None = None
        self.watches_copies = False

    def first(self) -> Steps[Plan]:
        store = self._store
        wide = yield from gather(store, self._job_id, self._now_ns)
        decisions = yield from reconcile_wide(store, wide, new_id(self._rng))
        plan = yield from Drafts(store, wide, decisions, self._rng, MAX_CHANGES).unjudged()
        deployment = decisions.deployment
        tally = yield from self._plan_sites(wide, deployment)
        self.watches_copies = decisions.watches_copies or tally.watching > 0
        progress = None
        if deployment and deployments.is_followed(wide, deployment):
            progress = yield from _judge(wide, decisions, plan, deployment, tally)
            self.watches_copies |= bool(deployment.waves)
        judged = progress.deployment if progress else deployment
        self._decided_on = wide, judged
        if deployment and judged and deployment.active and judged.status is DeploymentStatus.FAILED:
            # No further site takes a version in the entry that fails it.
            self._waiting.clear()
        passed_a_wave = bool(deployment and judged and judged.waves_passed != deployment.waves_passed)
        plan = replace(
            plan,
            partial=plan.partial or bool(self._waiting) or passed_a_wave,
            shortfalls=plan.shortfalls | tally.shortfalls(),
            deployment=judged if progress and judged != wide.deployment else None,
            promote=bool(progress and progress.promote),
            wake=_soonest(plan.wake, tally.wake(), progress.wake if progress else None),
        )
        # The sites were planned without regard to the room that the other groups take now.
        return plan if plan.placements else self._packed(plan)

    def sequel(self) -> Steps[Plan | None]:
        yield
        if not (self._waiting and self._decided_on) or has_moved_on(self._store, *self._decided_on):
            return None
        wide = self._decided_on[0]
        blank = Plan(wide.job_id, wide.current.index if wide.current else 0, wide.index)
        return self._packed(replace(blank, partial=True, sequel_index=self._store.index))

    def _plan_sites(self, wide: JobState, deployment: Deployment | None) -> Steps[FleetTally]:
        store, basis = self._store, _basis(self._store, wide, deployment)
        if cached := self._cache.take(wide.job_id, basis):
            sites = self._sites_with_news(wide, cached)
        else:
            cached, sites = JobCache(basis), sites_of(store, wide.job_id)
        planner, plans = SitePlanner(store, wide, deployment, self._rng), dict[str, Plan]()

        def look_at(site: str, *, has_turn: bool = False) -> Steps[None]:
            planned = yield from planner.plan(gather_site(store, wide, site), has_turn=has_turn)
            cached.tally.put(site, planned.summary)
            plans[site] = planned.plan

        for site in sites:
            yield from look_at(site)
        if wide.current and deployment and deployment.status is DeploymentStatus.RUNNING:
            for site in next_in_turn(wide.current.job, deployment, cached.tally):
                yield from look_at(site, has_turn=True)
        acting = {site: plan for site, plan in plans.items() if plan.acts}
        self._waiting.extend(acting.values())
        cached.seen_index, cached.unsettled = wide.index, set(acting)
        self._cache.give_back(wide.job_id, cached)
        return cached.tally

    def _sites_with_news(self, wide: JobState, cached: JobCache) -> list[str]:
        sites = {
            *cached.unsettled,
            *self._cache.changed_since(cached.seen_index),
            *cached.tally.due(wide.now_ns),
        }
        if wide.current and may_preempt(self._store, wide.current.job):
            # Whether a copy may make way depends on its own job's copies elsewhere.
            sites |= cached.tally.short_of_room
        return sorted(sites)

    def _packed(self, plan: Plan) -> Plan:
        """With as many whole sites as fit."""
        parts, size = [plan], _size(plan)
        while self._waiting and (not size or size + _size(self._waiting[0]) <= MAX_CHANGES):
            parts.append(self._waiting.popleft())
            size += _size(parts[-1])
        changes = {name: tuple(each for part in parts for each in getattr(part, name)) for name in _CHANGES}
        moves = {alloc_id: why for part in parts for alloc_id, why in part.cancelled_moves.items()}
        return replace(plan, cancelled_moves=moves, **changes)


def _judge(
    wide: JobState, decisions: Decisions, plan: Plan, deployment: Deployment, tally: FleetTally
) -> Steps[Progress]:
    """The per-site groups and the others are judged apart. Either can fail it; both must succeed."""
    assert wide.current is not None
    if not deployment.waves:
        return (yield from deployments.judge(wide, decisions, plan, deployment))
    others = {name: rollout for name, rollout in deployment.groups.items() if name in decisions.slot_counts}
    per_site = {name: rollout for name, rollout in deployment.groups.items() if name not in others}
    sites = judge_sites(wide.current.job, replace(deployment, groups=per_site), tally, wide.now_ns)
    if not (others and deployment.active):
        return Progress(
            replace(sites.deployment, groups=deployment.groups | sites.deployment.groups), wake=sites.wake
        )
    rest = yield from deployments.judge(wide, decisions, plan, replace(deployment, groups=others, waves=()))
    verdict = min(sites.deployment, rest.deployment, key=_urgency)
    groups = deployment.groups | sites.deployment.groups | rest.deployment.groups
    joint = replace(verdict, groups=groups, waves=sites.deployment.waves)
    if joint.active and joint.description != WAITS_FOR_NODES:
        joint = replace(joint, description=joint.progress_description)
    return Progress(joint, rest.promote and joint.active, _soonest(sites.wake, rest.wake))


def _urgency(deployment: Deployment) -> tuple[bool, bool, bool]:
    failed = deployment.status is DeploymentStatus.FAILED
    return not failed, not deployment.active, deployment.description == WAITS_FOR_NODES


def _basis(store: Store, wide: JobState, deployment: Deployment | None) -> Hashable:
    versions = tuple(sorted((version.index, version.stable) for version in wide.versions.values()))
    stage = deployment and (deployment.id, deployment.status, deployment.waves_passed)
    return wide.current and wide.current.index, versions, stage, wide.quarantine, store.cluster.scheduler


def _begins(planned: SitePlan) -> bool:
    """Whether the plan does more for the version than download it."""
    plan, allocs = planned.plan, planned.state.allocs
    changed = [allocs[change.alloc_id] for change in plan.stops] + [
        allocs[each.alloc_id] for each in plan.updates
    ]
    changed += [placement.alloc for placement in plan.placements]
    return any(not alloc.prepare_only for alloc in changed)


def _size(plan: Plan) -> int:
    return sum(len(getattr(plan, name)) for name in _CHANGES)


def _soonest(*wakes: Wake | None) -> Wake | None:
    return min(filter(None, wakes), key=lambda wake: wake.at_ns, default=None)
