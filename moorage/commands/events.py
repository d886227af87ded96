"""`moorage events`."""

import click

from moorage.cli.connection import with_api
from moorage.cli.flags import DURATION_NS, json_flag
from moorage.cli.output import print_json, say, table, timestamp, warn
from moorage.cli.places import site_flag
from rpc.api_client import ApiClient

_KINDS = (
    "write", "exec", "cut", "return", "reboot", "restart", "crash", "check",
    "disk", "fence", "takeover", "address", "clone",
)  # fmt: skip


@click.command()
@click.option("-since", "since_ns", type=DURATION_NS, default="24h", help="How far back. By default 24h.")
@click.option("-node", metavar="NODE", help="Only this node's, by its name or the start of its id.")
@site_flag
@click.option("-job", metavar="JOB", help="Only this job's, and those of the nodes that it ran on.")
@click.option("-kind", type=click.Choice(_KINDS), help="Only this kind.")
@click.option(
    "-limit", type=click.IntRange(1, 10_000), default=1000, help="The latest so many. By default 1000."
)
@json_flag
@with_api
def events(
    api: ApiClient,
    since_ns: int,
    node: str | None,
    site: str | None,
    job: str | None,
    kind: str | None,
    limit: int,
    as_json: bool,
) -> None:
    """Say what happened: who changed what, and the cuts, returns, reboots, crashes and failed checks.

    \b
    Examples:
      moorage events -since 12h -node kiosk-17
      moorage events -job web -kind write
    """
    found = api.get("/v1/history", since=since_ns, node=node, site=site, job=job, kind=kind, limit=limit)
    if as_json:
        print_json(found["Events"])
    elif not found["Events"]:
        say("No events found")
    else:
        rows = [
            (timestamp(e["Time"]), e["Kind"], e["NodeName"], e["JobID"], e["Actor"], e["Text"])
            for e in found["Events"]
        ]
        table(("Time", "Kind", "Node", "Job", "Who", "What"), rows)
    if not found["Recording"]:
        warn("The history starts once every server is upgraded: `moorage server members` names the others")
    if found["Omitted"]:
        warn(f"{found['Omitted']} earlier events are left out: raise -limit, or narrow the question")
