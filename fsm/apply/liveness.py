"""What becomes of the allocations of a node that has gone silent. The leader alone writes reachability."""

from msgspec.structs import replace

from fsm import words
from fsm.apply import history, unclaimed
from fsm.apply.allocs import give_up, settle_silent_node, warn_of_two_copies, warn_of_unreachable
from fsm.apply.transaction import RefusedError, Transaction
from fsm.commands import CloseWindows, EndDarkHold, ExpireLeases, GiveUp, NodeSilent, PurgeNode, ReleaseBrake
from fsm.records.alloc import Alloc, Reach, StopCause
from fsm.records.cluster import Refusal
from fsm.records.evaluation import Trigger
from fsm.records.node import NodeStatus
from fsm.records.observation import Ending, Phase


def node_silent(transaction: Transaction, command: NodeSilent) -> None:
    store, node = transaction.store, transaction.node(command.node_id)
    if node.status is not NodeStatus.READY or node.session != command.session:
        raise RefusedError(Refusal.STALE, "the node has reported since")
    last_heard_ns = max(command.last_heard_ns, node.last_heard_ns)
    silence = f"node {node.info.name} went silent (last heard at {words.moment(last_heard_ns)})"
    history.add(transaction, history.about(node, "cut", f"Silent since {words.moment(last_heard_ns)}"))
    waited_for = False
    for alloc in store.allocs_by_node.sorted(node.id):
        if not alloc.terminal:
            if command.with_site and _stays_with_its_site(alloc):
                alloc = _hold_in_the_dark(transaction, alloc, f"{silence}, and so did its site")
            else:
                alloc = _cut_off(transaction, alloc, silence, command.default_window_ns)
            waited_for |= alloc.reach is Reach.UNKNOWN
            transaction.evaluate(alloc.job_id, Trigger.NODE_UPDATE, node.id)
    transaction.change_node(
        node,
        ("Cluster", "Node heartbeat missed"),
        status=NodeStatus.DISCONNECTED if waited_for else NodeStatus.DOWN,
        status_ns=transaction.now_ns,
        last_heard_ns=last_heard_ns,
        braked_until_ns=command.braked_until_ns,
        went_dark=command.with_site,
    )
    if command.with_site and store.site_is_dark(node.info.site):
        _hold_siblings(transaction, node.info.site)
    evaluate_per_node_jobs(transaction, node.id)


def _stays_with_its_site(alloc: Alloc) -> bool:
    """A fenced copy ends with its lease, whatever has become of its site."""
    # The site may never have heard of that update, and the version may yet be given up.
    return bool(alloc.slot.site) and (alloc.wanted or alloc.made_way_unheard) and not alloc.lease_ns


def _hold_in_the_dark(transaction: Transaction, alloc: Alloc, why: str) -> Alloc:
    hold = "It is held with no time limit while the site is dark."
    transaction.tell(alloc, "site-dark", f"{words.MARKED_UNKNOWN}: {why}. {hold}")
    return transaction.change_alloc(
        alloc,
        reach=Reach.UNKNOWN,
        unknown_since_ns=alloc.unknown_since_ns or transaction.now_ns,
        lost_at_ns=0,
        held=not (transaction.store.group_of(alloc).disconnect.replace or alloc.prepare_only),
    )


def _hold_siblings(transaction: Transaction, site: str) -> None:
    """Those that fell silent earlier, on their own, are now as unknown as the rest of the site."""
    store = transaction.store
    for node in store.nodes_by_site.sorted(site):
        if node.status is NodeStatus.DISCONNECTED and not node.went_dark:
            transaction.change_node(node, went_dark=True)
            for alloc in filter(_stays_with_its_site, store.allocs_by_node.sorted(node.id)):
                _hold_in_the_dark(transaction, alloc, "the rest of its site went silent too")


def end_dark_hold(transaction: Transaction, command: EndDarkHold) -> None:
    store = transaction.store
    for node in filter(None, map(store.nodes.get, command.node_ids)):
        if not node.went_dark:
            continue
        transaction.change_node(node, went_dark=False)
        silence = f"node {node.info.name} is silent, although its site is in reach"
        for alloc in filter(_stays_with_its_site, store.allocs_by_node.sorted(node.id)):
            _cut_off(transaction, alloc, silence, command.default_window_ns)
        settle_silent_node(transaction, node.id)
        evaluate_per_node_jobs(transaction, node.id)


def _cut_off(transaction: Transaction, alloc: Alloc, silence: str, default_window_ns: int) -> Alloc:
    policy = transaction.store.group_of(alloc).disconnect
    is_timed = (alloc.slot.timer or alloc.timer_id) and not alloc.lease_ns
    if alloc.wanted and (is_timed or (policy.failover and not alloc.slot.prepared)):
        why = "Its node needs no server for it" if is_timed else "Its site decides who runs the slot"
        hold = f"{why}, so it is held with no time limit."
        transaction.tell(alloc, "node-silent", f"{words.MARKED_UNKNOWN}: {silence}. {hold}")
        return transaction.change_alloc(
            alloc, reach=Reach.UNKNOWN, unknown_since_ns=transaction.now_ns, lost_at_ns=0
        )
    released = alloc.stop and alloc.stop.cause is StopCause.OPERATOR
    held = not (policy.replace or released or alloc.prepare_only)
    if default_window_ns and alloc.lease_ns:
        # Nothing can take its place sooner, so giving it up sooner would only cost it its life.
        window_ns = 0
    elif policy.lost_after_ns or held:
        window_ns = policy.lost_after_ns
    elif default_window_ns and alloc.wanted:
        window_ns = default_window_ns
    else:
        why = "it is fenced" if policy.stop_on_client_after_ns else "its group has no `lost_after`"
        return give_up(transaction, alloc, "node-silent", f"{silence}, and {why}")
    lost_at_ns = window_ns and transaction.now_ns + window_ns
    until = f"until {words.moment(lost_at_ns)}" if lost_at_ns else "with no time limit"
    if alloc.lease_ns:
        sooner = f", or at most {until}" if lost_at_ns else ""
        until = f"until its lease of {words.duration(alloc.lease_ns)} expires{sooner}"
    elif window_ns != policy.lost_after_ns:
        until = f"until a replacement is healthy, or at most {until}"
    hold = " `replace = false` holds its slot." if held else ""
    transaction.tell(
        alloc, "node-silent", f"{words.MARKED_UNKNOWN}: {silence}. It is waited for {until}.{hold}"
    )
    return transaction.change_alloc(
        alloc, reach=Reach.UNKNOWN, unknown_since_ns=transaction.now_ns, lost_at_ns=lost_at_ns, held=held
    )


def release_brake(transaction: Transaction, command: ReleaseBrake) -> None:
    store = transaction.store
    if command.node_ids is None:
        store.clusters.put(replace(store.cluster, brake_released_ns=transaction.now_ns))
    for node_id in sorted(store.braked_nodes) if command.node_ids is None else command.node_ids:
        if node := store.braked_nodes.get(node_id):
            event = ("Cluster", f"Outage brake released: {command.reason}")
            transaction.change_node(node, event, braked_until_ns=0)
            for alloc in store.allocs_by_node.sorted(node_id):
                if alloc.reach is Reach.UNKNOWN:
                    transaction.evaluate(alloc.job_id, Trigger.NODE_UPDATE, node_id)


def give_up_unknown(transaction: Transaction, command: GiveUp) -> None:
    for alloc_id, why in sorted(command.allocs.items()):
        if (alloc := transaction.store.allocs.get(alloc_id)) and alloc.reach is Reach.UNKNOWN:
            give_up(transaction, alloc, "superseded", why)
            transaction.evaluate(alloc.job_id, Trigger.NODE_UPDATE, alloc.node_id)
            settle_silent_node(transaction, alloc.node_id)


def close_windows(transaction: Transaction, command: CloseWindows) -> None:
    for alloc in transaction.store.allocs_by_node.sorted(command.node_id):
        if alloc.reach is Reach.UNKNOWN and 0 < alloc.lost_at_ns <= transaction.now_ns:
            window = words.duration(alloc.lost_at_ns - alloc.unknown_since_ns)
            give_up(transaction, alloc, "window-closed", f"its `lost_after` window of {window} ended")
            transaction.evaluate(alloc.job_id, Trigger.WINDOW_CLOSED, alloc.node_id)
    settle_silent_node(transaction, command.node_id)


def expire_leases(transaction: Transaction, command: ExpireLeases) -> None:
    for alloc_id, waited_ns in sorted(command.leases.items()):
        alloc = transaction.store.allocs.get(alloc_id)
        # A lease that grew or went while this entry was on its way has not been waited out.
        if alloc is None or not alloc.possibly_running or not 0 < alloc.lease_ns <= waited_ns:
            continue
        why = f"node {alloc.node_name} was not heard for its whole lease of {words.duration(alloc.lease_ns)}"
        transaction.tell(alloc, "lease-expired", f"{words.LEASE_EXPIRED}: {why}, so its fence has ended it.")
        if alloc.reach is not Reach.LOST:
            alloc = give_up(transaction, alloc, "lease-expired", "its lease expired")
        transaction.change_alloc(alloc, lease_expired=True)
        transaction.evaluate(alloc.job_id, Trigger.NODE_UPDATE, alloc.node_id)
        settle_silent_node(transaction, alloc.node_id)


def purge_node(transaction: Transaction, command: PurgeNode) -> None:
    store, node = transaction.store, transaction.node(command.node_id)
    allocs = [alloc for alloc in store.allocs_by_node.sorted(node.id) if not alloc.terminal]
    if not command.is_dead:
        warn_of_unreachable(transaction, allocs)
    for alloc in allocs:
        if not (command.is_dead or alloc.prepare_only or store.group_of(alloc).disconnect.replace):
            warn_of_two_copies(transaction, alloc)
        give_up(transaction, alloc, "node-purged", f"an operator purged node {node.info.name}")
    for alloc in store.allocs_by_node.sorted(node.id) if command.is_dead else ():
        if alloc.possibly_running and not alloc.lease_ns:
            ended = replace(alloc.observed, phase=Phase.COMPLETE, ending=Ending.VANISHED, services=())
            transaction.change_alloc(alloc, observed=ended)
    for job_id in sorted({alloc.job_id for alloc in allocs}):
        transaction.answer_with_eval(job_id, Trigger.NODE_UPDATE, node_id=node.id)
    unclaimed.forget_node(transaction, node.id)
    evaluate_per_node_jobs(transaction, node.id)
    store.nodes.delete(node.id)


def evaluate_per_node_jobs(transaction: Transaction, node_id: str) -> None:
    """Those whose slots come and go with nodes: system jobs and, for a node in a site, per-site jobs."""
    for job_id in transaction.store.per_node_jobs():
        transaction.evaluate(job_id, Trigger.NODE_UPDATE, node_id)
    if transaction.store.nodes[node_id].info.site:
        evaluate_per_site_jobs(transaction, node_id)


def evaluate_per_site_jobs(transaction: Transaction, node_id: str) -> None:
    for job_id in transaction.store.per_site_jobs():
        transaction.evaluate(job_id, Trigger.NODE_UPDATE, node_id)
