"""A node's identity: revoking it, changing what it may claim to be, and handing its name to a new machine."""

import click

from moorage.cli.connection import with_api
from moorage.cli.flags import confirm, yes_flag
from moorage.cli.lookup import Json, find_node
from moorage.cli.monitor import show_warnings
from moorage.cli.output import heading, say
from rpc.api_client import ApiClient

_node_argument = click.argument("prefix", metavar="NODE")


@click.command()
@_node_argument
@yes_flag
@with_api
def revoke(api: ApiClient, prefix: str, yes: bool) -> None:
    """Shut a stolen node out for good, with the join token that it came by.

    Its link is closed, its work is replaced as for any node that has gone silent, and the variables that it
    may have held are listed. NODE is as `moorage acl nodes` shows it.

    \b
    Example:
      moorage node revoke kiosk-17
    """
    node = _find_identity(api, prefix)
    if not yes:
        confirm(f'"{node["Name"]}" ({node["ID"][:8]}) can never come back under this id. Revoke it?')
    reply = api.put(f"/v1/node/{node['ID']}/revoke")
    say(f'Node "{node["ID"]}" revoked')
    show_warnings(reply)
    if paths := reply.get("Variables"):
        heading("Variables to Change")
        say("\n".join(paths))


@click.command()
@_node_argument
@click.option("-name", help="Its new name.")
@click.option("-pool", help="Its new node pool.")
@click.option("-datacenter", help="Its new datacenter.")
@click.option("-site", help="Its new site. -site= takes it out of its site.")
@with_api
def allow(
    api: ApiClient, prefix: str, name: str | None, pool: str | None, datacenter: str | None, site: str | None
) -> None:
    """Let a node take another name, pool, datacenter or site. Then change its config to match.

    \b
    Example:
      moorage node allow -pool=tills kiosk-17
    """
    if not (name or pool or datacenter) and site is None:
        raise click.UsageError("Give -name, -pool, -datacenter or -site.")
    node = _find_identity(api, prefix)
    api.put(
        f"/v1/node/{node['ID']}/claims",
        {"Name": name, "NodePool": pool, "Datacenter": datacenter, "Site": site},
    )
    say(f'Node "{node["ID"]}" must use the new values from its next connection')


@click.command()
@_node_argument
@yes_flag
@with_api
def replace(api: ApiClient, prefix: str, yes: bool) -> None:
    """Retire a dead machine, so that a new one can take its name.

    Its work counts as ended, and its identity is revoked. Where nodes need a join token, this prints one that
    only the replacement can use.

    \b
    Example:
      moorage node replace kiosk-17
    """
    silent = [row for row in api.get("/v1/nodes") if row["Name"] == prefix and row["Status"] != "ready"]
    node = silent[0] if len(silent) == 1 else _find_any(api, prefix)
    if not yes:
        confirm(
            f'Is "{node["Name"]}" ({node["ID"][:8]}) off for good? If it still runs, work will run twice.'
        )
    reply = api.put(f"/v1/node/{node['ID']}/replace")
    say(f'Node "{node["ID"]}" retired. Start its replacement with an empty data folder')
    if secret := reply.get("JoinToken"):
        say(f'and this in its client block, within 7 days:\n\n  join_token = "{secret}"')


def _find_any(api: ApiClient, prefix: str) -> Json:
    """One that has been down for long is collected, and only its identity is left."""
    is_listed = any(row["Name"] == prefix or row["ID"].startswith(prefix) for row in api.get("/v1/nodes"))
    uses_acls = api.get("/v1/agent/self")["config"].get("ACL", {}).get("Enabled")
    return find_node(api, prefix) if is_listed or not uses_acls else _find_identity(api, prefix)


def _find_identity(api: ApiClient, prefix: str) -> Json:
    rows = api.get("/v1/acl/nodes")
    matches = [
        row for row in rows if prefix and (row["Name"] == prefix or row["ID"].startswith(prefix.lower()))
    ]
    matches = [row for row in matches if not row["RevokeTime"]] or matches[:1]
    if len(matches) != 1:
        found = ", ".join(f"{row['ID']} ({row['Name']})" for row in matches[:10])
        problem = f"matches several nodes: {found}" if matches else "names no node in `moorage acl nodes`"
        raise click.ClickException(f'"{prefix}" {problem}')
    identity: Json = matches[0]
    return identity


COMMANDS = [revoke, allow, replace]
