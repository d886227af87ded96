"""`moorage chaos`. Each command exits with 0 for a pass, 1 for a violation, and 2 if it could not tell."""

from pathlib import Path

import click

from chaos.raft.commands import raft_kill, raft_sim, raft_snapshot
from moorage.cli.output import say, table
from moorage.commands.chaos_run import run


@click.group(commands=[run, raft_kill, raft_sim, raft_snapshot])
def chaos() -> None:
    """Break a cluster on purpose, and check that it keeps its promises."""


@chaos.command("list")
def list_() -> None:
    """Name the built-in scenarios.

    \b
    Example:
      moorage chaos list
    """
    from chaos.generate import ABOUT
    from chaos.schedule import built_in

    table(
        ("Scenario", "What happens"), [("random", ABOUT), *((s.name, s.about) for s in built_in().values())]
    )


@chaos.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("-verbose", is_flag=True, help="First tell all that happened.")
@click.pass_context
def check(ctx: click.Context, file: Path, verbose: bool) -> None:
    """Judge a run's history again.

    \b
    Example:
      moorage chaos check chaos-out/history.jsonl
    """
    from chaos import history
    from chaos.checkers.judge import judge
    from moorage.cli.chaos import say_story, say_verdict

    try:
        events = history.load(file)
    except history.HistoryError as error:
        raise click.ClickException(str(error)) from None
    try:
        verdict = judge(events)
    except LookupError as error:
        raise click.ClickException(f"{file} is damaged: it refers to {error}, which it lacks") from None
    if verbose:
        say_story(events)
    say_verdict(verdict)
    say(f"{verdict.outcome.name.lower()}, digest {history.digest(events)}")
    ctx.exit(verdict.outcome)


@chaos.command()
@click.argument("scenario", default="random")
@click.option("-seed", type=click.IntRange(0), help="The first seed. By default a fresh one.")
@click.option("-runs", type=click.IntRange(1), default=1, help="How many seeds in a row to run.")
@click.option(
    "-job", type=click.Path(path_type=Path), help="A job file of your own to put under random faults."
)
@click.option("-out", type=click.Path(file_okay=False, path_type=Path), help="A folder for the results.")
@click.option("-verbose", is_flag=True, help="Tell all that happens in a single run, with the agents' logs.")
@click.pass_context
def sim(
    ctx: click.Context,
    scenario: str,
    seed: int | None,
    runs: int,
    job: Path | None,
    out: Path | None,
    verbose: bool,
) -> None:
    """Run the real servers and nodes in a deterministic simulation.

    SCENARIO is a name from `moorage chaos list` or a file. A failure is shrunk to the steps that it needs.

    \b
    Examples:
      moorage chaos sim -runs 200
      moorage chaos sim -seed 17 -verbose
      moorage chaos sim -job web.nomad.hcl -runs 50
    """
    import secrets

    from moorage.cli.chaos import Simulation

    if verbose and runs > 1:
        raise click.UsageError("-verbose tells of one run: leave out -runs.")
    first = secrets.randbelow(10**9) if seed is None else seed
    simulation = Simulation(scenario, job, out)
    ctx.exit(simulation.one(first, verbose) if runs == 1 else simulation.many(range(first, first + runs)))
