"""The arguments that the alloc commands share."""

import click

from moorage.cli.connection import complete

alloc_argument = click.argument("prefix", metavar="ALLOCATION", shell_complete=complete("allocations"))
task_argument = click.argument("task_argument", metavar="[TASK]", required=False)
task_flag = click.option("-task", metavar="NAME", help="The task.")
job_flag = click.option("-job", "by_job", is_flag=True, help="ALLOCATION names a job: take its newest one.")
group_flag = click.option("-group", metavar="NAME", help="With -job, take one of this group.")


def named_task(flag: str | None, argument: str | None) -> str | None:
    if flag and argument and flag != argument:
        raise click.ClickException(f'two tasks are named: "{flag}" and "{argument}"')
    return flag or argument
