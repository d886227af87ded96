"""The few facts that the web UI shows of each node and allocation in a list."""

from collections.abc import Callable

from fsm import words
from fsm.records.alloc import Alloc, Reach, StopCause
from fsm.records.node import Node
from fsm.records.observation import Ending
from fsm.records.scopes import EVERY
from rpc.views.allocs import progress
from rpc.views.common import Json


def rights_lacking(allow: Callable[[str, str], bool]) -> list[str]:
    """Those that a token has in no namespace, so that a page can say what it leaves out."""
    return [
        each for each in ("node:read", "operator:read", "list-jobs", "read-job") if not allow(each, EVERY)
    ]


def node_brief(node: Node, last_contact_ns: int) -> Json:
    info = node.info
    return {
        "ID": info.id,
        "Name": info.name,
        "Site": info.site,
        "Datacenter": info.datacenter,
        "RelayedBy": info.relayed_by,
        "Drain": node.drain is not None,
        "Eligible": node.eligible,
        "LastContact": last_contact_ns,
    }


def alloc_brief(alloc: Alloc) -> Json:
    download = alloc.observed.download if alloc.live else None
    return {
        "ID": alloc.id,
        "JobID": alloc.job_id,
        "Name": alloc.slot.name,
        "NodeID": alloc.node_id,
        "NodeName": alloc.node_name,
        "JobVersion": alloc.job_version,
        "Canary": alloc.canary,
        "Status": alloc.shown_status,
        "State": _state(alloc),
        "Ending": alloc.observed.ending or "",
        "Wanted": alloc.wanted,
        "PossiblyRunning": alloc.possibly_running,
        "Held": alloc.held and alloc.reach is Reach.UNKNOWN,
        "LostAt": alloc.lost_at_ns if alloc.reach is Reach.UNKNOWN else 0,
        "CreateTime": alloc.create_ns,
        "Progress": words.failure(alloc.observed) or progress(alloc),
        "Download": download and (download.done_bytes, download.total_bytes),
        "CanRollBack": alloc.wanted and alloc.fallback is not None and not alloc.prepare_only,
    }


def _state(alloc: Alloc) -> str:
    """It tells apart what Nomad's two statuses cannot."""
    status, ending = alloc.shown_status, alloc.observed.ending
    if ending is Ending.FENCED:
        return "fenced"
    if status == "complete" and ending in (Ending.STOPPED, Ending.STOPPED_LOCALLY):
        return (
            "moved" if alloc.next_id and alloc.stop and alloc.stop.cause is StopCause.MIGRATED else "stopped"
        )
    if status in ("complete", "failed", "unknown", "lost"):
        return "vanished" if ending is Ending.VANISHED else status
    if not alloc.wanted:
        return "stopping"
    if words.waits_to_restart(alloc):
        return "crashed"
    return (
        "unhealthy" if status == "running" and (alloc.healthy is False or alloc.failing_services) else status
    )
