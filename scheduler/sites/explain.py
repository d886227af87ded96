"""For `explain`: why a site runs the version that it does."""

from fsm import words
from fsm.records.deployment import Deployment, SiteState
from scheduler.feasibility.requirements import Requirements, suits_site
from scheduler.job_state import JobState
from scheduler.reconciler.decisions import Wait
from scheduler.sites.planner import SitePlan, SitePlanner
from scheduler.sites.wording import what_holds

_STATES = {
    SiteState.UPDATING: "It is being updated.",
    SiteState.UNHEALTHY: "It is unhealthy on that version.",
    SiteState.SILENT: "It took that version and fell silent before it had baked, which holds its wave.",
    SiteState.BLOCKED: "It has no room for that version, or no node that can run it.",
    SiteState.INELIGIBLE: "None of the nodes that suit the job is ready and eligible.",
}


def summarize_fleet(deployment: Deployment | None) -> list[str]:
    if not (deployment and deployment.waves):
        return []
    lines = [f"Job version {deployment.job_version}: {deployment.description}."]
    if (wave := deployment.current_wave) and (holds := what_holds(deployment, wave)):
        lines.append(f'It is at wave "{wave.name}" ({holds}).')
    return [*lines, "`job explain -site` tells why a site has the version that it has."]


def summarize_site(planned: SitePlan, planner: SitePlanner) -> list[str]:
    """A few whole sentences."""
    state, target, standing = planned.state, planned.target, planned.summary.standing
    versions = sorted({a.job_version for a in state.allocs.values() if a.wanted and not a.prepare_only})
    runs = f"has job version {' and '.join(map(str, versions))}" if versions else "has no copy of the job"
    lines = [f"Site {state.site.name} {runs}."]
    if not (target and planner.targets):
        return [*lines, "It leaves this launch out." if planner.targets else "The job is stopped."]
    current, deployment = planner.targets.current, planner.targets.deployment
    if versions == [current.version]:
        lines.append("That is the current one.")
    elif versions:
        lines.append(f"The current one is {current.version}.")
    if not state.node_ids:
        lines.append("It has no node left.")
    elif state.is_dark:
        heard_ns = max(state.nodes[node_id].last_heard_ns for node_id in state.node_ids)
        lines.append(f"It is dark, and was last heard at {words.moment(heard_ns)}.")
    lines += _unsuited_groups(state)
    if standing and standing.state in _STATES and standing.state is not target.waits:
        lines.append(_STATES[standing.state])
    if (
        target.version is not current
        and target.waits is not SiteState.AWAITS_WAVE
        and target.upcoming is not current
    ):
        lines.append(_sentence(planner.targets.why_not_yet(state.site.name)))
    if target.reason and versions != [current.version]:
        lines.append(_sentence(target.reason))
    if target.waits is SiteState.AWAITS_WINDOW:
        lines.append(f"Its time zone is {state.site.time_zone}.")
    wave = deployment and deployment.current_wave
    if deployment and wave and versions != [current.version] and (holds := what_holds(deployment, wave)):
        lines.append(f'The deployment is at wave "{wave.name}" ({holds}).')
    return lines


def site_waits(planned: SitePlan) -> list[Wait]:
    """A site that goes by the version that it has is at rest to the reconciler, although it is behind."""
    state, target = planned.state, planned.target
    if not (target and target.reason and state.current):
        return []
    behind = (a.slot for a in state.allocs.values() if a.wanted and a.version_index != state.current.index)
    until_ns = target.until_ns if target.waits is SiteState.AWAITS_WINDOW else 0
    return [Wait(key, target.reason, until_ns) for key in behind if not key.is_extra]


def _unsuited_groups(state: JobState) -> list[str]:
    assert state.current
    job, lines = state.current.job, []
    for group in job.task_groups:
        if group.per_site and not suits_site(state, job, group):
            misfits = {Requirements(job, group).misfit(state.nodes[id].info) or "" for id in state.node_ids}
            why = f"its nodes are ruled out by {words.some(sorted(misfits))}" if misfits else "it has no node"
            lines.append(f'Group "{group.name}" does not belong there: {why}.')
    return lines


def _sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."
