"""What a job's earlier versions say about its current one."""

import functools

from msgspec.structs import replace

from fsm.records.deployment import MISSED_DEADLINE, Deployment, DeploymentStatus
from fsm.records.job import Job, JobVersion
from scheduler.job_state import JobState


def differ_only_in_counts(one: Job, other: Job) -> bool:
    def without_counts(job: Job) -> Job:
        return replace(job, task_groups=tuple(replace(group, count=0) for group in job.task_groups))

    return without_counts(one) == without_counts(other)


class History:
    def __init__(self, state: JobState, current: JobVersion) -> None:
        self._state, self._current = state, current
        kept = (v for v in state.versions.values() if v.create_index == current.create_index)
        self._newest_first = sorted(kept, key=lambda version: -version.index)
        self._baselines: dict[int, JobVersion | None] = {}

    @functools.cached_property
    def last_stable(self) -> JobVersion | None:
        """Apart from the current one."""
        return next((v for v in self._newest_first if v.stable and v.index < self._current.index), None)

    @functools.cached_property
    def is_revert(self) -> bool:
        """The job is back at its last stable version, which has nothing left to prove."""
        stable = self.last_stable
        return stable is not None and differ_only_in_counts(stable.job, self._current.job)

    @property
    def was_stable_once(self) -> bool:
        """The job is back at some stable version, which need not be the last."""
        return self._first_stable_alike is not None

    def goes_back_from(self, version_index: int) -> bool:
        """As against catching up: scaling a stable version is no revert for a copy that is older still."""
        return self._first_stable_alike is not None and self._first_stable_alike.index < version_index

    @functools.cached_property
    def _first_stable_alike(self) -> JobVersion | None:
        earlier = (v for v in reversed(self._newest_first) if v.stable and v.index < self._current.index)
        return next((v for v in earlier if differ_only_in_counts(v.job, self._current.job)), None)

    def brought_new_work(self, version: JobVersion, group_name: str) -> bool:
        """Whether the version changed what the group runs, as against being its first or only scaling it."""
        state, baseline = self._state, self._baseline(version)
        old, new = baseline and state.group_in(baseline, group_name), state.group_in(version, group_name)
        return bool(baseline and old and new and state.work(baseline, old) != state.work(version, new))

    def still_failed(self, deployment: Deployment) -> bool:
        """Whether an earlier version's failure stands, because the job has only been scaled since."""
        if deployment.status is not DeploymentStatus.FAILED:
            return False
        current = self._current
        since = [version for version in self._newest_first if version.index >= deployment.version_index]
        failed = since[-1]
        if failed.run != current.run or not all(differ_only_in_counts(v.job, current.job) for v in since):
            return False
        lacked_only_room = deployment.description.startswith(MISSED_DEADLINE) and all(
            rollout.healthy == rollout.placed for rollout in deployment.groups.values()
        )
        pairs = zip(failed.job.task_groups, current.job.task_groups, strict=True)
        if lacked_only_room and any(now.count < then.count for then, now in pairs):
            return False
        return any(self.brought_new_work(failed, name) for name in deployment.groups)

    def _baseline(self, version: JobVersion) -> JobVersion | None:
        """What ran before it: the last stable version, or else the last that differs by more than counts."""
        if version.index not in self._baselines:
            earlier = [v for v in self._newest_first if version.run <= v.index < version.index]
            stable = next((v for v in earlier if v.stable), None)
            different = (v for v in earlier if not differ_only_in_counts(v.job, version.job))
            self._baselines[version.index] = stable or next(different, None)
        return self._baselines[version.index]
