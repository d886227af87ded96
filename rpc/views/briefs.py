"""The few facts that the web UI shows of each node and allocation in a list."""

from fsm.records.alloc import Alloc, Reach
from fsm.records.node import Node
from rpc.views.common import Json


def node_brief(node: Node, last_contact_ns: int) -> Json:
    info = node.info
    return {
        "ID": info.id,
        "Name": info.name,
        "Datacenter": info.datacenter,
        "Status": node.status,
        "Drain": node.drain is not None,
        "Eligible": node.eligible,
        "LastContact": last_contact_ns,
    }


def alloc_brief(alloc: Alloc) -> Json:
    return {
        "ID": alloc.id,
        "JobID": alloc.job_id,
        "Name": alloc.slot.name,
        "NodeID": alloc.node_id,
        "NodeName": alloc.node_name,
        "JobVersion": alloc.job_version,
        "Canary": alloc.canary,
        "Status": alloc.shown_status,
        "Ending": alloc.observed.ending or "",
        "Wanted": alloc.wanted,
        "PossiblyRunning": alloc.possibly_running,
        "Held": alloc.held and alloc.reach is Reach.UNKNOWN,
        "LostAt": alloc.lost_at_ns if alloc.reach is Reach.UNKNOWN else 0,
        "CreateTime": alloc.create_ns,
    }
