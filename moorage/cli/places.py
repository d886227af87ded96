"""`-site` and `-node`, which narrow a command to one place."""

from collections.abc import Callable
from typing import Any

import click


def place_flags(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds `site` and `node`, which are the API's own names."""
    node = click.option(
        "-node", metavar="NODE", help="Only on this node, by its name or the start of its id."
    )
    return site_flag(node(command))


site_flag = click.option("-site", metavar="SITE", help="Only in this site.")
