"""Judging a deployment: its counts, and whether it has succeeded, failed or earned promotion."""

from collections.abc import Iterable
from dataclasses import dataclass

from msgspec.structs import replace

from fsm.plan import Plan, Wake
from fsm.records.alloc import Alloc, Reach
from fsm.records.deployment import Deployment, DeploymentStatus, GroupRollout
from fsm.records.evaluation import Trigger
from scheduler.decisions import Decisions
from scheduler.facts import Facts


@dataclass(frozen=True)
class Progress:
    deployment: Deployment
    promote: bool = False
    wake: Wake | None = None


def judge(facts: Facts, decisions: Decisions, plan: Plan, deployment: Deployment) -> Progress:
    """As the deployment will stand once the plan is committed."""
    members = [alloc for alloc in _after(facts, plan) if alloc.deployment_id == deployment.id]
    paused = deployment.status is DeploymentStatus.PAUSED
    groups, canaries_ready = {}, {}
    for name, before in deployment.groups.items():
        allocs = [alloc for alloc in members if alloc.slot.group == name]
        rollout = _counted(before, allocs, _total(facts, decisions, plan, name))
        healthy_canaries = sum(alloc.canary and alloc.live and bool(alloc.healthy) for alloc in allocs)
        away = decisions.slots_out_of_reach[name]
        if rollout.awaits_promotion:
            canaries_ready[name] = healthy_canaries >= rollout.desired_canaries
            away_canaries = {a.slot for a in allocs if a.canary and a.reach is Reach.UNKNOWN and a.wanted}
            owed = rollout.desired_canaries - healthy_canaries - len(away_canaries)
        else:
            owed = rollout.desired_total - rollout.healthy - away
        # The clock runs only while the deployment itself is at fault: a silent node is not its failure.
        due_ns = before.require_progress_by_ns
        if paused or owed <= 0 or not rollout.progress_deadline_ns:
            due_ns = 0
        elif not due_ns or rollout.healthy > before.healthy:
            due_ns = facts.now_ns + rollout.progress_deadline_ns
        groups[name] = replace(rollout, require_progress_by_ns=due_ns)

    deployment = replace(deployment, groups=groups)
    if paused:
        return Progress(deployment)
    if ending := _ending(groups.values(), facts.now_ns):
        return Progress(replace(deployment, status=ending[0], description=ending[1]))
    promote = bool(canaries_ready) and all(
        ready and groups[g].auto_promote for g, ready in canaries_ready.items()
    )
    due_ns = min(filter(None, (rollout.require_progress_by_ns for rollout in groups.values())), default=0)
    return Progress(
        deployment, promote and not plan.partial, Wake(due_ns, Trigger.DEPLOYMENT) if due_ns else None
    )


def _after(facts: Facts, plan: Plan) -> list[Alloc]:
    allocs = dict(facts.allocs)
    for stopping in plan.stops:
        allocs[stopping.alloc_id] = replace(allocs[stopping.alloc_id], stop=stopping.stop)
    for keeping in plan.keeps:
        allocs[keeping.alloc_id] = replace(allocs[keeping.alloc_id], reach=Reach.REACHABLE)
    for update in plan.updates:
        allocs[update.alloc_id] = replace(allocs[update.alloc_id], deployment_id=update.deployment_id)
    return [*allocs.values(), *(placement.alloc for placement in plan.placements)]


def _total(facts: Facts, decisions: Decisions, plan: Plan, group: str) -> int:
    total = decisions.slots_asked[group]
    if facts.current and facts.current.job.type.per_node and group in plan.shortfalls:
        # A system job runs wherever it fits. A full node is reported, and does not fail the rollout.
        total -= plan.shortfalls[group].missing
    return total


def _counted(rollout: GroupRollout, allocs: list[Alloc], total: int) -> GroupRollout:
    canaries = tuple(sorted(alloc.id for alloc in allocs if alloc.canary))
    return replace(
        rollout,
        desired_total=total,
        placed=len(allocs),
        healthy=sum(alloc.live and bool(alloc.healthy) for alloc in allocs),
        unhealthy=sum(alloc.healthy is False for alloc in allocs),
        canaries=rollout.canaries if rollout.promoted else canaries,
    )


def _ending(groups: Iterable[GroupRollout], now_ns: int) -> tuple[DeploymentStatus, str] | None:
    groups = list(groups)
    if all(rollout.healthy >= rollout.desired_total and not rollout.awaits_promotion for rollout in groups):
        return DeploymentStatus.SUCCESSFUL, "Deployment completed successfully"
    if any(rollout.unhealthy and not rollout.progress_deadline_ns for rollout in groups):
        return DeploymentStatus.FAILED, "Failed due to unhealthy allocations"
    if any(0 < rollout.require_progress_by_ns <= now_ns for rollout in groups):
        return DeploymentStatus.FAILED, "Failed due to progress deadline"
    return None
