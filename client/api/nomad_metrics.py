"""A node and its tasks under Nomad's names and labels, for the dashboards that people already have."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

from client.agent import NodeAgent
from client.errors import UnknownAllocError
from client.host.fingerprint import host_stats
from fsm.records.alloc import Alloc
from fsm.records.scopes import name_of, namespace_of
from rpc.http.metrics import Metric, Series

_OF_CPU = {"idle": "Idle", "system": "System", "user": "User", "total": "TotalPercent"}
_OF_CPU |= {"total_percent": "TotalPercent", "total_ticks": "TotalTicks"}
_OF_DISK = {"size": "Size", "used": "Used", "available": "Available", "used_percent": "UsedPercent"}
_OF_DISK |= {"inodes_percent": "InodesUsedPercent"}


async def collect(agent: NodeAgent) -> list[Metric]:
    telemetry, series = agent.config.telemetry, defaultdict[str, Series](list)
    _of_allocations(agent, series, labels := _node_labels(agent))
    if telemetry.publish_node_metrics:
        _of_host(await asyncio.to_thread(host_stats, agent.config.data_dir), series, labels)
    if telemetry.publish_allocation_metrics:
        await asyncio.gather(*(_of_tasks(agent, alloc, series) for alloc in agent.allocs() if not alloc.dead))
    return [Metric(f"nomad.client.{name}", "", samples) for name, samples in series.items()]


def _node_labels(agent: NodeAgent) -> dict[str, str]:
    node = agent.node()
    return {
        "datacenter": node.info.datacenter,
        "node_class": node.info.node_class or "none",
        "node_id": node.id,
        "node_pool": node.info.pool,
        "node_scheduling_eligibility": "eligible" if node.eligible else "ineligible",
        "node_status": node.status.value,
    }


def _of_allocations(agent: NodeAgent, series: dict[str, Series], labels: dict[str, str]) -> None:
    allocs, capacity = agent.allocs(), agent.info.capacity
    phases = Counter("terminal" if alloc.dead else alloc.observed.phase.value for alloc in allocs)
    tasks = Counter(task.state for alloc in allocs for task in alloc.observed.tasks.values())
    figures = {f"allocations.{name}": phases[name] for name in ("pending", "running", "terminal")}
    figures |= {f"tasks.{name}": tasks[name] for name in ("pending", "running", "dead")}
    for name, field in (("cpu", "cpu"), ("memory", "memory_mb"), ("disk", "disk_mb")):
        figures[f"allocated.{name}"] = used = sum(getattr(a.room, field) for a in allocs if not a.dead)
        figures[f"unallocated.{name}"] = getattr(capacity, field) - used
    for name, value in figures.items():
        series[name].append((labels, value))


def _of_host(stats: Mapping[str, Any], series: dict[str, Series], labels: dict[str, str]) -> None:
    series["uptime"].append((labels, stats["Uptime"]))
    for name, value in stats["Memory"].items():
        series[f"host.memory.{name.lower()}"].append((labels, value))
    for cpu in stats["CPU"]:
        for name, key in _OF_CPU.items():
            series[f"host.cpu.{name}"].append((labels | {"cpu": cpu["CPU"]}, cpu[key]))
    # A device may be mounted many times, and has one series.
    disks = {disk["Device"]: disk for disk in stats["DiskStats"]} or {"data_dir": stats["AllocDirStats"]}
    for device, disk in disks.items():
        for name, key in _OF_DISK.items():
            series[f"host.disk.{name}"].append((labels | {"disk": device}, disk[key]))


async def _of_tasks(agent: NodeAgent, alloc: Alloc, series: dict[str, Series]) -> None:
    try:
        version, usages = agent.version(alloc.id), await agent.alloc_usage(alloc.id)
    except UnknownAllocError:
        return
    core_mhz = agent.info.total.cpu / int(agent.info.attributes.get("cpu.numcores", "1"))
    labels = {"alloc_id": alloc.id, "task_group": alloc.slot.group}
    labels |= {"job": name_of(alloc.job_id), "namespace": namespace_of(alloc.job_id)}
    for task in version.group_of(alloc).tasks:
        if (usage := usages.get(task.name)) is None:
            continue
        percent = usage.user_percent + usage.system_percent
        figures = {
            "cpu.allocated": task.resources.cpu_on(int(core_mhz)),
            "cpu.user": usage.user_percent,
            "cpu.system": usage.system_percent,
            "cpu.total_percent": percent,
            "cpu.total_ticks": percent / 100 * core_mhz,
            "memory.allocated": task.resources.memory_mb << 20,
            "memory.rss": usage.rss_bytes,
            "memory.swap": usage.swap_bytes,
            "running": 1,
            "restart": alloc.observed.tasks[task.name].restarts,
        }
        for name, value in figures.items():
            series[f"allocs.{name}"].append((labels | {"task": task.name}, value))
