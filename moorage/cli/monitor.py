"""Following an evaluation and its deployment, with a line for each thing that happens."""

import time
from collections.abc import Iterator
from typing import Any

import click

from moorage.cli.lookup import Json
from moorage.cli.output import say, short, timestamp, to_ns, warn
from moorage.cli.render import (
    MOST_LISTED,
    deployment_details,
    is_downloading,
    placement_failures,
    progress_lines,
    site_of,
)
from moorage.cli.waves import wave_news, waves_of
from rpc.api_client import ApiClient, ApiError, NoReplyError, UnreachableError, segment

EXIT_UNPLACED = 2
_ENDED_DEPLOYMENT = ("successful", "failed", "cancelled")
# Long enough for an election or for an agent's restart.
_TIMEOUT_S = 30


def progress(text: str, *, major: bool = False) -> None:
    say(f"{'==>' if major else '   '} {timestamp(time.time_ns())}: {text}", bold=major)


def watch(api: ApiClient, path: str, wait_s: float = 10, **params: object) -> Iterator[Any]:
    """The value now, then at each change and at least every `wait_s`. It rides out a short outage."""
    index, failing_since_s = 0, None
    while True:
        try:
            value, new_index = api.wait(path, index, wait_s, **params)
        except ApiError as error:
            if error.status < 500 and not isinstance(error, NoReplyError | UnreachableError):
                raise
            if failing_since_s is None:
                failing_since_s = time.monotonic()
                warn(f"Still trying: {error}")
            if time.monotonic() - failing_since_s > _TIMEOUT_S:
                raise
            time.sleep(0.5)
            continue
        failing_since_s = None
        yield value
        # A cut-off node answers at once, whatever the index.
        if new_index <= index:
            time.sleep(0.2)
        index = new_index


def show_warnings(reply: Json | None) -> None:
    for line in ((reply or {}).get("Warnings") or "").splitlines():
        warn(f"Warning: {line}")


def follow(api: ApiClient, reply: Json, detach: bool, verbose: bool) -> int:
    """Follow what a write set going, or with `detach` only name it. Returns the exit code."""
    show_warnings(reply)
    if not reply.get("EvalID"):
        return 0
    if detach:
        say(f"Evaluation ID: {reply['EvalID']}")
        return 0
    return follow_evaluation(api, reply["EvalID"], verbose)


def follow_evaluation(api: ApiClient, eval_id: str, verbose: bool) -> int:
    name = short(eval_id, verbose)
    progress(f'Monitoring evaluation "{name}"', major=True)
    evaluation = _await_evaluation(api, eval_id)
    progress(f'Evaluation triggered by job "{evaluation["JobID"]}"')
    allocs = api.get(f"/v1/evaluation/{eval_id}/allocations")
    if is_fleet := len(sites := set(map(site_of, allocs))) > MOST_LISTED and not verbose:
        progress(f"{len(allocs)} allocations created or modified in {len(sites - {''})} sites")
    for alloc in allocs:
        verb = "created" if alloc["CreateIndex"] > evaluation["CreateIndex"] else "modified"
        where = f'node "{short(alloc["NodeID"], verbose)}", group "{alloc["TaskGroup"]}"'
        if not is_fleet:
            progress(f'Allocation "{short(alloc["ID"], verbose)}" {verb}: {where}')
        if loss := (alloc.get("Moorage") or {}).get("DiskLoss"):
            warn(f"Warning: {alloc['Name']} starts without its data: {loss}")
    ending = f'Evaluation "{name}" finished with status "{evaluation["Status"]}"'
    if failures := evaluation.get("FailedTGAllocs"):
        progress(f"{ending} but failed to place all allocations:", major=True)
        for line in placement_failures(failures):
            say(f"    {line}", color="yellow")
        if blocked := short(evaluation.get("BlockedEval"), verbose):
            progress(f'Evaluation "{blocked}" waiting for additional capacity to place remainder')
    else:
        progress(ending, major=True)
    if evaluation["Status"] == "failed":
        raise click.ClickException(f"the evaluation failed: {evaluation.get('StatusDescription')}")
    if deployment_id := _deployment_of(api, evaluation):
        return follow_deployment(api, deployment_id, verbose)
    return EXIT_UNPLACED if failures else 0


def _await_evaluation(api: ApiClient, eval_id: str) -> Json:
    looks: Iterator[Json] = watch(api, f"/v1/evaluation/{eval_id}")
    return next(
        evaluation
        for evaluation in looks
        if evaluation["Status"] != "pending" or to_ns(evaluation.get("WaitUntil")) > time.time_ns()
    )


def _deployment_of(api: ApiClient, evaluation: Json) -> str:
    if evaluation["TriggeredBy"] == "job-deregister":
        return ""
    if evaluation.get("DeploymentID"):
        return str(evaluation["DeploymentID"])
    # One pass may serve several evaluations, and only one of them then names the deployment.
    latest = api.get(f"/v1/job/{segment(evaluation['JobID'])}/deployment")
    return str(latest["ID"]) if latest and latest["CreateIndex"] > evaluation["CreateIndex"] else ""


def follow_deployment(api: ApiClient, deployment_id: str, verbose: bool) -> int:
    progress(f'Monitoring deployment "{short(deployment_id, verbose)}"', major=True)
    shown: dict[object, object] = {}
    for deployment in watch(api, f"/v1/deployment/{deployment_id}"):
        news = _news(api, deployment, verbose)
        for subject, (mark, line) in news.items():
            if shown.get(subject) != mark:
                progress(line)
        shown = {subject: mark for subject, (mark, _) in news.items()}
        if deployment["Status"] in _ENDED_DEPLOYMENT:
            break
    say()
    deployment_details(deployment, verbose)
    if "rolling back to job version" in deployment["StatusDescription"]:
        _follow_rollback(api, deployment, verbose)
    return 0 if deployment["Status"] == "successful" else 1


def _news(api: ApiClient, deployment: Json, verbose: bool) -> dict[object, tuple[object, str]]:
    """For each subject a line, and a mark that changes when the line is worth showing again."""
    groups, waves = deployment["TaskGroups"] or {}, waves_of(deployment)
    # A fleet's counts change with every site, so it is followed by its waves.
    is_fleet = sum(wave["Sites"] for wave in waves) > MOST_LISTED and not verbose
    lines: dict[str | None, str] = (
        {} if is_fleet else {n: _group_progress(n, groups[n]) for n in sorted(groups)}
    )
    lines[None] = deployment["StatusDescription"]
    if is_downloading(deployment) and not is_fleet:
        allocs = api.get(f"/v1/deployment/allocations/{deployment['ID']}")
        lines.update(progress_lines(allocs, verbose).items())
    news: dict[object, tuple[object, str]] = {
        ("wave", wave["Name"]): wave_news(wave) for wave in waves if wave["Status"] != "queued"
    }
    news.update((subject, (line, line)) for subject, line in lines.items())
    return news


def _follow_rollback(api: ApiClient, failed: Json, verbose: bool) -> None:
    looks = watch(api, f"/v1/job/{segment(failed['JobID'])}/deployment", wait_s=1)
    for _, latest in zip(range(5), looks, strict=False):
        if latest and latest["CreateIndex"] > failed["CreateIndex"]:
            say()
            follow_deployment(api, latest["ID"], verbose)
            return


def _group_progress(name: str, group: Json) -> str:
    counts = f"{group['PlacedAllocs']} of {group['DesiredTotal']} placed, {group['HealthyAllocs']} healthy"
    unhealthy = f", {group['UnhealthyAllocs']} unhealthy" if group["UnhealthyAllocs"] else ""
    return f'Group "{name}": {counts}{unhealthy}'
