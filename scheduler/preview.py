"""`job plan`: what registering a job would do, with nothing written."""

import random
from collections import Counter
from dataclasses import dataclass

from msgspec.structs import replace

from fsm import words
from fsm.apply.jobs import job_to_register, version_after
from fsm.commands import RegisterJob
from fsm.plan import Plan
from fsm.records.alloc import Alloc, StopCause
from fsm.records.evaluation import Shortfall
from fsm.records.job import Job, JobVersion
from fsm.store import Store
from scheduler.feasibility.requirements import Requirements
from scheduler.job_changes import failure_warnings
from scheduler.job_state import JobState, gather, involves_sites
from scheduler.planning.planner import Drafts, new_id
from scheduler.planning.skipped_nodes import as_warnings, skipped_nodes
from scheduler.reconciler.decisions import Decisions
from scheduler.sites.planner import SitePlan, reconcile_wide
from scheduler.sites.preview import WavePreview, preview_sites
from scheduler.sites.tally import FleetTally
from scheduler.sites.wording import site_warnings
from scheduler.steps import Steps

# So that a preview is quick, room is tried for this many allocations at most.
_MAX_TRIED = 2_000


@dataclass(frozen=True)
class Preview:
    # None for a new job.
    current: JobVersion | None
    proposed: JobVersion
    # For each group, its slots by what the next plan does to them:
    # "place", "stop", "migrate", "in_place", "destructive", "canary" or "ignore".
    changes: dict[str, Counter[str]]
    shortfalls: dict[str, Shortfall]
    warnings: tuple[str, ...]
    # More warnings, each about nodes that a system job skips.
    skipped_nodes: tuple[str, ...]
    # The copies of other jobs that would make way, each with the group that it makes way for.
    preempted: tuple[tuple[Alloc, str], ...]
    # For a job with per-site groups.
    waves: list[WavePreview]


def preview(store: Store, command: RegisterJob, now_ns: int) -> Steps[Preview]:
    current = store.current(command.job.id)
    proposed = version_after(current, job_to_register(current, command), store.index + 1, now_ns)
    # For a job that launches others, the preview is of one launch.
    as_run = replace(proposed, job=replace(proposed.job, periodic=None, parameterized_job=None))
    state = yield from gather(store, command.job.id, now_ns, as_run)
    rng = random.Random(store.index)
    decisions = yield from reconcile_wide(store, state, new_id(rng))
    plan = yield from Drafts(store, state, decisions, rng, _MAX_TRIED).unjudged()
    warnings = (yield from _policy_warnings(store, proposed.job)) + _other_warnings(plan, decisions)
    warnings += failure_warnings(state) + site_warnings(store, proposed.job, now_ns)
    changes, waves = (yield from _changes(state, decisions)), list[WavePreview]()
    if proposed.job.per_site or involves_sites(store, state.job_id):
        site_plans, waves = yield from preview_sites(store, state, decisions.deployment)
        plan = yield from _with_sites(plan, changes, site_plans)
    losses = (placement.alloc for placement in plan.placements if placement.alloc.disk_loss)
    warnings += tuple(
        f"{alloc.slot.name} would start without its data: {alloc.disk_loss}" for alloc in losses
    )
    skipped = as_warnings((yield from skipped_nodes(store, state)))
    groups = {placement.alloc.id: placement.alloc.slot.group for placement in plan.placements}
    preempted = tuple(
        (store.allocs[each.alloc_id], groups[each.stop.preempted_by])
        for each in plan.preemptions
        if each.alloc_id in store.allocs
    )
    return Preview(current, proposed, changes, plan.shortfalls, warnings, skipped, preempted, waves)


def _with_sites(plan: Plan, changes: dict[str, Counter[str]], site_plans: list[SitePlan]) -> Steps[Plan]:
    """Adds their changes to `changes`, and to the plan what a preview reads of it."""
    tally = FleetTally()
    for site in site_plans:
        tally.put(site.state.site.name, site.summary)
        for group, counts in (yield from _changes(site.state, site.decisions)).items():
            changes.setdefault(group, Counter()).update(counts)
    return replace(
        plan,
        shortfalls=plan.shortfalls | tally.shortfalls(),
        placements=plan.placements + tuple(each for site in site_plans for each in site.plan.placements),
        preemptions=plan.preemptions + tuple(each for site in site_plans for each in site.plan.preemptions),
    )


def _policy_warnings(store: Store, job: Job) -> Steps[tuple[str, ...]]:
    """Where a node's fencing policy overrides what the job says."""
    fenced = [node.info for node in store.nodes.values() if node.info.fence_ns]
    warnings = []
    for group in job.task_groups:
        requirements, own_ns = Requirements(job, group), group.disconnect.stop_on_client_after_ns
        overriding = []
        for node in fenced:
            if (not own_ns or node.fence_ns < own_ns or group.fails_over) and not requirements.misfit(node):
                overriding.append(node)
            yield
        if overriding:
            names = sorted(node.name for node in overriding)
            more = f" and {len(names) - 3} more" if len(names) > 3 else ""
            soonest = words.duration(min(node.fence_ns for node in overriding))
            warnings.append(
                f'group "{group.name}": shutdown_orphaned_tasks on {", ".join(names[:3])}{more} '
                f"stops its tasks after {soonest} without contact, whatever its disconnect settings say"
            )
    return tuple(warnings)


def _other_warnings(plan: Plan, decisions: Decisions) -> tuple[str, ...]:
    if plan.partial and len(decisions.wants) > len(plan.placements):
        return (f"room was checked for {len(plan.placements)} of {len(decisions.wants)} allocations",)
    return ()


def _changes(state: JobState, decisions: Decisions) -> Steps[dict[str, Counter[str]]]:
    """Only the first step of a rolling update is a change now. The rest counts as ignored."""
    assert state.current is not None
    changes: dict[str, Counter[str]] = {group.name: Counter() for group in state.current.job.task_groups}
    touched = {update.alloc_id for update in decisions.updates}
    for update in decisions.updates:
        if not (alloc := state.allocs[update.alloc_id]).prepare_only:
            changes[alloc.slot.group]["in_place"] += 1
        yield
    for alloc_id, stopping in sorted(decisions.stops.items()):
        if (alloc := state.allocs[alloc_id]).wanted and not alloc.prepare_only:
            kind = "migrate" if stopping.stop.cause is StopCause.MIGRATED else "stop"
            changes.setdefault(alloc.slot.group, Counter())[kind] += 1
            touched.add(alloc_id)
        yield
    for want in decisions.wants:
        yield
        if want.key.standby or (want.version.job.type.per_node and not want.key.node_id):
            continue
        if want.moves:
            changes[want.group.name]["migrate"] += 1
            touched.add(want.moves.id)
            continue
        if want.previous and want.key.prepared:
            changes[want.group.name]["destructive"] += 1
            touched.add(want.previous.id)
            continue
        if want.previous and want.displaces:
            touched.add(want.previous.id)
        if want.displaces or not (want.previous and want.previous.live and want.previous.id in touched):
            kind = "canary" if want.canary else "destructive" if want.displaces else "place"
            changes[want.group.name][kind] += 1
    for alloc in state.allocs.values():
        if alloc.wanted and alloc.id not in touched and not alloc.prepare_only:
            changes.setdefault(alloc.slot.group, Counter())["ignore"] += 1
        yield
    return changes
