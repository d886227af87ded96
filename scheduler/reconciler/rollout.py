"""How a new job version reaches a group: through which canaries, how fast, and what runs meanwhile."""

import math

from msgspec.structs import replace

from fsm.records.alloc import Alloc, SlotKey, StopCause
from fsm.records.deployment import Deployment, DeploymentStatus, GroupRollout
from fsm.records.job import Group, JobVersion, Update
from fsm.records.observation import Phase
from fsm.rules import blocks_from_afar
from scheduler.feasibility.requirements import Requirements
from scheduler.job_state import JobState


def deployment_for(state: JobState, current: JobVersion, new_id: str) -> Deployment | None:
    """The current version's deployment, which is made here if the version needs one and has none."""
    if state.deployment and state.deployment.version_index == current.index:
        return state.deployment
    if current.job.type.finishes:
        return None
    groups = {
        group.name: _begin(state, current, group, group.update)
        for group in current.job.task_groups
        if group.update and group.update.max_parallel and group.count
    }
    if not groups:
        return None
    deployment = Deployment(
        new_id, state.job_id, current.index, current.version, current.create_index, groups
    )
    return replace(deployment, description=deployment.progress_description)


def _begin(state: JobState, current: JobVersion, group: Group, update: Update) -> GroupRollout:
    rollout = GroupRollout(
        auto_revert=update.auto_revert,
        auto_promote=update.auto_promote,
        progress_deadline_ns=update.progress_deadline_ns,
    )
    if not update.canary:
        return rollout
    slots = [slot for key, slot in state.slots.items() if key.group == group.name and not key.canary]
    holders = [state.allocs[slot.holder] for slot in slots if slot.run == current.run]
    work, requirements = state.work(current, group), Requirements(current.job, group)

    def must_be_replaced(alloc: Alloc) -> bool:
        node = state.nodes.get(alloc.node_id)
        misplaced = alloc.live and node is not None and requirements.misfit(node.info) is not None
        # A system job's copy on a node that no longer suits it is stopped, and nothing takes its place.
        return state.work_of(alloc) != work or (misplaced and not alloc.slot.node_id)

    outdated = [alloc for alloc in holders if must_be_replaced(alloc)]
    promoted = [alloc for alloc in holders if not alloc.canary]
    if not any(not alloc.canary for alloc in outdated):
        return rollout
    earlier = state.deployment and state.deployment.groups.get(group.name)
    if earlier and earlier.awaits_promotion and earlier.promoted_index >= current.run:
        promoted_index = earlier.promoted_index
    else:
        promoted_index = max(alloc.version_index for alloc in promoted)
    canaries = update.canary
    if current.job.type.per_node:
        share = math.ceil(sum(alloc.live for alloc in holders) * update.canary / 100)
        available = sum(alloc.live and state.nodes[alloc.node_id].takes_work for alloc in outdated)
        canaries = max(1, min(share, available))
    return replace(rollout, desired_canaries=canaries, promoted_index=promoted_index)


class Rollout:
    """One group's view of the current version's deployment, or of there being none."""

    def __init__(
        self, state: JobState, current: JobVersion, group: Group, deployment: Deployment | None
    ) -> None:
        self._state, self.current, self._group = state, current, group
        self._progress = deployment.groups.get(group.name) if deployment else None
        status = deployment.status if deployment and self._progress else None
        self.paused = status is DeploymentStatus.PAUSED
        self.halted = self.paused or status is DeploymentStatus.FAILED
        self.deployment_id = deployment.id if deployment and self._progress and deployment.active else ""
        self.awaits_promotion = self._progress is not None and self._progress.awaits_promotion
        self.canaries = self._progress.desired_canaries if self._progress and self._canaries_wanted else 0

    @property
    def _canaries_wanted(self) -> bool:
        return self.awaits_promotion and bool(self.deployment_id)

    def holder_of(self, key: SlotKey) -> Alloc | None:
        """None too where it belongs to an earlier run of the job, or is an earlier deployment's canary."""
        slot = self._state.slots.get(key)
        holder = self._state.allocs[slot.holder] if slot and slot.run == self.current.run else None
        return None if holder and key.canary and holder.deployment_id != self.deployment_id else holder

    def version_for(self, key: SlotKey, holder: Alloc | None) -> tuple[JobVersion, Group]:
        """An accident never advances a rollout that an operator or a failure has stopped."""
        index = self.current.index
        is_canary = self.takes_canary(key, holder)
        if self._progress and self.awaits_promotion and not is_canary:
            index = self._progress.promoted_index
        elif self.halted and holder is not None and not is_canary:
            index = holder.version_index
        version = self._state.versions.get(index, self.current)
        group = version.job.group(key.group)
        return (version, group) if group else (self.current, self._group)

    def takes_canary(self, key: SlotKey, holder: Alloc | None) -> bool:
        return key.canary or (holder is not None and self._is_system_canary(holder))

    def _is_system_canary(self, alloc: Alloc) -> bool:
        """A system job's canary takes its node's own slot: from when the old copy stops for it."""
        if not (alloc.slot.node_id and self._canaries_wanted):
            return False
        made_way = alloc.stop is not None and alloc.stop.cause is StopCause.UPDATED
        return made_way or (alloc.canary and alloc.deployment_id == self.deployment_id)

    def replacements_allowed(self, live: list[Alloc], vacant: list[SlotKey]) -> int:
        update = self._group.update
        if update is None or not update.max_parallel or self.current.job.type.finishes:
            return len(live)
        holders = list(filter(None, map(self.holder_of, vacant)))
        allowed = (
            update.max_parallel - sum(map(self._is_unproven, live)) - sum(map(self._left_a_gap, holders))
        )
        if self.awaits_promotion:
            system_canaries = self.canaries if self.current.job.type.per_node else 0
            allowed = min(allowed, system_canaries - sum(map(self._is_system_canary, live + holders)))
        return max(0, allowed)

    def _is_unproven(self, alloc: Alloc) -> bool:
        if alloc.version_index != self.current.index:
            return False
        # With no deployment to fail, an unhealthy copy would hold the others back for ever.
        return not alloc.healthy if self.deployment_id else alloc.healthy is None

    def _left_a_gap(self, holder: Alloc) -> bool:
        if blocks_from_afar(holder):
            # Like any slot whose node is away, it must not hold the others back.
            return False
        if holder.stop is not None and holder.stop.cause is StopCause.UPDATED:
            return True
        in_deployment = bool(self.deployment_id) and holder.deployment_id == self.deployment_id
        return in_deployment and holder.observed.phase is Phase.FAILED
