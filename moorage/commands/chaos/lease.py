"""`moorage chaos lease`."""

import click

from moorage.cli.output import heading, say


@click.command()
@click.option("-large", is_flag=True, help="With more machines and faults. It takes minutes.")
@click.option("-plant", "bug", metavar="BUG", default="", help="Plant this bug first, to see it found.")
@click.option(
    "-max-states",
    type=click.IntRange(1),
    default=2_000_000,
    metavar="N",
    help="Give a scenario up after this many states. Each takes about 0.5 KiB.",
)
def lease(large: bool, bug: str, max_states: int) -> int:
    """Try every history of fenced failover's lease, within bounds.

    It runs the code that nodes and servers run, and checks that two copies never run at once and that
    fencing tokens always rise.

    \b
    Examples:
      moorage chaos lease
      moorage chaos lease -plant counts-from-the-ack
    """
    from chaos.checkers.judge import Outcome
    from chaos.lease.bugs import BUGS
    from chaos.lease.explore import explore
    from chaos.lease.scenarios import LARGE, SMALL

    if bug and bug not in BUGS:
        raise click.UsageError(f"-plant takes one of {', '.join(BUGS)}.")
    outcome = Outcome.PASS
    for scenario in LARGE if large else SMALL:
        found = explore(scenario, BUGS[bug]() if bug else None, max_states)
        if found.violation:
            heading(f"{scenario.name}: {found.violation}")
            for number, sentence in enumerate(found.history, 1):
                say(f"{number:3}. {sentence}")
            return Outcome.VIOLATION
        ending = "" if found.complete else ", and more that were not visited"
        say(f"{scenario.name}: {found.states:,} states, {found.takeovers:,} takeovers{ending}")
        outcome = outcome if found.complete else Outcome.INCONCLUSIVE
    say(outcome.name.lower())
    return outcome
