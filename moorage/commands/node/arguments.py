"""The arguments that the node commands share."""

import click

from moorage.cli.connection import complete

node_argument = click.argument("prefix", metavar="[NODE]", required=False, shell_complete=complete("nodes"))
self_flag = click.option("-self", "own", is_flag=True, help="The node at -address.")
