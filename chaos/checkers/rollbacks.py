"""S8: with `auto_revert`, a node takes a version that does not prove healthy back by itself, in time."""

from collections.abc import Iterator

from chaos.checkers.timeline import Life, Process, Timeline, Violation
from chaos.checkers.trouble import SLOWEST_RATE


def unhealthy_versions_give_way(timeline: Timeline) -> Iterator[Violation]:
    for life in filter(_is_on_trial, timeline.lives.values()):
        spec, alloc = life.specs[0], life.first
        mains = [p for p in timeline.processes_of.get(alloc.id, ()) if life.role(p) == "main"]
        tried = [process for process in mains if process.start.release == spec.release]
        if not tried or len({each.healthy_deadline_s for each in life.specs}) > 1:
            continue
        need_s = (
            spec.healthy_deadline_s + 2 * spec.kill_timeout_s + spec.shutdown_delay_s + 2 * spec.download_s
        )
        due_t = tried[0].start.t + need_s / SLOWEST_RATE + 2 * timeline.prompt_s + spec.failover_s
        if due_t > timeline.end_t or timeline.trouble.disturbed(
            [alloc.node], life.born_after_t, due_t, lan=False
        ):
            continue
        if timeline.asked("set-health", 0, due_t, alloc=alloc.id):
            continue
        if _may_have_proved(life, [process for process in tried if process.start.t < due_t]):
            continue
        if _old_port_was_taken(timeline, life, tried[0].start.t, due_t):
            continue
        if late := next((process for process in tried if process.end_t > due_t), None):
            text = f"{late} still ran release {spec.release}, which had not proved healthy by its deadline"
            yield Violation("S8", max(due_t, late.start.t), text, (alloc.node,))
        elif len(tried) == len(mains) and not _may_stay_down(timeline, life, due_t):
            text = f"{alloc} gave up release {spec.release}, and did not go back to the one before"
            yield Violation("S8", due_t, text, (alloc.node,))


def may_roll_back(timeline: Timeline, life: Life, process: Process, t: float) -> bool:
    """Whether its node had cause to stop this process then."""
    if timeline.asked("local-rollback", life.born_after_t, t, alloc=process.start.alloc):
        return True
    # A read may first show it when it is back at the earlier version.
    if not (life.first.rolled_back or any(row.has_fallback for _, row in life.rows)):
        return False
    if timeline.asked("set-health", life.born_after_t, t, alloc=process.start.alloc):
        return True
    was_healthy = any(
        row.healthy and row.deployment and row.has_fallback for sight, row in life.rows if sight.t < t
    )
    return not was_healthy and (life.first.rolled_back or any(spec.auto_revert for spec in life.specs))


def _is_on_trial(life: Life) -> bool:
    specs = [sight.view.spec(row) for sight, row in life.rows if row.has_fallback]
    has_deployment = all(row.deployment for _, row in life.rows if row.has_fallback)
    return life.first.has_fallback and has_deployment and all(spec.auto_revert for spec in specs)


def _may_have_proved(life: Life, tried: list[Process]) -> bool:
    """A change in place brings a new deployment, with a deadline of its own."""
    lasted = any(p.end_t - p.start.t >= life.specs[0].min_healthy_s * SLOWEST_RATE for p in tried)
    return lasted or len({row.deployment for _, row in life.rows if row.has_fallback}) > 1


def _old_port_was_taken(timeline: Timeline, life: Life, start_t: float, end_t: float) -> bool:
    """Only the ports of the version that runs are reserved."""
    alloc = life.first
    ports = {
        port for spec in timeline.specs_seen(alloc.job, alloc.group, start_t) for port in spec.static_ports
    }
    ports -= set(life.specs[0].static_ports)
    return any(
        other.start.node == alloc.node and not ports.isdisjoint(other.start.ports)
        for other in timeline.processes.values()
        if other.start.alloc != alloc.id and other.start.t <= end_t and start_t <= other.end_t
    )


def _may_stay_down(timeline: Timeline, life: Life, t: float) -> bool:
    alloc = life.first
    is_tied = alloc.site or life.first_version.per_node
    return (
        any(row.desired == "stop" or (row.status == "failed" and not is_tied) for _, row in life.rows)
        or timeline.may_be_fenced(life)
        # S2 judges these: a standby may be the one that starts.
        or life.fails_over
        or timeline.asked("local-stop", 0, t, alloc=alloc.id)
        or timeline.asked("local-drain", 0, t, node=alloc.node)
        or timeline.restored(0, t)
        or any(spec.download_s for spec in timeline.specs_seen(alloc.job, alloc.group, t))
    )
