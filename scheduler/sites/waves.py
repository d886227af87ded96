"""Which wave a site is in, and how a deployment's waves begin."""

import fnmatch
import functools
import hashlib
import math
import re
from collections.abc import Sequence

from msgspec.structs import replace

from fsm.records.deployment import Deployment, DeploymentStatus, PartialRelease, WaveProgress, WaveStatus
from fsm.records.job import Job, JobVersion, Wave
from fsm.store import Store
from scheduler.feasibility.requirements import Requirements
from scheduler.job_state import JobState, seen_in_site
from scheduler.reconciler.history import History, differ_only_in_counts

_EVERY_SITE = (Wave("all"),)
_RANKS = 2**48
_MAX_EARLIER = 4


def waves_of(job: Job, *, staged: bool = True) -> tuple[Wave, ...]:
    """Those that it declares, and a last one for the sites that none of them takes."""
    waves = job.waves
    if not (waves and staged):
        return _EVERY_SITE
    if any(wave.takes_the_rest for wave in waves) or sum(wave.percent for wave in waves) >= 100:
        return waves
    names = {wave.name for wave in waves}
    name = next(name for stars in range(len(names) + 1) if (name := "rest" + "*" * stars) not in names)
    return (*waves, Wave(name))


class WaveMap:
    def __init__(self, waves: tuple[Wave, ...], cutoffs: Sequence[int]) -> None:
        self.waves, self._cutoffs = waves, cutoffs
        self._patterns = [(number, _matcher(wave.sites)) for number, wave in enumerate(waves) if wave.sites]

    def named(self, site: str) -> int | None:
        return next((number for number, pattern in self._patterns if pattern.match(site)), None)

    def number(self, site: str) -> int:
        """A site that a wave names is in that one, wherever its hash would put it."""
        if (number := self.named(site)) is not None:
            return number
        rank = _rank(site)
        return next(number for number, cutoff in enumerate(self._cutoffs) if rank < cutoff)


def wave_map(job: Job, deployment: Deployment) -> WaveMap:
    return WaveMap(waves_of(job, staged=deployment.staged), [wave.cutoff for wave in deployment.waves])


def with_waves(store: Store, wide: JobState, deployment: Deployment) -> Deployment:
    """Completes a new deployment. This is the one step of it that reads the whole fleet."""
    current = wide.current
    assert current is not None
    if not any(group.per_site and group.name in deployment.groups for group in current.job.task_groups):
        return deployment
    history = History(wide, current)
    staged = not history.is_revert and _changes_what_runs(store, current)
    waves = waves_of(current.job, staged=staged)
    cutoffs = _cutoffs(store, current.job, waves)
    progress = [WaveProgress(wave.name, cutoff=cutoff) for wave, cutoff in zip(waves, cutoffs, strict=True)]
    progress[0] = replace(progress[0], status=WaveStatus.RUNNING, opened_ns=wide.now_ns)
    earlier = _partial_releases(wide, history) if staged and not history.was_stable_once else ()
    return replace(deployment, waves=tuple(progress), staged=staged, earlier=earlier)


def suitable_sites(store: Store, job: Job) -> list[str]:
    needs = [Requirements(job, group) for group in job.task_groups if group.per_site and group.count]
    return sorted(
        site
        for site in store.nodes_by_site
        if any(
            each.misfit(seen_in_site(store, node).info) is None
            for node in store.nodes_by_site[site].values()
            for each in needs
        )
    )


def _changes_what_runs(store: Store, current: JobVersion) -> bool:
    slots = store.slots_by_job[current.job.id].values()
    running = {store.allocs[s.holder].version_index for s in slots if s.key.site and s.run == current.run}
    return not all(differ_only_in_counts(store.versions[index].job, current.job) for index in running)


def _cutoffs(store: Store, job: Job, waves: tuple[Wave, ...]) -> list[int]:
    """Each wave by `percent` gets its share of all the sites, with at least one that is in reach."""
    sites = suitable_sites(store, job) if any(wave.percent for wave in waves) else []
    names = WaveMap(waves, ())
    unnamed = sorted((site for site in sites if names.named(site) is None), key=_rank)
    cutoffs, taken, percent = [], 0, 0
    for wave in waves:
        percent += wave.percent
        if wave.sites:
            cutoffs.append(0)
        elif wave.takes_the_rest or percent >= 100:
            cutoffs.append(_RANKS)
        else:
            lit = (at + 1 for at in range(taken, len(unnamed)) if not store.site_is_dark(unnamed[at]))
            taken = min(len(unnamed), max(taken + math.ceil(len(sites) * wave.percent / 100), next(lit, 0)))
            cutoffs.append(_rank(unnamed[taken - 1]) + 1 if taken else 0)
    return cutoffs


def _partial_releases(wide: JobState, history: History) -> tuple[PartialRelease, ...]:
    if (last := wide.deployment) is None:
        return ()
    releases, version = list(last.earlier), wide.versions.get(last.version_index)
    if version and last.status is DeploymentStatus.CANCELLED and last.waves:
        if not last.staged:
            waves = waves_of(version.job)
            releases.insert(0, PartialRelease(version.index, (_RANKS,) * len(waves), len(waves)))
        elif last.waves_passed:
            cutoffs = tuple(wave.cutoff for wave in last.waves)
            releases.insert(0, PartialRelease(version.index, cutoffs, last.waves_passed))
    stable_index = history.last_stable.index if history.last_stable else 0
    return tuple(release for release in releases if release.version_index > stable_index)[:_MAX_EARLIER]


def _rank(site: str) -> int:
    return int.from_bytes(hashlib.blake2b(site.encode(), digest_size=6).digest())


@functools.lru_cache(maxsize=256)
def _matcher(patterns: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns)))
