"""A verdict as text and as JUnit XML, and the files that a run leaves."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from xml.etree import ElementTree

from chaos.checkers.judge import INVARIANTS, Verdict
from chaos.history import events as history
from chaos.report.page import render

_SHOWN_PER_INVARIANT = 3


def findings(verdict: Verdict, invariant: str) -> list[str]:
    found = [f"at {v.t:.2f}s {v.text}" for v in verdict.violations if v.invariant == invariant]
    more = len(found) - _SHOWN_PER_INVARIANT
    return found[:_SHOWN_PER_INVARIANT] + [f"and {more} more"] * (more > 0)


def verdict_lines(verdict: Verdict) -> list[tuple[str, str | None]]:
    """One line for each invariant and a few for each violation, with their colours."""
    lines: list[tuple[str, str | None]] = []
    for name, meaning in INVARIANTS.items():
        if name not in verdict.unjudged:
            found = findings(verdict, name)
            lines.append((f"{verdict.word(name):4}  {name:3}  {meaning}", "red" if found else None))
            lines += [(f"{'':11}{line}", None) for line in found]
    lines += [(f"Not judged: {line}", None) for line in unjudged(verdict)]
    lines += [(f"Refused: {refusal}", "yellow") for refusal in verdict.refusals]
    return lines + [
        (f"Inconclusive: {doubt}", "yellow") for doubt in verdict.doubts if not verdict.violations
    ]


def unjudged(verdict: Verdict) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for name, reason in verdict.unjudged.items():
        by_reason.setdefault(reason, []).append(name)
    return [f"{', '.join(names)}, since {reason}" for reason, names in by_reason.items()]


def junit(verdicts: Mapping[str, Verdict]) -> bytes:
    """A suite for each named run, and a case for each invariant. What differs on Nomad fails nothing."""
    suites = ElementTree.Element("testsuites", name="moorage chaos")
    for run, verdict in verdicts.items():
        suite = ElementTree.SubElement(suites, "testsuite", name=run, tests=str(len(INVARIANTS)))
        for name, meaning in INVARIANTS.items():
            case = ElementTree.SubElement(suite, "testcase", classname=run, name=f"{name}: {meaning}")
            if found := [f"at {v.t:.2f}s {v.text}" for v in verdict.violations if v.invariant == name]:
                tag, message = (
                    ("skipped", f"differs: {found[0]}") if verdict.against else ("failure", found[0])
                )
                ElementTree.SubElement(case, tag, message=message).text = "\n".join(found)
            elif name in verdict.unjudged:
                ElementTree.SubElement(case, "skipped", message=f"not judged, since {verdict.unjudged[name]}")
            elif verdict.doubts and not verdict.violations:
                ElementTree.SubElement(case, "skipped", message="; ".join(verdict.doubts))
        suite.set("failures", str(len(suite.findall("*/failure"))))
        suite.set("skipped", str(len(suite.findall("*/skipped"))))
    document: bytes = ElementTree.tostring(suites, encoding="utf-8", xml_declaration=True)
    return document


def write_run(folder: Path, name: str, events: Sequence[history.Event], verdict: Verdict) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "history.jsonl").write_bytes(history.encode(events))
    (folder / "junit.xml").write_bytes(junit({name: verdict}))
    (folder / "report.html").write_text(render(events, verdict), encoding="utf-8")
