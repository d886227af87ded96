"""Checks of a job and its groups."""

import re

from fsm.records.job import Group, Job, JobType
from jobspec.admission.findings import Place
from jobspec.admission.launches import check_launches
from jobspec.admission.placement import check_placement
from jobspec.admission.policies import MAX_COUNT, check_policies
from jobspec.admission.rules import at_most, between, distinct, lasts, named, one_of
from jobspec.admission.services import check_networks, check_services
from jobspec.admission.sites import check_sites
from jobspec.admission.tasks import check_task


def check_job(job: Job, place: Place) -> None:
    named(place, "ID", job.id, forbidden=" ")
    if job.id in (".", ".."):
        place.refuse("the ID cannot be a dot or two: no URL could name it")
    if job.name != job.id:
        named(place, "name", job.name)
    between(place, "priority", job.priority, 1, 100)
    at_most(place, "datacenters", job.datacenters, 1000)
    for datacenter in job.datacenters:
        named(place, "datacenter", datacenter)
    named(place, "region", job.region)
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,128}", job.node_pool):
        place.refuse("node_pool takes up to 128 letters, digits, dashes and underscores")
    if not job.task_groups:
        place.refuse("a job needs a group")
    distinct(place, "group name", (group.name for group in job.task_groups))
    if sum(group.count for group in job.task_groups) > MAX_COUNT and len(job.task_groups) > 1:
        place.refuse(f"the groups' counts add up to more than the limit of {MAX_COUNT:,}")
    check_placement(job, job.type, place)
    check_launches(job, place)
    check_sites(job, place)
    for group in job.task_groups:
        _check_group(group, job.type, place.at("group", group.name))


def _check_disk(group: Group, job_type: JobType, place: Place) -> None:
    disk = group.ephemeral_disk
    between(place, "size", disk.size_mb, 10)
    one_of(place, "on_loss", disk.on_loss, "start_empty", "wait")
    if disk.waits and not disk.is_kept:
        place.refuse('on_loss = "wait" needs sticky or migrate')
    if disk.is_kept and group.update and group.update.canary and not job_type.per_node:
        place.warn(
            "canaries start with empty disks, and are stopped at promotion so that each slot keeps its own"
        )


def _check_group(group: Group, job_type: JobType, place: Place) -> None:
    named(place, "name", group.name)
    _check_count(group, job_type, place)
    lasts(place, "shutdown_delay", group.shutdown_delay_ns)
    _check_disk(group, job_type, place.at("ephemeral_disk"))
    for name, volume in group.volumes.items():
        here = place.at("volume", name)
        if volume.type == "csi":
            here.refuse("CSI is not supported; use a host volume")
        else:
            one_of(here, "type", volume.type, "host")
        named(here, "source", volume.source)
    check_placement(group, job_type, place)
    check_policies(group, job_type, place)
    check_networks(group, place)
    check_services(group, None, place)

    distinct(place, "task name", (task.name for task in group.tasks))
    _check_main_task(group, place)
    if sum(task.leader for task in group.tasks) > 1:
        place.refuse("only one task can be the leader")
    for task in group.tasks:
        check_task(task, group, job_type, place.at("task", task.name))


def _check_main_task(group: Group, place: Place) -> None:
    lifecycles = [task.lifecycle for task in group.tasks if task.lifecycle]
    if not group.tasks:
        place.refuse("a group needs a task")
    elif len(lifecycles) < len(group.tasks):
        return
    elif all(each.sidecar or each.hook == "poststop" for each in lifecycles):
        place.refuse("with only sidecars and poststop tasks it would end at once; it needs a main task")
    else:
        place.warn("it has no main task, so it ends when its prestart and poststart tasks have run")


def _check_count(group: Group, job_type: JobType, place: Place) -> None:
    between(place, "count", group.count, 0, MAX_COUNT)
    if job_type.per_node and group.count > 1:
        say = place.refuse if job_type is JobType.SYSTEM else place.warn
        say(f"a {job_type} job runs one copy on each node, so a count above 1 means nothing")
    if group.scaling and job_type is JobType.SYSTEM:
        place.refuse("a system job cannot have a scaling block")
    elif group.scaling:
        between(place.at("scaling"), "min", group.scaling.min, 0)
        between(place.at("scaling"), "max", group.scaling.max, group.scaling.min)
        if not group.scaling.min <= group.count <= group.scaling.max:
            place.refuse(
                f"count is {group.count}, outside scaling's {group.scaling.min} to {group.scaling.max}"
            )
