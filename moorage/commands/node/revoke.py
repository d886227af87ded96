"""`moorage node revoke`."""

import click

from moorage.cli.connection import with_api
from moorage.cli.flags import confirm, yes_flag
from moorage.cli.monitor import show_warnings
from moorage.cli.output import say
from rpc.api_client import ApiClient


@click.command()
@click.argument("prefix", metavar="NODE")
@yes_flag
@with_api
def revoke(api: ApiClient, prefix: str, yes: bool) -> None:
    """Shut a stolen node out for good, with the join token that it came by.

    Its link is closed, and its work is replaced as for any node that has gone silent. NODE is as
    `moorage acl nodes` shows it: a node cannot hide by changing its name.

    \b
    Example:
      moorage node revoke kiosk-17
    """
    rows = api.get("/v1/acl/nodes")
    matches = [
        row for row in rows if prefix and (row["Name"] == prefix or row["ID"].startswith(prefix.lower()))
    ]
    matches = [row for row in matches if not row["RevokeTime"]] or matches[:1]
    if len(matches) != 1:
        found = ", ".join(f"{row['ID']} ({row['Name']})" for row in matches[:10])
        problem = f"matches several nodes: {found}" if matches else "names no node in `moorage acl nodes`"
        raise click.ClickException(f'"{prefix}" {problem}')
    node = matches[0]
    if not yes:
        confirm(f'"{node["Name"]}" ({node["ID"][:8]}) can never come back under this id. Revoke it?')
    reply = api.put(f"/v1/node/{node['ID']}/revoke")
    say(f'Node "{node["ID"]}" revoked')
    show_warnings(reply)
