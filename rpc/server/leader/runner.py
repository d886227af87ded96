"""Running the leader's duties so that a fault in one, or in one job or node, costs the others nothing."""

import asyncio
import contextlib
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass

from fsm.raft.api import FatalError, NotLeaderError, OutcomeUnknownError
from fsm.store import Change
from rpc.server.log import Log

_FIRST_DELAY_S = 0.05
_LONGEST_DELAY_S = 30.0
# Heartbeats are a duty too, so a whole duty is never away for long.
_LONGEST_RESTART_DELAY_S = 1.0
# These end the term or the server, and are no fault of a duty.
_PASSED_ON = (NotLeaderError, OutcomeUnknownError, FatalError, MemoryError)

_log = logging.getLogger("moorage.server")


@dataclass(frozen=True)
class Duty:
    name: str
    # Called again after it fails, so what it must remember lives outside it.
    run: Callable[[], Awaitable[None]]
    # Told of each applied entry. After a failure it is told of the same changes again, one at a time.
    changed: Callable[[list[Change]], None] | None = None


class Backoff:
    """For each key, a delay that doubles with every failure in a row."""

    def __init__(self) -> None:
        self._failures: Counter[str] = Counter()

    def next_delay_s(self, key: str) -> float:
        delay_s = _FIRST_DELAY_S * 2.0 ** self._failures[key]
        self._failures[key] += delay_s < _LONGEST_DELAY_S
        return min(delay_s, _LONGEST_DELAY_S)

    def reset(self, key: str) -> None:
        self._failures.pop(key, None)


@contextlib.contextmanager
def contained(log: Log, subject: str, counter: str = "duty_errors") -> Iterator[None]:
    """Logs and counts an exception in the block, and goes on after it."""
    try:
        yield
    except Exception as error:
        _contain(error, log, subject, counter)


def _contain(error: Exception, log: Log, subject: str, counter: str = "duty_errors") -> None:
    if ExceptionGroup("", [error]).subgroup(_PASSED_ON):
        raise error
    log.counters[counter] += 1
    _log.error("a bug in the leader, in %s", subject, exc_info=error)


class DutyRunner:
    def __init__(self, log: Log, duties: Sequence[Duty]) -> None:
        self._log, self._duties = log, duties

    def changed(self, changes: list[Change]) -> None:
        for duty in self._duties:
            if not self._tell(duty, changes) and len(changes) > 1:
                # Only the row that it cannot take is lost to it.
                for change in changes:
                    self._tell(duty, [change])

    async def run(self) -> None:
        """Until cancelled, or until a duty finds that the term is over."""
        async with asyncio.TaskGroup() as tasks:
            for duty in self._duties:
                tasks.create_task(self._keep_running(duty))

    def _tell(self, duty: Duty, changes: list[Change]) -> bool:
        try:
            if duty.changed:
                duty.changed(changes)
        except Exception as error:
            _contain(error, self._log, duty.name)
            return False
        return True

    async def _keep_running(self, duty: Duty) -> None:
        backoff = Backoff()
        while True:
            with contained(self._log, duty.name):
                return await duty.run()
            await asyncio.sleep(min(backoff.next_delay_s(duty.name), _LONGEST_RESTART_DELAY_S))
