"""`moorage job dispatch` and `moorage job periodic force`."""

import base64
from typing import BinaryIO

import click

from moorage.cli.connection import with_api
from moorage.cli.flags import detach_flag, verbose_flag
from moorage.cli.lookup import find_job, job_path
from moorage.cli.monitor import follow
from moorage.cli.output import fields
from moorage.commands.job.arguments import job_argument
from rpc.api_client import ApiClient

# Enough for the servers to name their limit.
_MOST_READ_BYTES = 32 * 1024


def _pairs(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    if bad := [each for each in given if "=" not in each]:
        raise click.BadParameter(f"{bad[0]!r} is not KEY=VALUE")
    return dict(each.split("=", 1) for each in given)


@click.command()
@job_argument
@click.argument("payload", metavar="[FILE]", type=click.File("rb"), required=False)
@click.option("-meta", multiple=True, metavar="KEY=VALUE", callback=_pairs, help="A meta value. Repeatable.")
@click.option("-idempotency-token", help="With the same token, a second dispatch starts nothing.")
@click.option("-id-prefix-template", "id_prefix", default="", help="Text to put in the new job's id.")
@click.option("-priority", type=click.IntRange(1, 100), help="In place of the job's own.")
@detach_flag
@verbose_flag
@with_api
def dispatch(
    api: ApiClient,
    prefix: str,
    payload: BinaryIO | None,
    meta: dict[str, str],
    idempotency_token: str | None,
    id_prefix: str,
    priority: int | None,
    detach: bool,
    verbose: bool,
) -> int:
    """Run a parameterized job once, with FILE as its payload. A FILE of - is standard input.

    \b
    Example:
      moorage job dispatch -meta shop=17 print-label label.zpl
    """
    data = base64.b64encode(payload.read(_MOST_READ_BYTES) if payload else b"").decode()
    body = {"Payload": data, "Meta": meta, "IdPrefixTemplate": id_prefix, "Priority": priority or 0}
    path = job_path(find_job(api, prefix), "/dispatch")
    reply = api.request("PUT", path, body, params={"idempotency_token": idempotency_token}).json()
    fields([("Dispatched Job ID", reply["DispatchedJobID"])])
    return follow(api, reply, detach, verbose)


@click.group()
def periodic() -> None:
    """Act on a periodic job.

    \b
    Example:
      moorage job periodic force backup
    """


@periodic.command()
@job_argument
@detach_flag
@verbose_flag
@with_api
def force(api: ApiClient, prefix: str, detach: bool, verbose: bool) -> int:
    """Launch a periodic job now, even if that overlaps another launch.

    \b
    Example:
      moorage job periodic force backup
    """
    return follow(api, api.put(job_path(find_job(api, prefix), "/periodic/force")), detach, verbose)


COMMANDS = [dispatch, periodic]
