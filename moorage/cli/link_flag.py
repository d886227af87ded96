"""The flag that puts a test cluster's nodes on a kind of link."""

import click

from chaos.schedules.profiles import PROFILES

link_flag = click.option(
    "-link", type=click.Choice(list(PROFILES)), help="Put every node on this kind of link to the servers."
)
