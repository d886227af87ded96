"""Who holds each slot with failover, and whether one more failure would be survived."""

from collections.abc import Callable

from fsm.lease.protection import SlotStatus
from rpc.views.common import Json, job_fields


def slot_view(status: SlotStatus, name_of: Callable[[str], str]) -> Json:
    """The same from the servers and from a node. Nodes go by name, and the servers' vote as "the servers"."""
    return {
        "Name": status.slot.name,
        **job_fields(status.slot.job_id),
        "TaskGroup": status.slot.group,
        "Fenced": status.fenced,
        "Holders": list(map(name_of, status.holders)),
        "FencingToken": status.token,
        "ReadyStandbys": list(map(name_of, status.ready_standbys)),
        "Members": sorted(map(name_of, status.members)),
        "Voters": sorted(map(name_of, status.voters)),
        "InReach": sorted(map(name_of, status.in_reach)),
        "Protected": not status.unprotected,
        "Unprotected": status.unprotected,
    }
