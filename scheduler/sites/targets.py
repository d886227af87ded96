"""Which job version a site is due for, and whether its running copies may be replaced now.

A site that may not take a version yet is reconciled against the one that it has. So its groups, counts and
constraints wait with its tasks, and a copy that it loses meanwhile comes back as it was.
"""

from collections import Counter
from dataclasses import dataclass

from msgspec.structs import replace

from fsm import words
from fsm.cron import next_opening
from fsm.records.alloc import Alloc, StopCause
from fsm.records.deployment import Deployment, DeploymentStatus, SiteState
from fsm.records.job import JobVersion
from fsm.records.observation import Phase
from scheduler.feasibility.requirements import Requirements, suits_site
from scheduler.job_state import JobState
from scheduler.reconciler.condition import Condition, condition_of
from scheduler.reconciler.history import History
from scheduler.sites.waves import WaveMap, wave_map, waves_of


@dataclass(frozen=True)
class Target:
    version: JobVersion
    # Set while no running copy may be replaced: what the site waits for, and the same in words.
    waits: SiteState | None = None
    reason: str = ""
    # The version that it downloads meanwhile.
    upcoming: JobVersion | None = None
    # When its window next opens or closes.
    until_ns: int = 0
    # What it goes by instead, for as long as the fleet's budget has no turn for it.
    without_a_turn: "Target | None" = None


class Targets:
    """For one job, at one moment."""

    def __init__(self, wide: JobState, current: JobVersion, deployment: Deployment | None) -> None:
        self._wide, self.current, self.deployment = wide, current, deployment
        self._histories: dict[int, History] = {}
        self._windows: dict[tuple[int, str], tuple[bool, int]] = {}
        self.waves = wave_map(current.job, deployment) if deployment and deployment.waves else None

    def history(self, version: JobVersion) -> History:
        if version.index not in self._histories:
            self._histories[version.index] = History(self._wide, version)
        return self._histories[version.index]

    def wave_number(self, site: str) -> int:
        return self.waves.number(site) if self.waves else 0

    def of(self, state: JobState) -> Target:
        current, deployment = self.current, self.deployment
        if not (deployment and deployment.waves):
            return Target(current)
        holders = self._holders(state)
        own = self._newest_version(state, holders)
        halted = deployment.status in (DeploymentStatus.PAUSED, DeploymentStatus.FAILED)
        if not halted and self._needs_the_revert_now(state, holders):
            return Target(current)
        number = self.wave_number(state.site.name)
        if own and deployment.staged and number >= deployment.waves_passed and not self._suits(state):
            # It can prove nothing by stopping, and a mistyped constraint would empty the fleet.
            reason = (
                f"job version {current.version} has nothing for it, and takes effect once its wave has passed"
            )
            return Target(own, SiteState.AWAITS_WAVE, reason) if own is not current else Target(current)
        if not halted and number <= deployment.waves_passed:
            return self._when_it_may(state, holders, own, current)
        released = self._released(state.site.name, deployment)
        if released and self._is_behind(state, holders, own, released):
            return self._when_it_may(state, holders, own, released)
        # With no version to fall back on, a site where nothing runs has nothing to lose.
        if own is None or not (released or halted or any(not _is_broken(state, a) for a in holders)):
            return Target(current)
        return Target(own, SiteState.AWAITS_WAVE, self.why_not_yet(state.site.name))

    def why_not_yet(self, site: str) -> str:
        deployment, version = self.deployment, f"job version {self.current.version}"
        assert deployment is not None
        if deployment.status is DeploymentStatus.FAILED:
            return f"{version} failed its deployment, so the job needs a new version"
        if deployment.status is DeploymentStatus.PAUSED:
            return f"the deployment of {version} is paused"
        return f'{version} has yet to reach its wave, "{deployment.waves[self.wave_number(site)].name}"'

    def _needs_the_revert_now(self, state: JobState, holders: list[Alloc]) -> bool:
        """Not for a copy that the revert would only drop: the site would then wait again, and refill it."""
        current = self.current
        working = Counter(alloc.slot.group for alloc in holders if _works(state, alloc))
        short = {g.name for g in current.job.task_groups if g.per_site and working[g.name] < g.count}
        return any(
            self.history(current).goes_back_from(alloc.version_index)
            and self._is_outdated(state, alloc, current)
            for alloc in holders
            if alloc.slot.group in short or (short and current.job.group(alloc.slot.group) is None)
            if not _works(state, alloc)
        )

    def _newest_version(self, state: JobState, holders: list[Alloc]) -> JobVersion | None:
        """After a failed deployment it may date from before a stop, although its copies are of this run."""
        own = max((state.versions[alloc.version_index] for alloc in holders), key=_index, default=None)
        return replace(own, run=self.current.run) if own and own.run != self.current.run else own

    def _is_behind(
        self, state: JobState, holders: list[Alloc], own: JobVersion | None, due: JobVersion
    ) -> bool:
        """Also where only some of its copies have taken that version."""
        if own is None or own.index < due.index:
            return True
        return own.index == due.index and any(self._is_outdated(state, alloc, due) for alloc in holders)

    def _suits(self, state: JobState) -> bool:
        job, judged = self.current.job, self.deployment.groups if self.deployment else ()
        return any(g.per_site and g.name in judged and suits_site(state, job, g) for g in job.task_groups)

    def _holders(self, state: JobState) -> list[Alloc]:
        """Without a copy that was withdrawn before its node ever had it."""
        slots = (slot for key, slot in state.slots.items() if not key.is_extra)
        holders = (state.allocs[slot.holder] for slot in slots if slot.run == self.current.run)
        return [a for a in holders if a.stop is None or (a.observed.was_received and not a.stop.withdrawn)]

    def _released(self, site: str, deployment: Deployment) -> JobVersion | None:
        """The newest earlier version that the site's wave has passed. A revert is leaving all of those."""
        versions, history = self._wide.versions, self.history(self.current)
        if history.was_stable_once and deployment.status is not DeploymentStatus.FAILED:
            return None
        for release in deployment.earlier:
            version = versions.get(release.version_index)
            if version and version.run == self.current.run:
                number = WaveMap(waves_of(version.job), release.cutoffs).number(site)
                if number < release.waves_passed:
                    return version
        stable = history.last_stable
        return stable if stable and stable.run == self.current.run and stable.job.per_site else None

    def _when_it_may(
        self, state: JobState, holders: list[Alloc], own: JobVersion | None, due: JobVersion
    ) -> Target:
        outdated = [alloc for alloc in holders if self._is_outdated(state, alloc, due)]
        if own is None or all(_is_broken(state, alloc) or _made_way(alloc) for alloc in outdated):
            return Target(due)
        if due.job.windows and all(_has_left(alloc, due) for alloc in outdated):
            # No timer: no window would change that.
            reason = (
                f"it has rolled job version {due.version} back; `alloc stop` or a new version tries again"
            )
            return Target(own, SiteState.BLOCKED, reason, due)
        if due.job.windows and not any(state.nodes[node_id].takes_work for node_id in state.node_ids):
            # No timer: it may be months until one does.
            reason = (
                f"job version {due.version} waits for a node of the site to take work, and for its window"
            )
            return Target(own, SiteState.AWAITS_WINDOW, reason, due)
        is_open, until_ns = self._window(due, state.site.time_zone)
        if not is_open:
            when = f"next opens at {words.moment(until_ns)}" if until_ns else "never opens again"
            reason = f"job version {due.version} waits for the site's update window, which {when}"
            return Target(own, SiteState.AWAITS_WINDOW, reason, due, until_ns)
        has_begun = own.index == due.index or any(map(_made_way, holders))
        is_paced = (
            due is self.current and self.deployment and self.deployment.staged and self.deployment.active
        )
        if has_begun or not (is_paced and self._suits(state)):
            return Target(due, until_ns=until_ns)
        reason = f"job version {due.version} waits for other sites to prove it before this one has its turn"
        waiting = Target(own, SiteState.AWAITS_TURN, reason, due, until_ns)
        return Target(due, until_ns=until_ns, without_a_turn=waiting)

    def _is_outdated(self, state: JobState, alloc: Alloc, version: JobVersion) -> bool:
        """Whether taking the version would stop it."""
        if alloc.version_index == version.index and not alloc.runs_lost_version:
            return False
        group, node = state.group_in(version, alloc.slot.group), state.nodes.get(alloc.node_id)
        if not (group and group.per_site) or state.work_of(alloc) != state.work(version, group):
            return True
        return node is not None and Requirements(version.job, group).misfit(node.info) is not None

    def _window(self, version: JobVersion, zone: str) -> tuple[bool, int]:
        """Whether one is open, and until when that stays so; 0 for ever."""
        if (known := self._windows.get((version.index, zone))) is None:
            now_ns, windows = self._wide.now_ns, version.job.windows
            spans = [(at, at + w.duration_ns) for w in windows if (at := next_opening(w, zone, now_ns))]
            if closings := [end for start, end in spans if start <= now_ns]:
                known = True, max(closings)
            else:
                known = not windows, min((start for start, _ in spans), default=0)
            self._windows[version.index, zone] = known
        return known


def _index(version: JobVersion) -> int:
    return version.index


def _works(state: JobState, alloc: Alloc) -> bool:
    return alloc.live and condition_of(state, alloc) is Condition.WORKING


def _is_broken(state: JobState, alloc: Alloc) -> bool:
    """By its own fault, and not just between two starts."""
    health = alloc.observed.health
    gave_up = health is not None and not health.healthy and condition_of(state, alloc) is Condition.DOWN
    return gave_up or alloc.observed.phase is Phase.FAILED


def _made_way(alloc: Alloc) -> bool:
    return alloc.stop is not None and alloc.stop.cause is StopCause.UPDATED


def _has_left(alloc: Alloc, version: JobVersion) -> bool:
    return alloc.wanted and alloc.rollback is not None and alloc.rollback.version_index == version.index
