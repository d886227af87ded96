"""A verdict as text and as JUnit XML, and the files that a run leaves."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from xml.etree import ElementTree

from chaos.checkers.judge import INVARIANTS, Verdict
from chaos.history import events as history
from chaos.report.page import render

_SHOWN_PER_INVARIANT = 3


def verdict_lines(verdict: Verdict) -> list[tuple[str, str | None]]:
    """One line for each invariant and a few for each violation, with their colours."""
    lines: list[tuple[str, str | None]] = []
    for name, meaning in INVARIANTS.items():
        found = [violation for violation in verdict.violations if violation.invariant == name]
        lines.append((f"{'FAIL' if found else 'ok':4}  {name:3}  {meaning}", "red" if found else None))
        lines += [(f"{'':11}at {v.t:.2f}s {v.text}", None) for v in found[:_SHOWN_PER_INVARIANT]]
        if len(found) > _SHOWN_PER_INVARIANT:
            lines.append((f"{'':11}and {len(found) - _SHOWN_PER_INVARIANT} more", None))
    return lines + [
        (f"Inconclusive: {doubt}", "yellow") for doubt in verdict.doubts if not verdict.violations
    ]


def junit(verdicts: Mapping[str, Verdict]) -> bytes:
    """A suite for each named run, and a case for each invariant."""
    suites = ElementTree.Element("testsuites", name="moorage chaos")
    for run, verdict in verdicts.items():
        skipped = verdict.doubts and not verdict.violations
        counts = {
            "tests": len(INVARIANTS),
            "failures": len(verdict.broken),
            "skipped": len(INVARIANTS) * bool(skipped),
        }
        suite = ElementTree.SubElement(
            suites, "testsuite", {key: str(n) for key, n in counts.items()}, name=run
        )
        for name, meaning in INVARIANTS.items():
            case = ElementTree.SubElement(suite, "testcase", classname=run, name=f"{name}: {meaning}")
            if found := [f"at {v.t:.2f}s {v.text}" for v in verdict.violations if v.invariant == name]:
                ElementTree.SubElement(case, "failure", message=found[0]).text = "\n".join(found)
            elif skipped:
                ElementTree.SubElement(case, "skipped", message="; ".join(verdict.doubts))
    document: bytes = ElementTree.tostring(suites, encoding="utf-8", xml_declaration=True)
    return document


def write_run(folder: Path, name: str, events: Sequence[history.Event], verdict: Verdict) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "history.jsonl").write_bytes(history.encode(events))
    (folder / "junit.xml").write_bytes(junit({name: verdict}))
    (folder / "report.html").write_text(render(events, verdict), encoding="utf-8")
