"""`moorage job rebalance`."""

import click

from moorage.cli.connection import with_api
from moorage.cli.flags import detach_flag, verbose_flag
from moorage.cli.lookup import Json, find_job, job_path
from moorage.cli.monitor import EXIT_UNPLACED, progress, show_warnings, watch
from moorage.cli.output import say, short, table
from moorage.commands.job.arguments import job_argument
from rpc.api_client import ApiClient


@click.command()
@job_argument
@click.option(
    "-group",
    "groups",
    multiple=True,
    metavar="NAME",
    help="Only this group, even if its copies must stop before their successors start. Repeatable.",
)
@click.option("-dry-run", is_flag=True, help="Show the moves, and make none.")
@detach_flag
@verbose_flag
@with_api
def rebalance(
    api: ApiClient, prefix: str, groups: tuple[str, ...], dry_run: bool, detach: bool, verbose: bool
) -> int:
    """Move a service's copies to where they would be placed today.

    Each copy stops only once its successor works. Exits with 2 if a move is called off.

    \b
    Examples:
      moorage job rebalance -dry-run web
      moorage job rebalance -group database shop
    """
    job = find_job(api, prefix)
    reply = api.put(job_path(job, "/rebalance"), {"Groups": groups, "DryRun": dry_run})
    show_warnings(reply)
    if not (moves := reply["Moves"]):
        say("Nothing to move")
        return 0
    table(["Alloc ID", "Name", "From", "To", "Order"], [_row(move, verbose) for move in moves])
    if dry_run:
        return 0
    if detach:
        say(f"Evaluation ID: {reply['EvalID']}")
        return 0
    return _follow(api, job, {move["AllocID"]: move for move in moves})


def _row(move: Json, verbose: bool) -> list[str]:
    order = "stop first" if move["StopsFirst"] else "start first"
    return [short(move["AllocID"], verbose), move["Name"], move["FromNodeName"], move["ToNodeName"], order]


def _follow(api: ApiClient, job: Json, pending: dict[str, Json]) -> int:
    progress(f"Monitoring the moves; `moorage job explain {job['ID']}` says what they wait for", major=True)
    exit_code, looks = 0, watch(api, job_path(job, "/allocations"))
    while pending:
        allocs = {alloc["ID"]: alloc for alloc in next(looks)}
        for alloc_id, move in list(pending.items()):
            if (moved := _has_moved(allocs, alloc_id)) is None:
                continue
            del pending[alloc_id]
            if moved:
                progress(f"{move['Name']} has left {move['FromNodeName']}")
            else:
                progress(f"{move['Name']} was not moved: see `moorage alloc explain {short(alloc_id)}`")
                exit_code = EXIT_UNPLACED
    progress("Rebalance finished", major=True)
    return exit_code


def _has_moved(allocs: dict[str, Json], alloc_id: str) -> bool | None:
    """None while its move is still to come, or under way."""
    if (alloc := allocs.get(alloc_id)) is None:
        return False
    if alloc["Moorage"]["StopCause"] == "migrated":
        return True if alloc["ClientStatus"] not in ("pending", "running") else None
    runs_on = alloc["DesiredStatus"] == "run" and alloc["ClientStatus"] in ("pending", "running")
    return None if runs_on and alloc["Moorage"]["MovingTo"] else False
