"""`moorage agent`."""

from pathlib import Path

import click


def _refuse_dev(ctx: click.Context, _: click.Parameter, given: bool) -> None:
    if given:
        raise click.ClickException("there is no `agent -dev`: `moorage dev` starts a whole cluster")


@click.command()
@click.option(
    "-config",
    "paths",
    multiple=True,
    required=True,
    type=click.Path(path_type=Path),
    help="An agent config file, or a folder of them. Repeatable; later ones win.",
)
# It is the first thing that a user of Nomad tries.
@click.option("-dev", is_flag=True, hidden=True, is_eager=True, expose_value=False, callback=_refuse_dev)
def agent(paths: tuple[Path, ...]) -> None:
    """Run a server, a node or both.

    The agent runs until it gets SIGINT or SIGTERM. A node's tasks outlive its agent.
    SIGHUP reloads the certificates and the log level.

    \b
    Examples:
      moorage agent -config=server.hcl
      moorage agent -config=/etc/moorage.d -config=site.hcl
    """
    from jobspec.config_file import load_config
    from jobspec.errors import SpecError

    try:
        config, warnings = load_config(paths)
    except SpecError as error:
        raise click.ClickException(str(error)) from None

    from moorage.agent import StartError, run_agent

    try:
        run_agent(config, warnings, lambda: load_config(paths)[0])
    except StartError as error:
        raise click.ClickException(str(error)) from None
