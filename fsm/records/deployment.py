"""Deployments: the progress of one job version's rollout."""

from enum import StrEnum

from fsm.records.base import Instant, Record
from fsm.records.levels import since

WAITS_FOR_NODES = "Deployment is running but waits for unreachable or ineligible nodes"
MISSED_DEADLINE = "Failed due to progress deadline"


class DeploymentStatus(StrEnum):
    RUNNING = "running"
    PAUSED = "paused"
    SUCCESSFUL = "successful"
    FAILED = "failed"
    CANCELLED = "cancelled"


@since(2, "progress_left_ns", optional=True)
class GroupRollout(Record, frozen=True):
    desired_total: int = 0
    desired_canaries: int = 0
    promoted: bool = False
    # The last promoted job version. It fills the group's slots until the canaries are promoted.
    promoted_index: int = 0
    auto_revert: bool = False
    auto_promote: bool = False
    progress_deadline_ns: int = 0
    # 0 while the rollout waits for an operator or for an unreachable node.
    require_progress_by_ns: Instant = 0
    placed: int = 0
    healthy: int = 0
    unhealthy: int = 0
    canaries: tuple[str, ...] = ()
    # While a download advances: what is left of the progress deadline.
    progress_left_ns: int = 0

    @property
    def awaits_promotion(self) -> bool:
        return self.desired_canaries > 0 and not self.promoted


class Deployment(Record, frozen=True):
    id: str
    job_id: str
    version_index: int
    job_version: int
    job_create_index: int
    groups: dict[str, GroupRollout]
    status: DeploymentStatus = DeploymentStatus.RUNNING
    description: str = ""
    create_ns: Instant = 0
    modify_ns: Instant = 0
    create_index: int = 0
    modify_index: int = 0

    @property
    def active(self) -> bool:
        return self.status in (DeploymentStatus.RUNNING, DeploymentStatus.PAUSED)

    @property
    def progress_description(self) -> str:
        """What an active deployment is doing."""
        waiting = [rollout for rollout in self.groups.values() if rollout.awaits_promotion]
        if self.status is DeploymentStatus.PAUSED:
            return "Deployment is paused"
        if not waiting:
            return "Deployment is running"
        if all(rollout.auto_promote for rollout in waiting):
            return "Deployment is running pending automatic promotion"
        return "Deployment is running but requires manual promotion"
