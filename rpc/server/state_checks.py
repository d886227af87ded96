"""Replicas prove that they agree: each digests its state at the same entry, and puts that in the log."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Iterator

from fsm.alarm import Alarm
from fsm.commands import CheckState, Command, ReportDigest
from fsm.digest import Mismatch, digest_in_steps, mismatch
from fsm.raft.api import MembershipError, NotLeaderError
from fsm.store import Change
from rpc.server.errors import UnavailableError, UncertainError
from rpc.server.log import Log

REPAIR = "stop it, empty its data folder and start it again, so that it copies the others' state"
_FIRST_CHECK_S = 60.0
_CHECK_EVERY_S = 600.0
# Between steps, so that a large state costs a tenth of a core.
_REST_S = 0.05
_RETRY_S = 5.0

_log = logging.getLogger("moorage.server")


async def ask_periodically(log: Log, term: int) -> None:
    """A duty of the leader. Level 1 has no way to ask."""
    await asyncio.sleep(_FIRST_CHECK_S)
    while log.store.cluster.level > 1:
        await log.write(CheckState(log.world.new_id()), term)
        await asyncio.sleep(_CHECK_EVERY_S)


class StateChecker:
    def __init__(self, log: Log, submit: Callable[[Command], Awaitable[object]]) -> None:
        self._log, self._submit = log, submit
        self._check: tuple[str, Iterator[str]] | None = None
        self._reported = Mismatch()
        self._alarm = Alarm()
        log.machine.watch(self._changed, "cluster", "digests")
        log.raft.watch(self._alarm.ring)

    @property
    def mismatch(self) -> Mismatch:
        return mismatch(self._log.store, [member.id for member in self._log.raft.members])

    @property
    def diverged(self) -> bool:
        """A majority has shown that this server's state is wrong."""
        return self.mismatch.outvoted and self._log.raft.me.id in self.mismatch.servers

    async def run(self) -> None:
        while True:
            await self._alarm.sleep(_RETRY_S if self._reported.servers else None)
            if self._check:
                (check_id, steps), self._check = self._check, None
                await self._answer(check_id, steps)
            self._complain()
            if self.diverged and self._log.raft.leading:
                # Its plans would rest on a state that the others do not have.
                with contextlib.suppress(NotLeaderError, MembershipError):
                    await self._log.raft.transfer_leadership(None)

    def _changed(self, changes: list[Change] | None) -> None:
        store = self._log.store
        for table, _, old, new in changes or ():
            if table is store.clusters and new.check_id != (old.check_id if old else ""):
                self._check = (new.check_id, digest_in_steps(store))
                self._alarm.ring()
            elif table is store.digests:
                self._alarm.ring()

    async def _answer(self, check_id: str, steps: Iterator[str]) -> None:
        while not (digest := next(steps)):
            await asyncio.sleep(_REST_S)
            if self._check:
                return
        report = ReportDigest(check_id, self._log.raft.me.id, digest)
        while self._log.store.cluster.check_id == check_id:
            try:
                await self._submit(report)
                return
            except (UnavailableError, UncertainError):
                await asyncio.sleep(_RETRY_S)

    def _complain(self) -> None:
        found, before = self.mismatch, self._reported
        self._reported = found
        if found != before and found.servers:
            names = ", ".join(m.name for m in self._log.raft.members if m.id in found.servers)
            if found.outvoted:
                _log.error("the state of server %s differs from the majority's: %s", names, REPAIR)
            else:
                _log.error("the states of servers %s differ, and no majority says which is right", names)
