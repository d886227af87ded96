"""`moorage config`."""

from pathlib import Path

import click

from moorage.cli.output import say, warn


@click.group()
def config() -> None:
    """Work with agents' config files."""


@config.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(path_type=Path))
def validate(paths: tuple[Path, ...]) -> None:
    """Check config files, or folders of them, as an agent does when it starts.

    \b
    Example:
      moorage config validate /etc/moorage.d
    """
    from jobspec.config_file import load_config
    from jobspec.errors import SpecError
    from moorage.agent import StartError, refuse_exposure
    from rpc.auth.tls import TlsError, http_tls, link_tls

    try:
        loaded, warnings = load_config(paths)
        for warning in warnings:
            warn(f"Warning: {warning}")
        refuse_exposure(loaded)
        link_tls(loaded), http_tls(loaded.tls)
    except (SpecError, StartError, TlsError) as error:
        raise click.ClickException(str(error)) from None
    say("Configuration is valid!", color="green")
