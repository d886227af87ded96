"""`moorage site`."""

import click

from moorage.commands.site import failover, meta, read


@click.group(commands=[*read.COMMANDS, meta.meta, *failover.COMMANDS])
def site() -> None:
    """Look at sites: the machines of one shop, ship or tower.

    A node names its site in its config, with `client { site = "shop-17" }`.

    \b
    Examples:
      moorage site list -dark
      moorage site status shop-17
    """
