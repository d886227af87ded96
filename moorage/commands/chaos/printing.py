"""Printing a run's story and its verdict."""

from collections.abc import Sequence

from chaos.checkers.judge import Verdict
from chaos.history.events import Event
from chaos.history.narrate import Narrator
from chaos.report import output
from chaos.report.comparison import CAVEAT, Comparison
from moorage.cli.output import heading, say, table


def say_story(events: Sequence[Event], logs: Sequence[tuple[float, str]] = ()) -> None:
    narrator = Narrator()
    lines = [(event.t, line) for event in sorted(events, key=lambda e: e.t) for line in narrator.tell(event)]
    for t, line in sorted([*lines, *logs], key=lambda pair: pair[0]):
        say(f"{t:9.3f}  {line}")
    say()


def say_verdict(verdict: Verdict) -> None:
    for line, color in output.verdict_lines(verdict):
        say(line, color=color)


def say_comparison(comparison: Comparison) -> None:
    table((*comparison.names, "From the process table"), comparison.figures)
    say()
    table((*comparison.names, "Invariant", "Promise"), comparison.invariants)
    for title, lines in comparison.notes.items():
        if lines:
            heading(title)
            for line in lines:
                say(f"  {line}")
    say(f"\n{CAVEAT}")
