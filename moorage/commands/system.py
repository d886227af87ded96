"""`moorage system`."""

import click

from moorage.cli.connection import with_api
from rpc.api_client import ApiClient


@click.group()
def system() -> None:
    """Maintain the cluster's state."""


@system.command()
@with_api
def gc(api: ApiClient) -> None:
    """Collect all that has ended, whatever its age.

    \b
    Example:
      moorage system gc
    """
    api.put("/v1/system/gc")
