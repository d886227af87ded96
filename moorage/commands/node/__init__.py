"""`moorage node`."""

import click

from moorage.cli.scopes import scope_commands
from moorage.commands.node import control, identity, meta, read, unclaimed

_pool = scope_commands(
    "pool", "node pool", "/v1/node/pool", "Group nodes, so that a job can ask for one group."
)


@click.group(
    commands=[
        _pool,
        read.status,
        read.list_nodes,
        *control.COMMANDS,
        meta.meta,
        *identity.COMMANDS,
        unclaimed.stop_unclaimed,
    ]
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
