"""Who holds what in the site, as one node knows it."""

from collections.abc import Collection

from client.site.failover.slot import Slot
from fsm.lease.protection import SlotStatus, why_unprotected
from fsm.records.voters import SERVERS


def status_of(
    slot: Slot, node_id: str, reachable: Collection[str], now_ns: int, window_ns: int
) -> SlotStatus:
    """`reachable` has the siblings that the mesh has in reach, and perhaps `SERVERS`."""
    living = slot.lookout.living(now_ns, slot.window_ns or window_ns)
    presences = {sender: heard.presence for sender, heard in living.items()} | {node_id: slot.presence()}
    terms = sorted((each.holding.term for each in presences.values() if each.holding), reverse=True)
    ready = sorted(((each.precedence, id_) for id_, each in presences.items() if each.ready), reverse=True)
    seat = slot.ballot.seat if slot.is_fenced else None
    voters = seat.voter_set.everyone if seat else ()
    known = dict.fromkeys((*slot.members, *voters, *presences, SERVERS))
    in_reach = tuple(each for each in known if each in presences or each in reachable)
    holders, standbys = tuple(term.node_id for term in terms), tuple(id_ for _, id_ in ready)
    return SlotStatus(
        slot.key,
        slot.is_fenced,
        holders,
        terms[0].epoch if terms else 0,
        slot.members,
        standbys,
        voters,
        in_reach,
        why_unprotected(holders[0] if holders else "", standbys, seat.voter_set if seat else None, in_reach),
    )
