"""`moorage operator scheduler`."""

import click

from moorage.cli.connection import with_api
from moorage.cli.flags import Switch, json_flag
from moorage.cli.output import fields, print_json, say
from rpc.api_client import ApiClient

_PATH = "/v1/operator/scheduler/configuration"
_TYPES = {"system": "System", "sysbatch": "SysBatch", "batch": "Batch", "service": "Service"}


@click.group()
def scheduler() -> None:
    """See or change which jobs may preempt others, and how nodes are filled."""


@scheduler.command("get-config")
@json_flag
@with_api
def get_config(api: ApiClient, as_json: bool) -> None:
    """Show the settings.

    \b
    Example:
      moorage operator scheduler get-config
    """
    reply = api.get(_PATH)
    if as_json:
        print_json(reply)
        return
    config = reply["SchedulerConfig"]
    preempts = [
        (f"Preemption {f} Scheduler", config["PreemptionConfig"][f"{f}SchedulerEnabled"])
        for f in _TYPES.values()
    ]
    fields(
        [
            ("Scheduler Algorithm", config["SchedulerAlgorithm"]),
            *preempts,
            ("Modify Index", config["ModifyIndex"]),
        ]
    )


@scheduler.command("set-config")
@click.option(
    "-scheduler-algorithm",
    "algorithm",
    type=click.Choice(("binpack", "spread")),
    help="Fill nodes, or level them.",
)
@click.option(
    "-preempt-system-scheduler", "system", cls=Switch, default=None, help="Let system jobs preempt."
)
@click.option(
    "-preempt-sysbatch-scheduler", "sysbatch", cls=Switch, default=None, help="Likewise sysbatch jobs."
)
@click.option("-preempt-batch-scheduler", "batch", cls=Switch, default=None, help="Likewise batch jobs.")
@click.option("-preempt-service-scheduler", "service", cls=Switch, default=None, help="Likewise services.")
@click.option("-check-index", type=click.IntRange(0), help="Only if the settings have this modify index.")
@with_api
def set_config(
    api: ApiClient, algorithm: str | None, check_index: int | None, **preempts: bool | None
) -> None:
    """Change the settings that are named, and keep the others.

    \b
    Example:
      moorage operator scheduler set-config -preempt-service-scheduler=true
    """
    config = api.get(_PATH)["SchedulerConfig"]
    config["SchedulerAlgorithm"] = algorithm or config["SchedulerAlgorithm"]
    config["PreemptionConfig"] |= {
        f"{_TYPES[name]}SchedulerEnabled": on for name, on in preempts.items() if on is not None
    }
    if not api.put(_PATH, config, cas=config["ModifyIndex"] if check_index is None else check_index)[
        "Updated"
    ]:
        raise click.ClickException("the settings have changed meanwhile, and were left as they are")
    say("Scheduler configuration updated!")
