"""`moorage chaos`. Each command exits with 0 for a pass, 1 for a violation, and 2 if it could not tell."""

import secrets
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from chaos.raft.commands import raft_kill, raft_sim, raft_snapshot
from moorage.cli.flags import ASSIGNMENT, DURATION_NS
from moorage.cli.link_flag import link_flag
from moorage.cli.output import say, table
from moorage.commands.chaos.lease import lease
from moorage.commands.chaos.own_job import own_job_flags, read_own_job


def _run_flags(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds `seed`, `runs`, `out`, `link` and the arguments of `read_own_job`."""
    for flag in (
        click.option(
            "-out", type=click.Path(file_okay=False, path_type=Path), help="A folder for the results."
        ),
        own_job_flags,
        link_flag,
        click.option(
            "-runs", type=click.IntRange(1), default=1, metavar="N", help="How many seeds in a row to run."
        ),
        click.option(
            "-seed", type=click.IntRange(0), metavar="N", help="The first seed. By default a fresh one."
        ),
    ):
        command = flag(command)
    return command


def _seeds(first: int | None, runs: int) -> range:
    first = secrets.randbelow(10**9) if first is None else first
    return range(first, first + runs)


@click.group(commands=[lease, raft_kill, raft_sim, raft_snapshot])
def chaos() -> None:
    """Break a cluster on purpose, and check that it keeps its promises."""


@chaos.command("list")
def list_() -> None:
    """Name the built-in scenarios.

    \b
    Example:
      moorage chaos list
    """
    from chaos.schedules.generate import ABOUT
    from chaos.schedules.schedule import built_in

    table(
        ("Scenario", "What happens"), [("random", ABOUT), *((s.name, s.about) for s in built_in().values())]
    )


@chaos.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("-verbose", is_flag=True, help="First tell all that happened.")
def check(file: Path, verbose: bool) -> int:
    """Judge a run's history again.

    \b
    Example:
      moorage chaos check chaos-out/history.jsonl
    """
    from chaos.checkers.judge import judge
    from chaos.history import events as history
    from moorage.commands.chaos.printing import say_story, say_verdict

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
    return verdict.outcome


@chaos.command()
@click.argument("scenarios", metavar="[SCENARIO]...", nargs=-1)
@_run_flags
@click.option(
    "-duration", "duration_ns", type=DURATION_NS, help="When to heal. For `random`, 60s by default."
)
@click.option("-secure", is_flag=True, help="With TLS, ACLs and node identities, as from `moorage init`.")
@click.option(
    "-upgrade-from",
    "old_ref",
    metavar="REF",
    default="",
    help="Begin on this git ref of moorage, and upgrade each agent in turn.",
)
@click.option(
    "-against", metavar="NOMAD", default="", help="Also run on this Nomad binary, and compare the two."
)
@click.option("-stand-ins", is_flag=True, help="Run a stand-in in place of each program of your job.")
@click.option(
    "-put-var",
    "items",
    multiple=True,
    type=ASSIGNMENT,
    metavar="PATH:KEY=VALUE",
    help="An item of a variable that your job's templates read.",
)
@click.option(
    "-parallel", type=click.IntRange(1, 16), default=1, metavar="N", help="How many runs go side by side."
)
def run(
    scenarios: tuple[str, ...],
    seed: int | None,
    runs: int,
    out: Path | None,
    duration_ns: int | None,
    link: str | None,
    path: str | None,
    variables: Sequence[tuple[str, str]],
    var_files: Sequence[str],
    **flags: Any,
) -> int:
    """Run real servers and nodes behind Toxiproxy, and break their links.

    A SCENARIO is a name from `moorage chaos list` or a file; the default is `random`. A job of your own
    really runs, as you, on this machine. It takes the place of the scenario's first job.

    With -against, both runs are sealed in a network that leads nowhere. The exit code is still moorage's
    verdict: what differs on Nomad does not change it.

    \b
    Examples:
      moorage chaos run reconnect
      moorage chaos run -duration 2m -job web.nomad.hcl -out results
      moorage chaos run fence -against nomad
    """
    from moorage.commands.chaos.live_options import LiveOptions
    from moorage.commands.chaos.live_runs import LiveRuns

    if duration_ns == 0:
        raise click.UsageError("-duration must be above 0.")
    options = LiveOptions((duration_ns or 0) / 1e9, link or "", **flags)
    live = LiveRuns(scenarios or ("random",), read_own_job(path, variables, var_files), out, options)
    return live.run(_seeds(seed, runs))


@chaos.command()
@click.argument("scenario", default="random")
@_run_flags
@click.option("-verbose", is_flag=True, help="Tell all that happens in a single run, with the agents' logs.")
def sim(
    scenario: str,
    seed: int | None,
    runs: int,
    out: Path | None,
    verbose: bool,
    link: str | None,
    **own_job: Any,
) -> int:
    """Run the real servers and nodes in a deterministic simulation.

    SCENARIO is a name from `moorage chaos list` or a file. A failure is shrunk to the steps that it needs.

    \b
    Examples:
      moorage chaos sim -runs 200
      moorage chaos sim -seed 17 -verbose
      moorage chaos sim -job web.nomad.hcl -runs 50
    """
    from moorage.commands.chaos.simulation import Simulation

    if verbose and runs > 1:
        raise click.UsageError("-verbose tells of one run: leave out -runs.")
    simulation, seeds = Simulation(scenario, read_own_job(**own_job), out, link or ""), _seeds(seed, runs)
    return simulation.one(seeds[0], verbose) if runs == 1 else simulation.many(seeds)
