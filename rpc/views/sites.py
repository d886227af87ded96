"""Sites, and what runs in each."""

from collections import Counter
from collections.abc import Iterable

from fsm.records.alloc import Alloc
from fsm.records.node import Node, NodeStatus
from fsm.records.site import Site
from rpc.views.common import Json, job_fields


def site_stub(site: Site, nodes: Iterable[Node]) -> Json:
    ready = [node.status is NodeStatus.READY for node in nodes]
    return {
        "Name": site.name,
        "Meta": site.meta,
        "TimeZone": site.time_zone,
        "NodesReady": sum(ready),
        "NodesTotal": len(ready),
    }


def problem_view(text: str, node_id: str, job_id: str, kind: str) -> Json:
    return {"Text": text, "Kind": kind, "NodeID": node_id, **job_fields(job_id)}


def copies_view(allocs: Iterable[Alloc]) -> Json:
    """Of one job's allocations in one site. A copy that is out of reach counts as it was last heard."""
    wanted = [alloc for alloc in allocs if alloc.wanted]
    copies = [alloc for alloc in wanted if not alloc.prepare_only]
    statuses = Counter(alloc.client_status for alloc in copies)
    return {
        "Versions": sorted({alloc.job_version for alloc in copies or [a for a in wanted if a.slot.timer]}),
        **{name: statuses[name.lower()] for name in ("Running", "Pending", "Unknown")},
        "Standbys": sum(alloc.slot.standby > 0 for alloc in wanted),
    }
