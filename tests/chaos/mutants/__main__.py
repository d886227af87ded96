"""`make plants`: how many random seeds it takes to find each bug."""

import re
import sys

import click
import pytest

from chaos.checkers.timeline import Violation
from chaos.sim.batch import Experiment
from tests.chaos.mutants import MUTANTS


def first_find(name: str, seeds: range) -> tuple[int, Violation] | None:
    """An unexpected crash may be the patch's fault. A seed that fails without the bug shows nothing."""
    experiment = Experiment()
    for seed in seeds:
        if not re.search(MUTANTS[name].needs, experiment.schedule(seed).to_text()):
            continue
        with pytest.MonkeyPatch.context() as patches:
            MUTANTS[name].patch(patches)
            found = experiment.run(seed).verdict.violations
        found = [each for each in found if each.invariant != "Up" or MUTANTS[name].invariant == "Up"]
        if found and not experiment.run(seed).verdict.violations:
            return seed, found[0]
    return None


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(MUTANTS)), metavar="[BUG]...")
@click.option("--seed", type=click.IntRange(0), default=1, help="The first seed.")
@click.option("--runs", type=click.IntRange(1), default=200, help="Give a bug up after this many.")
@click.option("--verbose", is_flag=True, help="Also say what each find was.")
def main(names: tuple[str, ...], seed: int, runs: int, verbose: bool) -> None:
    """Plant each bug in turn, and run random seeds on one core until a checker objects."""
    click.echo("| Bug | Seeds | Caught by |\n|---|---|---|")
    missed = False
    for name in names or MUTANTS:
        if find := first_find(name, range(seed, seed + runs)):
            click.echo(f"| `{name}` | {find[0] - seed + 1} | {find[1].invariant} |")
            if verbose:
                click.echo(f"seed {find[0]} at {find[1].t:.2f}s: {find[1].text}", err=True)
        else:
            click.echo(f"| `{name}` | over {runs} | |")
            missed = True
    sys.exit(missed)


if __name__ == "__main__":
    main()
