"""`alloc exec`, `alloc restart`, `alloc signal` and `alloc stop`."""

import os

import click

from moorage.cli.connection import with_api
from moorage.cli.flags import Switch, detach_flag, verbose_flag
from moorage.cli.lookup import find_alloc, find_alloc_or_job, pick_task
from moorage.cli.monitor import follow
from moorage.cli.output import say, short
from moorage.cli.places import place_flags
from moorage.cli.unconfirmed import await_stops
from moorage.commands.alloc.arguments import (
    alloc_argument,
    group_flag,
    job_flag,
    named_task,
    task_argument,
    task_flag,
)
from rpc.api_client import ApiClient


@click.command("exec", context_settings={"allow_interspersed_args": False})
@alloc_argument
@click.argument("command", nargs=-1, required=True)
@task_flag
@job_flag
@group_flag
@place_flags
@click.option("-i", "with_input", cls=Switch, default=True, help="Pass standard input on. On by default.")
@click.option("-t", "tty", cls=Switch, default=None, help="Give it a terminal. On by default at a terminal.")
@click.option(
    "-e", "escape", default="~", metavar="CHAR|none", help="Enter, this and a dot hang up. Default: ~"
)
@with_api
def execute(
    api: ApiClient,
    prefix: str,
    command: tuple[str, ...],
    task: str | None,
    by_job: bool,
    group: str | None,
    site: str | None,
    node: str | None,
    with_input: bool,
    tty: bool | None,
    escape: str,
) -> int:
    """Run a command inside a task, and exit with its code.

    Flags go before the allocation.

    \b
    Examples:
      moorage alloc exec 4a1c /bin/sh
      moorage alloc exec -job -task server web cat local/app.conf
    """
    from moorage.cli.exec_session import run_session

    if escape != "none" and not (len(escape) == 1 and escape.isascii()):
        raise click.ClickException('-e takes one character, or "none"')
    if tty is None:
        tty = with_input and os.isatty(0) and os.isatty(1)
    if tty and not (with_input and os.isatty(0)):
        raise click.ClickException("-t needs -i, and a terminal as standard input")
    if not (argv := command[command[0] == "--" :]):
        raise click.ClickException("no command is given")
    alloc = find_alloc_or_job(api, prefix, by_job, group, site, node)
    escape_byte = b"" if escape == "none" else escape.encode()
    return run_session(api, alloc["ID"], pick_task(alloc, task), argv, with_input, tty, escape_byte)


@click.command()
@alloc_argument
@task_argument
@task_flag
@click.option("-all-tasks", is_flag=True, help="Also run again the tasks that have ended, such as hooks.")
@with_api
def restart(
    api: ApiClient, prefix: str, task_argument: str | None, task: str | None, all_tasks: bool
) -> None:
    """Restart an allocation's tasks where they are.

    \b
    Example:
      moorage alloc restart 4a1c server
    """
    if (name := named_task(task, task_argument)) and all_tasks:
        raise click.ClickException("-all-tasks does not go with a task's name")
    alloc = find_alloc(api, prefix)
    request = {"TaskName": pick_task(alloc, name) if name else "", "AllTasks": all_tasks}
    api.put(f"/v1/client/allocation/{alloc['ID']}/restart", request)


@click.command()
@alloc_argument
@task_argument
@task_flag
@click.option("-s", "signal_name", default="SIGKILL", metavar="SIGNAL", help="Default: SIGKILL.")
@with_api
def signal(
    api: ApiClient, prefix: str, task_argument: str | None, task: str | None, signal_name: str
) -> None:
    """Send a signal to an allocation's tasks.

    \b
    Example:
      moorage alloc signal -s SIGHUP 4a1c server
    """
    alloc, name = find_alloc(api, prefix), named_task(task, task_argument)
    request = {"Task": pick_task(alloc, name) if name else "", "Signal": signal_name}
    api.put(f"/v1/client/allocation/{alloc['ID']}/signal", request)


@click.command()
@alloc_argument
@click.option("-no-shutdown-delay", is_flag=True, help="Skip every shutdown_delay.")
@detach_flag
@verbose_flag
@with_api
def stop(api: ApiClient, prefix: str, no_shutdown_delay: bool, detach: bool, verbose: bool) -> int:
    """Stop an allocation and have it replaced.

    If its node is out of reach the stop is pending, and two copies may run until the node returns.

    \b
    Examples:
      moorage alloc stop 4a1c
      moorage alloc stop -address=127.0.0.1:4646 4a1c     # on a node that is cut off
    """
    alloc = find_alloc(api, prefix)
    reply = api.put(f"/v1/allocation/{alloc['ID']}/stop", no_shutdown_delay=no_shutdown_delay)
    if api.saw_local_view:
        say(f'The node is stopping allocation "{short(alloc["ID"], verbose)}", and will tell the servers.')
        return 0
    exit_code = follow(api, reply, detach, verbose)
    if not detach:
        await_stops(api, alloc["JobID"], reply, verbose, only=alloc["ID"])
    return exit_code


COMMANDS = [execute, restart, signal, stop]
