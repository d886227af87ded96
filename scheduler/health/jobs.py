"""A job's health: what it asks for, against what its slots hold. Copies that were replaced do not count."""

from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum

from fsm import words
from fsm.records.alloc import Alloc, Reach, Slot
from fsm.records.deployment import DeploymentStatus
from fsm.records.job import JobVersion
from fsm.records.observation import Ending, Phase
from fsm.store import Store
from scheduler.reconciler.history import differ_only_in_counts
from scheduler.steps import Steps


class JobStatus(StrEnum):
    """The most pressing first."""

    # Nothing of a service works, or some batch work has failed.
    FAILED = "failed"
    DEGRADED = "degraded"
    # Every copy is out of reach.
    UNKNOWN = "unknown"
    DEPLOYING = "deploying"
    STARTING = "starting"
    HEALTHY = "healthy"
    # It launches other jobs, and the last of them has not failed.
    SCHEDULED = "scheduled"
    # It asks for no copy: its count is 0, or no node or site suits it.
    IDLE = "idle"
    COMPLETE = "complete"
    STOPPED = "stopped"


class SlotState(StrEnum):
    """Each value completes a phrase such as "2 failed"."""

    RUNNING = "running"
    COMPLETE = "complete"
    STARTING = "starting"
    # This is routine, so it does not degrade the job.
    DARK = "in dark sites"
    UNREACHABLE = "out of reach"
    FENCED = "fenced"
    UNPLACED = "with nowhere to run"
    STOPPED = "stopped on the spot"
    UNHEALTHY = "unhealthy"
    CRASHED = "crashed"
    FAILED = "failed"


_FAULTS = (
    *(SlotState.FENCED, SlotState.UNPLACED, SlotState.STOPPED),
    *(SlotState.UNHEALTHY, SlotState.CRASHED, SlotState.FAILED),
)


@dataclass
class JobHealth:
    status: JobStatus = JobStatus.IDLE
    slots: Counter[SlotState] = field(default_factory=Counter)
    # The copies that are meant to run, canaries included, by job version.
    versions: Counter[int] = field(default_factory=Counter)
    # Whole sentences, for what the counts cannot say.
    notes: list[str] = field(default_factory=list)

    @property
    def needs_attention(self) -> bool:
        return self.status in (JobStatus.FAILED, JobStatus.DEGRADED, JobStatus.UNKNOWN)

    @property
    def summary(self) -> str:
        """Such as "2 of 3 running, 1 out of reach"."""
        if not self.slots:
            return ""
        first = SlotState.COMPLETE if self.slots[SlotState.COMPLETE] else SlotState.RUNNING
        others = (
            f"{self.slots[each]} {each}" for each in SlotState if each is not first and self.slots[each]
        )
        return ", ".join((f"{self.slots[first]} of {self.slots.total()} {first}", *others))


def job_health(store: Store, current: JobVersion) -> Steps[JobHealth]:
    if current.stopped:
        return _of_stopped(store, current)
    if current.job.launches_children:
        return (yield from _of_parent(store, current))
    health = JobHealth()
    yield from _count_slots(store, current, health)
    health.status = _status(health.slots, finishes=current.job.type.finishes)
    _weigh_deployment(store, current, health)
    return health


def reverted_to(store: Store, version: JobVersion) -> JobVersion | None:
    """The earlier version that this one restores. A restart or a change of count restores none."""
    earlier = [each for each in store.history(version.job.id) if each.index < version.index]
    if not earlier or differ_only_in_counts(earlier[0].job, version.job):
        return None
    return next((each for each in earlier if each.job == version.job), None)


def _count_slots(store: Store, current: JobVersion, health: JobHealth) -> Steps[None]:
    job = current.job
    groups = {group.name: group for group in job.task_groups}
    evaluations = store.open_evals_by_job[job.id].values()
    short = {name: lack.missing for each in evaluations for name, lack in each.shortfalls.items()}
    seen, vacant = Counter[str](), Counter[str]()
    for slot in list(store.slots_by_job[job.id].values()):
        key, holder, group = slot.key, store.allocs.get(slot.holder), groups.get(slot.key.group)
        if holder and holder.wanted and not holder.prepare_only:
            health.versions[holder.job_version] += 1
        is_asked_for = group and slot.run == current.run and (key.node_id or key.index < group.count)
        if holder and is_asked_for and not key.is_extra:
            health.slots[_slot_state(store, slot, holder, lacks_room=key.group in short)] += 1
            seen[key.group] += 1
            vacant[key.group] += not (holder.live or slot.finished_work)
        yield
    for name, group in groups.items():
        # How many of these are asked for shows only in the slots that exist, and in those that found no room.
        is_open_ended = group.per_site or job.type.per_node
        missing = short.get(name, 0) - vacant[name] if is_open_ended else group.count - seen[name]
        if missing > 0:
            health.slots[SlotState.UNPLACED if name in short else SlotState.STARTING] += missing


def _slot_state(store: Store, slot: Slot, holder: Alloc, *, lacks_room: bool) -> SlotState:
    seen = holder.observed
    if slot.finished_work and holder.dead:
        return SlotState.COMPLETE
    if seen.phase is Phase.FAILED:
        return SlotState.FAILED
    if seen.ending is Ending.STOPPED_LOCALLY:
        return SlotState.STOPPED
    if holder.possibly_running and holder.reach in (Reach.UNKNOWN, Reach.LOST):
        node = store.nodes.get(holder.node_id)
        belongs_there = bool(slot.key.site or slot.key.node_id) and holder.reach is Reach.UNKNOWN
        is_routine = belongs_there and node is not None and store.site_is_dark(node.info.site)
        return SlotState.DARK if is_routine else SlotState.UNREACHABLE
    if not holder.wanted:
        if holder.lease_expired or seen.ending is Ending.FENCED:
            return SlotState.FENCED
        return SlotState.UNPLACED if lacks_room else SlotState.STARTING
    if words.waits_to_restart(holder):
        return SlotState.CRASHED
    if holder.healthy is False or words.trouble(holder):
        return SlotState.UNHEALTHY
    return SlotState.RUNNING if seen.phase is Phase.RUNNING else SlotState.STARTING


def _status(slots: Counter[SlotState], *, finishes: bool) -> JobStatus:
    total, faults = slots.total(), sum(slots[state] for state in _FAULTS)
    if not total:
        return JobStatus.IDLE
    if faults - slots[SlotState.UNHEALTHY] == total or (finishes and slots[SlotState.FAILED]):
        is_only_waiting = slots[SlotState.UNPLACED] == total
        return JobStatus.DEGRADED if is_only_waiting else JobStatus.FAILED
    if slots[SlotState.DARK] + slots[SlotState.UNREACHABLE] == total:
        return JobStatus.UNKNOWN
    if faults or slots[SlotState.UNREACHABLE]:
        return JobStatus.DEGRADED
    if slots[SlotState.COMPLETE] == total:
        return JobStatus.COMPLETE
    return JobStatus.STARTING if slots[SlotState.STARTING] else JobStatus.HEALTHY


def _weigh_deployment(store: Store, current: JobVersion, health: JobHealth) -> None:
    deployments = {each.version_index: each for each in store.deployments_by_job[current.job.id].values()}
    if restored := reverted_to(store, current):
        before = next(each for each in store.history(current.job.id) if each.index < current.index)
        undone = deployments.get(before.index)
        failed = undone is not None and undone.status is DeploymentStatus.FAILED
        why = f", after the deployment of version {before.version} failed" if failed else ""
        health.notes.append(f"Version {current.version} is a revert to version {restored.version}{why}.")
    if (latest := deployments.get(current.index)) is None:
        return
    is_quiet = health.status in (JobStatus.HEALTHY, JobStatus.STARTING)
    if latest.status is DeploymentStatus.FAILED:
        health.notes.append(f"The deployment of version {current.version} failed: {latest.description}.")
        # A first version whose copies have all come right since has left nothing undone.
        if is_quiet and set(health.versions) != {current.version}:
            health.status = JobStatus.DEGRADED
    elif latest.active and is_quiet:
        health.status = JobStatus.DEPLOYING


def _of_stopped(store: Store, current: JobVersion) -> JobHealth:
    allocs = store.allocs_by_job[current.job.id].values()
    left = sum(alloc.possibly_running and not alloc.prepare_only for alloc in allocs)
    notes = [f"{left} of its copies may still run, since no end has been reported."] if left else []
    return JobHealth(JobStatus.STOPPED, notes=notes)


def _of_parent(store: Store, current: JobVersion) -> Steps[JobHealth]:
    """It is as well as its latest launch that has an outcome."""
    for child_id in reversed(store.children(current.job.id)[-3:]):
        if (child := store.current(child_id)) is None:
            continue
        launch = yield from job_health(store, child)
        if launch.status in (JobStatus.FAILED, JobStatus.DEGRADED):
            return JobHealth(launch.status, notes=[f"Its last launch has {launch.summary}."])
        if launch.status is JobStatus.COMPLETE:
            break
    return JobHealth(JobStatus.SCHEDULED)
