"""Committing a plan. The scheduler is optimistic; this is where its assumptions are checked."""

from msgspec.structs import replace

from fsm import words
from fsm.apply import deployments
from fsm.apply.allocs import stop_alloc
from fsm.apply.transaction import RefusedError, Transaction
from fsm.commands import CommitPlan, PromoteDeployment
from fsm.failover import slots_with_voters
from fsm.plan import Handover, InPlaceUpdate, Keeping, Placement, Plan, Stopping
from fsm.records.alloc import Alloc, Reach, Slot, SlotKey
from fsm.records.cluster import Refusal
from fsm.records.evaluation import EvalStatus, Evaluation, Trigger
from fsm.records.node import Node
from fsm.rules import exhausted_dimension, longest_lease, slot_blocker
from fsm.store import Store
from fsm.tables import NOTHING


def commit(transaction: Transaction, command: CommitPlan) -> None:
    store, plan = transaction.store, command.plan
    _check_still_current(store, plan)
    for stopping in plan.stops:
        stop_alloc(transaction, store.allocs[stopping.alloc_id], stopping.stop)
    for keeping in plan.keeps:
        _keep(transaction, keeping)
    for update in plan.updates:
        _update_in_place(transaction, update)
    for handover in plan.handovers:
        _hand_over(transaction, handover)
    for alloc_id, reason in sorted(plan.cancelled_moves.items()):
        alloc = transaction.change_alloc(store.allocs[alloc_id], move_to="")
        transaction.tell(alloc, "rebalance", f"Stays on {alloc.node_name} after all: {reason}.")
    for preemption in plan.preemptions:
        _preempt(transaction, preemption)
    for epoch, placement in enumerate(plan.placements, store.cluster.epoch + 1):
        _place(transaction, placement, epoch)
    if plan.placements:
        store.clusters.put(replace(store.cluster, last_epoch=store.cluster.last_epoch + len(plan.placements)))
    for key in plan.dropped_slots:
        store.slots.delete(key)
    if not plan.partial:
        _settle_evaluations(transaction, plan)
    if plan.deployment:
        deployments.record_progress(transaction, plan.deployment)
    if any(p.alloc.version_index != plan.version_index for p in plan.placements):
        # A slot filled at an earlier version may at once be due for an update in place, or for a canary.
        transaction.evaluate(plan.job_id, Trigger.DEPLOYMENT)
    if plan.handovers or plan.cancelled_moves:
        # The next move may begin.
        transaction.evaluate(plan.job_id, Trigger.DEPLOYMENT)
    if plan.promote and (deployment := store.latest_deployment(plan.job_id)):
        deployments.promote_canaries(transaction, PromoteDeployment(deployment.id))


def _stale(message: str) -> RefusedError:
    return RefusedError(Refusal.STALE, message)


def _check_still_current(store: Store, plan: Plan) -> None:
    current, deployment = store.current(plan.job_id), store.latest_deployment(plan.job_id)
    if (current.index if current else 0) != plan.version_index:
        raise _stale("the job has changed")
    if deployment and deployment.modify_index > max(plan.seen_index, plan.sequel_index):
        raise _stale("the deployment has changed")
    waiting = (e for e in store.open_evals_by_job[plan.job_id].values() if e.shortfalls or e.wait_until_ns)
    if any(evaluation.modify_index > plan.seen_index for evaluation in waiting):
        raise _stale("a later plan has been committed")
    keys = [placement.alloc.slot for placement in plan.placements]
    keys += plan.dropped_slots
    changes: tuple[Stopping | Keeping | InPlaceUpdate | Handover, ...]
    changes = (*plan.keeps, *plan.updates, *plan.stops, *plan.handovers)
    for alloc_id in [*(change.alloc_id for change in changes), *plan.cancelled_moves]:
        if (alloc := store.allocs.get(alloc_id)) is None:
            raise _stale(f"allocation {alloc_id} has been collected")
        keys.append(alloc.slot)
    started = (store.allocs.get(p.alloc.id) for p in plan.placements if p.starts_prepared)
    keys += [alloc.slot for alloc in started if alloc]
    keys += [key.main for key in keys if key.surge or key.prepared or key.standby]
    for key in keys:
        for alloc in store.allocs_by_slot.get(key, NOTHING).values():
            if alloc.revision > plan.seen_index:
                raise _stale(f"an allocation of {key.name} has changed")


def _check_no_other_copy(store: Store, key: SlotKey, alloc_id: str) -> None:
    for other in store.allocs_by_slot[key].values():
        if other.id != alloc_id and other.wanted and other.reach is not Reach.UNKNOWN:
            raise _stale(f"{key.name} already has a live copy")


def _preempt(transaction: Transaction, preemption: Stopping) -> None:
    if (victim := transaction.store.allocs.get(preemption.alloc_id)) is None or not victim.live:
        raise _stale("a copy that was to make way has gone")
    stop_alloc(transaction, victim, preemption.stop)
    transaction.evaluate(victim.job_id, Trigger.PREEMPTION)


def _keep(transaction: Transaction, keeping: Keeping) -> None:
    store = transaction.store
    alloc = store.allocs[keeping.alloc_id]
    _check_no_other_copy(store, alloc.slot, alloc.id)
    if keeping.cancels_stop:
        transaction.change_alloc(alloc, stop=None, next_id="")
    else:
        transaction.change_alloc(alloc, reach=Reach.REACHABLE, next_id="")
    transaction.tell(alloc, "kept", f"Kept: {keeping.reason}.")
    slot = store.slots.get(alloc.slot) or Slot(alloc.slot, alloc.run, alloc.id, alloc.epoch)
    store.slots.put(replace(slot, holder=alloc.id, modify_index=transaction.index))


def _update_in_place(transaction: Transaction, update: InPlaceUpdate) -> None:
    alloc = transaction.store.allocs[update.alloc_id]
    current, node = transaction.job(alloc.job_id), transaction.node(alloc.node_id)
    if update.version_index and update.version_index not in transaction.store.versions:
        raise _stale("the update's job version is gone")
    current = transaction.store.versions.get(update.version_index, current)
    alloc = replace(alloc, version_index=current.index, job_version=current.version)
    # Until the node confirms the new version it may hold either lease.
    lease_ns = longest_lease(alloc.lease_ns, transaction.store.group_of(alloc).lease_ns(node.info.fence_ns))
    transaction.change_alloc(alloc, deployment_id=update.deployment_id, lease_ns=lease_ns)
    transaction.tell(alloc, "in-place", f"Updated in place to job version {current.version}.")


def _hand_over(transaction: Transaction, handover: Handover) -> None:
    store = transaction.store
    alloc = store.allocs[handover.alloc_id]
    key = alloc.slot.main
    if slot_blocker(store.allocs_by_slot[key].values()):
        raise _stale(f"{key.name} is fenced or held")
    previous_id = slot.holder if (slot := store.slots.get(key)) else ""
    for old in store.allocs_by_slot.sorted(key):
        if old.reach is not Reach.LOST:
            old = stop_alloc(transaction, old, handover.stop)
        if old.id == previous_id:
            transaction.change_alloc(old, next_id=alloc.id)
            transaction.tell(old, "move", f"Replaced by {words.short(alloc.id)} on {alloc.node_name}.")
    store.slots.delete(alloc.slot)
    store.slots.put(Slot(key, alloc.run, alloc.id, alloc.epoch, modify_index=transaction.index))
    alloc = transaction.change_alloc(alloc, slot=key, previous_id=previous_id)
    transaction.tell(alloc, "handover", f"Took over {key.name}.")


def _place(transaction: Transaction, placement: Placement, epoch: int) -> None:
    store, alloc, index = transaction.store, placement.alloc, transaction.index
    node = store.nodes.get(alloc.node_id)
    if node is None or not node.takes_work:
        raise _stale(f"node {alloc.node_name} no longer takes work")
    prepared = _take_prepared(store, alloc.id) if placement.starts_prepared else None
    version = store.versions.get(alloc.version_index)
    lacks_fallback = alloc.fallback and alloc.fallback.version_index not in store.versions
    if version is None or lacks_fallback or (alloc.id in store.allocs and not prepared):
        raise _stale("the placement's job version is gone, or its id is taken")
    lease_ns = 0 if alloc.prepare_only else version.group_of(alloc).lease_ns(node.info.fence_ns)
    _check_fit(store, node, alloc, prepared, version.job.parent_id)
    _check_slot_rule(store, alloc, lease_ns)

    if prepared:
        alloc = replace(alloc, observed=prepared.observed, returned_ns=prepared.returned_ns)
    alloc = transaction.change_alloc(
        alloc, epoch=epoch, lease_ns=lease_ns, create_ns=transaction.now_ns, create_index=index
    )
    store.slots.put(Slot(alloc.slot, alloc.run, alloc.id, epoch, placement.attempts, modify_index=index))
    where = f"on node {alloc.node_name} at job version {alloc.job_version} with score {alloc.score:.3f}"
    verb = "Told to start" if placement.starts_prepared else "Placed"
    transaction.tell(alloc, placement.rule, f"{verb} {where}: {placement.reason}.")
    if alloc.disk_loss:
        transaction.tell(alloc, "disk-lost", f"{words.DISK_LOST}: {alloc.disk_loss}.")
    if previous := store.allocs.get(alloc.previous_id):
        transaction.change_alloc(previous, next_id=alloc.id)
        transaction.tell(
            previous, placement.rule, f"Replaced by {words.short(alloc.id)} on {alloc.node_name}."
        )


def _take_prepared(store: Store, alloc_id: str) -> Alloc:
    prepared = store.allocs.get(alloc_id)
    if prepared is None or not (prepared.prepare_only and prepared.live):
        raise _stale(f"allocation {alloc_id} is no longer prepared")
    store.slots.delete(prepared.slot)
    return prepared


def _check_fit(store: Store, node: Node, alloc: Alloc, prepared: Alloc | None, parent_id: str) -> None:
    usage = store.usage(alloc.node_id)
    if lenders := [prepared] if prepared else store.timers_of(parent_id, node.id) if parent_id else ():
        usage = usage.copy()
        for lender in lenders:
            usage.add(lender, -1)
    if dimension := exhausted_dimension(node.info.capacity, usage, alloc.room):
        raise _stale(f"node {alloc.node_name} has run out of {dimension}")
    if not alloc.ports:
        return
    taken = usage.ports.keys() & {(port.host_ip, port.value) for port in alloc.ports}
    for holder in store.allocs_by_slot[alloc.slot.main].values() if alloc.prepare_only else ():
        if holder.node_id == node.id:
            taken -= {(port.host_ip, port.value) for port in holder.ports}
    if taken:
        raise _stale(f"a port on node {alloc.node_name} has been taken")


def _check_slot_rule(store: Store, alloc: Alloc, lease_ns: int) -> None:
    key, slot = alloc.slot, store.slots.get(alloc.slot)
    if copies := store.allocs_by_slot.get(key):
        _check_no_other_copy(store, key, alloc.id)
        if slot_blocker(copies.values()):
            raise _stale(f"{key.name} is fenced or held")
    has_voters = key.site and key in slots_with_voters(store, key.site)
    if has_voters and not store.group_of(alloc).disconnect.is_site_fenced:
        raise _stale(f"the voters of {key.name} have yet to give it up")
    if slot and (slot.run, slot.finished_work) == (alloc.run, alloc.work):
        raise _stale(f"the work of {key.name} is finished")
    # One that only downloads is checked when it is told to start.
    quarantine = store.cluster.quarantine
    if quarantine and not alloc.prepare_only and quarantine.holds(key, fenced=lease_ns > 0):
        raise _stale("fenced placements wait after a restore")


def _settle_evaluations(transaction: Transaction, plan: Plan) -> None:
    """Complete what the plan answers, and leave the job at most one blocked evaluation and one timer."""
    blocked = timer = None
    answered: list[Evaluation] = []
    for evaluation in transaction.store.open_evals_by_job.sorted(plan.job_id):
        if evaluation.status is EvalStatus.BLOCKED:
            blocked = evaluation
        elif evaluation.wait_until_ns:
            timer = evaluation
        elif evaluation.modify_index <= plan.seen_index:
            answered.append(evaluation)

    deployment = plan.deployment or transaction.store.latest_deployment(plan.job_id)
    deployment_id = deployment.id if deployment and deployment.version_index == plan.version_index else ""
    previous_id = answered[0].id if answered else ""
    blocked_id = _settle_blocked(transaction, plan, blocked, previous_id)
    _settle_timer(transaction, plan, timer, previous_id)
    for evaluation in answered:
        transaction.change_eval(
            evaluation,
            status=EvalStatus.COMPLETE,
            shortfalls=plan.shortfalls,
            blocked_id=blocked_id,
            deployment_id=evaluation.deployment_id or deployment_id,
        )


def _settle_blocked(
    transaction: Transaction, plan: Plan, blocked: Evaluation | None, previous_id: str
) -> str:
    if not plan.shortfalls:
        if blocked:
            transaction.change_eval(blocked, status=EvalStatus.COMPLETE, shortfalls={})
        return ""
    if blocked is None:
        return transaction.new_eval(
            plan.job_id,
            Trigger.QUEUED_ALLOCS,
            status=EvalStatus.BLOCKED,
            shortfalls=plan.shortfalls,
            previous_id=previous_id,
        ).id
    if blocked.shortfalls != plan.shortfalls:
        transaction.change_eval(blocked, shortfalls=plan.shortfalls)
    return blocked.id


def _settle_timer(transaction: Transaction, plan: Plan, timer: Evaluation | None, previous_id: str) -> None:
    wake = plan.wake
    if timer and wake and (timer.wait_until_ns, timer.trigger) == (wake.at_ns, wake.trigger):
        return
    if timer and timer.wait_until_ns <= transaction.now_ns:
        transaction.change_eval(timer, status=EvalStatus.COMPLETE)
    elif timer:
        transaction.store.evals.delete(timer.id)
    if wake:
        transaction.new_eval(plan.job_id, wake.trigger, wait_until_ns=wake.at_ns, previous_id=previous_id)
