"""`site takeover` and `site release`: a person's word, where silence proves nothing."""

import click

from moorage.cli.connection import with_api
from moorage.cli.flags import confirm, yes_flag
from moorage.cli.monitor import show_warnings
from moorage.cli.output import say
from rpc.api_client import ApiClient, segment


@click.command()
@click.argument("job", default="")
@click.option("-group", default="", metavar="NAME", help="Only this group's slots.")
@yes_flag
@with_api
def takeover(api: ApiClient, job: str, group: str, yes: bool) -> None:
    """Run fenced work on this node although no majority is left.

    Run it on a surviving node. That node becomes the only voter of each such slot, or only of JOB's. You
    vouch that every missing machine is off, and stays off until it can reach this node. Otherwise two
    copies can run.

    \b
    Example:
      moorage site takeover till
    """
    if not yes:
        confirm("Is every missing machine off, and will it stay off until it can reach this node?")
    reply = api.put("/v1/client/site/takeover", {"JobID": job, "TaskGroup": group})
    for slot in reply["Slots"]:
        say(f"{slot} starts here once this node's own promise has run out")


@click.command()
@click.argument("name", metavar="SITE")
@click.argument("job", default="")
@yes_flag
@with_api
def release(api: ApiClient, name: str, job: str, yes: bool) -> None:
    """Give a site's fenced slots new voters although the old ones are gone.

    It covers each slot with no majority in reach, or only JOB's. After a restore it also ends the wait for
    the site's missing nodes. You vouch that the missing machines run none of that work, and never will
    again. Otherwise two copies can run.

    \b
    Example:
      moorage site release shop-17
    """
    if not yes:
        confirm(f'Are the missing machines of "{name}" gone for good, or wiped?')
    show_warnings(api.put(f"/v1/site/{segment(name)}/release", {"JobID": job}))
    say(f'Site "{name}" released')


COMMANDS = [takeover, release]
