"""`moorage job restart`."""

import math
import re
import time
from typing import Any, NamedTuple

import click

from moorage.cli.connection import with_api
from moorage.cli.flags import DURATION_NS, confirm, verbose_flag, yes_flag
from moorage.cli.lookup import Json, find_job, job_path
from moorage.cli.monitor import progress, watch
from moorage.cli.output import duration, say, short, warn
from moorage.cli.places import place_flags
from moorage.cli.render import placement_failures, plural
from moorage.commands.job.arguments import job_argument
from rpc.api_client import ApiClient, ApiError


class _Choices(NamedTuple):
    groups: tuple[str, ...]
    tasks: tuple[str, ...]
    all_tasks: bool
    reschedule: bool
    no_shutdown_delay: bool
    on_error: str
    yes: bool
    verbose: bool


@click.command()
@job_argument
@click.option("-group", "groups", multiple=True, metavar="NAME", help="Only this group. Repeatable.")
@click.option("-task", "tasks", multiple=True, metavar="NAME", help="Only this task. Repeatable.")
@click.option("-all-tasks", is_flag=True, help="Also run again the tasks that have ended, such as hooks.")
@click.option("-batch-size", default="1", metavar="N|N%", help="Allocations in each batch. Default: 1.")
@click.option("-batch-wait", default="0", metavar="DURATION|ask", help="The pause between batches.")
@click.option("-reschedule", is_flag=True, help="Replace the allocations instead of restarting in place.")
@click.option("-no-shutdown-delay", is_flag=True, help="With -reschedule, skip every shutdown_delay.")
@click.option("-on-error", type=click.Choice(["ask", "fail"]), default="ask", help="After a failed batch.")
@place_flags
@yes_flag
@verbose_flag
@with_api
def restart(
    api: ApiClient,
    prefix: str,
    batch_size: str,
    batch_wait: str,
    site: str | None,
    node: str | None,
    **flags: Any,
) -> None:
    """Restart a job's allocations, a batch at a time.

    A batch is over once its tasks run again.
    An allocation on an unreachable node counts as a failure: it was not restarted.

    \b
    Examples:
      moorage job restart web
      moorage job restart -site shop-17 till
      moorage job restart -batch-size 25% -batch-wait 30s -task proxy web
    """
    choices = _Choices(**flags)
    wait_ns = (
        None if batch_wait == "ask" else DURATION_NS.convert(batch_wait, None, click.get_current_context())
    )
    job = find_job(api, prefix)
    _check(job, choices)
    if job["ID"] != prefix and not choices.yes:
        confirm(f'Are you sure you want to restart job "{job["ID"]}"?')
    listed = api.get(job_path(job, "/allocations"), site=site, node=node)
    allocs = [alloc for alloc in listed if _is_chosen(alloc, choices)]
    size, failed = _batch_size(batch_size, len(allocs)), 0
    if not allocs:
        say("No allocations to restart")
        return
    progress(f"Restarting {plural(len(allocs), 'allocation')}", major=True)
    for first in range(0, len(allocs), size):
        failures = _restart_batch(api, allocs[first : first + size], choices)
        failed += failures
        if first + size < len(allocs):
            _pause(failures, wait_ns, choices)
    if failed:
        raise click.ClickException(f"{failed} of {plural(len(allocs), 'allocation')} did not restart")
    progress("Job restart finished", major=True)
    say("\nJob restarted successfully!", color="green")


def _check(job: Json, choices: _Choices) -> None:
    if choices.tasks and (choices.all_tasks or choices.reschedule):
        raise click.ClickException("-task goes with neither -all-tasks nor -reschedule")
    if choices.no_shutdown_delay and not choices.reschedule:
        raise click.ClickException("-no-shutdown-delay needs -reschedule")
    groups = [group for group in job["TaskGroups"] if not choices.groups or group["Name"] in choices.groups]
    known = {"group": [g["Name"] for g in groups], "task": [t["Name"] for g in groups for t in g["Tasks"]]}
    for kind, names in (("group", choices.groups), ("task", choices.tasks)):
        if missing := [name for name in names if name not in known[kind]]:
            raise click.ClickException(f'job "{job["ID"]}" has no {kind} "{missing[0]}" to restart')


def _is_chosen(alloc: Json, choices: _Choices) -> bool:
    return (
        alloc["DesiredStatus"] == "run"
        and alloc["ClientStatus"] in ("running", "unknown")
        and (not choices.groups or alloc["TaskGroup"] in choices.groups)
        and (not choices.tasks or any(task in (alloc["TaskStates"] or {}) for task in choices.tasks))
    )


def _batch_size(text: str, total: int) -> int:
    if not (found := re.fullmatch(r"([1-9]\d{0,8})(%?)", text)):
        raise click.ClickException(f'-batch-size "{text}" is neither a number nor a percentage above 0')
    return math.ceil(total * int(found[1]) / 100) if found[2] else int(found[1])


def _pause(failures: int, wait_ns: int | None, choices: _Choices) -> None:
    if failures and choices.on_error == "fail":
        raise click.ClickException("stopped after a batch that failed")
    if not choices.yes and (failures or wait_ns is None):
        confirm("Proceed with the next batch?")
    if wait_ns:
        progress(f"Waiting {duration(wait_ns)} before the next batch", major=True)
        time.sleep(wait_ns / 1e9)


def _restart_batch(api: ApiClient, allocs: list[Json], choices: _Choices) -> int:
    """Returns how many failed."""
    from concurrent.futures import ThreadPoolExecutor

    def attempt(alloc: Json) -> bool:
        try:
            _replace(api, alloc, choices) if choices.reschedule else _restart_in_place(api, alloc, choices)
        except (ApiError, click.ClickException) as error:
            which = f'"{short(alloc["ID"], choices.verbose)}" on {alloc["NodeName"]}'
            warn(f"Allocation {which} did not restart: {error}")
            return False
        return True

    if len(allocs) == 1:
        return not attempt(allocs[0])
    with ThreadPoolExecutor(min(len(allocs), 64)) as pool:
        return list(pool.map(attempt, allocs)).count(False)


def _restart_in_place(api: ApiClient, alloc: Json, choices: _Choices) -> None:
    where = f'in allocation "{short(alloc["ID"], choices.verbose)}" for group "{alloc["TaskGroup"]}"'
    where += f" on {alloc['NodeName']}"
    path, named = (
        f"/v1/allocation/{alloc['ID']}",
        [task for task in choices.tasks if task in alloc["TaskStates"]],
    )
    before = api.get(path)["TaskStates"]
    for task in named or [""]:
        what = f'task "{task}"' if task else "all tasks" if choices.all_tasks else "running tasks"
        progress(f"Restarting {what} {where}")
        api.put(
            f"/v1/client/allocation/{alloc['ID']}/restart", {"TaskName": task, "AllTasks": choices.all_tasks}
        )
    # Or the next batch would leave the catalog while this one still waits out its shutdown_delay.
    restarts = {
        name: before[name]["Restarts"] for name in named or before if before[name]["State"] == "running"
    }
    now = next(
        a
        for a in watch(api, path)
        if a["ClientStatus"] not in ("pending", "running") or _is_back(a, restarts)
    )
    if now["ClientStatus"] not in ("running", "complete"):
        raise click.ClickException(f"it is {now['ClientStatus']}")


def _is_back(alloc: Json, restarts_before: dict[str, int]) -> bool:
    states = [(alloc["TaskStates"][name], before) for name, before in restarts_before.items()]
    return alloc["ClientStatus"] == "running" and all(
        state["State"] == "dead" or (state["State"] == "running" and state["Restarts"] > before)
        for state, before in states
    )


def _replace(api: ApiClient, alloc: Json, choices: _Choices) -> None:
    if alloc["ClientStatus"] == "unknown":
        raise click.ClickException("its node is unreachable")
    progress(
        f'Rescheduling allocation "{short(alloc["ID"], choices.verbose)}" for group "{alloc["TaskGroup"]}"'
    )
    reply = api.put(f"/v1/allocation/{alloc['ID']}/stop", no_shutdown_delay=choices.no_shutdown_delay)
    evaluation = next(e for e in watch(api, f"/v1/evaluation/{reply['EvalID']}") if e["Status"] != "pending")
    if failures := evaluation.get("FailedTGAllocs"):
        raise click.ClickException(" ".join(line.strip() for line in placement_failures(failures)))
    old = next(a for a in watch(api, f"/v1/allocation/{alloc['ID']}") if a.get("NextAllocation"))
    new = next(
        a for a in watch(api, f"/v1/allocation/{old['NextAllocation']}") if a["ClientStatus"] != "pending"
    )
    if new["ClientStatus"] not in ("running", "complete"):
        raise click.ClickException(f"its replacement {short(new['ID'])} is {new['ClientStatus']}")
