"""`moorage chaos run`."""

from pathlib import Path

import click

from moorage.cli.flags import DURATION_NS


@click.command()
@click.argument("scenarios", metavar="[SCENARIO]...", nargs=-1)
@click.option("-seed", type=click.IntRange(0), metavar="N", help="The first seed. By default a fresh one.")
@click.option("-runs", type=click.IntRange(1), default=1, metavar="N", help="How many seeds in a row to run.")
@click.option(
    "-duration", "duration_ns", type=DURATION_NS, help="When to heal. For `random`, 60s by default."
)
@click.option("-job", type=click.Path(path_type=Path), help="A job file of your own to put under the faults.")
@click.option("-out", type=click.Path(file_okay=False, path_type=Path), help="A folder for the results.")
@click.option("-secure", is_flag=True, help="With TLS, ACLs and node identities, as from `moorage init`.")
def run(
    scenarios: tuple[str, ...],
    seed: int | None,
    runs: int,
    duration_ns: int | None,
    job: Path | None,
    out: Path | None,
    secure: bool,
) -> int:
    """Run real servers and nodes behind Toxiproxy, and break their links.

    A SCENARIO is a name from `moorage chaos list` or a file; the default is `random`. A job of your own
    really runs, as you, on this machine. It takes the place of the scenario's first job.

    \b
    Examples:
      moorage chaos run reconnect
      moorage chaos run -duration 2m -job web.nomad.hcl -out results
    """
    import secrets

    from moorage.cli.live_runs import LiveRuns

    if duration_ns == 0:
        raise click.UsageError("-duration must be above 0.", click.get_current_context())
    first = secrets.randbelow(10**9) if seed is None else seed
    live = LiveRuns(scenarios or ("random",), (duration_ns or 0) / 1e9, job, out, secure)
    return live.run(range(first, first + runs))
