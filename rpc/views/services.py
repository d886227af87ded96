"""Entries of the service catalog, which are derived from allocations."""

from fsm.records.alloc import Alloc
from fsm.records.observation import ServiceEntry
from rpc.views.common import Json, job_fields


def service_id(alloc: Alloc, entry: ServiceEntry) -> str:
    return service_id_of(alloc.id, alloc.slot.group, entry)


def service_id_of(alloc_id: str, group: str, entry: ServiceEntry) -> str:
    owner = entry.task or f"group-{group}"
    return f"_nomad-task-{alloc_id}-{owner}-{entry.name}-{entry.port_label}"


def service_view(alloc: Alloc, entry: ServiceEntry, datacenter: str) -> Json:
    return {
        "ID": service_id(alloc, entry),
        "ServiceName": entry.name,
        "NodeID": alloc.node_id,
        "Datacenter": datacenter,
        **job_fields(alloc.job_id),
        "AllocID": alloc.id,
        "Tags": entry.tags,
        "Address": entry.address,
        "Port": entry.port,
        "CreateIndex": alloc.create_index,
        "ModifyIndex": alloc.modify_index,
        "Moorage": {"Passing": entry.passing},
    }
