"""Nodes. Heartbeats stay out of the records, so `last_contact_ns` is given apart where it is known."""

from fsm.records.alloc import Unclaimed
from fsm.records.base import MILLISECOND, SECOND
from fsm.records.node import Drain, LastDrain, Node, NodeEvent, NodeInfo, NodeStatus
from rpc.link.protocol import LinkStats, shortest_safe_fence_s
from rpc.views.common import Json, job_fields, split_address, timestamp


def node_stub(node: Node, last_contact_ns: int = 0) -> Json:
    info = node.info
    return {
        "ID": info.id,
        "Name": info.name,
        "Address": split_address(info.http_address)[0],
        "Datacenter": info.datacenter,
        "NodeClass": info.node_class,
        "Site": info.site,
        "NodePool": info.pool,
        "Version": info.attributes.get("moorage.version") or info.attributes.get("nomad.version", ""),
        "Drain": node.drain is not None,
        "SchedulingEligibility": "eligible" if node.eligible else "ineligible",
        "Status": node.status,
        "StatusDescription": info.disk_pressure,
        "Drivers": {
            name: {
                "Detected": True,
                "Healthy": driver.healthy,
                "HealthDescription": driver.description,
                "Attributes": driver.attributes,
                "UpdateTime": timestamp(node.status_ns),
            }
            for name, driver in info.drivers.items()
        },
        "HostVolumes": {
            name: {"Name": name, "Path": volume.path, "ReadOnly": volume.read_only, "ID": ""}
            for name, volume in info.host_volumes.items()
        },
        "LastDrain": node.last_drain and _last_drain(node.last_drain),
        "CreateIndex": node.create_index,
        "ModifyIndex": node.modify_index,
        "Moorage": {
            "LastContact": last_contact_ns or node.last_heard_ns,
            "FenceTimeout": info.fence_ns,
            "ClockOffset": info.clock_offset_ns,
            "WentDark": node.went_dark,
            "BrakedUntil": node.braked_until_ns,
            "DiskPressure": info.disk_pressure,
            "FormatLevel": info.level,
            "RelayedBy": info.relayed_by if node.status is NodeStatus.READY else "",
            "Strays": node.strays,
        },
    }


def node_view(node: Node, last_contact_ns: int = 0) -> Json:
    info = node.info
    view = node_stub(node, last_contact_ns) | node_resources(info)
    del view["Address"], view["Version"]
    networks = {name: {"Name": name, "CIDR": _cidr(ip)} for name, ip in info.networks.items() if ip}
    return view | {
        "HTTPAddr": info.http_address,
        "TLSEnabled": False,
        **dict.fromkeys(("CgroupParent", "ComputedClass", "IdentitySigningKeyID", "SecretID"), ""),
        **dict.fromkeys(("LastAllocUpdateIndex", "LastMissedHeartbeatIndex", "NodeMaxAllocs"), 0),
        "GCVolumesOnNodeGC": False,
        "Attributes": info.attributes,
        "Meta": info.meta,
        "Links": {},
        "HostNetworks": {name: network for name, network in networks.items() if name != "default"} or None,
        "CSIControllerPlugins": {},
        "CSINodePlugins": {},
        "DrainStrategy": node.drain and _drain(node.drain),
        "StatusUpdatedAt": node.status_ns // SECOND,
        "Events": [_event(event) for event in node.events],
    }


def link_view(stats: LinkStats) -> Json:
    return {
        "BytesSent": stats.sent_bytes,
        "BytesReceived": stats.received_bytes,
        "Reconnects": stats.reconnects,
        "RoundTrip": stats.round_trip_ms * MILLISECOND,
        "ShortestSafeFence": shortest_safe_fence_s(stats.round_trip_ms / 1000) * SECOND,
    }


def unclaimed_view(copy: Unclaimed) -> Json:
    return {
        "ID": copy.id,
        "Name": copy.slot.name,
        **job_fields(copy.slot.job_id),
        "JobVersion": copy.job_version,
        "ClientStatus": copy.phase,
    }


def node_resources(info: NodeInfo) -> Json:
    total, reserved = info.total, info.reserved
    cores = info.attributes.get("cpu.numcores", "")
    return {
        "NodeResources": {
            "Cpu": {
                "ReservableCpuCores": None,
                "CpuShares": total.cpu,
                "TotalCpuCores": int(cores) if cores.isdecimal() else 0,
            },
            "Memory": {"MemoryMB": total.memory_mb},
            "Disk": {"DiskMB": total.disk_mb},
            "Networks": [
                {"Mode": "host", "IP": ip, "CIDR": _cidr(ip)} for ip in info.networks.values() if ip
            ],
            **dict.fromkeys(("Devices", "NodeNetworks", "Processors")),
            "MinDynamicPort": info.min_dynamic_port,
            "MaxDynamicPort": info.max_dynamic_port,
        },
        "ReservedResources": {
            "Cpu": {"CpuShares": reserved.cpu, "ReservedCpuCores": None},
            "Memory": {"MemoryMB": reserved.memory_mb},
            "Disk": {"DiskMB": reserved.disk_mb},
            "Networks": {"ReservedHostPorts": ",".join(map(str, info.reserved_ports))},
        },
    }


def _cidr(ip: str) -> str:
    return f"{ip}/{128 if ':' in ip else 32}"


def _drain(drain: Drain) -> Json:
    return {
        "Deadline": drain.spec.deadline_ns,
        "IgnoreSystemJobs": drain.spec.ignore_system_jobs,
        "StartedAt": timestamp(drain.started_ns),
        "ForceDeadline": timestamp(drain.force_at_ns),
    }


def _last_drain(drain: LastDrain) -> Json:
    return {
        "Status": drain.status,
        "StartedAt": timestamp(drain.started_ns),
        "UpdatedAt": timestamp(drain.updated_ns),
        "AccessorID": "",
        "Meta": drain.meta or None,
    }


def _event(event: NodeEvent) -> Json:
    return {
        "Timestamp": timestamp(event.time_ns),
        "Subsystem": event.subsystem,
        "Message": event.message,
        "Details": None,
        "CreateIndex": 0,
    }
