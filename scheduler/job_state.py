"""All that the reconciler may know about one job."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from fsm.records.alloc import Alloc, Slot, SlotKey
from fsm.records.cluster import Quarantine
from fsm.records.deployment import Deployment
from fsm.records.job import Group, Job, JobVersion
from fsm.records.node import Node
from fsm.store import Store


@dataclass(frozen=True)
class JobState:
    job_id: str
    # None once the job is purged.
    current: JobVersion | None
    versions: Mapping[int, JobVersion]
    slots: Mapping[SlotKey, Slot]
    allocs: Mapping[str, Alloc]
    # Each slot's copies, in no particular order.
    copies: Mapping[SlotKey, Mapping[str, Alloc]]
    nodes: Mapping[str, Node]
    # The job's latest deployment, which may be of an earlier version.
    deployment: Deployment | None
    # After a restore, fenced placements wait.
    quarantine: Quarantine | None
    now_ns: int
    # The cluster's format level. A plan holds nothing newer.
    level: int
    _work: dict[tuple[int, str], str] = field(default_factory=dict)

    def work(self, version: JobVersion, group: Group) -> str:
        key = (version.index, group.name)
        if key not in self._work:
            self._work[key] = work_digest(version.job, group)
        return self._work[key]


def gather(store: Store, job_id: str, now_ns: int) -> JobState:
    return JobState(
        job_id,
        store.current(job_id),
        store.versions_by_job[job_id],
        store.slots_by_job[job_id],
        store.allocs_by_job[job_id],
        store.allocs_by_slot.rows,
        store.nodes,
        store.latest_deployment(job_id),
        store.cluster.quarantine,
        now_ns,
        store.cluster.level,
    )


def work_digest(job: Job, group: Group) -> str:
    """Covers all that a running allocation cannot take on. Allocations store it, so it must never change."""
    tasks = {
        task.name: (
            (task.driver, task.user, task.config, task.env, job.meta | group.meta | task.meta),
            (task.resources, task.lifecycle, task.affinities, task.log_config.disabled),
            (task.templates, task.artifacts, task.volume_mounts),
        )
        for task in group.tasks
    }
    shared = (group.networks, group.volumes, replace(group.ephemeral_disk, sticky=False, migrate=False))
    preferences = (job.affinities + group.affinities, job.spreads + group.spreads)
    encoded = msgspec.msgpack.encode((tasks, shared, preferences), order="deterministic")
    return hashlib.blake2b(encoded, digest_size=8).hexdigest()
