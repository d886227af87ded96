"""One schedule's runs on moorage and on Nomad, side by side."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path

from chaos.checkers import nomad
from chaos.checkers.judge import INVARIANTS, Verdict
from chaos.checkers.measures import measures
from chaos.checkers.timeline import Timeline
from chaos.history.events import Began, Event, Result
from chaos.report import output, page
from chaos.report.lanes import Lanes
from chaos.report.timeline import Drawing

CAVEAT = (
    "The invariants are moorage's promises, and Nomad does not make them all. "
    '"differs" reports what happened, and is no claim of a bug.'
)
_TONES = {"ok": "good", "FAIL": "bad", "differs": "unsure"}


@dataclass(frozen=True)
class Side:
    events: Sequence[Event]
    verdict: Verdict

    @property
    def began(self) -> Began:
        assert isinstance(self.events[0], Began)
        return self.events[0]

    @property
    def name(self) -> str:
        return self.verdict.against or "moorage"


class Comparison:
    def __init__(self, ours: Side, theirs: Side, gaps: Sequence[str]) -> None:
        self.sides, self.names = (ours, theirs), (ours.name, theirs.name)
        timelines = Timeline(ours.events), Timeline(theirs.events)
        figures = [measures(timeline) for timeline in timelines]
        # Each row has moorage's cell, Nomad's, and then what they are about.
        self.figures = [(*(f.get(key, "-") for f in figures), key) for key in figures[0] | figures[1]]
        self.invariants = [
            (*(side.verdict.word(name) for side in self.sides), name, meaning)
            for name, meaning in INVARIANTS.items()
            if not all(name in side.verdict.unjudged for side in self.sides)
        ]
        refusals = [
            f"`{operation.request}`, which it refused: {operation.answer.message}"
            for operation in timelines[1].operations.values()
            if (operation.request.verb, operation.answer.result) == ("register", Result.REFUSED)
        ]
        self.notes = {
            **{f"Seen on {side.name}": _findings(side.verdict) for side in self.sides},
            f"{theirs.name} ran without": [*gaps, *refusals],
            f"Judged on {theirs.name} only in part": [
                f"{k}: {how}" for k, how in nomad.JUDGED.items() if how
            ],
            f"Not judged on {theirs.name}": output.unjudged(theirs.verdict),
            "Not judged on moorage": output.unjudged(ours.verdict),
        }

    def write(self, folder: Path) -> None:
        (folder / "report.html").write_text(self._page(), encoding="utf-8")

    def _page(self) -> str:
        began = self.sides[0].began
        title = f"{began.scenario}, seed {began.seed}: moorage and {self.names[1]}"
        notes = "".join(
            f"<h2>{escape(heading)}</h2><ul>{''.join(f'<li>{escape(line)}</li>' for line in lines)}</ul>"
            for heading, lines in self.notes.items()
            if lines
        )
        longest_s = max(side.verdict.duration_s for side in self.sides)
        timelines = "".join(
            f'<h2>{escape(side.name)} (<a href="{folder}/report.html">in full</a>)</h2>'
            + Drawing(Lanes(side.began.setup, side.events), longest_s).html([], legend=folder == "moorage")
            for side, folder in zip(self.sides, ("moorage", "nomad"), strict=True)
        )
        body = f"""<h1>{escape(title)}</h1>
<p>{escape(CAVEAT)}</p>
<h2>From the process table</h2>{_table(self.names, self.figures)}
{timelines}
<h2>Invariants</h2>{_table(self.names, self.invariants)}
{notes}"""
        return page.document(title, body)


def _findings(verdict: Verdict) -> list[str]:
    lines = [f"Inconclusive: {doubt}" for doubt in verdict.doubts]
    for name in verdict.broken:
        lines += [f"{name} {line}" for line in output.findings(verdict, name)]
        if verdict.against and name in nomad.BY_DESIGN:
            lines.append(f"{name} may differ by design. {nomad.BY_DESIGN[name]}")
    return lines


def _table(names: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    head = [f"<td><b>{escape(name)}</b></td>" for name in names] + ['<td colspan="2"></td>']
    body = [[f'<td class="{_TONES.get(cell, "")}">{escape(cell)}</td>' for cell in row] for row in rows]
    return "<table>" + "".join(f"<tr>{''.join(cells)}</tr>" for cells in (head, *body)) + "</table>"
