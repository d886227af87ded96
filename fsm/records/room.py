"""How much of a node a group takes."""

from fsm.records.job import Group
from fsm.records.node import Room


def room_for(group: Group, core_mhz: int = 0) -> Room:
    """The most that the group's tasks take at any one time."""
    stages: dict[str, list[tuple[int, int]]] = {"sidecar": [], "prestart": [], "main": [], "poststop": []}
    for task in group.tasks:
        hook = task.lifecycle.hook if task.lifecycle else "main"
        stage = "sidecar" if task.lifecycle and task.lifecycle.sidecar else hook
        stages.get(stage, stages["main"]).append((task.resources.cpu_on(core_mhz), task.resources.memory_mb))
    sidecars = stages.pop("sidecar")
    cpu, memory_mb = (
        max(sum(need[i] for need in stage + sidecars) for stage in stages.values()) for i in (0, 1)
    )
    return Room(cpu, memory_mb, group.ephemeral_disk.size_mb)
