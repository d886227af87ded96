"""A group's *work*: all that a running allocation cannot take on without a restart."""

import hashlib

import msgspec

from fsm.records.canonical import canonical
from fsm.records.job import EphemeralDisk, Group, Job, Task


def work_of(job: Job, group: Group) -> str:
    """Never stored. Both sides of a comparison are worked out afresh, so a release may change this freely."""
    tasks = {
        task.name: (_needing_restart(task), job.meta | group.meta | task.meta, task.log_config.disabled)
        for task in group.tasks
    }
    shared = (_needing_restart(group), group.ephemeral_disk.size_mb, group.disconnect.failover_kind)
    return hashlib.blake2b(canonical((tasks, shared)), digest_size=16).hexdigest()


def _needing_restart(part: Task | Group) -> list[object]:
    return [getattr(part, name) for name in part.NEEDS_RESTART]


def work_label(job: Job, group: Group) -> str:
    """What `Alloc.work` stores. It never changes: a level-1 leader restarts a copy whose label differs."""
    tasks = {
        task.name: (
            (task.driver, task.user, task.config, task.env, job.meta | group.meta | task.meta),
            (task.resources, task.lifecycle, task.affinities, task.log_config.disabled),
            (task.templates, task.artifacts, task.volume_mounts),
        )
        for task in group.tasks
    }
    shared = (group.networks, group.volumes, EphemeralDisk(group.ephemeral_disk.size_mb))
    preferences = (job.affinities + group.affinities, job.spreads + group.spreads)
    encoded = msgspec.msgpack.encode((tasks, shared, preferences), order="deterministic")
    return hashlib.blake2b(encoded, digest_size=8).hexdigest()
