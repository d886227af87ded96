"""`make bench`: prints each figure as it is measured."""

from collections.abc import Callable
from functools import partial

import click

from bench import api_load, lab, scale, side_by_side
from bench.fleet import fleet, leader_killed
from bench.link_bytes import link_bytes
from bench.site_failover import site_failover
from bench.sites import sites
from chaos.live.waiting import LiveError
from rpc.api_client import ApiError

_COMPARED = {measure.__name__: measure for measure in (*side_by_side.MEASURES, api_load.write_rate)}
# Nodes and allocations.
_FLEETS = {"fleet_1000": (1000, 20_000), "fleet_tenth": (1000, 10_000), "fleet_10000": (10_000, 100_000)}
_NAMES = (
    *_COMPARED,
    "long_polls",
    "stalled_readers",
    *_FLEETS,
    "leader_killed_10000",
    "sites_100",
    "sites_1000",
    "site_failover",
    "busy",
    "idle",
    "link_bytes",
    "churn",
)


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(_NAMES))
@click.option(
    "--nomad",
    type=click.Path(exists=True, dir_okay=False, executable=True, resolve_path=True),
    help="Compare with this binary.",
)
@click.option("--churn-minutes", type=click.IntRange(min=1), default=30, show_default=True)
@click.option("--link-minutes", type=click.IntRange(min=4), default=12, show_default=True)
def main(names: tuple[str, ...], nomad: str | None, churn_minutes: int, link_minutes: int) -> None:
    """Run the named benchmarks, or all of them, in a network of their own."""
    lab.seal()
    alone: dict[str, Callable[[], scale.Figures]] = {
        "long_polls": api_load.long_polls,
        "stalled_readers": api_load.stalled_readers,
        **{name: partial(fleet, *sizes) for name, sizes in _FLEETS.items()},
        "leader_killed_10000": partial(leader_killed, *_FLEETS["fleet_10000"]),
        "sites_100": partial(sites, 100),
        "sites_1000": partial(sites, 1000),
        "site_failover": site_failover,
        "busy": scale.busy,
        "idle": scale.idle,
        "link_bytes": partial(_link_bytes, nomad, link_minutes),
        "churn": partial(scale.churn, churn_minutes),
    }
    for name in names or _NAMES:
        click.echo(name)
        try:
            for meaning, figure in alone[name]() if name in alone else _compare(name, nomad):
                click.echo(f"{figure:10.4g}  {meaning}")
        except (LiveError, ApiError) as error:
            raise click.ClickException(f"{name} failed: {error}") from None


def _compare(name: str, nomad: str | None) -> scale.Figures:
    measure = _COMPARED[name]
    yield str(measure.__doc__), (ours := measure(lab.MOORAGE))
    if nomad:
        theirs = measure([nomad])
        yield f"for Nomad, so {ours / theirs:.2f}x", theirs


def _link_bytes(nomad: str | None, minutes: int) -> scale.Figures:
    yield from link_bytes(lab.MOORAGE, minutes)
    for meaning, figure in link_bytes([nomad], minutes) if nomad else ():
        yield f"{meaning}, for Nomad", figure


main()
