"""Checks of `failover = "site"`."""

from fsm.records.base import SECOND
from fsm.records.job import Group, Job, JobType, Strategy
from jobspec.admission.findings import Place
from jobspec.admission.rules import lasts, one_of

# Siblings take a second to notice that they must talk by another way.
MIN_WINDOW_NS = 2 * SECOND
COMFORTABLE_WINDOW_NS = 10 * SECOND


def check_failover(job: Job, group: Group, place: Place) -> None:
    policy, here = group.disconnect, place.at("disconnect")
    one_of(here, "failover", policy.failover, "", "site")
    if not policy.failover:
        if policy.failover_after_ns is not None:
            here.refuse('failover_after needs failover = "site"')
        return
    if job.type is not JobType.SERVICE:
        here.refuse(f"failover is for service jobs, and this is a {job.type} job")
    elif not group.count_per:
        here.refuse('failover needs a group with count_per = "site"')
    _check_times(group, here)
    if policy.lost_after_ns and not policy.stop_on_client_after_ns:
        here.refuse("failover and lost_after cannot be used together: the servers never give such a copy up")
    if not policy.replace:
        here.refuse("failover and replace = false cannot be used together: a standby is a replacement")
    if policy.is_site_fenced and policy.reconcile is not Strategy.BEST_SCORE:
        here.warn("reconcile has no effect: two copies of a fenced slot never meet")
    if group.ephemeral_disk.is_kept:
        place.at("ephemeral_disk").refuse(
            "a sticky disk cannot be used with failover: its data does not follow a takeover"
        )
    operands = [constraint.operand for constraint in (*job.constraints, *group.constraints)]
    if distinct := next((operand for operand in operands if operand.startswith("distinct_")), ""):
        here.warn(f"{distinct} holds when a standby is placed, but two takeovers may yet break it")


def _check_times(group: Group, place: Place) -> None:
    policy = group.disconnect
    if policy.failover_after_ns is not None and policy.stop_on_client_after_ns:
        place.refuse(
            "failover_after and stop_on_client_after cannot be used together: "
            "one tolerates two copies for a while, and the other never does"
        )
    elif policy.stop_on_client_after_ns:
        lasts(place, "stop_on_client_after", policy.stop_on_client_after_ns, MIN_WINDOW_NS)
    elif policy.failover_after_ns is not None:
        lasts(place, "failover_after", policy.failover_after_ns, MIN_WINDOW_NS)
        if MIN_WINDOW_NS <= policy.failover_after_ns < COMFORTABLE_WINDOW_NS:
            place.warn("with failover_after under 10s, a slow restart of an agent can start a second copy")
