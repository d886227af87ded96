"""A node's metrics. They need no server."""

from collections import Counter

from client.agent import NodeAgent
from fsm.records.base import SECOND
from fsm.records.observation import Ending, Phase
from rpc.http.metrics import Metric


def collect(agent: NodeAgent) -> list[Metric]:
    link, allocs, leases = agent.link_status(), agent.allocs(), agent.leases_left_s()
    contact_s = link.last_contact_ns / SECOND
    counts = Counter(alloc.observed.phase for alloc in allocs)
    phases = {phase.value: counts[phase] for phase in Phase}
    left_s = [leases[alloc.id] for alloc in allocs if alloc.id in leases and not alloc.dead]
    fenced = sum(alloc.observed.ending is Ending.FENCED for alloc in allocs)
    metrics = [
        Metric("moorage_client_connected", "1 while the node has a link to the servers.", link.connected),
        Metric("moorage_client_last_contact_timestamp_seconds", "When they last answered, or 0.", contact_s),
        Metric("moorage_client_allocations", "Allocations on this node by status.", phases, "status"),
        Metric(
            "moorage_client_disk_pressure",
            "1 while its disk keeps new work away.",
            bool(agent.info.disk_pressure),
        ),
        Metric("moorage_client_leases", "Allocations here that run under a lease.", len(left_s)),
        Metric(
            "moorage_client_fenced_allocations", "Allocations kept here that their fence stopped.", fenced
        ),
        Metric("moorage_client_link_sent_bytes_total", "To the servers.", link.stats.sent_bytes),
        Metric("moorage_client_link_received_bytes_total", "From the servers.", link.stats.received_bytes),
        Metric("moorage_client_link_reconnects_total", "Sessions after the first.", link.stats.reconnects),
        Metric("moorage_client_link_round_trip_seconds", "Of a heartbeat.", link.stats.round_trip_ms / 1000),
    ]
    if left_s:
        metrics.append(
            Metric("moorage_client_lease_left_seconds", "Until the first lease ends.", min(left_s))
        )
    return metrics
