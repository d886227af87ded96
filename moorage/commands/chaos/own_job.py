"""The user's own job, which either runner can put under its faults."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import click

from moorage.cli.job_file import read_job_file, variable_flags, variable_words
from moorage.cli.lookup import Json
from moorage.cli.output import warn


class OwnJob(NamedTuple):
    job: Json | None
    # The flags that name it again, for a command that repeats a run.
    words: list[str]


def own_job_flags(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the arguments of `read_own_job`."""
    flag = click.option(
        "-job", "path", type=click.Path(), help="A job file of your own to put under the faults."
    )
    return flag(variable_flags(command))


def read_own_job(
    path: str | None, variables: Sequence[tuple[str, str]] = (), var_files: Sequence[str] = ()
) -> OwnJob:
    """As `job run` reads it, and with the defaults that a server would give it."""
    from jobspec.admit import admit, to_json
    from jobspec.errors import SpecError

    if path is None:
        if variables or var_files:
            raise click.UsageError("-var and -var-file need -job.")
        return OwnJob(None, [])
    try:
        job, warnings = admit(read_job_file(path, variables, var_files).job)
    except SpecError as error:
        raise click.ClickException(str(error)) from None
    for warning in warnings:
        warn(f"Warning: {warning}")
    return OwnJob(to_json(job), ["-job", path, *variable_words(variables, var_files)])


def fit_own_job(own: OwnJob, *, runs_programs: bool) -> Json | None:
    """Says what the harness changes in it."""
    from chaos.schedules.equipment import MOST_NODES_FOR_COPIES, copies_kept_apart, nodes_needed
    from chaos.schedules.options import ScenarioError
    from chaos.schedules.own_job import fitted

    if own.job is None:
        return None
    try:
        job, notes = fitted(own.job, runs_programs=runs_programs)
        nodes_needed(job)
    except ScenarioError as error:
        raise click.ClickException(str(error)) from None
    notes += [
        f'each of the {count} copies of group "{group}" needs a node of its own, and the harness adds '
        f"nodes only up to {MOST_NODES_FOR_COPIES}, so some may wait"
        for group, count in copies_kept_apart(job).items()
        if count > MOST_NODES_FOR_COPIES
    ]
    for note in notes:
        warn(f"Job {job['ID']}: {note}.")
    return dict(job)
