"""Deployments: the progress of one job version's rollout."""

from enum import StrEnum

from msgspec.structs import replace

from fsm.records.base import Instant, Record
from fsm.records.levels import since

WAITS_FOR_NODES = "Deployment is running but waits for unreachable or ineligible nodes"
_NEEDS_PROMOTION = "Deployment is running but requires manual promotion"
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


@since(2)
class SiteState(StrEnum):
    """Where one site stands in a deployment."""

    HEALTHY = "healthy"
    UPDATING = "updating"
    UNHEALTHY = "unhealthy"
    # It took the version, and has not been heard since before it had baked.
    SILENT = "silent"
    # It has no room for the version, or no node that can run it.
    BLOCKED = "blocked"
    AWAITS_WINDOW = "awaits-window"
    AWAITS_TURN = "awaits-turn"
    AWAITS_WAVE = "awaits-wave"
    # These two hold no wave back.
    DARK = "dark"
    INELIGIBLE = "ineligible"


@since(2)
class WaveStatus(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    BAKING = "baking"
    AWAITS_PROMOTION = "awaits-promotion"
    # Waiting will bring no evidence for it. It takes a site's return, or a person.
    HELD = "held"
    PASSED = "passed"


@since(2)
class WaveProgress(Record, frozen=True):
    name: str
    status: WaveStatus = WaveStatus.QUEUED
    # A wave by `percent` has the sites whose names hash below this, so a new site moves no other.
    cutoff: int = 0
    opened_ns: Instant = 0
    baked_at_ns: Instant = 0
    # By `SiteState`: how many of its sites are in it, and the first few of their names.
    counts: dict[str, int] = {}
    named: dict[str, tuple[str, ...]] = {}


@since(2)
class PartialRelease(Record, frozen=True):
    """An earlier version that had passed some of its waves when a newer one took its place."""

    version_index: int
    cutoffs: tuple[int, ...]
    waves_passed: int


@since(2, "waves", "staged", "earlier")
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
    # For a job with per-site groups: at least one.
    waves: tuple[WaveProgress, ...] = ()
    # Whether it goes by the job's waves. A first version, a revert and a new count reach every site at once.
    staged: bool = False
    # Newest first: what a site takes while its wave has yet to begin.
    earlier: tuple[PartialRelease, ...] = ()

    @property
    def waves_passed(self) -> int:
        return sum(wave.status is WaveStatus.PASSED for wave in self.waves)

    @property
    def current_wave(self) -> WaveProgress | None:
        return next((wave for wave in self.waves if wave.status is not WaveStatus.PASSED), None)

    def with_wave_passed(self, now_ns: int) -> "Deployment":
        waves, number = list(self.waves), self.waves_passed
        waves[number] = replace(waves[number], status=WaveStatus.PASSED)
        if number + 1 < len(waves):
            waves[number + 1] = replace(waves[number + 1], status=WaveStatus.RUNNING, opened_ns=now_ns)
        return replace(self, waves=tuple(waves))

    @property
    def active(self) -> bool:
        return self.status in (DeploymentStatus.RUNNING, DeploymentStatus.PAUSED)

    @property
    def progress_description(self) -> str:
        """What an active deployment is doing."""
        waiting = [rollout for rollout in self.groups.values() if rollout.awaits_promotion]
        if self.status is DeploymentStatus.PAUSED:
            return "Deployment is paused"
        if (wave := self.current_wave) and wave.status is WaveStatus.AWAITS_PROMOTION:
            return _NEEDS_PROMOTION
        if not waiting:
            return "Deployment is running"
        if all(rollout.auto_promote for rollout in waiting):
            return "Deployment is running pending automatic promotion"
        return _NEEDS_PROMOTION
