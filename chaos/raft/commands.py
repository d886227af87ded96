"""The `moorage chaos raft-*` commands. Each exits with 1 if it finds a violation."""

import itertools
import logging
import time
from collections import Counter

import click


def _report(figures: dict[str, object], violations: list[str]) -> None:
    width = max(map(len, figures))
    for name, value in figures.items():
        click.echo(f"{name:{width}} = {value}")
    for violation in violations:
        click.echo(f"FAIL {violation}")
    if violations:
        click.get_current_context().exit(1)
    click.echo("PASS")


@click.command("raft-sim")
@click.option("-seed", type=int, default=1, help="The first seed.")
@click.option("-seconds", type=click.FloatRange(0), default=60.0, help="How long to go on. 0 runs one seed.")
def raft_sim(seed: int, seconds: float) -> None:
    """Simulate the Raft layer alone under power loss, cuts and changes of membership.

    \b
    Examples:
      moorage chaos raft-sim -seconds 900
      moorage chaos raft-sim -seed 17 -seconds 0    # replay one run, with its log
    """
    from chaos.raft.simulation import simulate, with_log

    logging.disable(logging.WARNING if seconds else logging.NOTSET)
    counts: Counter[str] = Counter()
    violations: list[str] = []
    simulated_s, deadline = 0.0, time.monotonic() + seconds
    for current in itertools.count(seed):
        verdict = simulate(current) if seconds else with_log(current, click.echo)
        counts += verdict.counts
        simulated_s += verdict.simulated_s
        violations += [f"seed {current}: {violation}" for violation in verdict.violations[:1]]
        if time.monotonic() >= deadline:
            break
    figures = {"seeds": f"{seed} to {current}", "simulated seconds": round(simulated_s)}
    _report({**figures, **dict(sorted(counts.items()))}, violations)


@click.command("raft-kill")
@click.option("-rounds", type=click.IntRange(1), default=200, help="How many times to kill.")
@click.option("-writes", type=click.IntRange(1), default=100_000, help="Acknowledged writes, at least.")
@click.option("-seed", type=int, default=1, help="Decides the moments of the kills.")
def raft_kill(rounds: int, writes: int, seed: int) -> None:
    """Kill -9 real servers under write load: the leader, a follower, all three, in turn.

    \b
    Example:
      moorage chaos raft-kill -rounds 200 -writes 100000
    """
    from chaos.raft.kills import run_kills

    _report(*run_kills(rounds, writes, seed))


@click.command("raft-snapshot")
@click.option("-allocs", type=click.IntRange(1), default=100_000, help="Allocations in the state.")
def raft_snapshot(allocs: int) -> None:
    """Check on real servers that a large snapshot and a new follower cost no election.

    \b
    Example:
      moorage chaos raft-snapshot -allocs 100000
    """
    from chaos.raft.large_state import run_large_state

    _report(*run_large_state(allocs))
