"""`moorage server`."""

import click

from moorage.cli.connection import with_api
from moorage.cli.flags import json_flag
from moorage.cli.lookup import Json
from moorage.cli.output import Status, print_json, warn
from moorage.cli.render import table_of
from rpc.api_client import ApiClient, ApiError


@click.group()
def server() -> None:
    """See the servers."""


@server.command()
@json_flag
@click.option("-verbose", is_flag=True, help="Show their tags too.")
@with_api
def members(api: ApiClient, as_json: bool, verbose: bool) -> int:
    """List the servers and say which one leads.

    \b
    Example:
      moorage server members
    """
    listing = api.get("/v1/agent/members")
    servers = sorted(listing["Members"], key=lambda member: member["Name"])
    if as_json:
        print_json(servers)
        return 0
    try:
        leader, problem = api.get("/v1/status/leader"), "No cluster leader"
    except ApiError as error:
        leader, problem = "", error.message
    if servers:
        table_of([_row(member, leader, verbose) for member in servers])
    _warn_of_trouble(servers, listing.get("Moorage", {}).get("FormatLevel", 1))
    if not leader:
        warn(f"Error determining the leader: {problem}")
    return 0 if leader else 1


def _warn_of_trouble(servers: list[Json], level: int) -> None:
    levels = {member["Name"]: int(member["Tags"].get("format_level") or 0) for member in servers}
    behind = [name for name, supported in levels.items() if supported <= level]
    if behind and max(levels.values()) > level:
        warn(
            f"The cluster stays at format level {level} until these run the new release: {', '.join(behind)}"
        )
    if differing := [member["Name"] for member in servers if member["Tags"].get("state") == "differs"]:
        warn(f"The state of {', '.join(differing)} differs from the other servers': see docs/recovery.md")


def _row(member: Json, leader: str, verbose: bool) -> Json:
    tags = member["Tags"]
    host, _, port = leader.rpartition(":")
    return {
        "Name": member["Name"],
        "Address": member["Addr"],
        "Port": member["Port"],
        "Status": Status(member["Status"]),
        "Leader": (host.strip("[]"), port) == (member["Addr"], tags.get("port", str(member["Port"]))),
        "Raft Version": tags.get("raft_vsn"),
        "Build": tags.get("build"),
        "Datacenter": tags.get("dc"),
        "Region": tags.get("region"),
        **({"Tags": ",".join(f"{key}={value}" for key, value in sorted(tags.items()))} if verbose else {}),
    }
