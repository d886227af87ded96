"""The reconciler: one pure function from a job's facts to decisions, for every type of job.

Each group is reconciled by itself. Then every slot that no group asked for is emptied. Per-site groups go
through the same steps, one site at a time: see `scheduler.sites`.
"""

from fsm.records.alloc import Reach, SlotKey, StopCause
from scheduler.feasibility.copy_counts import JobCopies
from scheduler.feasibility.requirements import suits_site
from scheduler.job_state import JobState
from scheduler.reconciler.decisions import Decisions
from scheduler.reconciler.group import GroupReconciler
from scheduler.reconciler.history import History
from scheduler.reconciler.rollout import Rollout, deployment_for
from scheduler.reconciler.timers import reconcile_runs, reconcile_timers
from scheduler.steps import Steps


def reconcile(state: JobState, new_deployment_id: str) -> Steps[Decisions]:
    decisions, current = Decisions(), state.current
    asked: set[SlotKey] = set()
    if current and current.schedule and current.job.has_timers:
        asked = yield from reconcile_timers(state, decisions, current)
    elif current and current.launched_by_timers and not current.stopped:
        asked = yield from reconcile_runs(state, decisions)
    elif current and not (current.stopped or current.job.launches_children):
        history, job_copies = History(state, current), JobCopies(state, current)
        decisions.deployment = yield from deployment_for(state, current, history, new_deployment_id)
        for group in filter(state.holds_group, current.job.task_groups):
            rollout = Rollout(state, current, group, history, decisions.deployment)
            asked.update((yield from GroupReconciler(state, decisions, rollout, job_copies).run()))
            yield
    yield from empty_surplus_slots(state, decisions, asked)
    return decisions


def empty_surplus_slots(state: JobState, decisions: Decisions, asked: set[SlotKey]) -> Steps[None]:
    current = state.current
    run = current.run if current and not current.stopped else None
    # A collected job has left only ended copies, which are collected next.
    collected = current is None and not state.slots
    for key, copies in state.copies.items():
        for alloc in () if key in asked else copies.values():
            if not (alloc.finished or alloc.reach is Reach.LOST or (collected and alloc.dead)):
                decisions.stop(alloc, StopCause.NOT_NEEDED, _why_surplus(state, key))
        yield
    for key, slot in state.slots.items():
        # Finished work is remembered, in case the job is scaled up again.
        if key not in asked and not (slot.finished_work and slot.run == run):
            decisions.dropped_slots.append(key)
        yield
    decisions.dropped_slots.sort()


def _why_surplus(state: JobState, key: SlotKey) -> str:
    if state.current is None or state.current.stopped:
        return f"its job was {'stopped' if state.current else 'purged'}"
    if (group := state.group_in(state.current, key.group)) is None:
        return "its group was taken out of the job"
    if key.timer:
        return "its node needs no such timer any longer"
    if not state.holds_group(group):
        return f"its group is {'now' if group.per_site else 'no longer'} counted per site"
    if (
        key.site
        and not key.is_extra
        and key.index < group.count
        and not suits_site(state, state.current.job, group)
    ):
        return "its site has no node left that suits the job"
    if key.canary and any(alloc.trial for alloc in state.copies[key].values()):
        return "its trial is over, and each slot keeps its own sticky disk"
    if key.canary:
        return "its deployment ended without promoting it"
    if key.standby:
        return "its slot needs no such standby any longer"
    if key.prepared:
        return "the update or move that it was prepared for is off"
    if key.surge:
        return "the move that it was started for is off"
    if key.node_id and group.count:
        return "its node no longer meets the job's constraints"
    return f"its group's count is now {group.count}"
