"""I13 and I3 for a version on trial: one that has failed or silenced a node spreads no further, and a
revert needs nobody.

These judge plain cases only: a service outside sites, whose new work has an older copy working beside it.
"""

from collections.abc import Iterator

from chaos.checkers.timeline import Sight, Timeline, Violation
from chaos.history.versions import VersionRow
from chaos.history.view import AllocRow, DeploymentRow


def doubtful_versions_spread_no_further(timeline: Timeline) -> Iterator[Violation]:
    for life in timeline.lives.values():
        sight, alloc = life.rows[0]
        if life.first_version.type != "service" or alloc.site or alloc.surge or life.was_canary:
            continue
        trial = _trial_of(timeline, sight, alloc)
        if (
            trial
            and (doubt := _doubt(timeline, sight, alloc, trial))
            and _older_copy_works(timeline, sight, alloc)
        ):
            yield Violation("I13", sight.t, f"{alloc} took version {trial.version}, {doubt}", (alloc.node,))


def _trial_of(timeline: Timeline, sight: Sight, alloc: AllocRow) -> DeploymentRow | None:
    """The deployment that first brought this copy's work, if the job has only been scaled since."""
    release, created = sight.view.spec(alloc).release, sight.view.versions[alloc.version].create_index
    seen, first = next(
        (each, version)
        for each in timeline.sights
        for version in sorted(each.changed.versions.values(), key=lambda version: version.index)
        if (version.job, version.create_index) == (alloc.job, created)
        if alloc.group in version.groups and version.groups[alloc.group].release == release
    )
    earlier, current = seen.before.current(alloc.job), sight.view.current(alloc.job)
    if not (earlier and current) or earlier.stopped or first.version != earlier.version + 1:
        return None
    others = (
        op for op in timeline.operations.values() if op.request.release != release or op.asked_t > seen.t
    )
    changes = ("register", "revert", "stop", "purge")
    if any(
        op.request.job == alloc.job
        and op.request.verb in changes
        and op.may_act_within(seen.after_t, sight.t)
        for op in others
    ):
        return None
    is_current = alloc.group in current.groups and current.groups[alloc.group].release == release
    is_plain = is_current and not (
        timeline.asked("mark-stable restore", 0, sight.t) or timeline.has_old_agents
    )
    return sight.before.deployment_of(first) if is_plain else None


def _doubt(timeline: Timeline, sight: Sight, alloc: AllocRow, trial: DeploymentRow) -> str:
    rollout = trial.groups.get(alloc.group)
    if trial.status == "failed" and rollout and rollout.unhealthy and not alloc.previous:
        return "which had failed its deployment"
    views, life = (sight.before, sight.view), timeline.lives.get(alloc.previous)
    if life is None or trial.status != "running" or sight.view.deployments.get(trial.id) is None:
        return ""
    rows = [row for seen, row in life.rows if seen.t <= sight.t]
    was_on_trial = (
        (life.first.deployment, life.specs[0].release) == (trial.id, sight.view.spec(alloc).release)
        and any(row.status == "running" for row in rows)
        and not any(row.healthy for row in rows)
    )
    node = life.first.node
    is_silent = rows[-1].status == "unknown" and all(
        node in v.nodes and v.nodes[node].eligible for v in views
    )
    is_plain = not timeline.servers_asked_to_stop(life.first, sight.t) and _goes_on(sight, trial)
    if was_on_trial and is_silent and is_plain and sight.view.nodes[node].status != "ready":
        return f"although {node} had fallen silent before it proved healthy there"
    return ""


def _goes_on(sight: Sight, trial: DeploymentRow) -> bool:
    return sight.view.deployments[trial.id].status == "running"


def _older_copy_works(timeline: Timeline, sight: Sight, alloc: AllocRow) -> bool:
    release, since_t = sight.view.spec(alloc).release, sight.after_t - timeline.prompt_s
    for other in sight.before.allocs.values():
        if (other.job, other.group) != (alloc.job, alloc.group) or other.canary or other.surge:
            continue
        spec, processes = sight.before.spec(other), timeline.processes_of.get(other.id, ())
        steady_t = since_t - 2 * spec.min_healthy_s
        if (
            (other.desired, other.status, other.healthy) == ("run", "running", True)
            and sight.view.allocs.get(other.id) is other
            and spec.release != release
            and not timeline.trouble.within(other.node, steady_t, sight.t)
            and all(p.start.t < steady_t and not steady_t < p.end_t <= sight.t for p in processes)
        ):
            return True
    return False


def automatic_reverts_need_nobody(timeline: Timeline) -> Iterator[Violation]:
    reverts: list[VersionRow] = []
    for sight in timeline.sights:
        for version in sight.changed.versions.values():
            if _is_automatic_revert(timeline, sight, version):
                reverts.append(version)
        for version in reverts if sight.changed.deployments else ():
            deployment = sight.view.deployment_of(version)
            if deployment and any(group.canaries for group in deployment.groups.values()):
                text = f"the automatic revert of {version.job} to version {version.version} needs canaries"
                yield Violation("I3", sight.t, text)


def _is_automatic_revert(timeline: Timeline, sight: Sight, version: VersionRow) -> bool:
    """No other new version comes unasked."""
    earlier = sight.before.current(version.job)
    return (
        earlier is not None
        and version.version == earlier.version + 1
        and not timeline.asked("register revert scale stop purge", sight.after_t, sight.t, job=version.job)
        and not timeline.asked("mark-stable restore", 0, timeline.end_t)
    )
