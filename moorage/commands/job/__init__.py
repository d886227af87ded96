"""`moorage job`."""

import click

from moorage.commands.job import change, launch, read, rebalance, restart, submit


@click.group(
    commands=[
        *submit.COMMANDS,
        *read.COMMANDS,
        *change.COMMANDS,
        *launch.COMMANDS,
        rebalance.rebalance,
        restart.restart,
    ]
)
def job() -> None:
    """Run, inspect and change jobs.

    A JOB is a job's id, or the start of one.

    \b
    Examples:
      moorage job init && moorage job run example.nomad.hcl
      moorage job status example
    """
