"""Saying what unreachable nodes have not done, so that no command reports it as done."""

import contextlib
import time

from moorage.cli.lookup import Json, job_path
from moorage.cli.monitor import progress, watch
from moorage.cli.output import ago, heading, short, table, warn
from moorage.cli.render import MOST_LISTED, site_of
from rpc.api_client import ApiClient, ApiError

# Twice the default kill_timeout.
_CONFIRMATION_S = 10


def additions(row: Json) -> Json:
    """What moorage adds to Nomad's shape of an allocation, a node or an agent."""
    return row.get("Moorage") or {}


def is_out_of_reach(alloc: Json) -> bool:
    """It may be running, and its node cannot be told anything."""
    return bool(additions(alloc).get("Reach") == "unknown" or additions(alloc).get("StopPending"))


def last_heard(api: ApiClient, node_ids: list[str]) -> dict[str, str]:
    heard = dict.fromkeys(node_ids, "at an unknown time")
    try:
        nodes = api.get("/v1/nodes") if node_ids else []
    except ApiError:
        # A token may be good for jobs and not for nodes.
        return heard
    return heard | {node["ID"]: ago(ns) for node in nodes if (ns := additions(node).get("LastContact"))}


def outlook(alloc: Json) -> str:
    facts = additions(alloc)
    if facts["StopPending"]:
        return "stop pending until the node returns" + (" or its lease ends" if facts["Lease"] else "")
    if facts["Lease"]:
        return "its lease has ended" if facts["LeaseExpired"] else "its node stops it when its lease ends"
    parts = ["not replaced"] * facts["Held"] + [f"lost {ago(facts['LostAt'])}"] * bool(facts["LostAt"])
    return ", ".join(parts) or "waiting for the node"


def print_unreachable(api: ApiClient, allocs: list[Json], verbose: bool) -> None:
    if allocs := [alloc for alloc in allocs if is_out_of_reach(alloc)]:
        heard = last_heard(api, [alloc["NodeID"] for alloc in allocs])
        heading("Out of Reach")
        table(
            ("ID", "Node", "Last Heard", "Outlook"),
            [(short(a["ID"], verbose), a["NodeName"], heard[a["NodeID"]], outlook(a)) for a in allocs],
        )
        warn_of_brake(api)


def warn_of_brake(api: ApiClient) -> None:
    # A token may be good for jobs and not for nodes, and a cut-off node cannot ask.
    with contextlib.suppress(ApiError):
        if not api.saw_local_view and (brake := api.get("/v1/operator/brake"))["Engaged"]:
            warn(
                f"The outage brake holds back replacements for {len(brake['Nodes'])} silent node(s). "
                f"Its hold ends {ago(brake['HoldUntil'])}. If they are gone: moorage operator brake release"
            )


def warn_pending(api: ApiClient, allocs: list[Json], verbose: bool) -> None:
    heard = last_heard(api, [alloc["NodeID"] for alloc in allocs])
    shown = allocs[: MOST_LISTED if any(map(site_of, allocs)) and not verbose else None]
    for alloc in shown:
        name, node = short(alloc["ID"], verbose), alloc["NodeName"]
        warn(
            f"Warning: pending on node {node}, last heard {heard[alloc['NodeID']]}: "
            f'allocation "{name}" may still be running as it was'
        )
    if len(allocs) > len(shown):
        warn(f"Warning: pending for {len(allocs) - len(shown)} more allocations: `moorage site list -dark`")


def warn_of_unreachable(api: ApiClient, job_id: str, reply: Json, detach: bool, verbose: bool) -> None:
    """After a change to a job: the allocations that cannot have heard of it, or have not acted on it."""
    try:
        if not detach:
            # A node that was cut off a moment ago still counts as ready. Only unconfirmed stops show it.
            await_stops(api, job_id, reply, verbose)
        allocs = api.get(job_path({"ID": job_id}, "/allocations"), all=True)
    except ApiError as error:
        # The change itself was made, so this must not fail the command.
        warn(f"Could not check for unreachable allocations: {error}")
        return
    stops_are_named = not detach or reply.get("Warnings")
    unsaid = (alloc for alloc in allocs if alloc["DesiredStatus"] == "run" or not stops_are_named)
    warn_pending(api, [alloc for alloc in unsaid if is_out_of_reach(alloc)], verbose)


def await_stops(api: ApiClient, job_id: str, reply: Json, verbose: bool, only: str = "") -> None:
    """Wait a while for nodes to confirm that they stopped what they were told to, and name the rest."""
    deadline_s = time.monotonic() + _CONFIRMATION_S
    awaited: dict[str, None] = {}
    for allocs in watch(api, job_path({"ID": job_id}, "/allocations"), wait_s=1, all=True):
        told = [a for a in allocs if a["DesiredStatus"] != "run" and only in ("", a["ID"])]
        stopping = [alloc["ID"] for alloc in told if alloc["ClientStatus"] in ("pending", "running")]
        awaited |= dict.fromkeys(stopping)
        is_fleet = len(set(map(site_of, told))) > MOST_LISTED and not verbose
        for alloc in told:
            if alloc["ID"] in awaited and alloc["ClientStatus"] in ("complete", "failed"):
                del awaited[alloc["ID"]]
                if not is_fleet:
                    progress(f'Allocation "{short(alloc["ID"], verbose)}" stopped')
        if not stopping or time.monotonic() > deadline_s:
            break
    # The reply has already warned of the nodes that were known to be silent.
    unsaid = [a for a in told if a["ID"] in awaited or (is_out_of_reach(a) and not reply.get("Warnings"))]
    warn_pending(api, unsaid, verbose)
