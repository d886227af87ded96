"""`moorage alloc`."""

import click

from moorage.commands.alloc import control, files, read, undo


@click.group(commands=[*read.COMMANDS, *files.COMMANDS, *control.COMMANDS, *undo.COMMANDS])
def alloc() -> None:
    """Look into and control allocations.

    An ALLOCATION is the start of an allocation's id. With no server in reach, these commands still work
    at the address of the allocation's own node.

    \b
    Examples:
      moorage alloc status 4a1c
      moorage alloc logs -f -job web
    """
