"""`moorage service`."""

from typing import Any

import click

from moorage.cli.connection import with_api
from moorage.cli.flags import json_flag, verbose_flag
from moorage.cli.lookup import Json
from moorage.cli.output import print_json, say, short, table
from moorage.cli.paging import get_page, paging_flags
from moorage.cli.places import place_flags
from moorage.cli.render import host_and_port
from rpc.api_client import ApiClient, segment

_NONE_FOUND = "No service registrations found"


@click.group()
def service() -> None:
    """Look services up. Those on unreachable nodes are left out."""


@service.command("list")
@place_flags
@json_flag
@with_api
def list_services(api: ApiClient, as_json: bool, **place: str | None) -> None:
    """List the services.

    \b
    Example:
      moorage service list
    """
    namespaces = api.get("/v1/services", **place)
    shown = ["Namespace"] if len(namespaces) > 1 else []
    rows = [
        (entry["ServiceName"], *(space[key] for key in shown), _tags(entry))
        for space in namespaces
        for entry in space["Services"]
    ]
    if as_json:
        print_json(namespaces)
    else:
        table(("Service Name", *shown, "Tags"), sorted(rows)) if rows else say(_NONE_FOUND)


@service.command()
@click.argument("name")
@place_flags
@paging_flags
@json_flag
@verbose_flag
@with_api
def info(api: ApiClient, name: str, as_json: bool, verbose: bool, **page: Any) -> None:
    """Show where a service runs.

    \b
    Example:
      moorage service info web
    """
    entries = get_page(api, f"/v1/service/{segment(name)}", **page)
    if as_json:
        print_json(entries)
    elif not entries:
        say(_NONE_FOUND)
    else:
        table(
            ("Job ID", "Address", "Tags", "Node", "Alloc ID", "Checks"),
            [
                (
                    entry["JobID"],
                    host_and_port(entry["Address"], entry["Port"]),
                    _tags(entry),
                    entry["Moorage"].get("NodeName") or short(entry["NodeID"], verbose),
                    short(entry["AllocID"], verbose),
                    "passing" if entry["Moorage"]["Passing"] else "failing",
                )
                for entry in entries
            ],
        )


def _tags(entry: Json) -> str:
    return f"[{','.join(entry['Tags'] or [])}]"
