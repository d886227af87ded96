"""`moorage node meta`."""

import click

from moorage.cli.connection import with_api
from moorage.cli.flags import ASSIGNMENT, json_flag
from moorage.cli.lookup import find_node
from moorage.cli.output import fields, heading, print_json, say
from rpc.api_client import ApiClient

_node_flag = click.option("-node-id", "prefix", metavar="NODE", help="By default, the node at -address.")


@click.group()
def meta() -> None:
    """Read and change a node's metadata, which constraints can use."""


@meta.command()
@click.argument("pairs", metavar="[KEY=VALUE]...", nargs=-1, type=ASSIGNMENT)
@_node_flag
@click.option("-unset", default="", metavar="KEY,...", help="Remove these keys.")
@with_api
def apply(api: ApiClient, pairs: tuple[tuple[str, str], ...], prefix: str | None, unset: str) -> None:
    """Set or remove keys. The change outlasts a restart.

    \b
    Example:
      moorage node meta apply -node-id kiosk-17 -unset old_rack rack=b2
    """
    changes: dict[str, str | None] = {**dict.fromkeys(filter(None, unset.split(","))), **dict(pairs)}
    if not changes:
        raise click.UsageError("Give a key=value, or -unset.")
    node_id = None if prefix is None else find_node(api, prefix)["ID"]
    api.put("/v1/client/metadata", {"NodeID": node_id or "", "Meta": changes}, node_id=node_id)


@meta.command()
@_node_flag
@json_flag
@with_api
def read(api: ApiClient, prefix: str | None, as_json: bool) -> None:
    """Show the keys, and where each came from.

    \b
    Example:
      moorage node meta read -node-id kiosk-17
    """
    found = api.get("/v1/client/metadata", node_id=None if prefix is None else find_node(api, prefix)["ID"])
    if as_json:
        print_json(found)
        return
    say("All Meta", bold=True)
    fields(sorted((found["Meta"] or {}).items()))
    for kind in ("Dynamic", "Static"):
        heading(f"{kind} Meta")
        fields(
            (key, "<unset>" if value is None else value) for key, value in sorted((found[kind] or {}).items())
        )
