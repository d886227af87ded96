"""Reconciling one job's slots in one site. It reads nothing of any other site."""

import dataclasses

from msgspec.structs import replace

from fsm.plan import Keeping, Stopping
from fsm.records.alloc import Alloc, Reach, SlotKey, Stop, StopCause
from fsm.records.deployment import DeploymentStatus
from fsm.records.job import Group, JobVersion
from scheduler.feasibility.copy_counts import JobCopies
from scheduler.feasibility.requirements import suits_site
from scheduler.job_state import JobState, age
from scheduler.reconciler.decisions import Decisions
from scheduler.reconciler.group import GroupReconciler
from scheduler.reconciler.preparations import Preparations
from scheduler.reconciler.reconcile import empty_surplus_slots
from scheduler.reconciler.rollout import Rollout
from scheduler.sites.standbys import reconcile_standbys
from scheduler.sites.targets import Target, Targets
from scheduler.steps import Steps


def reconcile_site(state: JobState, targets: Targets, target: Target) -> Steps[Decisions]:
    version, decisions = target.version, Decisions()
    _withdraw_unproven_copies(state, decisions, targets)
    state = dataclasses.replace(state, current=version)
    asked: set[SlotKey] = set()
    job_copies = JobCopies(state, version)
    for rollout in _rollouts(state, targets, version, target.reason):
        asked.update((yield from _reconcile_group(state, decisions, rollout, job_copies)))
    if version is not targets.current:
        decisions.updates = [replace(update, version_index=version.index) for update in decisions.updates]
    if target.upcoming:
        _download_ahead(state, decisions, targets, target.upcoming, asked)
    yield from empty_surplus_slots(state, decisions, asked)
    # Standbys get the room that the copies leave.
    decisions.wants.sort(key=lambda want: want.key.standby)
    return decisions


def _reconcile_group(
    state: JobState, decisions: Decisions, rollout: Rollout, job_copies: JobCopies
) -> Steps[list[SlotKey]]:
    """One group's slots in one site. Returns those that it asks for: any other is emptied."""
    keys = yield from GroupReconciler(state, decisions, rollout, job_copies).run()
    _cancel_stops(state, decisions, rollout, keys)
    return keys + reconcile_standbys(state, decisions, rollout, keys)


def _rollouts(state: JobState, targets: Targets, version: JobVersion, hold: str = "") -> list[Rollout]:
    deployment = targets.deployment if version is targets.current else None
    groups = (g for g in version.job.task_groups if g.per_site and suits_site(state, version.job, g))
    history = targets.history(version)
    return [Rollout(state, version, _scaled(targets, group), history, deployment, hold) for group in groups]


def _scaled(targets: Targets, group: Group) -> Group:
    """A job that is scaled after its deployment has failed is scaled in the sites that stayed behind too."""
    deployment, latest = targets.deployment, targets.current.job.group(group.name)
    if latest and deployment and deployment.version_index != targets.current.index:
        return replace(group, count=latest.count)
    return group


def _download_ahead(
    state: JobState, decisions: Decisions, targets: Targets, upcoming: JobVersion, asked: set[SlotKey]
) -> None:
    """A download stops nothing, so it waits for neither the window nor the site's turn."""
    updates_before = len(decisions.updates)
    moving = {key.main for key in asked if key.surge or key.prepared}
    for rollout in _rollouts(state, targets, upcoming):
        preparations, keys = Preparations(state, decisions, rollout), []
        for key in sorted(
            key for key in asked - moving if key.group == rollout.group.name and not key.is_extra
        ):
            holder = rollout.holder_of(key)
            if not (preparations.are_needed and holder) or state.work_of(holder) == rollout.work:
                continue
            if holder.rollback and holder.rollback.version_index == upcoming.index:
                continue
            if preparations.successor(key):
                keys.append(key)
            elif holder.live and holder.id not in decisions.stops and rollout.site_takes_work:
                want = preparations.want(holder)
                want.unprepared = lambda: None
                decisions.wants.append(want)
        asked.update(preparations.settle(keys))
    if upcoming is not targets.current:
        later = decisions.updates[updates_before:]
        decisions.updates[updates_before:] = [replace(each, version_index=upcoming.index) for each in later]


def _withdraw_unproven_copies(state: JobState, decisions: Decisions, targets: Targets) -> None:
    """A node is sent its desired set as soon as it returns, so a failed version must have left it by then."""
    current, deployment = targets.current, targets.deployment
    has_failed = deployment is not None and deployment.staged and deployment.status is DeploymentStatus.FAILED
    for alloc in state.allocs.values():
        if alloc.reach is not Reach.UNKNOWN or not alloc.deployment_id or alloc.stop:
            continue
        if alloc.observed.was_received and not _has_yet_to_take_over(state, alloc):
            continue
        version, group = state.versions[alloc.version_index], state.group_in(current, alloc.slot.group)
        was_left = not (group and state.work_of(alloc) == state.work(current, group))
        is_failed = has_failed and deployment is not None and alloc.deployment_id == deployment.id
        if not version.stable and (was_left or is_failed):
            reason = f"job version {alloc.job_version} was given up before its node was heard to start it"
            decisions.stops[alloc.id] = Stopping(alloc.id, Stop(StopCause.NOT_NEEDED, reason, withdrawn=True))


def _has_yet_to_take_over(state: JobState, alloc: Alloc) -> bool:
    """It was prepared while its site was in reach, and may never have been told to start."""
    previous = state.allocs.get(alloc.previous_id)
    has_started = any(task.started_ns for task in alloc.observed.tasks.values())
    return previous is not None and previous.made_way_unheard and not has_started


def _cancel_stops(state: JobState, decisions: Decisions, rollout: Rollout, keys: list[SlotKey]) -> None:
    """A copy that was to make way for a version since given up keeps its slot, and so its process.

    If its node did hear of the stop, it reports the copy's end as it returns, and the slot is refilled.
    """
    for key in keys if state.is_dark else ():
        copies = state.copies.get(key, {}).values()
        earlier = [
            copy
            for copy in copies
            if copy.made_way_unheard and not copy.lease_ns and copy.run == rollout.current.run
            if state.work_of(copy) == rollout.work
        ]
        if earlier and not any(copy.wanted for copy in copies):
            reason = "the update that was to replace it was given up while its site was dark"
            decisions.keeps.append(Keeping(max(earlier, key=age).id, reason, cancels_stop=True))
