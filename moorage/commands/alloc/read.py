"""`alloc status`, `alloc checks` and `alloc explain`."""

import click

from moorage.cli.connection import with_api
from moorage.cli.explanation import print_explanation
from moorage.cli.flags import json_flag, verbose_flag
from moorage.cli.lookup import Json, find_alloc, get_from_node, group_of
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
)
from moorage.cli.render import client_status, host_and_port, plural
from moorage.cli.unconfirmed import additions, is_out_of_reach, last_heard, outlook
from moorage.commands.alloc.arguments import alloc_argument
from rpc.api_client import ApiClient, ApiError, segment

_MIB = 1024 * 1024


@click.command()
@alloc_argument
@click.option("-short", "brief", is_flag=True, help="Show one line for each task.")
@click.option("-stats", is_flag=True, help="Show each task's use of memory and CPU in detail.")
@json_flag
@verbose_flag
@with_api
def status(api: ApiClient, prefix: str, brief: bool, stats: bool, as_json: bool, verbose: bool) -> None:
    """Show an allocation, its tasks and their latest events.

    \b
    Example:
      moorage alloc status 4a1c
    """
    alloc = find_alloc(api, prefix)
    if as_json:
        print_json(alloc)
        return
    fields([*_own_fields(alloc, verbose), *_deployment_fields(alloc, verbose), *_reach_fields(api, alloc)])
    _print_addresses(alloc)
    if brief:
        _print_task_table(alloc)
        return
    usage = None
    if alloc["ClientStatus"] == "running":
        node, path = _node_of(api, alloc), f"/v1/client/allocation/{alloc['ID']}"
        _print_check_table(get_from_node(api, node, f"{path}/checks") or {})
        usage = get_from_node(api, node, f"{path}/stats")
    for name, state in sorted((alloc["TaskStates"] or {}).items()):
        stale = " (when last heard)" if is_out_of_reach(alloc) else ""
        heading(f'Task "{name}"{_lifecycle(alloc, name)} is "{state["State"]}"{stale}')
        _print_resources(alloc, name, ((usage or {}).get("Tasks") or {}).get(name), stats)
        _print_events(state)


def _own_fields(alloc: Json, verbose: bool) -> list[tuple[str, object]]:
    return [
        ("ID", alloc["ID"]),
        ("Eval ID", short(alloc["EvalID"], verbose)),
        ("Name", alloc["Name"]),
        ("Node ID", short(alloc["NodeID"], verbose)),
        ("Node Name", alloc["NodeName"]),
        ("Job ID", alloc["JobID"]),
        ("Job Version", alloc["Job"]["Version"]),
        ("Client Status", Status(client_status(alloc))),
        ("Client Description", alloc["ClientDescription"]),
        ("Desired Status", alloc["DesiredStatus"]),
        ("Desired Description", alloc["DesiredDescription"]),
        ("Created", ago(alloc["CreateTime"], verbose)),
        ("Modified", ago(alloc["ModifyTime"], verbose)),
    ]


def _deployment_fields(alloc: Json, verbose: bool) -> list[tuple[str, object]]:
    pairs: list[tuple[str, object]] = []
    if alloc["DeploymentID"]:
        verdict = alloc["DeploymentStatus"] or {}
        health = {True: "healthy", False: "unhealthy", None: "unset"}[verdict.get("Healthy")]
        pairs += [
            ("Deployment ID", short(alloc["DeploymentID"], verbose)),
            ("Deployment Health", Status(health)),
        ]
        pairs += [("Canary", True)] * bool(verdict.get("Canary"))
    if attempts := (alloc["RescheduleTracker"] or {}).get("Events"):
        pairs.append(("Reschedule Attempts", len(attempts)))
    if alloc["NextAllocation"]:
        pairs.append(("Replacement Alloc ID", short(alloc["NextAllocation"], verbose)))
    return pairs


def _reach_fields(api: ApiClient, alloc: Json) -> list[tuple[str, object]]:
    facts = additions(alloc)
    pairs: list[tuple[str, object]] = []
    if facts.get("Lease"):
        pairs.append(("Fencing Token", facts["FencingToken"]))
    if facts.get("LeaseLeft"):
        pairs.append(("Lease Left", duration(facts["LeaseLeft"])))
    if is_out_of_reach(alloc):
        heard = last_heard(api, [alloc["NodeID"]])[alloc["NodeID"]]
        pairs += [("Node Last Heard", heard), ("Outlook", outlook(alloc))]
    return pairs


def _node_of(api: ApiClient, alloc: Json) -> Json:
    """Empty for a token that may not read nodes."""
    try:
        node: Json = api.get(f"/v1/node/{alloc['NodeID']}")
    except ApiError:
        return {}
    return node


def _print_addresses(alloc: Json) -> None:
    shared = alloc["AllocatedResources"]["Shared"]
    dynamic = {
        port["Label"] for network in shared["Networks"] or [] for port in network["DynamicPorts"] or []
    }
    rows = [
        (
            "*" * (port["Label"] in dynamic) + port["Label"],
            "yes" if port["Label"] in dynamic else "no",
            host_and_port(port["HostIP"], port["Value"]) + (f" -> {port['To']}" if port["To"] > 0 else ""),
        )
        for port in shared["Ports"] or []
    ]
    if rows:
        heading("Allocation Addresses:")
        table(("Label", "Dynamic", "Address"), rows)


def _print_check_table(checks: Json) -> None:
    if checks:
        heading("Service Checks:")
        table(
            ("Service", "Task", "Name", "Mode", "Status"),
            [
                (
                    check["Service"],
                    check.get("Task") or "(group)",
                    check["Check"],
                    check["Mode"],
                    Status(check["Status"]),
                )
                for check in checks.values()
            ],
        )


def _print_task_table(alloc: Json) -> None:
    rows = []
    for name, state in sorted((alloc["TaskStates"] or {}).items()):
        last = state["Events"][-1] if state["Events"] else {}
        role = _lifecycle(alloc, name).strip(" ()") or "main"
        rows.append((name, Status(state["State"]), last.get("Type"), timestamp(last.get("Time")), role))
    heading("Tasks")
    table(("Name", "State", "Last Event", "Time", "Lifecycle"), rows)


def _lifecycle(alloc: Json, name: str) -> str:
    hook = next((task.get("Lifecycle") for task in group_of(alloc)["Tasks"] if task["Name"] == name), None)
    return f" ({hook['Hook']}{' sidecar' * bool(hook['Sidecar'])})" if hook else ""


def _print_resources(alloc: Json, name: str, usage: Json | None, in_detail: bool) -> None:
    given = alloc["TaskResources"][name]
    cpu, memory = f"{given['CPU']} MHz", size(given["MemoryMB"] * _MIB)
    used = usage["ResourceUsage"] if usage else {}
    if used:
        cpu = f"{used['CpuStats']['TotalTicks']:.0f}/{cpu}"
        memory = f"{size(used['MemoryStats']['RSS'] or used['MemoryStats'].get('Usage', 0))}/{memory}"
    say("Task Resources:")
    table(("CPU", "Memory", "Disk"), [(cpu, memory, size(alloc["Resources"]["DiskMB"] * _MIB))])
    if used and in_detail:
        heading("Memory Stats")
        fields(
            (key, size(value)) for key, value in used["MemoryStats"].items() if value and key != "Measured"
        )
        heading("CPU Stats")
        fields([("Percent", f"{used['CpuStats']['Percent']:.2f}%")])


def _print_events(state: Json) -> None:
    say("\nTask Events:")
    fields(
        [
            ("Started At", timestamp(state["StartedAt"])),
            ("Finished At", timestamp(state["FinishedAt"])),
            ("Total Restarts", state["Restarts"]),
            ("Last Restart", timestamp(state["LastRestart"])),
        ]
    )
    say("\nRecent Events:")
    events = reversed(state["Events"] or [])
    table(
        ("Time", "Type", "Description"),
        [(timestamp(e["Time"]), e["Type"], e["DisplayMessage"]) for e in events],
    )


@click.command()
@alloc_argument
@json_flag
@with_api
def checks(api: ApiClient, prefix: str, as_json: bool) -> None:
    """Show the latest result of each health check.

    \b
    Example:
      moorage alloc checks 4a1c
    """
    results = api.get(f"/v1/client/allocation/{find_alloc(api, prefix)['ID']}/checks") or {}
    if as_json:
        print_json(results)
        return
    say(f"Status of {plural(len(results), 'Service Check')}", bold=True)
    for check in results.values():
        say()
        fields(
            [
                ("ID", check["ID"]),
                ("Name", check["Check"]),
                ("Group", check["Group"]),
                ("Task", check.get("Task") or "(group)"),
                ("Service", check["Service"]),
                ("Status", Status(check["Status"])),
                *([("StatusCode", check["StatusCode"])] if check.get("StatusCode") else []),
                ("Mode", check["Mode"]),
                ("Timestamp", timestamp(check["Timestamp"] * 10**9)),
                ("Output", check["Output"]),
            ]
        )


@click.command()
@alloc_argument
@json_flag
@with_api
def explain(api: ApiClient, prefix: str, as_json: bool) -> None:
    """Tell what happened to an allocation, and why.

    It works for a while after the allocation has been collected, too.

    \b
    Example:
      moorage alloc explain 4a1c
    """
    explanation = api.get(f"/v1/allocation/{segment(prefix.lower())}/explain")
    print_json(explanation) if as_json else print_explanation(explanation)


COMMANDS = [status, checks, explain]
