"""`moorage version`."""

import click

from moorage.cli.output import say


@click.command()
def version() -> None:
    """Print the version.

    \b
    Example:
      moorage version
    """
    from importlib import metadata

    say(f"moorage v{metadata.version('moorage')}")
