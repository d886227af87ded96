"""One simulated run, from a schedule and a seed to its history."""

import contextlib
import logging
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from chaos.history.events import Crashed, Event, ImageRemoved
from chaos.runner.run import run
from chaos.schedules.schedule import Schedule
from chaos.sim.cluster import SimCluster
from chaos.sim.entropy import seeded_entropy
from chaos.sim.loop import CrashError, SimLoop, StuckError, current_process

# Gets the true time, the host and the text of a line that an agent has logged.
LogSink = Callable[[float, str, str], None]


@dataclass(frozen=True)
class SimulatedRun:
    events: list[Event]
    # What only the simulator can see of the rare paths that the run took.
    reached: Counter[str]
    # The traceback of the exception that ended the run, if one did.
    trace: str = ""


def simulate(schedule: Schedule, seed: int, log: LogSink | None = None) -> SimulatedRun:
    loop = SimLoop()
    cluster, trace = SimCluster(loop, schedule, seed), ""
    events: list[Event] = [cluster.history.began]

    async def main() -> None:
        cluster.start()
        await run(cluster, schedule)

    # Discarding the agents runs their cleanup, which is no part of the history.
    cluster.history.listeners.append(lambda event: None if loop.is_closed() else events.append(event))
    with _agents_logging(loop, log), seeded_entropy(seed):
        try:
            loop.run(main())
        except (CrashError, StuckError) as error:
            events.append(Crashed(cluster.history.now(), str(error)))
            trace = "".join(traceback.format_exception(error.__cause__ or error))
    reached = Counter({f"rule {rule}": len(allocs) for rule, allocs in cluster.rules.items()})
    reached["torn write"] = sum(host.disk.torn_writes for host in cluster.hosts.values())
    reached["image removed"] = sum(isinstance(event, ImageRemoved) for event in events)
    return SimulatedRun(events, +reached, trace)


class _Handler(logging.Handler):
    def __init__(self, loop: SimLoop, sink: LogSink | None) -> None:
        super().__init__()
        self._loop, self._sink = loop, sink

    def emit(self, record: logging.LogRecord) -> None:
        process = current_process()
        if self._sink and not self._loop.is_closed():
            self._sink(self._loop.now, process.name if process else "", record.getMessage())
        # An agent logs a traceback only for a bug of its own, which it then lives with.
        if record.exc_info and record.exc_info[1]:
            self._loop.crash(process, record.exc_info[1])


@contextlib.contextmanager
def _agents_logging(loop: SimLoop, sink: LogSink | None) -> Iterator[None]:
    logger = logging.getLogger()
    handlers, level = logger.handlers, logger.level
    logger.handlers = [_Handler(loop, sink)]
    logger.setLevel(logging.DEBUG if sink else logging.WARNING)
    try:
        yield
    finally:
        logger.handlers = handlers
        logger.setLevel(level)
