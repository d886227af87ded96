"""What `moorage chaos sim` does and prints."""

import hashlib
import shlex
import sys
from collections import Counter
from pathlib import Path

import click

from chaos.checkers.coverage import TRANSITIONS
from chaos.checkers.judge import Outcome, Verdict
from chaos.report import output
from chaos.schedules import schedule
from chaos.schedules.adapt import with_own_job
from chaos.schedules.options import ScenarioError
from chaos.sim.batch import Experiment, Trial
from moorage.cli.output import heading, say, table
from moorage.cli.render import plural
from moorage.commands.chaos.own_job import OwnJob, fit_own_job
from moorage.commands.chaos.printing import say_story, say_verdict


class Simulation:
    """Its last line has a digest and no timing, so that two machines' outputs can be compared."""

    def __init__(self, scenario: str, own: OwnJob, out: Path | None, link: str) -> None:
        job = fit_own_job(own, runs_programs=False)
        try:
            found = None if scenario == "random" else schedule.find(scenario)
            found = with_own_job(found, job) if found and job else found
        except ScenarioError as error:
            raise click.ClickException(str(error)) from None
        self._experiment, self._out = Experiment(found, job, link), out
        self._words = [*([scenario] if found else []), *own.words, *(["-link", link] if link else [])]
        if out:
            out.mkdir(parents=True, exist_ok=True)

    def one(self, seed: int, verbose: bool) -> Outcome:
        logs: list[tuple[float, str]] = []
        trial = self._experiment.run(
            seed, (lambda t, host, text: logs.append((t, f"[{host}] {text}"))) if verbose else None
        )
        verdict = trial.verdict
        if verbose:
            say(self._experiment.schedule(seed).to_text())
            say_story(trial.events, logs)
        self._say_reached(verdict.reached, "Times")
        say()
        say_verdict(verdict)
        if self._out:
            output.write_run(self._out, f"seed {seed}", trial.events, verdict)
        if verdict.violations:
            self._explain(trial, shrink=not verbose)
        say(f"\nseed {seed}: {verdict.outcome.name.lower()}, digest {trial.digest}")
        return verdict.outcome

    def many(self, seeds: range) -> Outcome:
        """A few seeds may be inconclusive by chance. The batch is, if most are."""
        verdicts: dict[str, Verdict] = {}
        failed: list[Trial] = []
        digest = hashlib.sha256()
        trials = self._experiment.run_all(seeds)
        with click.progressbar(
            trials, len(seeds), file=sys.stderr, hidden=not sys.stderr.isatty(), show_pos=True
        ) as bar:
            for trial in bar:
                verdicts[f"seed {trial.seed}"] = trial.verdict
                digest.update(trial.digest.encode())
                for violation in trial.verdict.violations[:1]:
                    failed.append(trial)
                    say(
                        f"seed {trial.seed}: {violation.invariant} at {violation.t:.2f}s {violation.text}",
                        color="red",
                    )
        self._say_reached(Counter(name for verdict in verdicts.values() for name in verdict.reached), "Runs")
        if failed:
            trial = self._experiment.run(failed[0].seed)
            if self._out:
                output.write_run(self._out, f"seed {trial.seed}", trial.events, trial.verdict)
            self._explain(trial, shrink=True)
        if self._out:
            (self._out / "junit.xml").write_bytes(output.junit(verdicts))
        counts = Counter(verdict.outcome for verdict in verdicts.values())
        for refusal, count in Counter(each for v in verdicts.values() for each in v.refusals).items():
            say(f"Refused in {plural(count, 'run')}: {refusal}", color="yellow")
        for doubt, count in Counter(doubt for v in verdicts.values() for doubt in v.doubts).items():
            say(f"Inconclusive in {plural(count, 'run')}: {doubt}", color="yellow")
        say(f"\n{sum(verdict.duration_s for verdict in verdicts.values()) / 3600:.1f} simulated hours")
        say(
            f"seeds {seeds[0]} to {seeds[-1]}: {counts[Outcome.PASS]} passed, {len(failed)} failed, "
            f"{counts[Outcome.INCONCLUSIVE]} inconclusive, digest {digest.hexdigest()[:16]}"
        )
        if failed:
            return Outcome.VIOLATION
        return Outcome.PASS if 2 * counts[Outcome.PASS] > len(seeds) else Outcome.INCONCLUSIVE

    @staticmethod
    def _say_reached(reached: Counter[str], unit: str) -> None:
        names = [*TRANSITIONS, *sorted(reached.keys() - TRANSITIONS)]
        if rows := [(name, reached[name]) for name in names if reached[name] or unit == "Runs"]:
            say()
            table(("Reached", unit), rows)

    def _explain(self, trial: Trial, *, shrink: bool) -> None:
        if trial.trace:
            heading("The crash")
            say(trial.trace.rstrip())
        heading("Replay it")
        say(shlex.join(["moorage", "chaos", "sim", *self._words, "-seed", str(trial.seed), "-verbose"]))
        if shrink:
            whole, small = self._experiment.schedule(trial.seed), self._experiment.shrunk(trial)
            heading(f"With this seed, {len(small.steps)} of its {len(whole.steps)} steps are enough")
            say(small.to_text().rstrip())
            if self._out:
                (self._out / f"shrunk{schedule.SUFFIX}").write_text(small.to_text())
