"""Many seeds, on all cores."""

import contextlib
import gc
import multiprocessing
import os
import signal
import threading
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from dataclasses import dataclass, replace

from chaos.checkers.judge import Verdict, judge
from chaos.history import events as history
from chaos.history.rows import Json
from chaos.schedules.adapt import on_links
from chaos.schedules.generate import generate
from chaos.schedules.schedule import Schedule
from chaos.sim.shrink import shrink
from chaos.sim.simulate import LogSink, simulate

# Shrinking stops after about this much simulated time.
_SHRINK_BUDGET_S = 40_000
_MIN_SHRINK_TRIES = 10
_QUEUED_PER_CORE = 8


def _die_with_parent() -> None:
    """Quietly on Ctrl-C, and also if the parent is killed, which a pool's workers would outlive."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=watch, daemon=True).start()


@contextlib.contextmanager
def _collecting_afterwards() -> Iterator[None]:
    """Nearly all that a run makes lives until its end, so collections before then find little."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@dataclass(frozen=True)
class Trial:
    seed: int
    verdict: Verdict
    digest: str
    trace: str
    # Left out where it would be carried between processes for nothing.
    events: list[history.Event]


@dataclass(frozen=True)
class Experiment:
    """What each seed runs: a scenario, or else a schedule of its own."""

    scenario: Schedule | None = None
    own_job: Json | None = None
    # The profile of every node's link.
    link: str = ""

    def schedule(self, seed: int) -> Schedule:
        return on_links(self.scenario or generate(seed, simulated=True, own_job=self.own_job), self.link)

    def run(self, seed: int, log: LogSink | None = None) -> Trial:
        with _collecting_afterwards():
            simulated = simulate(self.schedule(seed), seed, log)
            verdict = judge(simulated.events)
        verdict = replace(verdict, reached=Counter(verdict.reached + simulated.reached))
        return Trial(seed, verdict, history.digest(simulated.events), simulated.trace, simulated.events)

    def run_all(self, seeds: Iterable[int], cores: int = 0) -> Iterator[Trial]:
        """In order of seed, so that the output does not depend on the number of cores."""
        cores = cores or len(os.sched_getaffinity(0))
        queue: deque[Future[Trial]] = deque()
        with ProcessPoolExecutor(cores, initializer=_die_with_parent) as pool:
            try:
                for seed in seeds:
                    queue.append(pool.submit(self._run_for_verdict, seed))
                    if len(queue) >= cores * _QUEUED_PER_CORE:
                        yield queue.popleft().result()
                while queue:
                    yield queue.popleft().result()
            finally:
                pool.shutdown(cancel_futures=True)

    def _run_for_verdict(self, seed: int) -> Trial:
        return replace(self.run(seed), events=[])

    def shrunk(self, failed: Trial) -> Schedule:
        """Fewer steps that, with the same seed, break the invariant that broke first."""
        invariant = failed.verdict.violations[0].invariant

        def still_fails(schedule: Schedule) -> bool:
            return invariant in judge(simulate(schedule, failed.seed).events).broken

        tries = max(_MIN_SHRINK_TRIES, int(_SHRINK_BUDGET_S / max(failed.verdict.duration_s, 1)))
        return shrink(self.schedule(failed.seed), still_fails, tries)
