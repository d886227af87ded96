"""The job commands that change nothing."""

from collections import Counter

import click

from moorage.cli.connection import complete, with_api
from moorage.cli.diff import print_job_diff
from moorage.cli.explanation import print_explanation
from moorage.cli.flags import json_flag, verbose_flag
from moorage.cli.lookup import Json, children_of, find_job, job_path
from moorage.cli.output import Status, fields, heading, print_json, say, short, table, timestamp
from moorage.cli.places import place_flags, site_flag
from moorage.cli.render import alloc_table, deployment_details, deployment_table, placement_failures
from moorage.cli.sites import print_job_sites, sites_of
from moorage.cli.unconfirmed import additions, print_unreachable
from moorage.commands.job.arguments import job_argument
from rpc.api_client import ApiClient, ApiError

_SUMMARY_COLUMNS = ("Queued", "Starting", "Running", "Failed", "Complete", "Lost", "Unknown")
# The allocations of more sites than this do not fit a screen.
_SITES_LISTED = 5
_TIMERS_LISTED = 20


@click.command()
@click.argument("prefix", metavar="[JOB]", shell_complete=complete("jobs"), required=False)
@click.option("-short", "brief", is_flag=True, help="Show only the job's own fields.")
@click.option("-evals", is_flag=True, help="Show its evaluations too.")
@click.option("-all-allocs", is_flag=True, help="Include those of an earlier job with this id.")
@place_flags
@json_flag
@verbose_flag
@with_api
def status(
    api: ApiClient,
    prefix: str | None,
    brief: bool,
    evals: bool,
    all_allocs: bool,
    as_json: bool,
    verbose: bool,
    **place: str | None,
) -> None:
    """List the jobs, or show one with its allocations.

    A job in many sites is summed up by site. -site shows the allocations of one, and -verbose all.

    \b
    Examples:
      moorage job status
      moorage job status -evals web
    """
    if as_json:
        jobs = api.get("/v1/jobs", **place) if prefix is None else [find_job(api, prefix)]
        print_json([_state_of(api, job, all_allocs, place) for job in jobs])
    elif prefix is None:
        list_jobs(api.get("/v1/jobs", health=True, **place), with_namespace=api.namespace == "*")
    else:
        job = find_job(api, prefix)
        _print_fields(job, additions(api.get(job_path(job, "/summary"), health=True)).get("Health"))
        if not brief and (job.get("Periodic") or job.get("ParameterizedJob")):
            _print_children(api, job, place)
            if (job.get("Periodic") or {}).get("Offline"):
                _print_timers(_state_of(api, job, all_allocs, place), verbose or any(place.values()), verbose)
        elif not brief:
            sites = [] if any(place.values()) else sites_of(api, job)
            by_site = len(sites) > _SITES_LISTED and not verbose
            state = _state_of(api, job, all_allocs, None if by_site else place)
            _print_state(state, evals, verbose, by_site=by_site)
            if sites:
                print_job_sites(sites)
            if not by_site:
                _print_allocs(api, state["Allocations"], verbose)


@click.command("list")
@place_flags
@json_flag
@with_api
def list_command(api: ApiClient, as_json: bool, **place: str | None) -> None:
    """List the jobs.

    \b
    Example:
      moorage job list -site shop-17
    """
    jobs = api.get("/v1/jobs", health=True, **place)
    print_json(jobs) if as_json else list_jobs(jobs, with_namespace=api.namespace == "*")


def list_jobs(jobs: list[Json], with_namespace: bool = False) -> None:
    if not jobs:
        say("No running jobs")
        return
    shown = ["Namespace"] if with_namespace else []
    # Only the servers can judge a job.
    judged = all("Health" in additions(job) for job in jobs)
    table(
        (
            "ID",
            *shown,
            "Type",
            "Priority",
            "Status",
            "Submit Date",
            *(("Health", "Copies") if judged else ()),
        ),
        [
            (
                job["ID"],
                *(job[key] for key in shown),
                job["Type"],
                job["Priority"],
                _status(job),
                timestamp(job["SubmitTime"]),
                *(_health_cells(additions(job)["Health"]) if judged else ()),
            )
            for job in jobs
        ],
    )


def _health_cells(health: Json) -> tuple[Status, str]:
    return Status(health["Status"]), health["Summary"]


def _health_fields(health: Json) -> list[tuple[str, object]]:
    versions = ", ".join(f"{each['Copies']} at version {each['Version']}" for each in health["Versions"])
    optional = [
        ("Copies", health["Summary"]),
        ("Versions", versions),
        *(("Note", n) for n in health["Notes"]),
    ]
    return [("Health", Status(health["Status"])), *(pair for pair in optional if pair[1])]


def _status(job: Json) -> Status:
    return Status(job["Status"] + (" (stopped)" if job.get("Stop") else ""))


def _state_of(api: ApiClient, job: Json, all_allocs: bool, place: dict[str, str | None] | None) -> Json:
    """With no `place`, the allocations are left out."""
    api.enter(job["Namespace"])
    return {
        "Summary": api.get(job_path(job, "/summary")),
        "Allocations": place and api.get(job_path(job, "/allocations"), all=all_allocs, **place),
        "LatestDeployment": api.get(job_path(job, "/deployment")),
        "Evaluations": api.get(job_path(job, "/evaluations")),
    }


def _print_fields(job: Json, health: Json | None) -> None:
    fields(
        [
            ("ID", job["ID"]),
            ("Name", job["Name"]),
            ("Submit Date", timestamp(job["SubmitTime"])),
            ("Type", job["Type"]),
            ("Priority", job["Priority"]),
            ("Datacenters", ",".join(job["Datacenters"] or [])),
            ("Namespace", job["Namespace"]),
            ("Node Pool", job["NodePool"]),
            ("Status", _status(job)),
            *(_health_fields(health) if health else []),
            ("Periodic", bool(job.get("Periodic"))),
            ("Parameterized", bool(job.get("ParameterizedJob"))),
            *([("Next Launch", timestamp(at))] if (at := additions(job).get("NextLaunch")) else []),
        ]
    )


def _print_timers(state: Json, list_all: bool, verbose: bool) -> None:
    timers = [alloc for alloc in state["Allocations"] if alloc["ClientStatus"] in ("pending", "unknown")]
    _print_placement_failure(state["Evaluations"])
    heading("Timers")
    if list_all or len(timers) <= _TIMERS_LISTED:
        alloc_table(timers, verbose)
    else:
        versions = Counter(timer["JobVersion"] for timer in timers)
        table(("Version", "Timers"), sorted(versions.items(), reverse=True))


def _print_children(api: ApiClient, job: Json, place: dict[str, str | None]) -> None:
    children = children_of(api, job, **place)
    heading("Launched Jobs")
    if children:
        table(("ID", "Status"), [(child["ID"], _status(child)) for child in children])
    else:
        say("None yet")


def _print_state(state: Json, evals: bool, verbose: bool, *, by_site: bool) -> None:
    heading("Summary")
    groups = sorted(state["Summary"]["Summary"].items())
    table(
        ("Task Group", *_SUMMARY_COLUMNS),
        [(name, *(counts[column] for column in _SUMMARY_COLUMNS)) for name, counts in groups],
    )
    evaluations = sorted(state["Evaluations"], key=lambda evaluation: -evaluation["CreateIndex"])
    if evals or verbose:
        heading("Evaluations")
        _evaluation_table(evaluations, verbose)
    _print_placement_failure(evaluations)
    if state["LatestDeployment"]:
        heading("Latest Deployment")
        deployment_details(state["LatestDeployment"], verbose, with_job=False, brief=by_site)


def _print_placement_failure(evaluations: list[Json]) -> None:
    newest_first = sorted(evaluations, key=lambda evaluation: -evaluation["CreateIndex"])
    failures = next((e["FailedTGAllocs"] for e in newest_first if e.get("FailedTGAllocs")), None)
    if failures and any(evaluation["Status"] == "blocked" for evaluation in evaluations):
        heading("Placement Failure")
        say("\n".join(placement_failures(failures)))


def _print_allocs(api: ApiClient, allocs: list[Json], verbose: bool) -> None:
    heading("Allocations")
    alloc_table(allocs, verbose)
    if failing := [alloc for alloc in allocs if additions(alloc).get("FailingServices")]:
        heading("Failing Checks")
        rows = [
            (short(a["ID"], verbose), a["NodeName"], ",".join(additions(a)["FailingServices"]))
            for a in failing
        ]
        table(("ID", "Node", "Services"), rows)
    print_unreachable(api, allocs, verbose)


def _evaluation_table(evaluations: list[Json], verbose: bool) -> None:
    table(
        ("ID", "Priority", "Triggered By", "Status", "Placement Failures"),
        [
            (
                short(evaluation["ID"], verbose),
                evaluation["Priority"],
                evaluation["TriggeredBy"],
                Status(evaluation["Status"]),
                bool(evaluation.get("FailedTGAllocs")),
            )
            for evaluation in evaluations
        ],
    )


@click.command()
@job_argument
@click.option("-version", type=click.IntRange(0), metavar="N", help="This version, not the latest.")
@click.option("-hcl", is_flag=True, help="Print the file that was submitted.")
@json_flag
@with_api
def inspect(api: ApiClient, prefix: str, version: int | None, hcl: bool, as_json: bool) -> None:
    """Print a job as the servers hold it.

    With -json or -t it has no {"Job": ...} around it.

    \b
    Examples:
      moorage job inspect web
      moorage job inspect -hcl -version 2 web
    """
    job = find_job(api, prefix)
    if version is not None:
        versions = api.get(job_path(job, "/versions"))["Versions"]
        job = versions[_position_of(version, versions)]
    if hcl:
        say(api.get(job_path(job, "/submission"), version=job["Version"])["Source"].replace("\r\n", "\n"))
    else:
        print_json(job if as_json else {"Job": job})


def _position_of(version: int, versions: list[Json]) -> int:
    numbers = [job["Version"] for job in versions]
    if version not in numbers:
        kept = ", ".join(map(str, sorted(numbers)))
        raise click.ClickException(f'job "{versions[0]["ID"]}" has no version {version}; it has {kept}')
    return numbers.index(version)


@click.command()
@job_argument
@click.option("-all", "everything", is_flag=True, help="Include those of an earlier job with this id.")
@place_flags
@json_flag
@verbose_flag
@with_api
def allocs(
    api: ApiClient, prefix: str, everything: bool, as_json: bool, verbose: bool, **place: str | None
) -> None:
    """List a job's allocations.

    \b
    Example:
      moorage job allocs web
    """
    rows = api.get(job_path(find_job(api, prefix), "/allocations"), all=everything, **place)
    print_json(rows) if as_json else alloc_table(rows, verbose)


@click.command()
@job_argument
@click.option("-latest", is_flag=True, help="Show only the latest, in full.")
@click.option("-all", "everything", is_flag=True, help="Include those of an earlier job with this id.")
@json_flag
@verbose_flag
@with_api
def deployments(
    api: ApiClient, prefix: str, latest: bool, everything: bool, as_json: bool, verbose: bool
) -> None:
    """List a job's deployments.

    \b
    Example:
      moorage job deployments -latest web
    """
    job = find_job(api, prefix)
    found = api.get(job_path(job, "/deployment" if latest else "/deployments"), all=everything)
    if as_json:
        print_json(found)
    elif latest and found:
        deployment_details(found, verbose)
    else:
        deployment_table(found, verbose)


@click.command()
@job_argument
@click.option("-p", "diffs", is_flag=True, help="Show how each version differs from the one before.")
@click.option("-full", is_flag=True, help="Print each version whole.")
@click.option("-version", type=click.IntRange(0), metavar="N", help="Only this version.")
@json_flag
@with_api
def history(api: ApiClient, prefix: str, diffs: bool, full: bool, version: int | None, as_json: bool) -> None:
    """List a job's versions.

    \b
    Example:
      moorage job history -p web
    """
    reply = api.get(job_path(find_job(api, prefix), "/versions"), diffs=diffs)
    versions, changes = reply["Versions"], reply.get("Diffs") or []
    positions = range(len(versions)) if version is None else [_position_of(version, versions)]
    if as_json:
        print_json(versions if version is None else versions[positions[0]])
        return
    for position in positions:
        job = versions[position]
        fields(
            [
                ("Version", job["Version"]),
                ("Stable", job["Stable"]),
                ("Submit Date", timestamp(job["SubmitTime"])),
            ]
        )
        if full:
            print_json({"Job": job})
        if position < len(changes):
            say("Diff        =")
            print_job_diff(changes[position], verbose=False)
        elif position != positions[-1]:
            say()


@click.command()
@job_argument
@site_flag
@json_flag
@with_api
def explain(api: ApiClient, prefix: str, site: str | None, as_json: bool) -> None:
    """Tell what happened to a job, why, and what it waits for.

    \b
    Examples:
      moorage job explain web
      moorage job explain -site shop-17 till
    """
    try:
        # A purged job's story outlives it, under its exact id.
        explanation = api.get(job_path({"ID": prefix}, "/explain"), site=site)
    except ApiError as error:
        if error.status != 404:
            raise
        explanation = api.get(job_path(find_job(api, prefix), "/explain"), site=site)
    print_json(explanation) if as_json else print_explanation(explanation)


COMMANDS = [status, list_command, inspect, allocs, deployments, history, explain]
