"""`moorage eval`."""

from typing import Any

import click

from moorage.cli.connection import complete, with_api
from moorage.cli.flags import json_flag, verbose_flag
from moorage.cli.lookup import Json, find_evaluation
from moorage.cli.monitor import follow_evaluation
from moorage.cli.output import Status, ago, fields, heading, print_json, say, short, timestamp, to_ns
from moorage.cli.paging import get_page, paging_flags
from moorage.cli.places import place_flags
from moorage.cli.render import alloc_table, placement_failures, table_of
from rpc.api_client import ApiClient


@click.group()
def eval() -> None:
    """See the scheduler's evaluations."""


@eval.command("list")
@click.option("-job", metavar="ID", help="Only those of this job.")
@click.option("-status", metavar="STATUS", help="Only those with this status.")
@place_flags
@paging_flags
@json_flag
@verbose_flag
@with_api
def list_evaluations(api: ApiClient, as_json: bool, verbose: bool, **query: Any) -> None:
    """List the evaluations, newest first.

    \b
    Example:
      moorage eval list -job web -status blocked
    """
    rows = sorted(get_page(api, "/v1/evaluations", **query), key=lambda row: -row["CreateIndex"])
    if as_json:
        print_json(rows)
    elif rows:
        table_of([_row(evaluation, verbose) for evaluation in rows])
    else:
        say("No evals found")


def _row(evaluation: Json, verbose: bool) -> Json:
    return {
        "ID": short(evaluation["ID"], verbose),
        "Priority": evaluation["Priority"],
        "Triggered By": evaluation["TriggeredBy"],
        "Job ID": evaluation["JobID"],
        "Namespace": evaluation["Namespace"],
        "Node ID": short(evaluation.get("NodeID"), verbose),
        "Status": Status(evaluation["Status"]),
        "Placement Failures": bool(evaluation.get("FailedTGAllocs")),
    }


@eval.command()
@click.argument("prefix", metavar="EVALUATION", shell_complete=complete("evaluations"))
@click.option("-monitor", is_flag=True, help="Follow it, and its deployment, to the end.")
@json_flag
@verbose_flag
@with_api
def status(api: ApiClient, prefix: str, monitor: bool, as_json: bool, verbose: bool) -> int:
    """Show an evaluation, with what it placed and could not place.

    \b
    Example:
      moorage eval status 17de
    """
    if monitor and as_json:
        raise click.ClickException("-monitor does not go with -json")
    evaluation = find_evaluation(api, prefix)
    if monitor:
        return follow_evaluation(api, evaluation["ID"], verbose)
    if as_json:
        print_json(evaluation)
        return 0
    _print_fields(evaluation, verbose)
    if allocs := api.get(f"/v1/evaluation/{evaluation['ID']}/allocations"):
        heading("Placed Allocations")
        alloc_table(allocs, verbose)
    if failures := evaluation.get("FailedTGAllocs"):
        heading("Failed Placements")
        say("\n".join(placement_failures(failures)))
    return 0


def _print_fields(evaluation: Json, verbose: bool) -> None:
    node_id, wait_until_ns = evaluation.get("NodeID"), to_ns(evaluation.get("WaitUntil"))
    fields(
        [
            ("ID", short(evaluation["ID"], verbose)),
            ("Create Time", ago(evaluation["CreateTime"], verbose)),
            ("Modify Time", ago(evaluation["ModifyTime"], verbose)),
            ("Status", Status(evaluation["Status"])),
            ("Status Description", evaluation.get("StatusDescription") or evaluation["Status"]),
            ("Type", evaluation["Type"]),
            ("TriggeredBy", evaluation["TriggeredBy"]),
            ("Job ID", evaluation["JobID"]),
            ("Namespace", evaluation["Namespace"]),
            *([("Node ID", short(node_id, verbose))] if node_id else []),
            ("Priority", evaluation["Priority"]),
            ("Placement Failures", bool(evaluation.get("FailedTGAllocs"))),
            *([("Wait Until", timestamp(wait_until_ns))] if wait_until_ns else []),
            ("Previous Eval", short(evaluation.get("PreviousEval"), verbose)),
            ("Next Eval", short(evaluation.get("NextEval"), verbose)),
            ("Blocked Eval", short(evaluation.get("BlockedEval"), verbose)),
        ]
    )
