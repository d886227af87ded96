"""`moorage doctor`."""

from pathlib import Path

import click

from moorage.cli.connection import with_api
from moorage.cli.flags import json_flag
from moorage.cli.output import print_json, say
from moorage.doctor.findings import Finding, Level
from rpc.api_client import ApiClient

_COLORS = {Level.OK: None, Level.WARN: "yellow", Level.FAIL: "red"}


@click.command()
@click.option(
    "-config",
    "paths",
    multiple=True,
    type=click.Path(path_type=Path),
    help="Check this machine, for that agent.",
)
@json_flag
@with_api
def doctor(api: ApiClient, paths: tuple[Path, ...], as_json: bool) -> int:
    """Check a cluster or a machine, and say how to mend what is wrong.

    It changes nothing, and exits with 1 if a check fails. A warning does not count.

    \b
    Examples:
      moorage doctor
      sudo moorage doctor -config /etc/moorage.d
    """
    from moorage.doctor.cluster import check_cluster

    findings = _of_machine(paths) if paths else list(check_cluster(api))
    if as_json:
        print_json([{key.title(): value for key, value in each._asdict().items()} for each in findings])
    for each in () if as_json else findings:
        say(f"{each.level:<4}  {each.subject:<12}  {each.text}", color=_COLORS[each.level])
        if each.remedy:
            say(f"{'':20}{each.remedy}")
    return int(any(each.level is Level.FAIL for each in findings))


def _of_machine(paths: tuple[Path, ...]) -> list[Finding]:
    from jobspec.config_file import load_config
    from jobspec.errors import SpecError
    from moorage.doctor.machine import check_machine

    try:
        config, warnings = load_config(paths)
    except SpecError as error:
        return [Finding(Level.FAIL, "config", problem, "Correct the file.") for problem in error.problems]
    read = [Finding(Level.WARN, "config", warning, "Correct or remove it.") for warning in warnings]
    return [*(read or [Finding(Level.OK, "config", "it is valid")]), *check_machine(config)]
