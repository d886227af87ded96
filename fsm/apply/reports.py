"""Recording what nodes say. A node's return is one entry."""

from msgspec.structs import replace

from fsm import epochs, words
from fsm.apply import failover, history, timer_runs, unclaimed
from fsm.apply.allocs import stop_alloc
from fsm.apply.liveness import evaluate_per_node_jobs, evaluate_per_site_jobs
from fsm.apply.nodes import take_local_drain
from fsm.apply.transaction import RefusedError, Transaction
from fsm.commands import NodeReport, NodeUpdate, ResumeSession
from fsm.records.alloc import Alloc, Reach, Rollback, Slot, Stop, StopCause
from fsm.records.base import SECOND
from fsm.records.cluster import Quarantine, Refusal
from fsm.records.evaluation import Trigger
from fsm.records.job import Group
from fsm.records.node import Node, NodeEvent, NodeInfo, NodeStatus
from fsm.records.observation import Ending, Observation, Phase
from fsm.rules import blocks_slot, longest_lease
from fsm.store import Store


def report(transaction: Transaction, command: NodeReport) -> None:
    store, now_ns = transaction.store, transaction.now_ns
    before = store.nodes.get(command.info.id)
    if before and command.session <= before.session:
        raise RefusedError(Refusal.STALE, "a later report from this node is on record")
    if command.highest_epoch > store.cluster.epoch:
        store.clusters.put(epochs.skip_past(store.cluster, command.highest_epoch))
    unclaimed.record(transaction, command.unclaimed)
    unclaimed.observe(transaction, command.info.id, command.allocs, whole=True)
    node = _mark_ready(transaction, before, command)
    # After a restore the state may list copies that the node ran and forgot long ago.
    history_lost = before is not None and before.generation != node.generation
    away_since_ns = before.last_heard_ns if before else now_ns
    was_silent = before is not None and before.status is not NodeStatus.READY
    away = words.duration((now_ns - away_since_ns) // SECOND * SECOND)
    if was_silent:
        history.add(transaction, history.about(node, "return", f"Back after {away}"))

    quarantine = store.cluster.quarantine
    for alloc in store.allocs_by_node.sorted(node.id):
        observed = command.allocs.get(alloc.id)
        if observed is None and (alloc.observed.was_received or history_lost):
            observed = _ended(alloc, Ending.VANISHED)
        elif observed is None and not alloc.wanted:
            observed = _ended(alloc, Ending.STOPPED)
            _rule_out_as_disk_source(transaction, alloc)
        # That may have changed a successor on this node.
        alloc = store.allocs[alloc.id]
        was_unknown = alloc.reach is Reach.UNKNOWN
        if was_silent and alloc.possibly_running:
            transaction.tell(alloc, "reconnect", f"Node {node.info.name} returned after {away}.")
        # An unclaimed copy may have been waiting to hear whether this one still runs.
        if was_unknown or (history_lost and alloc.job_id in store.unclaimed_by_job):
            transaction.evaluate(alloc.job_id, Trigger.RECONNECT, node.id)
        alloc = _observe(transaction, node, alloc, observed or alloc.observed, away_since_ns)
        if was_unknown:
            _reconnect(transaction, alloc)
        if quarantine:
            _stop_if_overtaken(transaction, store.allocs[alloc.id], quarantine)
    _follow_holders(transaction, store.allocs_by_node.sorted(node.id))

    if before is None or was_silent or before.info != node.info:
        evaluate_per_node_jobs(transaction, node.id)
    if before and before.info.site and not node.info.site:
        evaluate_per_site_jobs(transaction, node.id)
    take_local_drain(transaction, node.id, command.local_drain)


def abridged(store: Store, full: NodeReport) -> ResumeSession | None:
    """What `resume` turns back into this report, if there is such a thing."""
    node, recorded = store.nodes.get(full.node_id), _living_observations(store, full.node_id)
    if (
        node is None
        or full != NodeReport(node.info, full.session, full.allocs)
        or recorded.keys() - full.allocs
    ):
        return None
    news = {id: seen for id, seen in full.allocs.items() if seen != recorded.get(id)}
    return ResumeSession(node.id, full.session, store.index, news)


def resume(transaction: Transaction, command: ResumeSession) -> None:
    store, node = transaction.store, transaction.node(command.node_id)
    received = (alloc for alloc in store.allocs_by_node[node.id].values() if alloc.observed.was_received)
    if max((node.modify_index, *(alloc.modify_index for alloc in received))) > command.seen_index:
        raise RefusedError(Refusal.STALE, "what the report leaves out has changed")
    allocs = _living_observations(store, node.id) | command.allocs
    report(transaction, NodeReport(node.info, command.session, allocs))


def _living_observations(store: Store, node_id: str) -> dict[str, Observation]:
    allocs = store.allocs_by_node[node_id].items()
    return {id: alloc.observed for id, alloc in allocs if alloc.observed.was_received and not alloc.dead}


def update(transaction: Transaction, command: NodeUpdate) -> None:
    store, node = transaction.store, transaction.node(command.node_id)
    if node.status is not NodeStatus.READY or node.session != command.session:
        raise RefusedError(Refusal.STALE, "the node must send a full report")
    if command.info is not None and command.info != node.info:
        _check_same_node(node.info, command.info)
        node = transaction.change_node(node, info=command.info)
        evaluate_per_node_jobs(transaction, node.id)
    if command.timer_run:
        timer_runs.record(transaction, node, command.timer_run)
    own, with_tenures = store.allocs_by_node[node.id], []
    for alloc_id in sorted(command.allocs):
        if alloc := own.get(alloc_id):
            alloc = _observe(transaction, node, alloc, command.allocs[alloc_id], transaction.now_ns)
            if alloc.observed.tenures:
                with_tenures.append(alloc)
    if with_tenures:
        _follow_holders(transaction, with_tenures)
    unclaimed.observe(transaction, node.id, command.allocs, whole=False)
    strays = node.strays and tuple(
        id
        for id in node.strays
        if id not in command.allocs or _strays(store, node.id, id, command.allocs[id])
    )
    if strays != node.strays:
        node = transaction.change_node(node, strays=strays)
    if command.events:
        history.take_from_node(transaction, node, command.events)
    take_local_drain(transaction, node.id, command.local_drain)


def _follow_holders(transaction: Transaction, allocs: list[Alloc]) -> None:
    for key in dict.fromkeys(alloc.slot.main for alloc in allocs if alloc.observed.tenures):
        failover.follow_holder(transaction, key)


def _check_same_node(info: NodeInfo, new_info: NodeInfo) -> None:
    if (new_info.id, new_info.fence_ns) != (info.id, info.fence_ns):
        raise RefusedError(Refusal.INVALID, "a node's id and fencing policy change only in a full report")


def _mark_ready(transaction: Transaction, before: Node | None, command: NodeReport) -> Node:
    store, now_ns = transaction.store, transaction.now_ns
    node = before or Node(
        command.info,
        command.session,
        status_ns=now_ns,
        events=(NodeEvent(now_ns, "Cluster", "Node registered"),),
        create_index=transaction.index,
    )
    returned = node.status is not NodeStatus.READY
    return transaction.change_node(
        node,
        ("Cluster", "Node reregistered by heartbeat") if returned else None,
        info=command.info,
        session=command.session,
        generation=store.cluster.generation,
        status=NodeStatus.READY,
        status_ns=now_ns if returned else node.status_ns,
        last_heard_ns=now_ns,
        braked_until_ns=0,
        went_dark=False,
        strays=tuple(sorted(id for id, seen in command.allocs.items() if _strays(store, node.id, id, seen))),
    )


def _strays(store: Store, node_id: str, alloc_id: str, seen: Observation) -> bool:
    """Whether a copy runs of which the state has no record or, after a restore, perhaps too short a lease."""
    if seen.dead or (store.unclaimed and alloc_id in store.unclaimed_by_node[node_id]):
        return False
    if (alloc := store.allocs_by_node[node_id].get(alloc_id)) is None:
        return True
    if alloc.prepare_only:
        # The lost history may have started it, under a lease that the state knows nothing of.
        policy_ns = node.info.fence_ns if (node := store.nodes.get(node_id)) else 0
        return bool(
            store.cluster.quarantine and seen.version_index and store.group_of(alloc).fence_ns(policy_ns)
        )
    return bool(store.cluster.quarantine) and (
        alloc.lease_expired or seen.version_index != alloc.version_index
    )


def _stop_if_overtaken(transaction: Transaction, alloc: Alloc, quarantine: Quarantine) -> None:
    """No fence ends a copy that waits for its first lease, so the lost history may have replaced it."""
    if not (alloc.wanted and quarantine.holds(alloc.slot, fenced=alloc.lease_ns > 0)):
        return
    if not any(task.started_ns for task in alloc.observed.tasks.values()):
        reason = "after a restore it was not known to have started, and it may have a successor that has"
        stop_alloc(transaction, alloc, Stop(StopCause.REPLACED, reason))
        transaction.evaluate(alloc.job_id, Trigger.ALLOC_STOP)


def _rule_out_as_disk_source(transaction: Transaction, undelivered: Alloc) -> None:
    """Its node could not tell a copy that it never had from one whose disk it has lost."""
    for heir in transaction.store.allocs_by_slot.sorted(undelivered.slot):
        sources = tuple(source for source in heir.disk_sources if source.alloc_id != undelivered.id)
        if sources != heir.disk_sources:
            false_sources = (*heir.false_sources, undelivered.id)
            transaction.change_alloc(heir, disk_sources=sources, false_sources=false_sources)


def _ended(alloc: Alloc, ending: Ending) -> Observation:
    tasks = {name: replace(task, state="dead") for name, task in alloc.observed.tasks.items()}
    return replace(alloc.observed, phase=Phase.COMPLETE, ending=ending, tasks=tasks, services=())


def _reconnect(transaction: Transaction, alloc: Alloc) -> None:
    # A timer's run and its repeat both finish: no plan chooses between them.
    rivals = () if alloc.timer_id else transaction.store.allocs_by_slot[alloc.slot].values()
    duplicate = alloc.wanted and any(rival.wanted and rival.reach is not Reach.UNKNOWN for rival in rivals)
    transaction.change_alloc(
        alloc,
        reach=Reach.RECONNECTING if duplicate else Reach.REACHABLE,
        returned_ns=transaction.now_ns,
        unknown_since_ns=0,
        lost_at_ns=0,
        held=False,
    )


def _observe(
    transaction: Transaction, node: Node, alloc: Alloc, observed: Observation, since_ns: int
) -> Alloc:
    """Record what the node has seen at some time after `since_ns`."""
    if alloc.dead:
        return alloc
    if observed.rolled_back and alloc.fallback:
        alloc = _record_rollback(transaction, alloc, observed.rolled_back)
    group, before = transaction.store.group_of(alloc), alloc
    lease_ns = 0 if alloc.prepare_only else group.lease_ns(node.info.fence_ns)
    if observed.version_index != alloc.version_index:
        lease_ns = longest_lease(lease_ns, alloc.lease_ns)
    if observed == alloc.observed and lease_ns == alloc.lease_ns:
        return alloc

    running_since_ns = alloc.running_since_ns
    started_ns = _latest_start_ns(group, observed)
    if started_ns and started_ns != _latest_start_ns(group, alloc.observed):
        running_since_ns = min(max(started_ns, since_ns), transaction.now_ns)
    decisive = observed.phase is not alloc.observed.phase or observed.health != alloc.observed.health
    has_ended = observed.dead
    alloc = transaction.change_alloc(
        alloc,
        observed=observed,
        # A copy that has ended is no duplicate, and no plan may come to say so.
        reach=Reach.REACHABLE if has_ended and alloc.reach is Reach.RECONNECTING else alloc.reach,
        lease_ns=lease_ns,
        running_since_ns=running_since_ns,
        ended_ns=alloc.ended_ns or (transaction.now_ns if has_ended else 0),
        revision=transaction.index if decisive or lease_ns != alloc.lease_ns else alloc.revision,
    )
    if observed.tenures:
        failover.tell_tenures(transaction, node, before, alloc)
    if observed.disk_loss and not (before.observed.disk_loss or alloc.disk_loss):
        transaction.tell(alloc, "disk-lost", f"{words.DISK_LOST}: {observed.disk_loss}.")
    if has_ended:
        _record_end(transaction, before, alloc)
    elif blocks_slot(before) and not blocks_slot(alloc):
        transaction.evaluate(alloc.job_id, Trigger.NODE_UPDATE, node.id)
    elif _verdict_matters(transaction.store, group, before, alloc) or (
        alloc.deployment_id and observed.is_downloading != before.observed.is_downloading
    ):
        transaction.evaluate(alloc.job_id, Trigger.DEPLOYMENT)
    return alloc


def _verdict_matters(store: Store, group: Group, before: Alloc, alloc: Alloc) -> bool:
    if (healthy := alloc.healthy) == before.healthy or not (group.update or group.migrate):
        return False
    # With no deployment, only the availability budget can wait for it, and the leader then watches the job.
    is_plain = not (alloc.slot.site or alloc.slot.is_extra or alloc.slot.job_id in store.deployments_by_job)
    return not (healthy and is_plain and store.cluster.level > 1)


def _record_rollback(transaction: Transaction, alloc: Alloc, reason: str) -> Alloc:
    """The next plan fails the deployment. A revert then finds the copy up to date, and keeps its process."""
    rollback = Rollback(alloc.version_index, alloc.job_version, alloc.deployment_id)
    stop = None if alloc.stop and alloc.stop.withdrawn and not alloc.lease_ns else alloc.stop
    alloc = transaction.change_alloc(alloc.at_fallback, rollback=rollback, stop=stop)
    versions = f"from job version {rollback.job_version} to {alloc.job_version}"
    transaction.tell(alloc, "rolled-back", f"Node {alloc.node_name} took it back {versions}, since {reason}.")
    transaction.evaluate(alloc.job_id, Trigger.DEPLOYMENT)
    return alloc


def _latest_start_ns(group: Group, observed: Observation) -> int:
    """Of the leader task, or else of the task that has run longest."""
    if len(observed.tasks) == 1:
        (task,) = observed.tasks.values()
        return task.started_ns if task.state == "running" else 0
    if not observed.tasks:
        return 0
    starts = {name: task.started_ns for name, task in observed.tasks.items() if task.state == "running"}
    leader = next((task.name for task in group.tasks if task.leader), "")
    return starts.get(leader) or min(starts.values(), default=0)


def _record_end(transaction: Transaction, before: Alloc, alloc: Alloc) -> None:
    store, observed = transaction.store, alloc.observed
    failed = observed.phase is Phase.FAILED
    cause = words.failure(observed) if failed else ""
    how = words.ending(observed) + (f" ({cause})" if cause else "")
    transaction.tell(alloc, "ended", f"Node {alloc.node_name} reported that it {how}.")

    deployment = store.deployments.get(alloc.deployment_id)
    if alloc.finished and store.versions[alloc.version_index].job.type.finishes:
        _remember_finished_work(transaction, alloc)
        # A drain's timer may have been waiting for it.
        draining = store.nodes[alloc.node_id].drain is not None
        matters = draining or not before.live or len(store.allocs_by_slot[alloc.slot]) > 1
    else:
        matters = before.wanted or blocks_slot(before) or (deployment is not None and deployment.active)
    if matters:
        transaction.evaluate(alloc.job_id, Trigger.ALLOC_FAILURE if failed else Trigger.ALLOC_STOP)


def _remember_finished_work(transaction: Transaction, alloc: Alloc) -> None:
    store = transaction.store
    slot, current = store.slots.get(alloc.slot), store.current(alloc.job_id)
    if current is None or current.stopped or current.run != alloc.run:
        return
    if slot is None or slot.run != alloc.run:
        # The job was scaled down meanwhile, and may be scaled up again.
        slot = Slot(alloc.slot, alloc.run, alloc.id, alloc.epoch)
    elif slot.finished_work and store.allocs[slot.holder].work != alloc.work:
        # A slot remembers one piece of work, and its holder's is the later.
        return
    store.slots.put(replace(slot, finished_work=alloc.work, modify_index=transaction.index))
