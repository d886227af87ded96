"""`moorage version`."""

import click

from fsm.release import VERSION
from moorage.cli.output import say


@click.command()
def version() -> None:
    """Print the version.

    \b
    Example:
      moorage version
    """
    say(f"moorage v{VERSION}")
