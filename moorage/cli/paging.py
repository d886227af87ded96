"""Lists that come in pages."""

from collections.abc import Callable
from typing import Any

import click

from moorage.cli.lookup import Json
from moorage.cli.output import warn
from rpc.api_client import ApiClient


def paging_flags(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds `per_page`, `next_token` and `filter`, which are the API's own names."""
    for option in (
        click.option("-page-token", "next_token", metavar="TOKEN", help="Start where the last page ended."),
        click.option("-per-page", type=click.IntRange(0), metavar="N", help="Show at most this many."),
        click.option("-filter", metavar="EXPRESSION", help="""Such as 'Status == "running"'."""),
    ):
        command = option(command)
    return command


def get_page(api: ApiClient, path: str, **params: object) -> list[Json]:
    reply = api.request("GET", path, params=params)
    if token := reply.headers.get("X-Nomad-NextToken"):
        click.get_current_context().call_on_close(lambda: warn(f"There are more: add -page-token {token}"))
    rows: list[Json] = reply.json() or []
    return rows
