"""Waves and sites in words, the same for the API, the CLI and the web UI."""

from fsm import words
from fsm.cron import next_opening
from fsm.records.deployment import Deployment, SiteState, WaveProgress, WaveStatus
from fsm.records.job import Job
from fsm.store import Store
from scheduler.sites.waves import WaveMap, suitable_sites

# The most pressing first.
_WHAT_HOLDS = {
    SiteState.SILENT: "fell silent on this version",
    SiteState.UNHEALTHY: "unhealthy",
    SiteState.UPDATING: "updating",
    SiteState.AWAITS_WINDOW: "outside the update window",
    SiteState.AWAITS_TURN: "waiting for a turn",
    SiteState.BLOCKED: "with no room, no node that can run it, or a rollback",
}
_NAMED = 3


def what_holds(deployment: Deployment, wave: WaveProgress) -> str:
    """What the deployment waits for in that wave, or "" for one that it is not at."""
    if not deployment.active or wave is not deployment.current_wave:
        return ""
    if wave.status is WaveStatus.BAKING:
        return f"baking until {words.moment(wave.baked_at_ns)}"
    if wave.status is WaveStatus.AWAITS_PROMOTION:
        return "it waits for `deployment promote`"
    passed = deployment.waves[: deployment.waves_passed]
    causes = [(wave, state) for state in _WHAT_HOLDS if wave.counts.get(state)]
    causes += [
        (earlier, SiteState.UNHEALTHY) for earlier in passed if earlier.counts.get(SiteState.UNHEALTHY)
    ]
    if causes:
        text = f"{_WHAT_HOLDS[causes[0][1]]}: {_some_sites(*causes[0])}"
    elif wave.counts.get(SiteState.AWAITS_WAVE):
        text = "about to begin"
    else:
        text = "none of its sites is in reach and eligible" if wave.counts else "it has no site"
    return text + (
        f"; `deployment promote -wave {wave.name}` goes on anyway" * (wave.status is WaveStatus.HELD)
    )


def _some_sites(wave: WaveProgress, state: SiteState) -> str:
    more = wave.counts[state] - _NAMED
    return ", ".join(wave.named[state][:_NAMED]) + (f" and {more} more" if more > 0 else "")


def site_warnings(store: Store, job: Job, now_ns: int) -> tuple[str, ...]:
    """What only the fleet as it is now, or the date, can show to be amiss."""
    if not any(group.per_site and group.count for group in job.task_groups):
        return ()
    warnings = [
        f'the window "{window.cron}" never opens again'
        for window in job.windows
        if next_opening(window, "UTC", now_ns) is None
    ]
    if not (sites := suitable_sites(store, job)):
        why = "no site has a node that suits it" if store.nodes_by_site else "no node has a `client { site }`"
        return (*warnings, f"its per-site groups run nowhere yet: {why}")
    names = WaveMap(job.waves, ())
    taken = {names.named(site) for site in sites}
    warnings += [
        f'wave "{wave.name}" matches none of the job\'s sites, or only those of earlier waves, '
        "so an update will stop there"
        for number, wave in enumerate(job.waves)
        if wave.sites and number not in taken
    ]
    known = set(sites)
    for number, wave in enumerate(job.waves):
        plain = (name for name in wave.sites if number in taken and not set(name) & set("*?["))
        if strangers := [name for name in plain if name not in known]:
            warnings.append(
                f'wave "{wave.name}" names sites where the job does not run: {words.some(strangers)}'
            )
    return tuple(warnings)
