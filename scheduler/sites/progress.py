"""Judging a deployment by its sites: the fleet's budget, the passing of waves, and its end."""

from msgspec.structs import replace

from fsm.plan import Wake
from fsm.records.deployment import (
    WAITS_FOR_NODES,
    Deployment,
    DeploymentStatus,
    GroupRollout,
    SiteState,
    WaveProgress,
    WaveStatus,
)
from fsm.records.evaluation import Trigger
from fsm.records.job import Job, Wave
from scheduler.reconciler.deployments import SUCCESS, Progress, lack_of_progress, timed
from scheduler.sites.tally import FleetTally
from scheduler.sites.waves import waves_of

_SITES_NAMED = 5
# This many sites may be found dark just as they are sent a version, and still be put down to chance.
_DARK_BY_CHANCE = 2
_UNDER_WAY = (
    *(SiteState.UPDATING, SiteState.UNHEALTHY),
    *(SiteState.AWAITS_WINDOW, SiteState.AWAITS_TURN, SiteState.AWAITS_WAVE),
)


def next_in_turn(job: Job, deployment: Deployment, tally: FleetTally) -> list[str]:
    """The fleet's budget: the sites that may begin now.

    Twice as many sites may be trying the version as have proved it, or all of a declared first wave. None
    begins while one is unhealthy on the version, or has fallen silent on it.
    """
    begun = range(deployment.waves_passed + 1)

    def count(state: SiteState) -> int:
        return sum(len(tally.sites(number, state)) for number in begun)

    if count(SiteState.UNHEALTHY) or count(SiteState.SILENT):
        return []
    if tally.unconfirmed > max(_DARK_BY_CHANCE, count(SiteState.HEALTHY)):
        # The version may be cutting uplinks before any word of it gets out.
        return []
    first_wave = sum(len(tally.sites(0, state)) for state in SiteState) if job.waves else 0
    turns = max(1, first_wave, 2 * count(SiteState.HEALTHY)) - tally.trying
    next_up: list[str] = []
    for number in begun:
        next_up += tally.sites(number, SiteState.AWAITS_TURN)[: max(0, turns - len(next_up))]
    return next_up


def judge_sites(job: Job, deployment: Deployment, tally: FleetTally, now_ns: int) -> Progress:
    """`deployment` has only the per-site groups."""
    groups = {
        name: _counted(name, before, deployment, tally, now_ns) for name, before in deployment.groups.items()
    }
    waves = tuple(_with_sites(wave, number, tally) for number, wave in enumerate(deployment.waves))
    deployment = replace(deployment, groups=groups, waves=waves)
    if deployment.status is DeploymentStatus.PAUSED:
        return Progress(deployment)
    if deployment.current_wave:
        if failure := _failure(deployment, tally, now_ns):
            return Progress(replace(deployment, status=DeploymentStatus.FAILED, description=failure))
        deployment = _advanced(job, deployment, tally, now_ns)
    if (wave := deployment.current_wave) is None:
        groups = {name: _without_deadline(rollout) for name, rollout in groups.items()}
        status, description = DeploymentStatus.SUCCESSFUL, _success(deployment)
        return Progress(replace(deployment, groups=groups, status=status, description=description))
    description = WAITS_FOR_NODES if wave.status is WaveStatus.HELD else deployment.progress_description
    times = [rollout.require_progress_by_ns for rollout in groups.values()]
    times.append(wave.baked_at_ns if wave.status is WaveStatus.BAKING else 0)
    wake = Wake(due_ns, Trigger.DEPLOYMENT) if (due_ns := min(filter(None, times), default=0)) else None
    return Progress(replace(deployment, description=description), wake=wake)


def _counted(
    name: str, before: GroupRollout, deployment: Deployment, tally: FleetTally, now_ns: int
) -> GroupRollout:
    counts = tally.counts
    rollout = replace(
        before,
        desired_total=counts[name, "desired"],
        # After the deployment's end, its allocations can be collected.
        placed=max(before.placed, counts[name, "placed"]),
        healthy=counts[name, "healthy"],
        unhealthy=max(before.unhealthy, counts[name, "unhealthy"]),
    )
    # The clock runs only while some site works on the version: not through a bake, or a closed window.
    runs = deployment.status is DeploymentStatus.RUNNING and deployment.current_wave and counts[name, "busy"]
    if not (runs and rollout.progress_deadline_ns):
        return _without_deadline(rollout)
    downloading = counts[name, "downloading"] > 0
    return timed(rollout, now_ns, progressed=rollout.healthy > before.healthy, downloading=downloading)


def _without_deadline(rollout: GroupRollout) -> GroupRollout:
    return replace(rollout, require_progress_by_ns=0, progress_left_ns=0)


def _with_sites(wave: WaveProgress, number: int, tally: FleetTally) -> WaveProgress:
    by_state = {state.value: sites for state in SiteState if (sites := tally.sites(number, state))}
    counts = {state: len(sites) for state, sites in by_state.items()}
    named = {state: tuple(sites[:_SITES_NAMED]) for state, sites in by_state.items()}
    return replace(wave, counts=counts, named=named)


def _failure(deployment: Deployment, tally: FleetTally, now_ns: int) -> str:
    if tally.failures:
        return tally.failures[min(tally.failures)]
    problem = tally.problems[min(tally.problems)] if tally.problems else ""
    return lack_of_progress(list(deployment.groups.values()), problem, now_ns)


def _advanced(job: Job, deployment: Deployment, tally: FleetTally, now_ns: int) -> Deployment:
    """By one wave at most, since the sites of the next have yet to be looked at."""
    number, waves = deployment.waves_passed, list(deployment.waves)
    spec = waves_of(job, staged=deployment.staged)[number]
    status = _evidence(deployment, spec)
    if status is None:
        waves[number] = _baked(waves[number], spec, tally.started_ns[number], now_ns)
    else:
        # A site that returns with its copy still running has baked meanwhile.
        baked_at_ns = waves[number].baked_at_ns if status is WaveStatus.HELD else 0
        waves[number] = replace(waves[number], status=status, baked_at_ns=baked_at_ns)
    if waves[number].status is not WaveStatus.PASSED:
        return replace(deployment, waves=tuple(waves))
    return deployment.with_wave_passed(now_ns)


def _evidence(deployment: Deployment, spec: Wave) -> WaveStatus | None:
    """The current wave's status, or None where its sites are healthy and only time or a person is lacking."""
    passed, waves = deployment.waves_passed, deployment.waves
    wave, counts = waves[passed], waves[passed].counts
    is_last = not any(later.counts for later in waves[passed + 1 :])
    is_proven = any(each.counts.get(SiteState.HEALTHY) for each in waves[: passed + 1])
    if counts.get(SiteState.SILENT):
        return WaveStatus.HELD
    if any(each.counts.get(SiteState.UNHEALTHY) for each in waves[: passed + 1]):
        return WaveStatus.RUNNING
    # A site that returns after the bake does not take the promotion back out of a person's hands.
    if wave.status is WaveStatus.AWAITS_PROMOTION and counts.get(SiteState.HEALTHY):
        return None
    if any(counts.get(state) for state in _UNDER_WAY):
        return WaveStatus.RUNNING
    if counts.get(SiteState.HEALTHY):
        return WaveStatus.HELD if counts.get(SiteState.BLOCKED) and not is_last else None
    # A misspelt pilot must not let a version through untried, but a small fleet may leave a share empty.
    has_nothing_to_prove = is_proven if is_last else not (counts or spec.sites)
    return WaveStatus.PASSED if has_nothing_to_prove else WaveStatus.HELD


def _baked(wave: WaveProgress, spec: Wave, started_ns: int, now_ns: int) -> WaveProgress:
    if spec.bake_ns and wave.status is not WaveStatus.AWAITS_PROMOTION:
        baked_at_ns = max(wave.baked_at_ns or now_ns + spec.bake_ns, started_ns + spec.bake_ns)
        if now_ns < baked_at_ns:
            return replace(wave, status=WaveStatus.BAKING, baked_at_ns=baked_at_ns)
    return replace(
        wave, status=WaveStatus.AWAITS_PROMOTION if spec.promote == "manual" else WaveStatus.PASSED
    )


def _success(deployment: Deployment) -> str:
    """Says how many sites the rollout has not reached."""
    pending = {"dark": 0, "ineligible": 0, "blocked": 0, "late": 0}
    for wave in deployment.waves:
        for state, count in wave.counts.items():
            if state != SiteState.HEALTHY:
                pending[state if state in pending else "late"] += count
    sites = " and ".join(
        f"{count} {kind} site{'s' * (count > 1)}" for kind, count in pending.items() if count
    )
    return SUCCESS + (f" where reachable; pending on {sites}" if sites else "")
