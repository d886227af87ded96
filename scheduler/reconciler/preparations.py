"""Prepare, then switch: a successor fetches its images and artifacts while the copy in its slot serves.

It waits in a slot beside that one. Whatever next places the same work in the slot starts it instead of a new
allocation, so the budget, the slot rule and the fence apply to it as to any placement.
"""

from msgspec.structs import replace

from fsm import words
from fsm.failover import family_keys
from fsm.plan import InPlaceUpdate
from fsm.records.alloc import Alloc, Reach, SlotKey, StopCause
from fsm.records.deployment import DeploymentStatus
from fsm.records.job import Group, JobVersion
from fsm.records.observation import Phase
from scheduler.feasibility.requirements import Requirements
from scheduler.job_state import JobState
from scheduler.reconciler.decisions import Decisions, Want
from scheduler.reconciler.rollout import Rollout

PREPARE_LEVEL = 2


def has_downloads(group: Group) -> bool:
    return any(task.artifacts or "image" in task.config for task in group.tasks)


class Preparations:
    def __init__(self, state: JobState, decisions: Decisions, rollout: Rollout) -> None:
        self._state, self._decisions, self._rollout = state, decisions, rollout
        self._are_possible = state.level >= PREPARE_LEVEL and not rollout.current.job.type.finishes
        self.are_needed = self._are_possible and has_downloads(rollout.group)
        # By the slot that each is for. One that has failed stays, so that it is not tried over and over.
        self._successors: dict[SlotKey, Alloc] = {}
        self._wanted: list[SlotKey] = []
        # The slots whose successors are prepared for a move, and so are of use without an update.
        self.moving: set[SlotKey] = set()
        for key in sorted(key for key in state.keys_of(rollout.group.name) if key.prepared):
            if (alloc := rollout.holder_of(key)) and self._is_of_use(alloc):
                self._successors[key.main] = alloc

    def successor(self, key: SlotKey) -> Alloc | None:
        return self._successors.get(key)

    def drop(self, key: SlotKey) -> None:
        if key not in self.moving:
            self._successors.pop(key, None)

    def is_needed_to_move(self, alloc: Alloc) -> bool:
        version, group = self._rollout.version_for(alloc.slot, alloc)
        if not (self._are_possible and has_downloads(group)):
            return False
        standbys = map(self._rollout.holder_of, family_keys(alloc.slot)[1:] if group.fails_over else ())
        work = self._state.work(version, group)
        return not any(each and each.live and self._state.work_of(each) == work for each in standbys)

    def is_ready(self, key: SlotKey) -> bool:
        successor = self._successors.get(key)
        return successor is not None and successor.live and successor.observed.prepared

    def takes_a_turn(self, successor: Alloc) -> bool:
        """With no deployment to fail, one node's trouble must not hold the others back for good."""
        download = successor.observed.download
        return self._rollout.active or not (successor.dead or (download and download.problem))

    def want(self, alloc: Alloc) -> Want:
        rollout, key = self._rollout, replace(alloc.slot, prepared=1)
        self._wanted.append(key)
        for earlier in self._state.copies.get(key, {}).values():
            if earlier.wanted or (earlier.dead and earlier.desired_status == "run"):
                self._decisions.stop(earlier, StopCause.NOT_NEEDED, "it could no longer take over")
        reason = f"it downloads what it needs while {words.short(alloc.id)} serves"
        version, group = self._version_to_move_at(alloc.slot) or (rollout.current, rollout.group)
        deployment_id = rollout.deployment_id if version is rollout.current else ""
        return Want(key, version, group, "prepare", reason, alloc, deployment_id=deployment_id)

    def settle(self, asked: list[SlotKey]) -> list[SlotKey]:
        """Offers the successors to the planner, and returns the slots that they need."""
        rollout, keys = self._rollout, list(self._wanted)
        for key in asked if self._successors else ():
            if alloc := self._successors.get(key):
                keys.append(alloc.slot)
                # One that has failed is dropped once its slot has another copy.
                self._decisions.watches_copies = True
                if alloc.wanted:
                    self._decisions.prepared[key] = alloc
                    version, _ = self._version_to_move_at(key) or (rollout.current, None)
                    if alloc.live and version is rollout.current and alloc.version_index != version.index:
                        self._decisions.updates.append(InPlaceUpdate(alloc.id, rollout.deployment_id))
        return keys

    def _version_to_move_at(self, key: SlotKey) -> tuple[JobVersion, Group] | None:
        """A slot whose copy moves is refilled like any other, so never at a failed or unpromoted version."""
        if key.node_id or (holder := self._rollout.holder_of(key)) is None:
            return None
        node = self._state.nodes.get(holder.node_id)
        has_left = holder.stop is not None and holder.stop.cause is StopCause.MIGRATED
        moves = has_left or holder.move_to or (node and node.drain)
        return self._rollout.version_for(key, holder) if moves else None

    def _is_of_use(self, alloc: Alloc) -> bool:
        state, rollout = self._state, self._rollout
        node = state.nodes.get(alloc.node_id)
        moved = self._version_to_move_at(alloc.slot.main)
        # A site that goes by an earlier version is held there by the failure of a later one.
        has_failed = state.deployment is not None and state.deployment.status is DeploymentStatus.FAILED
        is_off = rollout.failed or (has_failed and rollout.hold)
        if node is None or alloc.stop or (is_off and not moved):
            return False
        version, group = moved or (rollout.current, rollout.group)
        if state.work_of(alloc) != state.work(version, group):
            return False
        if alloc.dead:
            return alloc.observed.phase is Phase.FAILED and alloc.version_index == version.index
        if alloc.reach is Reach.UNKNOWN:
            # Cut off together with the copy that it is to succeed, it goes on as that one does.
            return node.went_dark or state.is_beside_holder(alloc)
        needs = rollout.requirements if version is rollout.current else Requirements(version.job, group)
        return alloc.live and node.takes_work and needs.misfit(node.info) is None


def describe(successor: Alloc) -> str:
    """Completes "it waits for"."""
    copy, observed = f"{words.short(successor.id)} on {successor.node_name}", successor.observed
    if successor.dead:
        return f"`alloc stop` or a new version, since {copy} could not be prepared: {words.failure(observed)}"
    return f"{copy} to be prepared" + (f": {words.download(observed.download)}" if observed.download else "")
