"""The job commands that take a job file."""

import contextlib
import shlex
from pathlib import Path
from typing import Any

import click

from moorage.cli.connection import with_api
from moorage.cli.diff import print_job_diff
from moorage.cli.flags import Switch, detach_flag, verbose_flag
from moorage.cli.job_file import job_file_flags, read_job_file, variable_words
from moorage.cli.lookup import Json, job_path
from moorage.cli.monitor import follow
from moorage.cli.output import print_json, say, timestamp, warn
from moorage.cli.render import placement_failures
from moorage.cli.unconfirmed import additions, warn_of_unreachable
from moorage.cli.waves import print_planned_waves
from rpc.api_client import ApiClient, ApiError, UnreachableError

_EXAMPLE = "example.nomad.hcl"


@click.command()
@job_file_flags
@click.option("-check-index", type=click.IntRange(0), metavar="N", help="Only if still at this modify index.")
@click.option("-preserve-counts", is_flag=True, help="Keep the groups' present counts.")
@click.option("-output", is_flag=True, help="Print the job as JSON instead of submitting it.")
@detach_flag
@verbose_flag
@with_api
def run(
    api: ApiClient,
    check_index: int | None,
    preserve_counts: bool,
    output: bool,
    detach: bool,
    verbose: bool,
    **file: Any,
) -> int:
    """Start or update a job, and follow its rollout.

    A PATH of - is standard input. The exit code is 0 once all is placed and healthy, 2 if something could
    not be placed, and 1 for any other failure. Ctrl-C ends the following, not the job.

    \b
    Examples:
      moorage job run web.nomad.hcl
      moorage job run -detach -var version=1.2 web.nomad.hcl
    """
    job, submission = read_job_file(**file)
    if output:
        print_json({"Job": job})
        return 0
    api.enter(job.get("Namespace"))
    request = {
        "Job": job,
        "Submission": submission,
        "EnforceIndex": check_index is not None,
        "JobModifyIndex": check_index or 0,
        "PreserveCounts": preserve_counts,
    }
    reply = api.put("/v1/jobs", request)
    _show_warnings(reply.pop("Warnings", ""))
    if detach or not reply.get("EvalID"):
        say("Job registration successful")
    if job.get("Periodic"):
        # A token that may submit a job need not be one that may read it.
        with contextlib.suppress(ApiError):
            if next_ns := additions(api.get(job_path(job))).get("NextLaunch"):
                say(f"Approximate next launch time: {timestamp(next_ns)}")
    exit_code = follow(api, reply, detach, verbose)
    warn_of_unreachable(api, job["ID"], reply, detach, verbose)
    return exit_code


@click.command()
@job_file_flags
@click.option("-diff", cls=Switch, default=True, help="Show what differs from the present version.")
@verbose_flag
@with_api
def plan(api: ApiClient, diff: bool, verbose: bool, **file: Any) -> int:
    """Show what running a job would change.

    The exit code is 0 if no allocation would be created or destroyed, 1 if one would, and 255 on an error.

    \b
    Example:
      moorage job plan web.nomad.hcl
    """
    job = read_job_file(**file).job
    if not job.get("ID"):
        raise click.ClickException("the job has no ID")
    api.enter(job.get("Namespace"))
    reply = api.put(job_path(job, "/plan"), {"Job": job, "Diff": diff})
    if diff and reply.get("Diff"):
        print_job_diff(reply["Diff"], verbose)
    say("Scheduler dry-run:", bold=True)
    if failures := reply.get("FailedTGAllocs"):
        say("- WARNING: Failed to place all allocations.", color="yellow")
        for line in placement_failures(failures):
            say(f"  {line}", color="yellow")
    elif reply.get("SkipsNodes"):
        say("- WARNING: Some nodes are skipped, as listed below.", color="yellow")
    else:
        say("- All tasks successfully allocated.", color="green")
    if next_launch := reply.get("NextPeriodicLaunch"):
        say(f"- If submitted now, the next periodic launch would be at {next_launch}.", color="green")
    say()
    if reply.get("Waves"):
        print_planned_waves(reply["Waves"], reply["Windows"], verbose)
    _show_warnings(reply.get("Warnings"))
    say(f"Job Modify Index: {reply['JobModifyIndex']}", bold=True)
    say("To submit the job only if nobody has changed it since:\n")
    say(f"moorage job run -check-index {reply['JobModifyIndex']} {shlex.join(_arguments(**file))}")
    return int(_changes_allocations(reply))


def _arguments(
    path: str, variables: list[tuple[str, str]], var_files: list[str], hcl2_strict: bool
) -> list[str]:
    return [*variable_words(variables, var_files), *["-hcl2-strict=false"] * (not hcl2_strict), path]


def _changes_allocations(plan: Json) -> bool:
    updates = ((plan.get("Annotations") or {}).get("DesiredTGUpdates") or {}).values()
    kinds = ("Place", "Stop", "Migrate", "DestructiveUpdate", "Canary")
    return any(counts.get(kind) for counts in updates for kind in kinds)


@click.command()
@job_file_flags
@with_api
def validate(api: ApiClient, **file: Any) -> None:
    """Check a job file, with or without an agent.

    It names, all at once, everything that is wrong and everything that moorage cannot run.

    \b
    Example:
      moorage job validate web.nomad.hcl
    """
    job = read_job_file(**file).job
    try:
        reply = api.put("/v1/validate/job", {"Job": job})
    except UnreachableError:
        reply = _validate_here(job)
    _show_warnings(reply.get("Warnings"))
    if reply.get("Error"):
        raise click.ClickException(reply["Error"].strip())
    say("Job validation successful", color="green")


def _validate_here(job: Json) -> Json:
    from jobspec.admit import admit
    from jobspec.errors import SpecError

    try:
        return {"Warnings": "\n".join(f"* {warning}" for warning in admit(job)[1])}
    except SpecError as error:
        return {"Error": str(error)}


def _show_warnings(warnings: str | None) -> None:
    if warnings:
        warn(f"Job Warnings:\n{warnings.strip()}\n")


@click.command()
@click.argument("path", default=_EXAMPLE, type=click.Path(path_type=Path))
@click.option("-short", is_flag=True, help="Leave out the comments.")
def init(path: Path, short: bool) -> None:
    """Write an example job file to start from.

    \b
    Example:
      moorage job init web.nomad.hcl
    """
    lines = Path(__file__).with_name(_EXAMPLE).read_text().splitlines(keepends=True)
    text = "".join(line for line in lines if not (short and line.lstrip().startswith("#")))
    with path.open("x", errors="surrogateescape") as file:
        file.write(text.replace(_EXAMPLE, " ".join(path.name.splitlines())))
    say(f"Example job file written to {path}")


COMMANDS = [run, plan, validate, init]
