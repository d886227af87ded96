"""Slots with failover. Their sites decide who holds them, and the state follows."""

from msgspec.structs import replace

from fsm import words
from fsm.apply.allocs import give_up, settle_silent_node
from fsm.apply.transaction import RefusedError, Transaction
from fsm.commands import PutSeats, ReleaseSlots
from fsm.failover import (
    family,
    is_in_reach,
    is_recovering,
    members_of,
    missing_reports,
    slots_with_voters,
    voter_name,
)
from fsm.lease.voter import TAKEOVER_MARGIN
from fsm.records.alloc import Alloc, Reach, SlotKey
from fsm.records.cluster import Refusal
from fsm.records.evaluation import Trigger
from fsm.records.failover import ServerSeat, SiteRecovery
from fsm.records.node import Node
from fsm.records.voters import SERVERS
from fsm.store import Store


def tell_tenures(transaction: Transaction, node: Node, before: Alloc, alloc: Alloc) -> None:
    """A node that returns may have taken the slot and lost it several times."""
    known = {tenure.epoch: tenure for tenure in before.observed.tenures}
    for tenure in alloc.observed.tenures:
        if tenure.epoch not in known:
            at_ns = min(max(tenure.started_ns - node.info.clock_offset_ns, 0), transaction.now_ns)
            rule, verb = ("takeover", "Took over") if tenure.is_takeover else ("holds", "Took the slot")
            when = f"on {alloc.node_name} at {words.moment(at_ns)}, with fencing token {tenure.epoch}"
            transaction.tell(alloc, rule, f"{verb} {when}, since {words.grounds(tenure)}.")
        if tenure.ended and not (tenure.epoch in known and known[tenure.epoch].ended):
            transaction.tell(alloc, "stepped-down", f"Became a standby again: {tenure.ended}.")


def follow_holder(transaction: Transaction, key: SlotKey) -> None:
    """A standby that has taken over changes slots with the allocation in the main one."""
    store = transaction.store
    members, main = family(store, key), store.slots.get(key)
    holding = [alloc for alloc in members if alloc.live and alloc.observed.held_epoch]
    new = max(holding, key=lambda alloc: (alloc.observed.held_epoch, alloc.node_id), default=None)
    if main is None or new is None or not new.slot.standby or new.run != main.run:
        return
    if store.group_of(new).disconnect.is_site_fenced:
        # A later token shows that it no longer holds the slot, whatever it last reported.
        tokens = (tenure.epoch for alloc in members for tenure in alloc.observed.tenures)
        if max(tokens) > new.observed.held_epoch:
            return
    old, beside = store.allocs[main.holder], store.slots.get(new.slot)
    if beside is None or beside.holder != new.id:
        return
    store.slots.put(replace(main, holder=new.id, epoch=new.epoch, modify_index=transaction.index))
    store.slots.put(replace(beside, holder=old.id, epoch=old.epoch, modify_index=transaction.index))
    deployment_id = old.deployment_id if old.version_index == new.version_index else new.deployment_id
    old = transaction.change_alloc(old, slot=new.slot)
    new = transaction.change_alloc(new, slot=key, deployment_id=deployment_id)
    transaction.tell(old, "failover", f"Its slot has passed to {words.short(new.id)} on {new.node_name}.")
    transaction.tell(
        new, "failover", f"Holds {key.name} in place of {words.short(old.id)} on {old.node_name}."
    )
    transaction.evaluate(key.job_id, Trigger.NODE_UPDATE, new.node_id)


def put_seats(transaction: Transaction, command: PutSeats) -> None:
    store = transaction.store
    for row in (*command.seats, *command.given_up):
        stored = store.seats.get(row.slot)
        if (stored.modify_index if stored else 0) != row.modify_index:
            raise RefusedError(Refusal.STALE, f"the voters of {row.slot.name} have changed")
    recovered = {each.site for each in command.recoveries}
    for row in command.seats:
        is_founding = row.slot not in store.seats and row.slot.site not in recovered
        if is_founding and not members_of(store, row.slot, fenced=True):
            # Its slot may by now have a copy of another kind.
            raise RefusedError(Refusal.STALE, f"{row.slot.name} no longer has fenced failover")
        store.seats.put(replace(row, modify_index=transaction.index))
    for row in command.given_up:
        _drop_seat(transaction, row, margin=1)
    for recovery in command.recoveries:
        stored_recovery = store.recoveries.get(recovery.site)
        is_over = recovery.generation == store.cluster.generation
        excused = stored_recovery.excused if stored_recovery and not is_over else ()
        store.recoveries.put(replace(recovery, excused=excused))


def release(transaction: Transaction, command: ReleaseSlots) -> None:
    store, site = transaction.store, command.site
    rows = [row for row in store.seats_by_site.sorted(site) if command.job_id in ("", row.slot.job_id)]
    stuck = [row for row in rows if _lacks_a_majority(store, row)]
    missing = missing_reports(store, site) if is_recovering(store, site) else []
    if not (stuck or missing):
        why = "each has a majority of its voters in reach" if rows else "it has none with fenced failover"
        raise RefusedError(Refusal.INVALID, f"no slot in site {site} needs to be released: {why}")
    if missing:
        row = store.recoveries.get(site) or SiteRecovery(site)
        store.recoveries.put(replace(row, excused=tuple(sorted({*row.excused, *missing}))))
        names = words.some([voter_name(store, node_id) for node_id in missing])
        transaction.warnings.append(f"no longer waiting for {names} to report")
    for seat in stuck:
        for alloc in family(store, seat.slot):
            if alloc.reach is Reach.UNKNOWN:
                give_up(transaction, alloc, "released", "an operator vouched that it does not run")
                settle_silent_node(transaction, alloc.node_id)
        _drop_seat(transaction, seat, margin=TAKEOVER_MARGIN)
        transaction.warnings.append(
            f"{seat.slot.name} gets new voters: a copy on a missing machine would be a second"
        )


def await_reports(store: Store, replaced: Store) -> None:
    """At a restore. A purge must not end the wait for a node, so each site's nodes are written down."""
    awaited: dict[str, set[str]] = {}
    for state in (store, replaced):
        for site in state.nodes_by_site:
            awaited.setdefault(site, set()).update(state.nodes_by_site[site])
        for row in state.seats.values():
            awaited.setdefault(row.slot.site, set()).update(set(row.seat.voter_set.everyone) - {SERVERS})
        for recovery in state.recoveries.values():
            awaited.setdefault(recovery.site, set()).update(set(recovery.awaited) - set(recovery.excused))
    for site in sorted(awaited):
        fenced = tuple(sorted(slots_with_voters(store, site) | slots_with_voters(replaced, site)))
        store.recoveries.put(SiteRecovery(site, awaited=tuple(sorted(awaited[site])), fenced=fenced))


def _lacks_a_majority(store: Store, row: ServerSeat) -> bool:
    voter_set = row.seat.voter_set
    return not voter_set.can_go_on([voter for voter in voter_set.everyone if is_in_reach(store, voter)])


def _drop_seat(transaction: Transaction, row: ServerSeat, margin: int) -> None:
    """Whatever has the slot next gets a higher token."""
    store, cluster = transaction.store, transaction.store.cluster
    highest = max(row.seat.epoch, row.seat.voter_set.floor, cluster.epoch) + margin
    store.clusters.put(replace(cluster, last_epoch=cluster.last_epoch + highest - cluster.epoch))
    store.seats.delete(row.slot)
    if row.slot.job_id in store.jobs:
        transaction.evaluate(row.slot.job_id, Trigger.NODE_UPDATE)
