"""`site meta`."""

import click

from moorage.cli.connection import with_api
from moorage.cli.flags import ASSIGNMENT, json_flag
from moorage.cli.monitor import show_warnings
from moorage.cli.output import fields, heading, print_json
from rpc.api_client import ApiClient, segment


@click.command()
@click.argument("name", metavar="SITE")
@click.argument("pairs", metavar="[KEY=VALUE]...", nargs=-1, type=ASSIGNMENT)
@click.option("-unset", default="", metavar="KEY,...", help="Remove these keys.")
@click.option(
    "-time-zone", metavar="ZONE", help="Such as Europe/Oslo. Update windows go by it. At first UTC."
)
@json_flag
@with_api
def meta(
    api: ApiClient,
    name: str,
    pairs: tuple[tuple[str, str], ...],
    unset: str,
    time_zone: str | None,
    as_json: bool,
) -> None:
    """Show or change a site's meta and time zone.

    Constraints, tasks and templates know them as ${site.meta.KEY} and ${site.time_zone}.

    \b
    Examples:
      moorage site meta shop-17
      moorage site meta -time-zone Europe/Oslo shop-17 region=north tills=4
    """
    path = f"/v1/site/{segment(name)}"
    changes: dict[str, str | None] = {**dict.fromkeys(filter(None, unset.split(","))), **dict(pairs)}
    if changes or time_zone:
        reply = api.put(path, {"Meta": changes, "TimeZone": time_zone})
        show_warnings(reply)
    else:
        reply = api.get(path)
    if as_json:
        print_json({key: reply[key] for key in ("Name", "TimeZone", "Meta")})
        return
    fields([("Name", reply["Name"]), ("Time Zone", reply["TimeZone"])])
    if reply["Meta"]:
        heading("Meta")
        fields(reply["Meta"].items())
