"""Copies that run on after a restore although no job has them."""

import click

from moorage.cli.connection import with_api
from moorage.cli.lookup import Json, find_node
from moorage.cli.output import Status, heading, say, short, table
from moorage.cli.unconfirmed import additions
from rpc.api_client import ApiClient


def print_unclaimed(node: Json, verbose: bool) -> None:
    if copies := additions(node).get("Unclaimed"):
        heading("Unclaimed Allocations")
        rows = [
            (short(c["ID"], verbose), c["Name"], c["JobVersion"], Status(c["ClientStatus"])) for c in copies
        ]
        table(("ID", "Name", "Version", "Status"), rows)
        say("A restore undid their placement. Run their job to adopt them, or `moorage node stop-unclaimed`.")


@click.command("stop-unclaimed")
@click.argument("prefix", metavar="NODE")
@click.argument("alloc_prefix", metavar="[ALLOCATION]", default="")
@with_api
def stop_unclaimed(api: ApiClient, prefix: str, alloc_prefix: str) -> None:
    """Stop what runs on a node since a restore, and that no job has adopted.

    \b
    Example:
      moorage node stop-unclaimed kiosk-17
    """
    node = find_node(api, prefix, False)
    copies = [c for c in additions(node).get("Unclaimed", ()) if c["ID"].startswith(alloc_prefix.lower())]
    if not copies:
        which = f' that starts with "{alloc_prefix}"' if alloc_prefix else ""
        raise click.ClickException(f'Node "{node["Name"]}" has no unclaimed allocation{which}')
    for copy in copies:
        api.put(f"/v1/node/{node['ID']}/unclaimed/{copy['ID']}/stop")
        say(f"Told {copy['Name']} ({short(copy['ID'], False)}) to stop")
