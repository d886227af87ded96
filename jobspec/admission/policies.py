"""Checks of what happens over time: disconnects, restarts, reschedules, updates and migrations."""

from fsm.records.base import SECOND
from fsm.records.job import Group, JobType, Migrate, ReschedulePolicy, RestartPolicy, Update
from jobspec.admission.findings import Place
from jobspec.admission.rules import between, lasts, one_of
from jobspec.durations import format_duration

MAX_COUNT = 50_000
MIN_FENCE_NS = SECOND
COMFORTABLE_FENCE_NS = 10 * SECOND
_MIN_INTERVAL_NS = 5 * SECOND


def check_policies(group: Group, job_type: JobType, place: Place) -> None:
    _check_disconnect(group, place.at("disconnect"))
    check_restart(group.restart_policy, place.at("restart"))
    if group.reschedule_policy:
        _check_reschedule(group.reschedule_policy, place.at("reschedule"))
    if group.migrate:
        _check_migrate(group.migrate, place.at("migrate"))
    if group.update:
        _check_update(group, group.update, job_type, place.at("update"))


def _check_disconnect(group: Group, place: Place) -> None:
    fence_ns = group.disconnect.stop_on_client_after_ns
    lasts(place, "lost_after", group.disconnect.lost_after_ns)
    if not fence_ns:
        return
    lasts(place, "stop_on_client_after", fence_ns, MIN_FENCE_NS)
    if MIN_FENCE_NS <= fence_ns < COMFORTABLE_FENCE_NS:
        place.warn("with stop_on_client_after under 10s, an election or a short cut can stop healthy tasks")
    if group.disconnect.lost_after_ns:
        place.refuse(
            "stop_on_client_after and lost_after cannot be used together: "
            "one stops a cut-off copy, and the other keeps it running"
        )
    if group.update and group.update.canary:
        place.warn("a canary runs beside the copy that it replaces, although the group is fenced")


def check_restart(policy: RestartPolicy, place: Place) -> None:
    one_of(place, "mode", policy.mode, "fail", "delay")
    between(place, "attempts", policy.attempts, 0)
    lasts(place, "interval", policy.interval_ns, _MIN_INTERVAL_NS)
    lasts(place, "delay", policy.delay_ns)
    if policy.attempts == 0 and policy.mode == "delay":
        place.refuse('with no attempts, mode must be "fail"')
    if policy.attempts * policy.delay_ns > policy.interval_ns:
        delay, interval = format_duration(policy.delay_ns), format_duration(policy.interval_ns)
        place.refuse(f"{policy.attempts} attempts, {delay} apart, do not fit in an interval of {interval}")


def _check_reschedule(policy: ReschedulePolicy, place: Place) -> None:
    between(place, "attempts", policy.attempts, 0)
    if not policy.enabled:
        return
    if policy.attempts > 0 and policy.unlimited:
        place.refuse("attempts and unlimited contradict each other: set unlimited = false, or attempts = 0")
    one_of(place, "delay_function", policy.delay_function, "constant", "exponential", "fibonacci")
    lasts(place, "delay", policy.delay_ns, _MIN_INTERVAL_NS)
    if policy.delay_function != "constant":
        lasts(place, "max_delay", policy.max_delay_ns, max(policy.delay_ns, _MIN_INTERVAL_NS))
    if not policy.unlimited:
        lasts(place, "interval", policy.interval_ns, 3 * _MIN_INTERVAL_NS)
        if policy.interval_ns > 0 and (needed_ns := _time_for_attempts_ns(policy)) > policy.interval_ns:
            place.refuse(
                f"{policy.attempts} attempts need an interval of at least {format_duration(needed_ns)}"
            )


def _time_for_attempts_ns(policy: ReschedulePolicy) -> int:
    """Constant delays add up. Of growing ones, as in Nomad, only the last must fit."""
    if policy.delay_function == "constant":
        return policy.attempts * policy.delay_ns
    before_ns, delay_ns = 0, policy.delay_ns
    for _ in range(min(policy.attempts - 1, 100)):
        growth_ns = delay_ns if policy.delay_function == "exponential" else before_ns
        before_ns, delay_ns = delay_ns, min(delay_ns + growth_ns, policy.max_delay_ns)
    return delay_ns


def _check_migrate(migrate: Migrate, place: Place) -> None:
    between(place, "max_parallel", migrate.max_parallel, 0)
    one_of(place, "health_check", migrate.health_check, "checks", "task_states")
    lasts(place, "min_healthy_time", migrate.min_healthy_time_ns)
    lasts(place, "healthy_deadline", migrate.healthy_deadline_ns, max(migrate.min_healthy_time_ns, 0))


def _check_update(group: Group, update: Update, job_type: JobType, place: Place) -> None:
    between(place, "max_parallel", update.max_parallel, 0)
    between(place, "canary", update.canary, 0, 100 if job_type.per_node else MAX_COUNT)
    one_of(place, "health_check", update.health_check, "checks", "task_states", "manual")
    lasts(place, "stagger", update.stagger_ns, 1)
    if update.stagger_ns != Update().stagger_ns:
        place.warn("stagger has no effect: min_healthy_time sets the pace of a rollout")
    lasts(place, "min_healthy_time", update.min_healthy_time_ns)
    lasts(place, "progress_deadline", update.progress_deadline_ns)
    if update.auto_promote and not update.canary:
        place.refuse("auto_promote needs a canary")
    if update.healthy_deadline_ns <= update.min_healthy_time_ns:
        place.refuse(
            f"healthy_deadline must be above min_healthy_time, {format_duration(update.min_healthy_time_ns)}"
        )
    if update.progress_deadline_ns > 0:
        progress = f"progress_deadline, {format_duration(update.progress_deadline_ns)}"
        if update.healthy_deadline_ns >= update.progress_deadline_ns:
            place.refuse(f"healthy_deadline must be below {progress}")
        if any(task.kill_timeout_ns > update.progress_deadline_ns for task in group.tasks):
            place.refuse(f"a task's kill_timeout cannot be above {progress}")
