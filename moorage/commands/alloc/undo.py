"""`alloc start` and `alloc rollback`, which a node carries out with no server."""

from collections.abc import Callable

import click

from moorage.cli.connection import with_api
from moorage.cli.flags import verbose_flag
from moorage.cli.lookup import Json, find_alloc, find_job, job_path, own_node_id
from moorage.cli.monitor import show_warnings
from moorage.cli.output import say, short
from moorage.commands.alloc.arguments import alloc_argument
from rpc.api_client import ApiClient

_job_flag = click.option(
    "-job", "by_job", is_flag=True, help="ALLOCATION names a job: take its copies on the agent's own node."
)


@click.command()
@alloc_argument
@_job_flag
@verbose_flag
@with_api
def start(api: ApiClient, prefix: str, by_job: bool, verbose: bool) -> None:
    """Start again what was stopped on a node that is cut off.

    Run it on that node. What `node drain -self` stopped starts again with `node drain -self -disable`.

    \b
    Example:
      moorage alloc start -job till
    """

    def was_stopped(alloc: Json) -> bool:
        is_ending = alloc["Moorage"]["Ending"] == "stopped-locally" or alloc["ClientStatus"] == "running"
        return bool(is_ending and alloc["DesiredStatus"] == "stop")

    for alloc in _chosen(api, prefix, by_job, was_stopped, "that was stopped on this node"):
        show_warnings(api.put(f"/v1/client/allocation/{alloc['ID']}/start"))
        say(f'Allocation "{short(alloc["ID"], verbose)}" ({alloc["Name"]}) starts again')


@click.command()
@alloc_argument
@_job_flag
@verbose_flag
@with_api
def rollback(api: ApiClient, prefix: str, by_job: bool, verbose: bool) -> None:
    """Take a copy back to the last stable version, also on a node that is cut off.

    The servers fail the deployment when they hear of it, and leave the copy at that version until the job
    has a new one. `job revert` takes a whole job back.

    \b
    Example:
      moorage alloc rollback -job till
    """

    def is_copy(alloc: Json) -> bool:
        is_live = alloc["DesiredStatus"] == "run" and alloc["ClientStatus"] in ("pending", "running")
        return is_live and (alloc["ClientStatus"] == "running" or not alloc["Moorage"]["PrepareOnly"])

    for alloc in _chosen(api, prefix, by_job, is_copy, "on this node"):
        show_warnings(reply := api.put(f"/v1/client/allocation/{alloc['ID']}/rollback"))
        name = f'"{short(alloc["ID"], verbose)}" ({alloc["Name"]})'
        say(f"Allocation {name} goes back to job version {reply['JobVersion']}")


def _chosen(
    api: ApiClient, prefix: str, by_job: bool, suits: Callable[[Json], bool], which: str
) -> list[Json]:
    if not by_job:
        return [find_alloc(api, prefix)]
    job = find_job(api, prefix)
    if found := list(filter(suits, api.get(job_path(job, "/allocations"), node=own_node_id(api)))):
        return found
    raise click.ClickException(f'job "{job["ID"]}" has no copy {which}')


COMMANDS = [start, rollback]
