"""Checks of the blocks that make a job launch others: `periodic` and `parameterized`."""

from fsm.cron import Cron, time_zones
from fsm.records.job import SITES_TIME_ZONE, Job, JobType, Parameterized, Periodic
from jobspec.admission.findings import Place
from jobspec.admission.rules import at_most, one_of
from jobspec.errors import quote, suggestion

_MAX_CRONS = 32
_MAX_CRON_CHARACTERS = 512


def check_launches(job: Job, place: Place) -> None:
    if job.launches_children and not job.type.finishes:
        block = "periodic" if job.periodic else "parameterized"
        place.refuse(f"{block} needs a batch or sysbatch job, and this is a {job.type} job")
    if job.periodic:
        _check_periodic(job.periodic, place.at("periodic"))
    if job.periodic and job.periodic.offline:
        _check_timers(job, place)
    if job.parameterized_job:
        _check_parameterized(job.parameterized_job, place.at("parameterized"))
    elif any(task.dispatch_payload for group in job.task_groups for task in group.tasks):
        place.warn("dispatch_payload has no effect: the job is not parameterized")


def _check_periodic(periodic: Periodic, place: Place) -> None:
    one_of(place, "SpecType", periodic.spec_type, "cron")
    at_most(place, "crons", periodic.specs, _MAX_CRONS)
    if bool(periodic.spec) == bool(periodic.specs) and (periodic.enabled or periodic.spec):
        place.refuse("give either crons or cron")
    if (zone := periodic.time_zone) == SITES_TIME_ZONE:
        if not periodic.offline:
            place.refuse(f"the time_zone {quote(zone)} needs offline = true")
    elif zone not in time_zones():
        place.refuse(f"the time_zone {quote(zone)} is unknown{suggestion(zone, time_zones())}")
    for expression in periodic.expressions[:_MAX_CRONS]:
        checked_cron(expression, place)


def _check_timers(job: Job, place: Place) -> None:
    for group in job.task_groups if job.type is JobType.BATCH else ():
        here, again = place.at("group", group.name), group.reschedule_policy
        if not group.per_site:
            here.refuse(
                "periodic.offline needs a sysbatch job, or a batch job whose groups all have "
                'count_per = "site": only the servers can choose one node of the whole cluster'
            )
            continue
        if again and (again.unlimited or again.attempts > 1):
            here.warn("reschedule has no effect on a run that an offline timer launches: use restart")
        operands = [constraint.operand for constraint in (*job.constraints, *group.constraints)]
        if distinct := next((operand for operand in operands if operand.startswith("distinct_")), ""):
            here.refuse(
                f"{distinct} cannot be used with periodic.offline: any sibling may have to run any copy"
            )


def checked_cron(expression: str, place: Place) -> Cron | None:
    try:
        if len(expression) > _MAX_CRON_CHARACTERS:
            raise ValueError(f"it is longer than {_MAX_CRON_CHARACTERS} characters")
        return Cron(expression)
    except ValueError as error:
        place.refuse(f"{quote(expression)} is not a cron expression: {error}")
        return None


def _check_parameterized(parameterized: Parameterized, place: Place) -> None:
    one_of(place, "payload", parameterized.payload, "optional", "required", "forbidden")
    for key in sorted(set(parameterized.meta_required) & set(parameterized.meta_optional)):
        place.refuse(f"the meta key {quote(key)} is both required and optional")
