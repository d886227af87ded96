"""`moorage deployment`."""

from typing import Any

import click

from moorage.cli.connection import complete, with_api
from moorage.cli.flags import detach_flag, json_flag, verbose_flag
from moorage.cli.lookup import Json, find_deployment
from moorage.cli.monitor import follow, follow_deployment
from moorage.cli.output import heading, print_json, say
from moorage.cli.paging import get_page, paging_flags
from moorage.cli.places import place_flags
from moorage.cli.render import MOST_LISTED, deployment_details, deployment_table, progress_lines
from rpc.api_client import ApiClient

_deployment_argument = click.argument("prefix", metavar="DEPLOYMENT", shell_complete=complete("deployments"))


@click.group()
def deployment() -> None:
    """Watch and steer rollouts.

    A DEPLOYMENT is the start of a deployment's id.
    """


@deployment.command("list")
@place_flags
@paging_flags
@json_flag
@verbose_flag
@with_api
def list_deployments(api: ApiClient, as_json: bool, verbose: bool, **page: Any) -> None:
    """List the deployments.

    \b
    Example:
      moorage deployment list -filter 'Status == "running"'
    """
    rows = get_page(api, "/v1/deployments", **page)
    print_json(rows) if as_json else deployment_table(rows, verbose)


@deployment.command()
@click.argument("prefix", metavar="[DEPLOYMENT]", shell_complete=complete("deployments"), required=False)
@click.option("-monitor", is_flag=True, help="Follow it to its end; exit 1 unless it succeeds.")
@json_flag
@verbose_flag
@with_api
def status(api: ApiClient, prefix: str | None, monitor: bool, as_json: bool, verbose: bool) -> int:
    """Show a deployment.

    \b
    Example:
      moorage deployment status -monitor 96cc
    """
    if monitor and (as_json or prefix is None):
        raise click.ClickException("-monitor needs a deployment, and does not go with -json")
    found: Any = api.get("/v1/deployments") if prefix is None else find_deployment(api, prefix)
    if monitor:
        return follow_deployment(api, found["ID"], verbose)
    if as_json:
        print_json(found)
    elif prefix is None:
        deployment_table(found, verbose)
    else:
        deployment_details(found, verbose)
        allocs = api.get(f"/v1/deployment/allocations/{found['ID']}") if found["Status"] == "running" else []
        if lines := progress_lines(allocs, verbose):
            heading("Progress")
            shown = list(lines.values())[: None if verbose else MOST_LISTED]
            say("\n".join(shown + [f"and {len(lines) - len(shown)} more"] * (len(lines) > len(shown))))
    return 0


@deployment.command()
@_deployment_argument
@click.option("-group", "groups", multiple=True, metavar="NAME", help="Only this group. Repeatable.")
@click.option("-wave", metavar="NAME", help="Only this wave, and even if it is held for lack of evidence.")
@detach_flag
@verbose_flag
@with_api
def promote(
    api: ApiClient, prefix: str, groups: tuple[str, ...], wave: str | None, detach: bool, verbose: bool
) -> int:
    """Promote healthy canaries or a wave, so that the rollout goes on.

    \b
    Examples:
      moorage deployment promote 96cc
      moorage deployment promote -wave pilot 96cc
    """
    named = {"Wave": wave} if wave else {}
    reply = _steer(api, prefix, "promote", "promoted", All=not groups, Groups=groups or None, **named)
    return follow(api, reply, detach, verbose)


@deployment.command()
@_deployment_argument
@detach_flag
@verbose_flag
@with_api
def fail(api: ApiClient, prefix: str, detach: bool, verbose: bool) -> None:
    """End a rollout as failed. With auto_revert, the job goes back.

    \b
    Example:
      moorage deployment fail 96cc
    """
    reply = _steer(api, prefix, "fail", "failed")
    if reply.get("RevertedJobVersion") is not None:
        say(f"Auto-reverted to job version {reply['RevertedJobVersion']}")
    # That the deployment ends as failed is this command's success.
    follow(api, reply, detach, verbose)


@deployment.command()
@_deployment_argument
@with_api
def pause(api: ApiClient, prefix: str) -> None:
    """Hold a rollout where it is.

    \b
    Example:
      moorage deployment pause 96cc
    """
    _steer(api, prefix, "pause", "paused", Pause=True)


@deployment.command()
@_deployment_argument
@detach_flag
@verbose_flag
@with_api
def resume(api: ApiClient, prefix: str, detach: bool, verbose: bool) -> int:
    """Let a paused rollout go on.

    \b
    Example:
      moorage deployment resume 96cc
    """
    return follow(api, _steer(api, prefix, "pause", "resumed", Pause=False), detach, verbose)


def _steer(api: ApiClient, prefix: str, route: str, done: str, **request: object) -> Json:
    deployment_id = find_deployment(api, prefix)["ID"]
    reply: Json = api.put(
        f"/v1/deployment/{route}/{deployment_id}", {"DeploymentID": deployment_id, **request}
    )
    say(f'Deployment "{deployment_id}" {done}')
    return reply
