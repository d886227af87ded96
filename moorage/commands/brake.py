"""`moorage operator brake`."""

import click

from fsm.words import some
from moorage.cli.connection import with_api
from moorage.cli.flags import json_flag
from moorage.cli.output import ago, fields, print_json, say
from rpc.api_client import ApiClient


@click.group()
def brake() -> None:
    """See or release the hold on replacements when most nodes fall silent together."""


@brake.command()
@json_flag
@with_api
def status(api: ApiClient, as_json: bool) -> None:
    """Say whether the outage brake is engaged, and for which nodes.

    \b
    Example:
      moorage operator brake status
    """
    state = api.get("/v1/operator/brake")
    if as_json:
        print_json(state)
    elif not state["Engaged"]:
        say("The outage brake is not engaged")
    else:
        names = [node["Name"] for node in state["Nodes"]]
        fields([("Braked Nodes", f"{len(names)}: {some(names, 10)}"), ("Hold Ends", ago(state["HoldUntil"]))])
        say("After the hold, their work is replaced one node at a time.")


@brake.command()
@with_api
def release(api: ApiClient) -> None:
    """Replace the silent nodes' work now, because they really are gone.

    \b
    Example:
      moorage operator brake release
    """
    count = api.put("/v1/operator/brake/release")["Released"]
    say(f"Released the outage brake on {count} node(s)" if count else "The outage brake is not engaged")
