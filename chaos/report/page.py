"""The whole page. It loads nothing and runs no script, so it can be mailed or kept as a CI artifact."""

from collections.abc import Sequence
from html import escape
from importlib import resources

from chaos.checkers.judge import INVARIANTS, Outcome, Verdict
from chaos.history.events import Began, Event, FaultBegan, ProcessStarted
from chaos.history.narrate import Narrator
from chaos.report.lanes import Lanes
from chaos.report.timeline import Drawing, clock

_MARKED_VIOLATIONS = 30
_HEADLINES = {
    Outcome.PASS: ("good", "Every invariant held"),
    Outcome.VIOLATION: ("bad", "An invariant was violated"),
    Outcome.INCONCLUSIVE: ("unsure", "Inconclusive"),
}


def document(title: str, body: str) -> str:
    style = resources.files("chaos.report").joinpath("style.css").read_text()
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>moorage chaos: {escape(title)}</title>
<style>{style}</style>
{body}
</html>
"""


def render(events: Sequence[Event], verdict: Verdict) -> str:
    began = events[0]
    assert isinstance(began, Began)
    tone, headline = _HEADLINES[verdict.outcome]
    if verdict.against:
        tone, headline = "unsure", f"{verdict.against}, beside moorage's promises"
    title = f"{began.scenario}, seed {began.seed}"
    marked = [violation.t for violation in verdict.violations[:_MARKED_VIOLATIONS]]
    body = f"""<h1><span class="{tone}">{escape(headline)}</span>: {escape(title)}</h1>
<p>{_summary(began, events, verdict)}</p>
{"".join(f'<p class="unsure">{escape(doubt.capitalize())}.</p>' for doubt in verdict.doubts)}
{_violations(verdict)}
<h2>Timeline</h2>
{Drawing(Lanes(began.setup, events)).html(marked)}
<p>A bar is an allocation as the servers reported it, and the line under it is its process.</p>
<h2>Invariants</h2>
<table>{_invariants(verdict)}</table>
<details><summary>All that happened</summary><table>{_story(events)}</table></details>"""
    return document(title, body)


def _summary(began: Began, events: Sequence[Event], verdict: Verdict) -> str:
    counts = {
        "server": began.setup.servers,
        "node": began.setup.nodes,
        "fault": sum(isinstance(event, FaultBegan) for event in events),
        "task start": sum(isinstance(event, ProcessStarted) for event in events),
    }
    where = "in the simulator" if began.runner == "sim" else "on real processes behind Toxiproxy"
    facts = ", ".join(f"{count} {noun}{'s' * (count != 1)}" for noun, count in counts.items())
    return f"{clock(round(verdict.duration_s))} {where}: {facts}."


def _violations(verdict: Verdict) -> str:
    items = [
        f'<li id="violation-{number}"><b class="bad">{v.invariant}</b> at {clock(v.t)}: {escape(v.text)}'
        f"<p>moorage promises: {escape(INVARIANTS[v.invariant])}.</p></li>"
        for number, v in enumerate(verdict.violations, 1)
    ]
    heading = "Differences" if verdict.against else "Violations"
    return f"<h2>{heading}</h2><ol>{''.join(items)}</ol>" if items else ""


def _invariants(verdict: Verdict) -> str:
    unbroken = '<td class="unsure">unproved</td>' if verdict.doubts else '<td class="good">held</td>'
    broken = '<td class="unsure">differs</td>' if verdict.against else '<td class="bad">violated</td>'
    cells = dict.fromkeys(verdict.unjudged, "<td>not judged</td>") | dict.fromkeys(verdict.broken, broken)
    return "".join(
        f"<tr>{cells.get(name, unbroken)}<td><b>{name}</b></td><td>{escape(meaning)}</td></tr>"
        for name, meaning in INVARIANTS.items()
    )


def _story(events: Sequence[Event]) -> str:
    narrator = Narrator()
    return "".join(
        f"<tr><td><code>{event.t:.2f}s</code></td><td>{escape(line)}</td></tr>"
        for event in sorted(events, key=lambda event: event.t)
        for line in narrator.tell(event)
    )
