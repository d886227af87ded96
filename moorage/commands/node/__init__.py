"""`moorage node`."""

import click

from moorage.commands.node import control, identity, meta, read, unclaimed


@click.group(
    commands=[read.status, *control.COMMANDS, meta.meta, *identity.COMMANDS, unclaimed.stop_unclaimed]
)
def node() -> None:
    """Look at nodes and take them out of service.

    A NODE is a node's name, or the start of its id. With -self it is the node at -address, which answers
    `status` and `drain` even with no server in reach.

    \b
    Examples:
      moorage node status
      moorage node drain -self -enable
    """
