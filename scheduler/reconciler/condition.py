"""How well a copy works, by its node's last report, whichever version or deployment it belongs to."""

from enum import IntEnum

from fsm.records.alloc import Alloc
from fsm.records.job import Group, Migrate
from fsm.records.observation import Phase
from scheduler.job_state import JobState


class Condition(IntEnum):
    """From worst to best, which is the order in which copies are stopped."""

    # None of its main tasks runs, so stopping it costs nothing.
    DOWN = 0
    # It runs, and may be of some use: it missed its deadline, fails its checks, or lacks a task.
    UNHEALTHY = 1
    # It runs, and has yet to prove healthy since it started or restarted.
    STARTING = 2
    WORKING = 3


def condition_of(state: JobState, alloc: Alloc) -> Condition:
    observed = alloc.observed
    if observed.phase is not Phase.RUNNING:
        return Condition.DOWN
    group = state.group_of(alloc)
    if waiting := [name for name, task in observed.tasks.items() if task.state == "pending"]:
        mains = {task.name for task in group.tasks if task.lifecycle is None}
        if mains.issubset(waiting):
            return Condition.DOWN
        if any(name in mains or observed.tasks[name].started_ns for name in waiting):
            return Condition.UNHEALTHY
    # The latest verdict stands while a new deployment judges the copy afresh.
    if observed.health is None:
        return Condition.STARTING
    if not observed.health.healthy or _fails_checks(alloc, group):
        return Condition.UNHEALTHY
    return Condition.STARTING if steady_at_ns(state, alloc) > state.now_ns else Condition.WORKING


def steady_at_ns(state: JobState, alloc: Alloc) -> int:
    """When a copy that has not been judged since it started will have run for `min_healthy_time`; else 0."""
    tasks, is_untried = alloc.observed.tasks, _passed_at_once(state, alloc)
    restarts = [t.started_ns for t in tasks.values() if (t.restarts or is_untried) and t.state == "running"]
    if not restarts:
        return 0
    # The servers timed one task's start. The node's clock is trusted only for the distance from that.
    group = state.group_of(alloc)
    starts = {name: task.started_ns for name, task in tasks.items() if task.state == "running"}
    timed_ns = next((starts.get(task.name) for task in group.tasks if task.leader), 0) or min(starts.values())
    restarted_ns = min(alloc.running_since_ns + max(restarts) - timed_ns, alloc.modify_ns)
    return restarted_ns + _health_policy(group).min_healthy_time_ns


def _passed_at_once(state: JobState, alloc: Alloc) -> bool:
    """Outside a deployment, as after a rollback, a node calls a system job's copy healthy when it starts."""
    if (health := alloc.observed.health) is None or health.deployment_id or not alloc.slot.node_id:
        return False
    return state.group_of(alloc).update is not None


def _fails_checks(alloc: Alloc, group: Group) -> bool:
    """Only where every check bears on health: a report does not say which of them fails."""
    if all(entry.passing for entry in alloc.observed.services):
        return False
    services = group.services + tuple(service for task in group.tasks for service in task.services)
    ignored = any(check.on_update == "ignore" for service in services for check in service.checks)
    return _health_policy(group).health_check == "checks" and not ignored


def _health_policy(group: Group) -> Migrate:
    return group.update or group.migrate or Migrate()
