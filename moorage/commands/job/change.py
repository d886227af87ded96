"""The job commands that change a job that the servers already have."""

import click

from moorage.cli.connection import complete, with_api
from moorage.cli.flags import confirm, detach_flag, verbose_flag, yes_flag
from moorage.cli.lookup import Json, find_job, job_path
from moorage.cli.monitor import follow
from moorage.cli.output import say
from moorage.cli.unconfirmed import await_stops, warn_of_unreachable
from moorage.commands.job.arguments import job_argument
from rpc.api_client import ApiClient


@click.command()
@click.argument("prefixes", metavar="JOB...", shell_complete=complete("jobs"), nargs=-1, required=True)
@click.option("-purge", is_flag=True, help="Forget the job too, with all its versions.")
@click.option("-no-shutdown-delay", is_flag=True, help="Skip every shutdown_delay.")
@yes_flag
@detach_flag
@verbose_flag
@with_api
def stop(
    api: ApiClient,
    prefixes: tuple[str, ...],
    purge: bool,
    no_shutdown_delay: bool,
    yes: bool,
    detach: bool,
    verbose: bool,
) -> int:
    """Stop jobs.

    A stop that a node has not confirmed is reported as pending. It takes effect when the node hears of it.

    \b
    Examples:
      moorage job stop web
      moorage job stop -purge web cache
    """
    jobs = [find_job(api, prefix) for prefix in prefixes]
    for prefix, job in zip(prefixes, jobs, strict=True):
        if job["ID"] != prefix and not yes:
            confirm(f'Are you sure you want to stop job "{job["ID"]}"?')
    exit_code = 0
    for job in jobs:
        reply = api.delete(job_path(job), purge=purge, no_shutdown_delay=no_shutdown_delay)
        exit_code = max(exit_code, follow(api, reply, detach, verbose))
        if not detach:
            await_stops(api, job["ID"], reply, verbose)
    return exit_code


@click.command()
@job_argument
@detach_flag
@verbose_flag
@with_api
def start(api: ApiClient, prefix: str, detach: bool, verbose: bool) -> int:
    """Start a stopped job again.

    \b
    Example:
      moorage job start web
    """
    job = find_job(api, prefix)
    if not job["Stop"]:
        raise click.ClickException(f'job "{job["ID"]}" is not stopped')
    request = {"Job": job | {"Stop": False}, "EnforceIndex": True, "JobModifyIndex": job["JobModifyIndex"]}
    return _follow_change(api, job, api.put("/v1/jobs", request), detach, verbose)


@click.command()
@job_argument
@click.argument("version", type=click.IntRange(0))
@detach_flag
@verbose_flag
@with_api
def revert(api: ApiClient, prefix: str, version: int, detach: bool, verbose: bool) -> int:
    """Go back to an earlier version of a job.

    \b
    Example:
      moorage job revert web 3
    """
    job = find_job(api, prefix)
    reply = api.put(job_path(job, "/revert"), {"JobID": job["ID"], "JobVersion": version})
    return _follow_change(api, job, reply, detach, verbose)


@click.command()
@job_argument
@click.argument("groups", metavar="[GROUP]", nargs=-1)
@click.argument("count", type=click.IntRange(0))
@click.option("-check-index", type=click.IntRange(0), metavar="N", help="Only if still at this modify index.")
@detach_flag
@verbose_flag
@with_api
def scale(
    api: ApiClient,
    prefix: str,
    groups: tuple[str, ...],
    count: int,
    check_index: int | None,
    detach: bool,
    verbose: bool,
) -> int:
    """Change the count of one group of a job.

    \b
    Examples:
      moorage job scale web 5
      moorage job scale shop frontend 0
    """
    job = find_job(api, prefix)
    names = [group["Name"] for group in job["TaskGroups"]]
    chosen = list(groups) or names
    if len(chosen) != 1 or chosen[0] not in names:
        raise click.ClickException(f'name one of the groups of job "{job["ID"]}": {", ".join(names)}')
    target = {"Job": job["ID"], "Group": chosen[0]}
    reply = api.put(
        job_path(job, "/scale"), {"Count": count, "Target": target, "JobModifyIndex": check_index or 0}
    )
    if detach:
        say("Job scale successful")
    return _follow_change(api, job, reply, detach, verbose)


@click.command()
@job_argument
@click.option("-group", "groups", multiple=True, metavar="NAME", help="Only this group. Repeatable.")
@detach_flag
@verbose_flag
@with_api
def promote(api: ApiClient, prefix: str, groups: tuple[str, ...], detach: bool, verbose: bool) -> int:
    """Promote the canaries of a job's latest deployment.

    \b
    Example:
      moorage job promote web
    """
    job = find_job(api, prefix)
    if not (deployment := api.get(job_path(job, "/deployment"))):
        raise click.ClickException(f'job "{job["ID"]}" has no deployment to promote')
    request = {"DeploymentID": deployment["ID"], "All": not groups, "Groups": groups or None}
    reply = api.put(f"/v1/deployment/promote/{deployment['ID']}", request)
    return _follow_change(api, job, reply, detach, verbose)


@click.command("eval")
@job_argument
@click.option("-force-reschedule", is_flag=True, help="Replace failed allocations now, whatever the policy.")
@detach_flag
@verbose_flag
@with_api
def evaluate(api: ApiClient, prefix: str, force_reschedule: bool, detach: bool, verbose: bool) -> int:
    """Have the scheduler look at a job again.

    \b
    Example:
      moorage job eval -force-reschedule web
    """
    job = find_job(api, prefix)
    request = {"JobID": job["ID"], "EvalOptions": {"ForceReschedule": force_reschedule}}
    return _follow_change(api, job, api.put(job_path(job, "/evaluate"), request), detach, verbose)


def _follow_change(api: ApiClient, job: Json, reply: Json, detach: bool, verbose: bool) -> int:
    exit_code = follow(api, reply, detach, verbose)
    warn_of_unreachable(api, job["ID"], reply, detach, verbose)
    return exit_code


COMMANDS = [stop, start, revert, scale, promote, evaluate]
