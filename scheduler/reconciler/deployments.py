"""Judging a deployment: its counts, and whether it has succeeded, failed or earned promotion."""

from collections import Counter
from dataclasses import dataclass, field

from msgspec.structs import replace

from fsm import words
from fsm.plan import Plan, Wake
from fsm.records.alloc import Alloc, Reach, SlotKey
from fsm.records.deployment import (
    MISSED_DEADLINE,
    WAITS_FOR_NODES,
    Deployment,
    DeploymentStatus,
    GroupRollout,
)
from fsm.records.evaluation import Trigger
from fsm.records.observation import Phase
from scheduler.job_state import JobState
from scheduler.reconciler.decisions import Decisions, SlotCounts
from scheduler.steps import Steps

NOT_PREPARED = "Failed because the new version could not be prepared"
SUCCESS = "Deployment completed successfully"


@dataclass(frozen=True)
class Progress:
    deployment: Deployment
    promote: bool = False
    wake: Wake | None = None


@dataclass
class _Tally:
    """One group's allocations in the deployment, against the slots that it is held to."""

    counts: SlotCounts
    # Nodes that a system job's new version does not fit. They are reported, and do not fail the rollout.
    full_nodes: int
    placed: int = 0
    live: int = 0
    healthy: int = 0
    unhealthy: int = 0
    canaries: list[Alloc] = field(default_factory=list)
    downloading: bool = False
    # What fails the deployment at once, and what to name if its deadline does.
    failure: str = ""
    problem: str = ""

    def add(self, alloc: Alloc) -> None:
        live, healthy = alloc.live, alloc.healthy
        self.placed += 1
        self.live += live and not alloc.prepare_only
        self.healthy += live and bool(healthy)
        self.unhealthy += healthy is False
        if alloc.canary:
            self.canaries.append(alloc)
        observed = alloc.observed
        self.downloading |= live and observed.is_downloading
        if alloc.prepare_only and observed.phase is Phase.FAILED and alloc.stop is None:
            self.failure = max(
                self.failure, f"{NOT_PREPARED}: on {alloc.node_name}, {words.failure(observed)}"
            )
        elif live and observed.download:
            self.problem = max(self.problem, f"on {alloc.node_name}, {words.download(observed.download)}")

    @property
    def unproven(self) -> int:
        return max(0, self.counts.slots - self.full_nodes - self.healthy)

    @property
    def absent_nodes(self) -> int:
        return self.counts.silent_nodes + self.counts.ineligible_nodes


def is_followed(state: JobState, deployment: Deployment) -> bool:
    """A system or per-site job's deployment is kept true after its success, until it has reached all."""
    if deployment.status is not DeploymentStatus.SUCCESSFUL:
        return deployment.active
    # Recording it marks the version stable, which must not overrule an operator.
    current = state.current
    has_late_nodes = (
        current is not None and current.stable and bool(current.job.type.per_node or deployment.waves)
    )
    return has_late_nodes and deployment.description != SUCCESS


def judge(state: JobState, decisions: Decisions, plan: Plan, deployment: Deployment) -> Steps[Progress]:
    """As the deployment will stand once the plan is committed."""
    tallies = yield from _tally(state, decisions, plan, deployment)
    groups = {name: _counted(rollout, tallies[name]) for name, rollout in deployment.groups.items()}
    if not deployment.active:
        return Progress(replace(deployment, groups=groups, description=_success(list(tallies.values()))))
    refilled = {placement.alloc.slot for placement in plan.placements}
    paused = deployment.status is DeploymentStatus.PAUSED
    promotable, stuck, busy = [], False, False
    for name, before in deployment.groups.items():
        rollout, tally = groups[name], tallies[name]
        if state.current and state.current.job.type.per_node:
            rollout = _with_possible_canaries(rollout, tally)
        unproven, excused = _lacking(rollout, tally, refilled)
        if rollout.awaits_promotion:
            promotable.append(rollout.auto_promote and unproven <= 0)
        stuck, busy = stuck or 0 < unproven <= excused, busy or unproven > excused
        # The clock runs only while the deployment itself may be at fault.
        # It is not during the wait after a restore, which holds slots back and rules out fencing nodes.
        quarantined = state.quarantine and (tally.counts.away or name in plan.shortfalls)
        if paused or quarantined or unproven <= excused or not rollout.progress_deadline_ns:
            groups[name] = replace(rollout, require_progress_by_ns=0, progress_left_ns=0)
        else:
            groups[name] = timed(
                rollout,
                state.now_ns,
                progressed=rollout.healthy > before.healthy,
                downloading=tally.downloading,
            )
        yield

    deployment = replace(deployment, groups=groups)
    if paused:
        return Progress(deployment)
    if ending := _ending(list(groups.values()), list(tallies.values()), state.now_ns):
        return Progress(replace(deployment, status=ending[0], description=ending[1]))
    # With no clock running and nothing to promote, only the description shows why nothing moves.
    waits = not busy and (stuck or not promotable)
    description = WAITS_FOR_NODES if waits else deployment.progress_description
    due_ns = min(filter(None, (rollout.require_progress_by_ns for rollout in groups.values())), default=0)
    promote = bool(promotable) and all(promotable) and not plan.partial
    wake = Wake(due_ns, Trigger.DEPLOYMENT) if due_ns else None
    return Progress(replace(deployment, description=description), promote, wake)


def failure_by_rollback(alloc: Alloc, deployment: Deployment) -> str:
    """The description of a deployment that this copy has left, or else ""."""
    if alloc.rollback is None or alloc.rollback.deployment_id != deployment.id:
        return ""
    where = alloc.node_name + (f" in site {alloc.slot.site}" if alloc.slot.site else "")
    return f"Failed, and {where} rolled it back, since {alloc.observed.rolled_back}"


def timed(rollout: GroupRollout, now_ns: int, *, progressed: bool, downloading: bool) -> GroupRollout:
    """A download only pauses the clock. Were it reset, copies that download and crash would never fail."""
    due_ns = rollout.require_progress_by_ns
    if progressed or not due_ns:
        left_ns = 0 if progressed else rollout.progress_left_ns
        due_ns = now_ns + (left_ns or rollout.progress_deadline_ns)
    if downloading and due_ns > now_ns:
        return replace(rollout, require_progress_by_ns=0, progress_left_ns=due_ns - now_ns)
    return replace(rollout, require_progress_by_ns=due_ns, progress_left_ns=0)


def _tally(
    state: JobState, decisions: Decisions, plan: Plan, deployment: Deployment
) -> Steps[dict[str, _Tally]]:
    per_node, tallies = state.current is not None and state.current.job.type.per_node, {}
    for name in deployment.groups:
        counts, shortfall = decisions.slot_counts[name], plan.shortfalls.get(name)
        tallies[name] = _Tally(counts, min(shortfall.missing, counts.slots) if per_node and shortfall else 0)
    for alloc in _after(state, plan):
        if alloc.deployment_id == deployment.id and alloc.slot.group in tallies:
            tallies[alloc.slot.group].add(alloc)
        elif alloc.rollback and (tally := tallies.get(alloc.slot.group)):
            tally.failure = max(tally.failure, failure_by_rollback(alloc, deployment))
        yield
    return tallies


def _after(state: JobState, plan: Plan) -> list[Alloc]:
    allocs = dict(state.allocs)
    for stopping in plan.stops:
        allocs[stopping.alloc_id] = replace(allocs[stopping.alloc_id], stop=stopping.stop)
    for keeping in plan.keeps:
        allocs[keeping.alloc_id] = replace(allocs[keeping.alloc_id], reach=Reach.REACHABLE)
    for update in plan.updates:
        allocs[update.alloc_id] = replace(allocs[update.alloc_id], deployment_id=update.deployment_id)
    for handover in plan.handovers:
        for old in state.copies.get(allocs[handover.alloc_id].slot.main, {}).values():
            allocs[old.id] = replace(allocs[old.id], stop=handover.stop)
    allocs.update((placement.alloc.id, placement.alloc) for placement in plan.placements)
    return list(allocs.values())


def _counted(rollout: GroupRollout, tally: _Tally) -> GroupRollout:
    counts = tally.counts
    return replace(
        rollout,
        desired_total=counts.slots + tally.absent_nodes + counts.reached_nodes,
        # After the deployment's end, its allocations can be collected.
        placed=max(rollout.placed, tally.placed),
        healthy=tally.healthy + counts.reached_nodes,
        unhealthy=max(rollout.unhealthy, tally.unhealthy),
        canaries=rollout.canaries if rollout.promoted else tuple(sorted(a.id for a in tally.canaries)),
    )


def _with_possible_canaries(rollout: GroupRollout, tally: _Tally) -> GroupRollout:
    """A system job's canary takes an outdated copy's place. With none left, those that there are must do."""
    if not rollout.awaits_promotion or tally.live < rollout.desired_total:
        return rollout
    live_canaries = sum(alloc.live for alloc in tally.canaries)
    return replace(rollout, desired_canaries=min(rollout.desired_canaries, live_canaries))


def _lacking(rollout: GroupRollout, tally: _Tally, refilled: set[SlotKey]) -> tuple[int, int]:
    """How many healthy copies its next step still needs, and how many of those wait for a node."""
    away = [key for key in tally.counts.away if key not in refilled]
    if not rollout.awaits_promotion:
        return tally.unproven, len(away)
    canaries = [alloc for alloc in tally.canaries if alloc.stop is None and alloc.reach is Reach.REACHABLE]
    unproven = rollout.desired_canaries - sum(alloc.live and bool(alloc.healthy) for alloc in canaries)
    # A node that is away excuses a system job's canary that could not be placed, never one that was.
    unplaced = max(0, rollout.desired_canaries - len(canaries))
    excused = min(unplaced, tally.absent_nodes + tally.counts.reached_nodes)
    return unproven, sum(key.canary for key in away) + excused


def _ending(
    groups: list[GroupRollout], tallies: list[_Tally], now_ns: int
) -> tuple[DeploymentStatus, str] | None:
    done = not any(tally.unproven for tally in tallies) and not any(g.awaits_promotion for g in groups)
    # Some of a fleet is always away. But a version that has run nowhere has proved nothing.
    could_run = any(tally.absent_nodes or tally.counts.empty_ineligible_nodes for tally in tallies)
    if done and (any(g.healthy for g in groups) or not could_run):
        return DeploymentStatus.SUCCESSFUL, _success(tallies)
    if failure := max((tally.failure for tally in tallies), default=""):
        return DeploymentStatus.FAILED, failure
    why = lack_of_progress(groups, max((tally.problem for tally in tallies), default=""), now_ns)
    return (DeploymentStatus.FAILED, why) if why else None


def lack_of_progress(groups: list[GroupRollout], problem: str, now_ns: int) -> str:
    """The description of a deployment that has run out of time, or else ""."""
    if any(rollout.unhealthy and not rollout.progress_deadline_ns for rollout in groups):
        return "Failed due to unhealthy allocations"
    if any(0 < rollout.require_progress_by_ns <= now_ns for rollout in groups):
        return MISSED_DEADLINE + (f": {problem}" if problem else "")
    return ""


def _success(tallies: list[_Tally]) -> str:
    """Says which nodes a system job's rollout has not reached."""
    most: Counter[str] = Counter()
    for tally in tallies:
        counts = tally.counts
        most |= Counter(
            unreachable=counts.silent_nodes,
            ineligible=counts.ineligible_nodes,
            full=tally.full_nodes,
            late=tally.unproven,
            skipped=counts.skipped_nodes,
        )
    kinds = ("unreachable", "ineligible", "full", "late")
    pending = " and ".join(_nodes(most[kind], f"{kind} ") for kind in kinds if most[kind])
    skipped = f"; it skips {_nodes(most['skipped'])}, which `job explain` names" if most["skipped"] else ""
    return SUCCESS + (f" where reachable; pending on {pending}" if pending else "") + skipped


def _nodes(count: int, kind: str = "") -> str:
    return f"{count} {kind}node{'s' * (count > 1)}"
