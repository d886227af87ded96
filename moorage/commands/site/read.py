"""`site list` and `site status`."""

from collections import Counter
from typing import Any

import click

from moorage.cli.connection import with_api
from moorage.cli.flags import json_flag, verbose_flag
from moorage.cli.lookup import Json, own_node_id
from moorage.cli.output import Status, ago, fields, heading, print_json, say, short, table, timestamp
from moorage.cli.paging import get_page, paging_flags
from moorage.cli.render import plural
from moorage.cli.sites import is_dark
from moorage.cli.unconfirmed import additions
from rpc.api_client import ApiClient, segment


@click.command("list")
@click.option("-dark", is_flag=True, help="Only those that are out of reach.")
@click.option("-problems", is_flag=True, help="Only those that need a person.")
@paging_flags
@json_flag
@with_api
def list_sites(api: ApiClient, dark: bool, problems: bool, as_json: bool, **page: Any) -> None:
    """List the sites, with what is wrong in each.

    \b
    Examples:
      moorage site list
      moorage site list -filter 'Meta.region == "north"'
    """
    every = get_page(api, "/v1/sites", **page)
    sites = [
        s for s in every if not (dark or problems) or (dark and is_dark(s)) or (problems and s["Problems"])
    ]
    if as_json:
        print_json(sites)
        return
    if sites:
        nodes = "Nodes In Reach" if api.saw_local_view else "Nodes Ready"
        table(("Name", "Status", nodes, "Dark Since", "Needs a Person"), map(_row, sites))
        say()
    say(_totals(every) if every else 'No sites: a node joins one with `client { site = "NAME" }`')


def _row(site: Json) -> tuple[object, ...]:
    first, *others = [problem["Text"] for problem in site["Problems"]] or ["-"]
    return (
        site["Name"],
        Status(site["Status"]),
        f"{site.get('NodesInReach', site['NodesReady'])}/{site['NodesTotal']}",
        ago(site["DarkSince"]) if is_dark(site) else "-",
        first + f" (and {len(others)} more)" * bool(others),
    )


def _totals(sites: list[Json]) -> str:
    counts = Counter(site["Status"] for site in sites)
    statuses = ", ".join(f"{count} {status}" for status, count in counts.most_common())
    return (
        f"{plural(len(sites), 'site')}: {statuses}; {sum(bool(s['Problems']) for s in sites)} with a problem"
    )


@click.command()
@click.argument("name", metavar="[SITE]", required=False)
@json_flag
@verbose_flag
@with_api
def status(api: ApiClient, name: str | None, as_json: bool, verbose: bool) -> None:
    """Show a site's nodes and jobs, and what needs a person.

    On a node, with no SITE, it shows that node's own site as the node sees it, with or without servers.

    \b
    Examples:
      moorage site status shop-17
      moorage site status
    """
    if name is None:
        own_node_id(api)
    site = api.get("/v1/client/site" if name is None else f"/v1/site/{segment(name)}")
    if as_json:
        print_json(site)
        return
    since = [("Dark Since", f"{timestamp(site['DarkSince'])} ({ago(site['DarkSince'])})")] * is_dark(site)
    fields(
        [("Name", site["Name"]), ("Status", Status(site["Status"])), *since, ("Time Zone", site["TimeZone"])]
    )
    if site["Meta"]:
        heading("Meta")
        fields(site["Meta"].items())
    if site["Problems"]:
        heading("Needs a Person")
        say("\n".join(problem["Text"] for problem in site["Problems"]))
    _print_nodes(site, verbose)
    _print_work(site, verbose)


def _print_nodes(site: Json, verbose: bool) -> None:
    if "NodesInReach" in site:
        heading("Nodes")
        table(
            ("Name", "ID", "In Reach", "Servers In Reach"), [_sibling_row(n, verbose) for n in site["Nodes"]]
        )
    elif site["Nodes"]:
        heading("Nodes")
        table(("Name", "ID", "Status", "Last Heard"), [_node_row(node, verbose) for node in site["Nodes"]])


def _print_work(site: Json, verbose: bool) -> None:
    """A node's own view has its allocations, and is of the present also in the dark."""
    when = ", When Last Heard" if is_dark(site) and "Allocs" not in site else ""
    if site["Jobs"]:
        heading(f"Jobs{when}")
        table(("Job", "Version", "Latest", "Running", "Pending", "Unknown"), map(_job_row, site["Jobs"]))
    if site.get("Allocs"):
        heading("Allocations")
        rows = [
            (short(a["ID"], verbose), a["Name"], a["NodeName"], a["JobVersion"], Status(a["Status"]))
            for a in site["Allocs"]
        ]
        table(("ID", "Name", "Node", "Version", "Status"), rows)
    if site["Failover"]:
        heading(f"Failover{when}")
        columns = ("Slot", "Holder", "Token", "Ready Standbys", "Voters", "Survives One More Failure")
        table(columns, map(_slot_row, site["Failover"]))
    if lacking := [job["JobID"] for job in site["Jobs"] if job.get("LacksFailover")]:
        heading("No Failover")
        say(f"With no server in reach, these would not survive the loss of their node: {', '.join(lacking)}")


def _sibling_row(node: Json, verbose: bool) -> tuple[object, ...]:
    in_reach = additions(node)["InReach"]
    link = "-" if not in_reach else "yes" if node["Status"] == "ready" else "no"
    return node["Name"], short(node["ID"], verbose), "yes" if in_reach else "no", link


def _slot_row(slot: Json) -> tuple[object, ...]:
    return (
        slot["Name"],
        ", ".join(slot["Holders"]) or "-",
        slot["FencingToken"] or "-",
        ", ".join(slot["ReadyStandbys"]) or "-",
        ", ".join(slot["Voters"]) or "-",
        "yes" if slot["Protected"] else f"no: {slot['Unprotected']}",
    )


def _node_row(node: Json, verbose: bool) -> tuple[object, ...]:
    return (
        node["Name"],
        short(node["ID"], verbose),
        Status(node["Status"]),
        ago(additions(node)["LastContact"]),
    )


def _job_row(job: Json) -> tuple[object, ...]:
    name = job["JobID"] + f" ({job['Namespace']})" * (job["Namespace"] != "default")
    versions = " and ".join(map(str, job["Versions"]))
    return name, versions, job["LatestVersion"], job["Running"], job["Pending"], job["Unknown"]


COMMANDS = [list_sites, status]
