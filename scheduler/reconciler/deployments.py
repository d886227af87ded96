"""Judging a deployment: its counts, and whether it has succeeded, failed or earned promotion."""

from dataclasses import dataclass

from msgspec.structs import replace

from fsm.plan import Plan, Wake
from fsm.records.alloc import Alloc, Reach, SlotKey
from fsm.records.deployment import WAITS_FOR_NODES, Deployment, DeploymentStatus, GroupRollout
from fsm.records.evaluation import Trigger
from scheduler.job_state import JobState
from scheduler.reconciler.decisions import Decisions, SlotCounts


@dataclass(frozen=True)
class Progress:
    deployment: Deployment
    promote: bool = False
    wake: Wake | None = None


def judge(state: JobState, decisions: Decisions, plan: Plan, deployment: Deployment) -> Progress:
    """As the deployment will stand once the plan is committed."""
    members = [alloc for alloc in _after(state, plan) if alloc.deployment_id == deployment.id]
    refilled = {placement.alloc.slot for placement in plan.placements}
    paused = deployment.status is DeploymentStatus.PAUSED
    groups, promotable, stuck, busy = {}, [], False, False
    for name, before in deployment.groups.items():
        slot_counts, allocs = (
            decisions.slot_counts[name],
            [alloc for alloc in members if alloc.slot.group == name],
        )
        rollout = _counted(before, allocs, _total(state, plan, name, slot_counts))
        if state.current and state.current.job.type.per_node:
            rollout = _with_possible_canaries(rollout, allocs, slot_counts)
        unproven, excused = _lacking(rollout, allocs, slot_counts, refilled)
        if rollout.awaits_promotion:
            promotable.append(rollout.auto_promote and unproven <= 0)
        stuck, busy = stuck or 0 < unproven <= excused, busy or unproven > excused
        # The clock runs only while the deployment itself is at fault: a silent node is not its failure.
        due_ns = before.require_progress_by_ns
        # Nor is the wait after a restore, which holds slots back and rules out nodes with a fencing policy.
        quarantined = state.quarantine and (slot_counts.away or name in plan.shortfalls)
        if paused or quarantined or unproven <= excused or not rollout.progress_deadline_ns:
            due_ns = 0
        elif not due_ns or rollout.healthy > before.healthy:
            due_ns = state.now_ns + rollout.progress_deadline_ns
        groups[name] = replace(rollout, require_progress_by_ns=due_ns)

    deployment = replace(deployment, groups=groups)
    if paused:
        return Progress(deployment)
    pending = _pending([decisions.slot_counts[name] for name in groups])
    if ending := _ending(list(groups.values()), pending, state.now_ns):
        return Progress(replace(deployment, status=ending[0], description=ending[1]))
    # With no clock running and nothing to promote, only the description shows why nothing moves.
    waits = not busy and (stuck or not promotable)
    description = WAITS_FOR_NODES if waits else deployment.progress_description
    due_ns = min(filter(None, (rollout.require_progress_by_ns for rollout in groups.values())), default=0)
    promote = bool(promotable) and all(promotable) and not plan.partial
    wake = Wake(due_ns, Trigger.DEPLOYMENT) if due_ns else None
    return Progress(replace(deployment, description=description), promote, wake)


def _with_possible_canaries(
    rollout: GroupRollout, allocs: list[Alloc], slot_counts: SlotCounts
) -> GroupRollout:
    """A system job's canary takes an outdated copy's place. With none left, those that there are must do."""
    live = [alloc for alloc in allocs if alloc.live]
    if (
        not rollout.awaits_promotion
        or len(live) < slot_counts.slots + slot_counts.silent_nodes + slot_counts.ineligible_nodes
    ):
        return rollout
    return replace(rollout, desired_canaries=min(rollout.desired_canaries, sum(a.canary for a in live)))


def _lacking(
    rollout: GroupRollout, allocs: list[Alloc], slot_counts: SlotCounts, refilled: set[SlotKey]
) -> tuple[int, int]:
    """How many healthy copies its next step still needs, and how many of those wait for a node."""
    away = [key for key in slot_counts.away if key not in refilled]
    if not rollout.awaits_promotion:
        return rollout.desired_total - rollout.healthy, len(away)
    canaries = [a for a in allocs if a.canary and a.stop is None and a.reach is Reach.REACHABLE]
    unproven = rollout.desired_canaries - sum(alloc.live and bool(alloc.healthy) for alloc in canaries)
    # A node that is away excuses a system job's canary that could not be placed, never one that was.
    unplaced = max(0, rollout.desired_canaries - len(canaries))
    excused = min(unplaced, slot_counts.silent_nodes + slot_counts.ineligible_nodes)
    return unproven, sum(key.canary for key in away) + excused


def _after(state: JobState, plan: Plan) -> list[Alloc]:
    allocs = dict(state.allocs)
    for stopping in plan.stops:
        allocs[stopping.alloc_id] = replace(allocs[stopping.alloc_id], stop=stopping.stop)
    for keeping in plan.keeps:
        allocs[keeping.alloc_id] = replace(allocs[keeping.alloc_id], reach=Reach.REACHABLE)
    for update in plan.updates:
        allocs[update.alloc_id] = replace(allocs[update.alloc_id], deployment_id=update.deployment_id)
    return [*allocs.values(), *(placement.alloc for placement in plan.placements)]


def _total(state: JobState, plan: Plan, group: str, slot_counts: SlotCounts) -> int:
    total = slot_counts.slots
    if state.current and state.current.job.type.per_node and group in plan.shortfalls:
        # A system job runs wherever it fits. A full node is reported, and does not fail the rollout.
        total -= plan.shortfalls[group].missing
    return max(total, 0)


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


def _pending(slot_counts: list[SlotCounts]) -> str:
    """The nodes that a system job's rollout has not reached, in words."""
    counts = {
        "unreachable": max(slot_counts.silent_nodes for slot_counts in slot_counts),
        "ineligible": max(slot_counts.ineligible_nodes for slot_counts in slot_counts),
    }
    return " and ".join(f"{count} {kind} node{'s' * (count > 1)}" for kind, count in counts.items() if count)


def _ending(groups: list[GroupRollout], pending: str, now_ns: int) -> tuple[DeploymentStatus, str] | None:
    if all(rollout.healthy >= rollout.desired_total and not rollout.awaits_promotion for rollout in groups):
        if not pending:
            return DeploymentStatus.SUCCESSFUL, "Deployment completed successfully"
        # Some of a fleet is always away. But a version that has run nowhere has proved nothing.
        if any(rollout.healthy for rollout in groups):
            return (
                DeploymentStatus.SUCCESSFUL,
                f"Deployment completed successfully where reachable; pending on {pending}",
            )
    if any(rollout.unhealthy and not rollout.progress_deadline_ns for rollout in groups):
        return DeploymentStatus.FAILED, "Failed due to unhealthy allocations"
    if any(0 < rollout.require_progress_by_ns <= now_ns for rollout in groups):
        return DeploymentStatus.FAILED, "Failed due to progress deadline"
    return None
