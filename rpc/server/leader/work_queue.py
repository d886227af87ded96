"""The loop of a duty that looks after many things, such as nodes or jobs, each when it is due."""

import logging
from collections.abc import Callable

from fsm.alarm import Alarm
from fsm.commands import Command
from fsm.records.base import SECOND
from rpc.server.leader.runner import Backoff, contained
from rpc.server.log import Log
from scheduler.nodes.deadlines import Deadlines

# Gets a key. Returns a command to write, or else the cluster time at which to ask again (0 for never).
Step = Callable[[str], Command | int]

_KEYS_PER_TURN = 50
# Cluster time can step.
_MAX_SLEEP_S = 5.0

_log = logging.getLogger("moorage.server")


class WorkQueue:
    """A key whose step fails, or whose command is refused, is put off alone, longer each time."""

    def __init__(self, log: Log, term: int, subject: str, step: Step) -> None:
        self._log, self._term, self._subject, self._step = log, term, subject, step
        self._due, self._alarm, self._backoff = Deadlines(), Alarm(), Backoff()
        self._put_off: set[str] = set()

    def add(self, key: str, due_ns: float = 0) -> None:
        earlier_ns = self._due.get(key)
        if key not in self._put_off and (earlier_ns is None or due_ns < earlier_ns):
            self._due.set(key, due_ns)
            self._alarm.ring()

    async def run(self) -> None:
        while True:
            for key in self._due.due(self._log.now_ns(), _KEYS_PER_TURN):
                self._due.discard(key)
                self._put_off.discard(key)
                if await self._advance(key):
                    self._backoff.reset(key)
                else:
                    self._put_off.add(key)
                    self._due.set(key, self._log.now_ns() + self._backoff.next_delay_s(key) * SECOND)
            await self._alarm.sleep(min((self._due.soonest() - self._log.now_ns()) / SECOND, _MAX_SLEEP_S))

    async def _advance(self, key: str) -> bool:
        with contained(self._log, f"{self._subject} {key!r}"):
            step = self._step(key)
            if isinstance(step, int):
                if step:
                    self._due.set(key, step)
                return True
            outcome = await self._log.write(step, self._term)
            if outcome.refusal is None:
                self.add(key)
                return True
            self._log.counters["writes_refused"] += 1
            _log.warning("a write for %s %r was refused: %s", self._subject, key, outcome.message)
        return False
