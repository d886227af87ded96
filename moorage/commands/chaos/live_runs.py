"""What `moorage chaos run` does and prints."""

import shlex
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import click

from chaos.checkers.judge import Outcome, Verdict, judge
from chaos.history.events import Event, FaultBegan, FaultEnded, Reached
from chaos.history.narrate import Narrator
from chaos.live import toxiproxy_binary, upgrade
from chaos.live.runner import run_live
from chaos.live.waiting import LiveError
from chaos.report import output
from chaos.schedules import schedule
from chaos.schedules.adapt import check_runs_live, healed_at, on_links, with_own_job
from chaos.schedules.generate import generate
from chaos.schedules.options import ScenarioError, format_seconds
from moorage.cli.interrupts import interrupt_once
from moorage.cli.output import say
from moorage.commands.chaos.own_job import OwnJob, fit_own_job
from moorage.commands.chaos.printing import say_verdict

_RANDOM_DURATION_S = 60.0
_COLORS = {FaultBegan: "yellow", FaultEnded: "green", Reached: "cyan"}


class LiveRuns:
    def __init__(
        self,
        names: Sequence[str],
        duration_s: float,
        own: OwnJob,
        out: Path | None,
        secure: bool,
        old_ref: str,
        link: str,
    ) -> None:
        self._names, self._duration_s = list(dict.fromkeys(names)), duration_s
        self._own_job, self._secure, self._link = fit_own_job(own, runs_programs=True), secure, link
        # An earlier release may not know of them.
        self._sites = not old_ref
        duration = ["-duration", format_seconds(duration_s)] if duration_s else []
        self._flags = [*duration, *own.words, *(["-secure"] if secure else [])]
        self._flags += ["-upgrade-from", old_ref] if old_ref else []
        self._flags += ["-link", link] if link else []
        try:
            # Whatever is wrong with any of them shows before the first has run.
            for name in self._names:
                check_runs_live(self._schedule(name, 0))
            toxiproxy_binary.find_or_build(say)
            self._old_python = upgrade.install(old_ref) if old_ref else None
        except (ScenarioError, LiveError) as error:
            raise click.ClickException(str(error)) from None
        self._out = out or Path(tempfile.mkdtemp(prefix="moorage-chaos-"))
        self._out.mkdir(parents=True, exist_ok=True)

    def run(self, seeds: range) -> Outcome:
        interrupt_once()
        verdicts: dict[str, Verdict] = {}
        alone = len(self._names) * len(seeds) == 1
        for seed in seeds:
            for name in self._names:
                title = f"{Path(name).stem}-{seed}"
                title += f"-{len(verdicts)}" * (title in verdicts)
                verdicts[title] = self._run_one(name, seed, title, self._out if alone else self._out / title)
        (self._out / "junit.xml").write_bytes(output.junit(verdicts))
        counts = Counter(verdict.outcome for verdict in verdicts.values())
        failed, doubtful = counts[Outcome.VIOLATION], counts[Outcome.INCONCLUSIVE]
        say(f"{counts[Outcome.PASS]} passed, {failed} failed, {doubtful} inconclusive", bold=True)
        return Outcome.VIOLATION if failed else Outcome.INCONCLUSIVE if doubtful else Outcome.PASS

    def _schedule(self, name: str, seed: int) -> schedule.Schedule:
        if name == "random":
            duration_s = self._duration_s or _RANDOM_DURATION_S
            return generate(
                seed, simulated=False, duration_s=duration_s, own_job=self._own_job, sites=self._sites
            )
        found = schedule.find(name)
        found = healed_at(found, self._duration_s) if self._duration_s else found
        return with_own_job(found, self._own_job) if self._own_job else found

    def _run_one(self, name: str, seed: int, title: str, folder: Path) -> Verdict:
        planned, narrator = on_links(self._schedule(name, seed), self._link), Narrator()

        def tell(event: Event) -> None:
            for line in narrator.tell(event):
                say(f"{event.t:7.2f}  {line}", color=_COLORS.get(type(event)))

        say(f"{planned.name}, seed {seed}: {planned.about}", bold=True)
        say(f"Starting the cluster. It is healed after {planned.duration_s:g} s, and must then come to rest.")
        try:
            events = run_live(
                planned, seed, tell, folder / "logs", secure=self._secure, upgrade_from=self._old_python
            )
        except LiveError as error:
            raise click.ClickException(f"{error} (the agents' logs are in {folder / 'logs'})") from None
        verdict = judge(events)
        output.write_run(folder, title, events, verdict)
        say()
        say_verdict(verdict)
        say(f"\nThe timeline: {(folder / 'report.html').absolute()}")
        if verdict.outcome is not Outcome.PASS:
            again = shlex.join(["moorage", "chaos", "run", name, "-seed", str(seed), *self._flags])
            say(f"The same steps again, though real timing will differ: {again}")
        say()
        return verdict
