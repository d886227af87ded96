"""Finding the other servers, and deciding whether to found a cluster.

One server founds a cluster, as its only voter, and takes in the rest as it would any newcomer. The
cluster serves once it has `bootstrap_expect` voters. A server belongs to one cluster for life, so
two clusters that both serve would need twice that many servers.
"""

from fsm.raft import messages
from fsm.raft.api import RaftSettings
from fsm.raft.links import Links
from fsm.raft.log import Log
from fsm.raft.messages import Hello
from fsm.release import VERSION


def greeting(settings: RaftSettings, log: Log, peers: list[Hello], *, has_leader: bool = False) -> Hello:
    known = [member.address for member in log.roster.members] or [peer.address for peer in peers]
    return Hello(
        messages.VERSION,
        log.server_id,
        settings.name,
        settings.address,
        log.cluster_id,
        settings.bootstrap_expect,
        tuple(sorted(set(known))),
        has_leader,
        settings.level,
        VERSION,
    )


def addresses_to_dial(settings: RaftSettings, log: Log, peers: list[Hello], *, has_leader: bool) -> list[str]:
    addresses = [member.address for member in log.roster.members if member.id != log.server_id]
    addresses += [peer.address for peer in peers]
    if not has_leader:
        addresses += settings.join
        addresses += [address for peer in peers for address in peer.addresses]
    return [address for address in addresses if address != settings.address]


def founds_unasked(settings: RaftSettings) -> bool:
    """With an empty data folder, this server would take every start for the first start of a cluster."""
    return settings.bootstrap_expect == 1 and all(address == settings.address for address in settings.join)


def reason_not_to_found(settings: RaftSettings, log: Log, links: Links) -> str | None:
    """For a server that belongs to no cluster."""
    expect = settings.bootstrap_expect
    peers = {link.peer.id: link.peer for link in links.all() if link.peer.id != log.server_id}.values()
    if living := [peer.name for peer in peers if peer.cluster_id]:
        return f"waiting to be taken in by the cluster of {min(living)}"
    if not expect:
        return "waiting for a cluster to join, since bootstrap_expect is not set"
    blank = 1 + sum(peer.bootstrap_expect in (0, expect) for peer in peers)
    if blank < expect:
        odd = sorted(peer.name for peer in peers if peer.bootstrap_expect not in (0, expect))
        remark = f"; bootstrap_expect differs on {', '.join(odd)}" if odd else ""
        return f"found {blank} of the {expect} servers that bootstrap_expect asks for{remark}"
    if not links.all_tried():
        return "looking for a cluster at the addresses to join"
    others = [address for address in dict.fromkeys(settings.join) if address != settings.address]
    silent = [address for address in others if links.answer_at(address) is None]
    if len(silent) >= blank:
        return (
            f"not founding a cluster, since one may be living at {', '.join(silent)}, which cannot be reached"
        )
    if any(peer.bootstrap_expect == expect and peer.id < log.server_id for peer in peers):
        return "waiting for the server with the lowest id to found the cluster"
    return None
