"""Reading a slot with failover from the state. Its main slot has the holder, and others the standbys."""

from msgspec.structs import replace

from fsm import words
from fsm.lease.protection import SlotStatus, why_unprotected
from fsm.records.alloc import MAX_STANDBYS, Alloc, Reach, SlotKey
from fsm.records.node import NodeStatus
from fsm.records.voters import SERVERS
from fsm.store import Store


def family_keys(key: SlotKey) -> list[SlotKey]:
    """The main slot, and then its standbys' by rank."""
    return [replace(key, standby=rank) for rank in range(MAX_STANDBYS + 1)]


def family(store: Store, key: SlotKey) -> list[Alloc]:
    """Ended ones too."""
    allocs = (alloc for each in family_keys(key) for alloc in store.allocs_by_slot.sorted(each))
    return [alloc for alloc in allocs if store.group_of(alloc).fails_over]


def members_of(store: Store, key: SlotKey, *, fenced: bool = False) -> tuple[str, ...]:
    """The ids of the nodes with a part in it. One whose copy has failed stays, since it gets another."""
    members = {copy.node_id for copy in store.unclaimed_by_job[key.job_id].values() if copy.slot == key}
    if fenced and key not in store.seats:
        members.clear()
    for alloc in family(store, key):
        slot = store.slots.get(alloc.slot)
        stays = alloc.desired_status == "run" and slot is not None and slot.holder == alloc.id
        # One that is stopping needs its lease to the end.
        # So does one whose dark site has yet to hear of an update, which may be withdrawn before it does.
        may_run_on = alloc.made_way_unheard and store.site_is_dark(key.site)
        still_holds = alloc.observed.held_epoch and (alloc.reach is Reach.REACHABLE or may_run_on)
        if (stays or still_holds) and (store.group_of(alloc).disconnect.is_site_fenced or not fenced):
            members.add(alloc.node_id)
    return tuple(sorted(members & store.nodes_by_site[key.site].keys()))


def is_recovering(store: Store, site: str) -> bool:
    row = store.recoveries.get(site)
    return store.cluster.generation != (row.generation if row else 0)


def slots_with_voters(store: Store, site: str) -> frozenset[SlotKey]:
    """Also those whose voters a restore has made the servers forget."""
    row = store.recoveries.get(site)
    return frozenset((*store.seats_by_site[site], *(row.fenced if row else ())))


def awaits_seats(store: Store, site: str) -> bool:
    """After a restore, a node that is in reach may be about to tell of more such slots."""
    if not is_recovering(store, site):
        return False
    heard = row.heard if (row := store.recoveries.get(site)) else ()
    nodes = store.nodes_by_site[site].values()
    return any(node.status is NodeStatus.READY and node.id not in heard for node in nodes)


def awaited_reports(store: Store, site: str) -> list[str]:
    """The ids of the nodes that a recovering site must hear from, some of which it may have."""
    row = store.recoveries.get(site)
    return sorted(
        {*store.nodes_by_site[site], *(row.awaited if row else ())} - {*(row.excused if row else ())}
    )


def missing_reports(store: Store, site: str) -> list[str]:
    """Those of them that are not in reach."""
    return [node_id for node_id in awaited_reports(store, site) if not is_in_reach(store, node_id)]


def is_in_reach(store: Store, voter: str) -> bool:
    """Of the servers, as far as they know."""
    node = store.nodes.get(voter)
    is_ready = node and node.status is NodeStatus.READY and node.generation == store.cluster.generation
    return voter == SERVERS or bool(is_ready)


def voter_name(store: Store, voter: str) -> str:
    if voter == SERVERS:
        return "the servers"
    return store.nodes[voter].info.name if voter in store.nodes else words.short(voter)


def slots_of_site(store: Store, site: str) -> list[SlotKey]:
    """Those with failover, and those whose voters have yet to give them up."""
    allocs = (
        alloc for node_id in store.nodes_by_site[site] for alloc in store.allocs_by_node[node_id].values()
    )
    keys = {a.slot.main for a in allocs if a.wanted and a.slot.site == site and store.group_of(a).fails_over}
    return sorted({*keys, *store.seats_by_site[site]})


def status_of(store: Store, key: SlotKey) -> SlotStatus:
    """A dark site's nodes are taken to be as they were when it went dark, and to lack the servers."""
    allocs, row = [alloc for alloc in family(store, key) if alloc.wanted], store.seats.get(key)
    members, voter_set = members_of(store, key), row.seat.voter_set if row else None
    voters = voter_set.everyone if voter_set else ()
    if store.site_is_dark(key.site):
        in_reach = tuple(id_ for id_ in dict.fromkeys((*members, *voters)) if id_ in store.nodes)
    else:
        in_reach = tuple(
            each for each in dict.fromkeys((*members, *voters, SERVERS)) if is_in_reach(store, each)
        )
    holder = next((a for a in allocs if a.observed.held_epoch and not a.slot.standby), None)
    prepared = (a.node_id for a in allocs if a.observed.prepared and not a.observed.held_epoch)
    ready = tuple(node_id for node_id in prepared if node_id in in_reach)
    fenced = row is not None or any(store.group_of(alloc).disconnect.is_site_fenced for alloc in allocs)
    if fenced and is_recovering(store, key.site):
        missing = words.some([voter_name(store, each) for each in missing_reports(store, key.site)])
        why = f"after a restore the servers neither vote nor choose voters until these report: {missing}"
    elif voter_set and not voter_set.voters:
        why = "its voters have yet to give it up"
    elif holder and len(allocs) == 1:
        why = "no other node of its site can take a standby"
    else:
        why = why_unprotected(
            holder.node_id if holder and holder.node_id in in_reach else "", ready, voter_set, in_reach
        )
    holders = (holder.node_id,) if holder else ()
    return SlotStatus(
        key, fenced, holders, holder.token if holder else 0, members, ready, voters, in_reach, why
    )
