"""How a new job version reaches a group: through which canaries, and what fills its slots meanwhile."""

import functools
import math

from msgspec.structs import replace

from fsm.records.alloc import Alloc, Reach, SlotKey, StopCause
from fsm.records.deployment import Deployment, DeploymentStatus, GroupRollout
from fsm.records.job import Group, JobVersion, Update
from fsm.records.node import NodeStatus
from scheduler.feasibility.requirements import Requirements
from scheduler.job_state import JobState
from scheduler.reconciler.condition import Condition, condition_of
from scheduler.reconciler.history import History
from scheduler.steps import Steps


def deployment_for(
    state: JobState, current: JobVersion, history: History, new_id: str
) -> Steps[Deployment | None]:
    """The deployment that governs the current version, which is made here if it needs one and has none."""
    latest = state.deployment
    if latest and (latest.version_index == current.index or history.still_failed(latest)):
        return latest
    groups = {}
    for group in () if current.job.type.finishes else current.job.task_groups:
        if (update := group.update) and update.max_parallel and group.count:
            rollout = GroupRollout(
                auto_revert=update.auto_revert,
                auto_promote=update.auto_promote,
                progress_deadline_ns=update.progress_deadline_ns,
            )
            if update.canary and not history.is_revert:
                rollout = yield from _with_canaries(rollout, state, current, group, update)
            groups[group.name] = rollout
    if not groups:
        return None
    deployment = Deployment(
        new_id, state.job_id, current.index, current.version, current.create_index, groups
    )
    return replace(deployment, description=deployment.progress_description)


def _with_canaries(
    rollout: GroupRollout, state: JobState, current: JobVersion, group: Group, update: Update
) -> Steps[GroupRollout]:
    work, requirements = state.work(current, group), Requirements(current.job, group)
    holders, outdated = _holders(state, current, group), []
    for alloc in holders:
        node = state.nodes.get(alloc.node_id)
        misplaced = alloc.live and node is not None and requirements.misfit(node.info) is not None
        # A system job's copy on a node that no longer suits it is stopped, and nothing takes its place.
        if state.work_of(alloc) != work or (misplaced and not alloc.slot.node_id):
            outdated.append(alloc)
        yield
    if all(alloc.canary for alloc in outdated):
        return rollout
    earlier = state.deployment and state.deployment.groups.get(group.name)
    if earlier and earlier.awaits_promotion and earlier.promoted_index >= current.run:
        promoted_index = earlier.promoted_index
    else:
        promoted_index = max(alloc.version_index for alloc in holders if not alloc.canary)
    canaries = update.canary
    if current.job.type.per_node:
        share = math.ceil(sum(alloc.live for alloc in holders) * update.canary / 100)
        available = sum(alloc.live and state.nodes[alloc.node_id].takes_work for alloc in outdated)
        canaries = max(1, min(share, available))
    return replace(rollout, desired_canaries=canaries, promoted_index=promoted_index)


def _holders(state: JobState, current: JobVersion, group: Group) -> list[Alloc]:
    slots = (state.slots.get(key) for key in state.keys_of(group.name) if not key.is_extra)
    return [state.allocs[slot.holder] for slot in slots if slot and slot.run == current.run]


class Rollout:
    """One group's view of the current version's deployment, or of there being none."""

    def __init__(
        self,
        state: JobState,
        current: JobVersion,
        group: Group,
        history: History,
        deployment: Deployment | None,
        hold: str = "",
    ) -> None:
        # Why no running copy is replaced for now, in a site that waits for its wave, window or turn.
        self.hold = hold
        self._state, self.current, self.group, self._history = state, current, group, history
        self.work, self.requirements = state.work(current, group), Requirements(current.job, group)
        self._progress = deployment.groups.get(group.name) if deployment else None
        status = deployment.status if deployment and self._progress else None
        self.paused, self.failed = status is DeploymentStatus.PAUSED, status is DeploymentStatus.FAILED
        self.active = self.paused or status is DeploymentStatus.RUNNING
        self.halted = self.paused or self.failed
        # Late nodes and sites join the deployment after its end, and so are judged as the others were.
        has_late_nodes = current.job.type.per_node or group.per_site
        open_to_late_nodes = status is DeploymentStatus.SUCCESSFUL and has_late_nodes
        self.deployment_id = deployment.id if deployment and (self.active or open_to_late_nodes) else ""
        self.awaits_promotion = self._progress is not None and self._progress.awaits_promotion
        self.canaries = self._progress.desired_canaries if self._progress and self._canaries_wanted else 0

    @property
    def _canaries_wanted(self) -> bool:
        return self.awaits_promotion and self.active

    def holder_of(self, key: SlotKey) -> Alloc | None:
        """None too where it belongs to an earlier run of the job, or is an earlier deployment's canary."""
        slot = self._state.slots.get(key)
        holder = self._state.allocs[slot.holder] if slot and slot.run == self.current.run else None
        return None if holder and key.canary and holder.deployment_id != self.deployment_id else holder

    def can_fill(self, key: SlotKey) -> bool:
        """A system job's slot has only its own node to go to."""
        if not key.node_id:
            return True
        node = self._state.nodes[key.node_id]
        return node.takes_work and self.requirements.lack(node.info) is None

    @property
    def site_takes_work(self) -> bool:
        nodes = (self._state.nodes[node_id] for node_id in self._state.node_ids)
        return any(node.takes_work and self.requirements.misfit(node.info) is None for node in nodes)

    def version_for(self, key: SlotKey, holder: Alloc | None) -> tuple[JobVersion, Group]:
        """An accident never advances a rollout that an operator or a failure has stopped."""
        if key.surge:
            holder = self.holder_of(key.main)
        if self.takes_canary(key, holder):
            index = self.current.index
        elif self._progress and self.awaits_promotion:
            index = self._progress.promoted_index
        elif holder is None:
            index = self._safe_version_index if self.failed else self.current.index
        elif (self.active or self.failed) and self.fell_silent(holder):
            index = self._safe_version_index
        elif self.halted or (self.hold and holder.observed.was_received):
            index = holder.version_index
        else:
            index = self.current.index
        version = self._state.versions.get(index, self.current)
        group = self._state.group_in(version, key.group)
        return (version, group) if group else (self.current, self.group)

    def fell_silent(self, alloc: Alloc) -> bool:
        """It took a new version, and its node has not been heard since before it could prove healthy.

        Marking the node ineligible, or stopping the copy, is how an operator says that this was chance.
        """
        if alloc.reach is Reach.REACHABLE or alloc.dead or not alloc.deployment_id:
            return False
        if alloc.observed.is_downloading and not alloc.running_since_ns:
            return False
        state, health = self._state, alloc.observed.health
        node, version = state.nodes.get(alloc.node_id), state.versions[alloc.version_index]
        if node is None or node.status is NodeStatus.READY or not node.eligible:
            return False
        if (health and health.healthy) or (alloc.stop and alloc.stop.cause is StopCause.OPERATOR):
            return False
        if self._history.is_revert or alloc.run != self.current.run:
            return False
        # Once a version has proved itself, its silent copies are not held against later ones.
        stable = self._history.last_stable
        superseded = stable is not None and stable.index >= version.index
        return not superseded and self._history.brought_new_work(version, alloc.slot.group)

    def may_have_silenced(self, alloc: Alloc | None) -> bool:
        """Whether it fell silent on the current version's own work."""
        return alloc is not None and self.fell_silent(alloc) and self._state.work_of(alloc) == self.work

    def takes_canary(self, key: SlotKey, holder: Alloc | None) -> bool:
        return key.canary or (holder is not None and self.is_system_canary(holder))

    def is_system_canary(self, alloc: Alloc) -> bool:
        """A system job's canary takes its node's own slot: from when the old copy stops for it."""
        if not (alloc.slot.node_id and self._canaries_wanted):
            return False
        made_way = alloc.stop is not None and alloc.stop.cause is StopCause.UPDATED
        return made_way or (alloc.canary and alloc.deployment_id == self.deployment_id)

    @functools.cached_property
    def _safe_version_index(self) -> int:
        """What fills a slot that the current version must not spread to."""
        state, stable = self._state, self._history.last_stable
        holders = _holders(state, self.current, self.group)
        working = [a for a in holders if a.live and condition_of(state, a) is Condition.WORKING]
        older = [alloc.version_index for alloc in working if state.work_of(alloc) != self.work]
        if working and not older:
            return self.current.index
        return stable.index if stable else min(older, default=self.current.index)
