"""The tables that several commands show."""

from moorage.cli.lookup import Json
from moorage.cli.output import Status, ago, fields, heading, say, short, table, timestamp, to_ns
from moorage.cli.waves import print_waves, waves_of

# Of a fleet's allocations, this many get a line of their own without -verbose.
MOST_LISTED = 5
_FAILURE_COUNTS = (
    ("ClassFiltered", 'Class "{}": {} nodes excluded by filter'),
    ("ConstraintFiltered", 'Constraint "{}": {} nodes excluded by filter'),
    ("ClassExhausted", 'Class "{}" exhausted on {} nodes'),
    ("DimensionExhausted", 'Dimension "{}" exhausted on {} nodes'),
)


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def alloc_table(allocs: list[Json], verbose: bool) -> None:
    if not allocs:
        say("No allocations placed")
        return
    on_their_way, in_sites = any(map(_progress, allocs)), any(map(site_of, allocs))
    rows = [
        {
            "ID": short(alloc["ID"], verbose),
            **({"Eval ID": alloc["EvalID"]} if verbose else {}),
            **({"Site": site_of(alloc)} if in_sites else {}),
            **({"Node ID": alloc["NodeID"]} if verbose else {}),
            "Node": alloc["NodeName"],
            "Task Group": alloc["TaskGroup"],
            "Version": alloc["JobVersion"] if "JobVersion" in alloc else alloc["Job"]["Version"],
            "Desired": alloc["DesiredStatus"],
            "Status": Status(client_status(alloc)),
            "Created": ago(alloc["CreateTime"], verbose),
            "Modified": ago(alloc["ModifyTime"], verbose),
            **({"Progress": _progress(alloc)} if on_their_way else {}),
        }
        for alloc in sorted(allocs, key=lambda alloc: (-alloc["CreateIndex"], alloc["ID"]))
    ]
    table_of(rows)


def client_status(alloc: Json) -> str:
    """Nomad's API has no word for a standby, which is "pending" there."""
    if alloc["ClientStatus"] == "pending" and (alloc.get("Moorage") or {}).get("TimerRank"):
        return "timer"
    is_standby = alloc["ClientStatus"] == "pending" and (alloc.get("Moorage") or {}).get("Standby")
    return "standby" if is_standby else str(alloc["ClientStatus"])


def site_of(row: Json) -> str:
    return str((row.get("Moorage") or {}).get("Site", ""))


def _progress(alloc: Json) -> str:
    additions = alloc.get("Moorage") or {}
    return "" if additions.get("Standby") and additions["Prepared"] else str(additions.get("Progress", ""))


def is_downloading(deployment: Json) -> bool:
    groups = (deployment["TaskGroups"] or {}).values()
    return any((group.get("Moorage") or {}).get("Downloading") for group in groups)


def progress_lines(allocs: list[Json], verbose: bool) -> dict[str, str]:
    """By id, for those that download or are prepared."""
    return {
        alloc["ID"]: f'Allocation "{short(alloc["ID"], verbose)}" on {alloc["NodeName"]}: {_progress(alloc)}'
        for alloc in allocs
        if _progress(alloc)
    }


def table_of(rows: list[Json]) -> None:
    table(list(rows[0]), [list(row.values()) for row in rows])


def deployment_table(deployments: list[Json], verbose: bool) -> None:
    if not deployments:
        say("No deployments found")
        return
    table(
        ("ID", "Job ID", "Job Version", "Status", "Description"),
        [
            (
                short(d["ID"], verbose),
                d["JobID"],
                d["JobVersion"],
                Status(d["Status"]),
                d["StatusDescription"],
            )
            for d in sorted(deployments, key=lambda d: -d["CreateIndex"])
        ],
    )


def deployment_details(
    deployment: Json, verbose: bool, with_job: bool = True, *, brief: bool = False
) -> None:
    """`brief` leaves out what a summary of the job's sites is about to say."""
    job = [("Job ID", deployment["JobID"]), ("Job Version", deployment["JobVersion"])]
    fields(
        [
            ("ID", short(deployment["ID"], verbose)),
            *(job if with_job else []),
            ("Status", Status(deployment["Status"])),
            ("Description", deployment["StatusDescription"]),
        ]
    )
    if (groups := deployment["TaskGroups"]) and not (brief and waves_of(deployment)):
        heading("Deployed")
        _deployed_groups(groups)
    if (waves := waves_of(deployment)) and not (brief and deployment["Status"] == "successful"):
        print_waves(waves, name_dark=with_job)


def _deployed_groups(groups: dict[str, Json]) -> None:
    reverts = any(group["AutoRevert"] for group in groups.values())
    canaries = any(group["DesiredCanaries"] for group in groups.values())
    deadlines = any(to_ns(group["RequireProgressBy"]) for group in groups.values())
    table_of(
        [
            {
                "Task Group": name,
                **({"Auto Revert": group["AutoRevert"]} if reverts else {}),
                **(
                    {"Promoted": group["Promoted"] if group["DesiredCanaries"] else "N/A"} if canaries else {}
                ),
                "Desired": group["DesiredTotal"],
                **({"Canaries": group["DesiredCanaries"]} if canaries else {}),
                "Placed": group["PlacedAllocs"],
                "Healthy": group["HealthyAllocs"],
                "Unhealthy": group["UnhealthyAllocs"],
                **({"Progress Deadline": timestamp(group["RequireProgressBy"])} if deadlines else {}),
            }
            for name, group in sorted(groups.items())
        ]
    )


def placement_failures(failed_groups: dict[str, Json]) -> list[str]:
    lines = []
    for name, metrics in sorted(failed_groups.items()):
        count = plural(metrics.get("CoalescedFailures", 0) + 1, "allocation")
        lines.append(f'Task Group "{name}" (failed to place {count}):')
        lines += [f"  * {reason}" for reason in _reasons(metrics)]
    return lines


def _reasons(metrics: Json) -> list[str]:
    reasons = [] if metrics.get("NodesEvaluated") else ["No nodes were eligible for evaluation"]
    for datacenter, count in sorted((metrics.get("NodesAvailable") or {}).items()):
        if not count:
            reasons.append(f'No nodes are available in datacenter "{datacenter}"')
    for key, wording in _FAILURE_COUNTS:
        if key == "ClassExhausted" and metrics.get("NodesExhausted"):
            reasons.append(f"Resources exhausted on {metrics['NodesExhausted']} nodes")
        reasons += [wording.format(*item) for item in sorted((metrics.get(key) or {}).items())]
    return reasons


def host_and_port(host: str, port: int) -> str:
    if not port:
        return host
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
