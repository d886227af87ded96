"""`node drain`, `node eligibility` and `node purge`."""

from typing import Any

import click

from moorage.cli.connection import with_api
from moorage.cli.flags import ASSIGNMENT, DURATION_NS, confirm, detach_flag, yes_flag
from moorage.cli.lookup import Json, find_node
from moorage.cli.monitor import progress, show_warnings, watch
from moorage.cli.output import say, short
from moorage.cli.render import plural
from moorage.cli.unconfirmed import is_out_of_reach, warn_pending
from moorage.commands.node.arguments import node_argument, self_flag
from rpc.api_client import ApiClient

_DEFAULT_DEADLINE_NS = 3600 * 10**9


@click.command()
@node_argument
@self_flag
@click.option("-enable", is_flag=True, help="Begin a drain.")
@click.option("-disable", is_flag=True, help="Cancel the drain.")
@click.option("-monitor", is_flag=True, help="Only follow a drain that is under way.")
@click.option("-deadline", "deadline_ns", type=DURATION_NS, help="Then stop what is left. Default: 1h.")
@click.option("-force", is_flag=True, help="Stop everything at once.")
@click.option("-no-deadline", is_flag=True, help="Wait for as long as it takes.")
@click.option("-ignore-system", is_flag=True, help="Leave system jobs running.")
@click.option("-keep-ineligible", is_flag=True, help="With -disable, keep new work off the node.")
@click.option("-m", "message", metavar="TEXT", help="A note to keep with the drain.")
@click.option("-meta", multiple=True, type=ASSIGNMENT, help="More to keep with it. Repeatable.")
@yes_flag
@detach_flag
@with_api
def drain(
    api: ApiClient,
    prefix: str | None,
    own: bool,
    enable: bool,
    disable: bool,
    monitor: bool,
    keep_ineligible: bool,
    message: str | None,
    meta: tuple[tuple[str, str], ...],
    yes: bool,
    detach: bool,
    **limits: Any,
) -> None:
    """Move all work off a node.

    On a node that is cut off, -self stops its work there and then. The servers hear of it on its return.

    \b
    Examples:
      moorage node drain -enable -deadline 10m kiosk-17
      moorage node drain -self -disable
    """
    if enable + disable + monitor != 1:
        raise click.UsageError("Give one of -enable, -disable and -monitor.")
    spec, node = _drain_spec(enable, **limits), find_node(api, prefix, own)
    if monitor and not node["DrainStrategy"]:
        say("No drain strategy set")
        return
    if not monitor:
        if not (own or yes or prefix in (node["ID"], node["Name"])):
            confirm(
                f'Are you sure you want to {"enable" if enable else "disable"} the drain of "{node["Name"]}"?'
            )
        notes = dict(meta) | ({"message": message} if message else {})
        request = {"DrainSpec": spec, "MarkEligible": disable and not keep_ineligible, "Meta": notes or None}
        show_warnings(api.put(f"/v1/node/{node['ID']}/drain", request))
        say(f'Node "{node["ID"]}" drain strategy {"set" if enable else "unset"}')
    if not (disable or detach):
        _follow_drain(api, node["ID"], (spec or node["DrainStrategy"])["IgnoreSystemJobs"])


def _drain_spec(
    enable: bool, deadline_ns: int | None, force: bool, no_deadline: bool, ignore_system: bool
) -> Json | None:
    limits = (deadline_ns is not None) + force + no_deadline
    if not enable and (limits or ignore_system):
        raise click.ClickException("-deadline, -force, -no-deadline and -ignore-system need -enable")
    if limits > 1 or deadline_ns == 0:
        raise click.ClickException("give at most one of -deadline (above 0), -force and -no-deadline")
    deadline_ns = -1 if force else 0 if no_deadline else deadline_ns or _DEFAULT_DEADLINE_NS
    return {"Deadline": deadline_ns, "IgnoreSystemJobs": ignore_system} if enable else None


def _follow_drain(api: ApiClient, node_id: str, ignore_system: bool) -> None:
    progress("Ctrl-C ends the following, not the drain")
    told: dict[str, str] = {}
    for allocs in watch(api, f"/v1/node/{node_id}/allocations", wait_s=0.5):
        leaving = [a for a in allocs if not (ignore_system and a["Job"]["Type"] in ("system", "sysbatch"))]
        if api.saw_local_view:
            # These launch nothing now, and end once the servers know of the drain.
            leaving = [alloc for alloc in leaving if not alloc["Moorage"].get("TimerRank")]
        staying = [alloc for alloc in leaving if alloc["ClientStatus"] in ("pending", "running")]
        for alloc in leaving:
            step = _drain_step(alloc)
            if told.setdefault(alloc["ID"], step) != step:
                progress(f'Alloc "{short(alloc["ID"])}" ({alloc["Name"]}) {step}')
                told[alloc["ID"]] = step
        node = api.get(f"/v1/node/{node_id}")
        if not node["DrainStrategy"] and (node["LastDrain"] or {}).get("Status") == "canceled":
            raise click.ClickException("the drain was cancelled")
        if not staying and (api.saw_local_view or not node["DrainStrategy"] or node["Status"] != "ready"):
            break
    if pending := [alloc for alloc in leaving if is_out_of_reach(alloc)]:
        warn_pending(api, pending, verbose=False)
    else:
        progress(f'Drain complete for node "{node_id}"', major=True)


def _drain_step(alloc: Json) -> str:
    if alloc["ClientStatus"] not in ("pending", "running"):
        return f"is {alloc['ClientStatus']}"
    return "waits for its turn" if alloc["DesiredStatus"] == "run" else "draining"


@click.command()
@node_argument
@self_flag
@click.option("-enable", is_flag=True, help="Let new work onto the node.")
@click.option("-disable", is_flag=True, help="Keep new work off it. What runs there stays.")
@with_api
def eligibility(api: ApiClient, prefix: str | None, own: bool, enable: bool, disable: bool) -> None:
    """Say whether a node takes new work.

    \b
    Example:
      moorage node eligibility -disable kiosk-17
    """
    if enable == disable:
        raise click.UsageError("Give one of -enable and -disable.")
    node, word = find_node(api, prefix, own), "eligible" if enable else "ineligible"
    show_warnings(api.put(f"/v1/node/{node['ID']}/eligibility", {"Eligibility": word}))
    say(f'Node "{node["ID"]}" scheduling eligibility set: {word} for scheduling')


@click.command()
@click.argument("prefix", metavar="NODE")
@yes_flag
@with_api
def purge(api: ApiClient, prefix: str, yes: bool) -> None:
    """Forget a node that is gone for good.

    What it ran is replaced. If it is in fact still running, that makes two copies.

    \b
    Example:
      moorage node purge kiosk-17
    """
    node = find_node(api, prefix)
    allocs = api.get(f"/v1/node/{node['ID']}/allocations")
    alive = [a for a in allocs if a["ClientStatus"] in ("pending", "running") or is_out_of_reach(a)]
    if alive and not yes:
        count = plural(len(alive), "allocation")
        confirm(f'{count} on "{node["Name"]}" may still be running, and could then run twice. Purge it?')
    show_warnings(api.put(f"/v1/node/{node['ID']}/purge"))
    say(f'Node "{node["ID"]}" purged')


COMMANDS = [drain, eligibility, purge]
