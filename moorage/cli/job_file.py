"""Reading the job file that a command line names."""

import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import click

from moorage.cli.flags import ASSIGNMENT, Switch
from moorage.cli.lookup import Json

# Far past what the parser takes, which then names its own limit. This only ends an endless read.
_MAX_READ_BYTES = 64 * 1024 * 1024


class JobFile(NamedTuple):
    job: Json
    # What the user wrote, which the servers keep for `job inspect -hcl`.
    submission: Json


def variable_flags(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds `variables` and `var_files`."""
    one = click.option("-var", "variables", multiple=True, type=ASSIGNMENT, help="Set a variable.")
    many = click.option(
        "-var-file", "var_files", multiple=True, type=click.Path(), help="A file of variables."
    )
    return one(many(command))


def variable_words(variables: Sequence[tuple[str, str]], var_files: Sequence[str]) -> list[str]:
    return [*(f"-var={k}={v}" for k, v in variables), *(f"-var-file={name}" for name in var_files)]


def job_file_flags(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds `path`, `variables`, `var_files` and `hcl2_strict`."""
    for parameter in (
        # JSON is recognised by itself; scripts written for Nomad pass the flag.
        click.option("-json", is_flag=True, expose_value=False, help="The file is JSON (also detected)."),
        click.option(
            "-hcl2-strict", cls=Switch, default=True, help="Refuse values for undeclared variables."
        ),
        variable_flags,
        click.argument("path", type=click.Path(allow_dash=True)),
    ):
        command = parameter(command)
    return command


def read_job_file(
    path: str,
    variables: Sequence[tuple[str, str]] = (),
    var_files: Sequence[str] = (),
    hcl2_strict: bool = True,
) -> JobFile:
    from jobspec.errors import SpecError
    from jobspec.parse import parse_job
    from jobspec.source import decode_text

    source, files = _read(path), [(name, _read(name)) for name in var_files]
    try:
        job = parse_job(
            source,
            "<stdin>" if path == "-" else path,
            variables=dict(variables),
            var_files=files,
            environ=os.environ,
            # As in Nomad: not the job file's own folder.
            base_dir=Path.cwd(),
            strict=hcl2_strict,
        )
    except SpecError as error:
        raise click.ClickException(str(error)) from None
    text = decode_text(source)
    from_environ = {
        k.removeprefix("NOMAD_VAR_"): v for k, v in os.environ.items() if k.startswith("NOMAD_VAR_")
    }
    submission = {
        "Source": text,
        "Format": "json" if text.lstrip().startswith("{") else "hcl2",
        "VariableFlags": from_environ | dict(variables),
        "Variables": "\n".join(decode_text(content) for _, content in files),
    }
    return JobFile(job, submission)


def _read(path: str) -> bytes:
    if path == "-":
        return sys.stdin.buffer.read(_MAX_READ_BYTES)
    with open(path, "rb") as file:
        return file.read(_MAX_READ_BYTES)
