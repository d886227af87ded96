"""`moorage node status` and `node list`."""

from collections import Counter
from typing import Any

import click

from moorage.cli.connection import with_api
from moorage.cli.flags import json_flag, verbose_flag
from moorage.cli.lookup import Json, find_node, get_from_node
from moorage.cli.output import (
    Status,
    ago,
    duration,
    fields,
    heading,
    print_json,
    say,
    short,
    size,
    table,
    timestamp,
    to_ns,
)
from moorage.cli.paging import get_page, paging_flags
from moorage.cli.places import site_flag
from moorage.cli.render import alloc_table, table_of
from moorage.cli.unconfirmed import additions, print_unreachable, warn_of_brake
from moorage.commands.node.arguments import node_argument, self_flag
from moorage.commands.node.unclaimed import print_unclaimed
from rpc.api_client import ApiClient

_MIB = 1024 * 1024

# On any link, a shorter one is at risk from an election.
_ANY_FENCE_NS = 6 * 10**9

_allocs_flag = click.option(
    "-allocs", "count_allocs", is_flag=True, help="In the list, count running allocations."
)
_quiet_flag = click.option("-quiet", is_flag=True, help="List only the ids.")


@click.command()
@node_argument
@self_flag
@click.option("-short", "brief", is_flag=True, help="Show only the node's fields and allocations.")
@click.option("-stats", is_flag=True, help="Show the use of each CPU and disk.")
@_allocs_flag
@_quiet_flag
@site_flag
@paging_flags
@json_flag
@verbose_flag
@with_api
def status(
    api: ApiClient,
    prefix: str | None,
    own: bool,
    brief: bool,
    stats: bool,
    count_allocs: bool,
    quiet: bool,
    as_json: bool,
    verbose: bool,
    site: str | None,
    **page: Any,
) -> None:
    """List the nodes, or show one with its allocations.

    With -self it also shows the node's link to the servers and what is left of each lease.

    \b
    Examples:
      moorage node status
      moorage node status kiosk-17
      moorage node status -self
    """
    if prefix is not None or own:
        if site:
            raise click.UsageError("-site narrows the list, so it does not go with a node.")
        node = find_node(api, prefix, own)
        print_json(node) if as_json else _show(api, node, own, brief, stats, verbose)
    else:
        _list(api, count_allocs, quiet, as_json, verbose, site, **page)


@click.command("list")
@_allocs_flag
@_quiet_flag
@site_flag
@paging_flags
@json_flag
@verbose_flag
@with_api
def list_nodes(api: ApiClient, **flags: Any) -> None:
    """List the nodes.

    \b
    Example:
      moorage node list -site shop-17
    """
    _list(api, **flags)


def _list(
    api: ApiClient,
    count_allocs: bool,
    quiet: bool,
    as_json: bool,
    verbose: bool,
    site: str | None,
    **page: Any,
) -> None:
    nodes = get_page(api, "/v1/nodes", site=site, health=not quiet, **page)
    if as_json:
        print_json(nodes)
    elif quiet:
        for node in nodes:
            say(node["ID"])
    elif not nodes:
        say("No nodes registered")
    else:
        allocs = api.get("/v1/allocations", site=site, task_states=False) if count_allocs else None
        running = None if allocs is None else Counter(a["NodeID"] for a in allocs if _runs(a))
        nodes.sort(key=lambda node: (node.get("Site", ""), node["Name"]))
        in_sites = any(node.get("Site") for node in nodes)
        table_of([_row(node, running, in_sites, verbose) for node in nodes])
        if any(additions(node).get("BrakedUntil") for node in nodes):
            warn_of_brake(api)


def _runs(alloc: Json) -> bool:
    return bool(alloc["ClientStatus"] == "running")


def _row(node: Json, running_on: Counter[str] | None, in_sites: bool, verbose: bool) -> Json:
    return {
        "ID": short(node["ID"], verbose),
        "Node Pool": node["NodePool"],
        "DC": node["Datacenter"],
        **({"Site": node["Site"]} if in_sites else {}),
        "Name": node["Name"],
        "Class": node["NodeClass"],
        **({"Address": node["Address"]} if verbose else {}),
        "Version": node["Version"],
        "Drain": node["Drain"],
        "Eligibility": node["SchedulingEligibility"],
        "Status": Status(node["Status"]),
        **({"Health": Status(health["Status"])} if (health := additions(node).get("Health")) else {}),
        **({"In Reach": additions(node)["InReach"]} if "InReach" in additions(node) else {}),
        **({"Last Heard": ago(additions(node).get("LastContact"))} if verbose else {}),
        **({} if running_on is None else {"Running Allocs": running_on[node["ID"]]}),
    }


def _show(api: ApiClient, node: Json, own: bool, brief: bool, stats: bool, verbose: bool) -> None:
    allocs = api.get(f"/v1/node/{node['ID']}/allocations")
    is_sibling = "InReach" in additions(node)
    in_reach = own or additions(node).get("InReach", api.saw_local_view or node["Status"] == "ready")
    host = (
        get_from_node(api, node, "/v1/client/stats", node_id=node["ID"]) if in_reach and not brief else None
    )
    fields(_fields(node, host) + _health_fields(api, node))
    if own or (api.saw_local_view and not is_sibling):
        _print_link(additions(api.get("/v1/agent/self")), allocs, verbose, not additions(node).get("Link"))
    if not brief:
        heading("Node Events")
        events = [(timestamp(e["Timestamp"]), e["Subsystem"], e["Message"]) for e in node["Events"] or []]
        table(("Time", "Subsystem", "Message"), reversed(events))
        _print_allocated(node, allocs)
    if host:
        _print_host_use(node, host, stats)
    heading("Allocations")
    alloc_table(allocs, verbose)
    print_unreachable(api, allocs, verbose)
    print_unclaimed(node, verbose)
    if verbose:
        _print_inventory(node)


def _fields(node: Json, host: Json | None) -> list[tuple[str, object]]:
    facts = additions(node)
    drivers = [name + ("" if d["Healthy"] else " (unhealthy)") for name, d in sorted(node["Drivers"].items())]
    fence_ns = facts.get("FenceTimeout")
    return [
        ("ID", node["ID"]),
        ("Name", node["Name"]),
        *([("Site", node["Site"])] if node.get("Site") else []),
        ("Node Pool", node["NodePool"]),
        ("Class", node["NodeClass"]),
        ("DC", node["Datacenter"]),
        ("Version", node["Attributes"].get("moorage.version", "")),
        ("Drain", _drain(node["DrainStrategy"])),
        ("Eligibility", node["SchedulingEligibility"]),
        ("Status", Status(node["Status"])),
        *([("In Reach", facts["InReach"])] if "InReach" in facts else []),
        *([("Disk Pressure", facts["DiskPressure"])] if facts.get("DiskPressure") else []),
        ("Last Heard", ago(facts.get("LastContact"))),
        *([("Connected Through", facts["RelayedBy"])] if facts.get("RelayedBy") else []),
        *_link_fields(facts.get("Link")),
        *_clock_fields(facts.get("ClockOffset", 0)),
        ("Orphaned Tasks", f"shut down after {duration(fence_ns)}" if fence_ns else "left to their jobs"),
        *([("Uptime", duration(int(host["Uptime"]) * 10**9))] if host else []),
        ("Host Volumes", ",".join(sorted(node["HostVolumes"] or {}))),
        ("Host Networks", ",".join(sorted(node["HostNetworks"] or {}))),
        ("Driver Status", ",".join(drivers)),
        *([("Stray Allocations", ",".join(map(short, facts["Strays"])))] if facts.get("Strays") else []),
    ]


def _health_fields(api: ApiClient, node: Json) -> list[tuple[str, object]]:
    """Only the servers can judge a node."""
    if api.saw_local_view or not (
        health := additions(api.get(f"/v1/node/{node['ID']}", health=True)).get("Health")
    ):
        return []
    return [("Health", Status(health["Status"])), *(("Problem", each["Text"]) for each in health["Problems"])]


def _clock_fields(offset_ns: int) -> list[tuple[str, object]]:
    days = abs(offset_ns) // (86_400 * 10**9)
    amount = f"{days} days" if days > 2 else duration(abs(offset_ns))
    return (
        [("Clock", f"{amount} {'ahead of' if offset_ns > 0 else 'behind'} the servers")] if offset_ns else []
    )


def _link_fields(link: Json | None) -> list[tuple[str, object]]:
    if not link or "BytesSent" not in link:
        return []
    round_trip = f"{link['RoundTrip'] / 1e6:.0f} ms"
    if link["ShortestSafeFence"] > _ANY_FENCE_NS:
        round_trip += f" (a fence needs {duration(link['ShortestSafeFence'])} to outlast a reconnection)"
    return [
        ("Link Round Trip", round_trip),
        ("Link Traffic", f"{size(link['BytesSent'])} sent, {size(link['BytesReceived'])} received"),
        ("Link Reconnects", link["Reconnects"]),
    ]


def _drain(strategy: Json | None) -> str:
    if not strategy:
        return "false"
    if strategy["Deadline"] < 0:
        deadline = "force drain"
    else:
        force_at_ns = to_ns(strategy["ForceDeadline"])
        deadline = f"{timestamp(force_at_ns)} deadline" if force_at_ns else "no deadline"
    return f"true; {deadline}" + "; ignoring system jobs" * bool(strategy["IgnoreSystemJobs"])


def _print_link(agent: Json, allocs: list[Json], verbose: bool, with_figures: bool) -> None:
    if link := agent.get("Link"):
        heading("Link to the Servers")
        fields(
            [
                ("State", f"connected to {link['Server']}" if link["Connected"] else Status("disconnected")),
                ("Last Contact", ago(link["LastContact"])),
                *(_link_fields(link) if with_figures else []),
                *([("Problem", link["Problem"])] if link["Problem"] and not link["Connected"] else []),
            ]
        )
    left_ns = agent.get("LeasesLeft") or {}
    if leased := [alloc for alloc in allocs if alloc["ID"] in left_ns]:
        heading("Leases")
        rows = [(short(a["ID"], verbose), a["Name"], duration(max(0, left_ns[a["ID"]]))) for a in leased]
        table(("ID", "Name", "Left"), rows)


def _print_allocated(node: Json, allocs: list[Json]) -> None:
    holding = [alloc for alloc in allocs if alloc["ClientStatus"] in ("pending", "running", "unknown")]

    def share(kind: str, node_key: str, alloc_key: str) -> tuple[int, int]:
        capacity = node["NodeResources"][kind][node_key] - node["ReservedResources"][kind][node_key]
        return sum(alloc["Resources"][alloc_key] for alloc in holding), capacity

    cpu = "{}/{} MHz".format(*share("Cpu", "CpuShares", "CPU"))
    memory = "/".join(size(mb * _MIB) for mb in share("Memory", "MemoryMB", "MemoryMB"))
    disk = "/".join(size(mb * _MIB) for mb in share("Disk", "DiskMB", "DiskMB"))
    heading("Allocated Resources")
    table(("CPU", "Memory", "Disk", "Alloc Count"), [(cpu, memory, disk, len(holding))])


def _print_host_use(node: Json, host: Json, in_detail: bool) -> None:
    def used(stats: Json | None, whole: str) -> str:
        return f"{size(stats['Used'])}/{size(stats[whole])}" if stats else ""

    cpu = f"{host.get('CPUTicksConsumed', 0):.0f}/{node['NodeResources']['Cpu']['CpuShares']} MHz"
    heading("Host Resource Utilization")
    table(
        ("CPU", "Memory", "Disk"),
        [(cpu, used(host["Memory"], "Total"), used(host.get("AllocDirStats"), "Size"))],
    )
    if in_detail:
        heading("CPU Stats")
        columns = ("User", "System", "Idle")
        table(
            ("CPU", *columns), [(c["CPU"], *(f"{c[key]:.2f}%" for key in columns)) for c in host["CPU"] or []]
        )
        heading("Disk Stats")
        disks = [(d["Device"], d["Mountpoint"], used(d, "Size")) for d in host["DiskStats"] or []]
        table(("Device", "Mount Point", "Used"), disks)


def _print_inventory(node: Json) -> None:
    heading("Drivers")
    table(
        ("Driver", "Healthy", "Message"),
        [(name, d["Healthy"], d["HealthDescription"]) for name, d in sorted(node["Drivers"].items())],
    )
    for title in ("Attributes", "Meta"):
        heading(title)
        fields(sorted((node[title] or {}).items()))
