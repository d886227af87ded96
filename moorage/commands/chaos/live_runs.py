"""What `moorage chaos run` does and prints."""

import contextlib
import itertools
import shlex
import tempfile
import threading
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import click

from chaos.checkers.judge import Outcome, Verdict, judge
from chaos.history.events import Event, FaultBegan, FaultEnded, Reached
from chaos.history.narrate import Narrator
from chaos.live import toxiproxy_binary, upgrade
from chaos.live.apart import Apart
from chaos.live.nomad.gaps import gaps
from chaos.live.nomad.program import find_nomad
from chaos.live.runner import run_live
from chaos.live.waiting import LiveError
from chaos.report import output
from chaos.report.comparison import Comparison, Side
from chaos.schedules import schedule
from chaos.schedules.adapt import check_runs_live, healed_at, on_links, with_own_job
from chaos.schedules.generate import generate
from chaos.schedules.options import ScenarioError
from moorage.cli.interrupts import interrupt_once
from moorage.cli.output import say
from moorage.commands.chaos.live_options import LiveOptions, prepare_own_job
from moorage.commands.chaos.own_job import OwnJob
from moorage.commands.chaos.printing import say_comparison, say_verdict

_RANDOM_DURATION_S = 60.0
_COLORS = {FaultBegan: "yellow", FaultEnded: "green", Reached: "cyan"}


class LiveRuns:
    def __init__(self, names: Sequence[str], own: OwnJob, out: Path | None, options: LiveOptions) -> None:
        self._names, self._options = list(dict.fromkeys(names)), options
        self._own_job, self._programs = prepare_own_job(own, options)
        self._flags = [*own.words, *options.words()]
        try:
            # Whatever is wrong with any of them shows before the first has run.
            for name in self._names:
                check_runs_live(self._schedule(name, 0))
            self._nomad = find_nomad(options.against) if options.against else ""
            toxiproxy_binary.find_or_build(say)
            self._old_python = upgrade.install(options.old_ref) if options.old_ref else None
        except (ScenarioError, LiveError) as error:
            raise click.ClickException(str(error)) from None
        self._out = out or Path(tempfile.mkdtemp(prefix="moorage-chaos-"))
        self._out.mkdir(parents=True, exist_ok=True)
        self._apart, self._printing, self._starting = Apart(), threading.Lock(), threading.Lock()

    def run(self, seeds: range) -> Outcome:
        """The outcome is moorage's. Nomad's runs change it only by being inconclusive."""
        interrupt_once()
        runs: dict[str, tuple[str, int]] = {}
        for seed, name in itertools.product(seeds, self._names):
            title = f"{Path(name).stem}-{seed}"
            runs[title + f"-{len(runs)}" * (title in runs)] = name, seed
        folders = {title: self._out / title if len(runs) > 1 else self._out for title in runs}
        with ThreadPoolExecutor(self._options.parallel) as pool:
            try:
                results = list(pool.map(lambda it: self._run_one(*runs[it], it, folders[it]), runs))
            finally:
                self._apart.end()
        verdicts = {title: verdict for result in results for title, verdict in result.items()}
        (self._out / "junit.xml").write_bytes(output.junit(verdicts))
        counts = Counter(_outcome(*result.values()) for result in results)
        failed, doubtful = counts[Outcome.VIOLATION], counts[Outcome.INCONCLUSIVE]
        if theirs := [verdict for verdict in verdicts.values() if verdict.against]:
            differed = sum(bool(verdict.violations) for verdict in theirs)
            say(f"{theirs[0].against} differed from moorage's promises in {differed} of {len(theirs)}.")
        whose = "moorage: " * bool(theirs)
        say(f"{whose}{counts[Outcome.PASS]} passed, {failed} failed, {doubtful} inconclusive", bold=True)
        return Outcome.VIOLATION if failed else Outcome.INCONCLUSIVE if doubtful else Outcome.PASS

    def _schedule(self, name: str, seed: int) -> schedule.Schedule:
        duration_s, job = self._options.duration_s, self._own_job
        if name == "random":
            # An earlier release may not know of sites.
            sites = not self._options.old_ref
            duration_s = duration_s or _RANDOM_DURATION_S
            return generate(seed, simulated=False, duration_s=duration_s, own_job=job, sites=sites)
        found = schedule.find(name)
        found = healed_at(found, duration_s) if duration_s else found
        return with_own_job(found, job) if job else found

    def _run_one(self, name: str, seed: int, title: str, folder: Path) -> dict[str, Verdict]:
        planned = on_links(self._schedule(name, seed), self._options.link)
        say(f"{planned.name}, seed {seed}: {planned.about}", bold=True)
        ours = self._run_side(planned, seed, title, folder / "moorage" if self._nomad else folder, "")
        theirs = self._nomad and self._run_side(planned, seed, title, folder / "nomad", self._nomad)
        verdicts = {title: ours.verdict}
        with self._printing:
            say(f"\n{title}" if self._options.parallel > 1 else "", bold=True)
            if theirs:
                verdicts[f"{title} on {theirs.name}"] = theirs.verdict
                (comparison := Comparison(ours, theirs, gaps(planned))).write(folder)
                say_comparison(comparison)
            else:
                say_verdict(ours.verdict)
            say(f"\nThe timeline: {(folder / 'report.html').absolute()}")
            if ours.verdict.outcome is not Outcome.PASS:
                again = shlex.join(["moorage", "chaos", "run", name, "-seed", str(seed), *self._flags])
                say(f"The same steps again, though real timing will differ: {again}")
            say()
        return verdicts

    def _run_side(self, planned: schedule.Schedule, seed: int, title: str, folder: Path, nomad: str) -> Side:
        narrator, is_alone, starting = Narrator(), self._options.parallel == 1, contextlib.ExitStack()

        def tell(event: Event) -> None:
            starting.close()
            for line in narrator.tell(event) if is_alone else ():
                say(f"{event.t:7.2f}  {line}", color=_COLORS.get(type(event)))

        if is_alone:
            healed = f"It is healed after {planned.duration_s:g} s, and must then come to rest."
            say(f"Starting {'Nomad' if nomad else 'the cluster'}. {healed}", bold=bool(nomad))
        run = partial(
            run_live,
            planned,
            seed,
            logs=folder.absolute() / "logs",
            secure=self._options.secure,
            upgrade_from=self._old_python,
            nomad=nomad,
            programs=self._programs,
            variables=self._options.variables,
        )
        try:
            # Starting a cluster takes far more CPU than running it, so they start in turn.
            with starting:
                starting.enter_context(self._starting)
                # Both are sealed, so that a job's programs find the same world on each.
                events = self._apart.run(run, tell, sealed=bool(self._nomad))
        except LiveError as error:
            raise click.ClickException(f"{error} (the agents' logs are in {folder / 'logs'})") from None
        verdict = judge(events)
        output.write_run(folder, title, events, verdict)
        return Side(events, verdict)


def _outcome(ours: Verdict, theirs: Verdict | None = None) -> Outcome:
    return ours.outcome or (Outcome.INCONCLUSIVE if theirs and theirs.doubts else Outcome.PASS)
