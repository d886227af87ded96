"""The host volumes that a task mounts."""

import posixpath
from typing import NamedTuple

from client.interfaces.host import TaskError, TaskHandle
from jobspec.errors import quote


class HostMount(NamedTuple):
    source: str
    target: str
    read_only: bool
    propagation: str


def host_mounts(task: TaskHandle) -> list[HostMount]:
    """Raises TaskError."""
    mounts = []
    for mount in task.task.volume_mounts:
        volume = task.group.volumes[mount.volume]
        if (offered := task.node.host_volumes.get(volume.source)) is None:
            raise TaskError(f"this node has no host volume {quote(volume.source)}")
        target = posixpath.normpath("/" + task.interpolate(mount.destination, contained=True).lstrip("/"))
        read_only = offered.read_only or volume.read_only or mount.read_only
        mounts.append(HostMount(offered.path, target, read_only, mount.propagation_mode))
    return mounts
