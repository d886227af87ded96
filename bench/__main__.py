"""`make bench`: prints each figure as it is measured."""

from collections.abc import Callable
from functools import partial

import click

from bench import lab, scale, side_by_side

_COMPARED = {measure.__name__: measure for measure in side_by_side.MEASURES}
_NAMES = (*_COMPARED, "fleet_100", "fleet_1000", "busy", "idle", "churn")


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(_NAMES))
@click.option(
    "--nomad",
    type=click.Path(exists=True, dir_okay=False, resolve_path=True),
    help="Compare with this binary.",
)
@click.option("--churn-minutes", type=click.IntRange(min=1), default=30, show_default=True)
def main(names: tuple[str, ...], nomad: str | None, churn_minutes: int) -> None:
    """Run the named benchmarks, or all of them, in a network of their own."""
    lab.seal()
    alone: dict[str, Callable[[], scale.Figures]] = {
        "fleet_100": partial(scale.fleet, 100),
        "fleet_1000": partial(scale.fleet, 1000),
        "busy": scale.busy,
        "idle": scale.idle,
        "churn": partial(scale.churn, churn_minutes),
    }
    for name in names or _NAMES:
        click.echo(name)
        if name in alone:
            for meaning, figure in alone[name]():
                click.echo(f"{figure:10.4g}  {meaning}")
            continue
        measure = _COMPARED[name]
        ours = measure(lab.MOORAGE)
        click.echo(f"{ours:10.4g}  {measure.__doc__}")
        if nomad:
            theirs = measure([nomad])
            click.echo(f"{theirs:10.4g}  for Nomad, so {ours / theirs:.2f}x")


main()
