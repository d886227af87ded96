"""The way back after a majority is lost for good: make one stopped server the whole cluster."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

from fsm.raft import snapshots
from fsm.raft.api import FatalError, Member
from fsm.raft.journal import JOURNAL, Journal
from fsm.raft.log import DATA, RECOVERY_MARK, roster_command
from fsm.raft.roster import Roster
from fsm.raft.state import align
from fsm.world import Disk


@dataclass(frozen=True)
class Survivor:
    """Of several survivors, the one with the highest (last_term, last_index) has the most history."""

    me: Member
    others: tuple[Member, ...]
    last_term: int
    last_index: int


class Recovery:
    """The constructor checks every file and changes none. It raises FatalError, and so does `carry_out`."""

    def __init__(self, disk: Disk, new_id: Callable[[], str]) -> None:
        self._new_id = new_id
        self._journal = Journal(disk, new_id)
        log = self._journal.log
        if head := align(disk, log):
            for _ in snapshots.chunks(disk, head):
                pass
        me = log.roster.get(log.server_id)
        if me is None:
            raise FatalError(f"{disk.describe(JOURNAL)} is not the journal of a member of any cluster")
        others = tuple(member for member in log.roster.members if member is not me)
        self.survivor = Survivor(me, others, log.last_term, log.last_index)

    async def carry_out(self, first_payloads: Callable[[int], list[bytes]]) -> None:
        """`first_payloads` is given their term. The state machine gets them before any other."""
        log, survivor = self._journal.log, self.survivor
        removed = (*log.roster.removed, *(member.id for member in survivor.others))
        roster = Roster((dataclasses.replace(survivor.me, voter=True),), removed)
        # Servers left behind may hold other entries at these indexes, so they must never be heard again.
        log.bind(log.cluster_id + RECOVERY_MARK + self._new_id()[:8])
        log.set_term(log.term + 1, None)
        for command in (roster_command(roster), *(DATA + payload for payload in first_payloads(log.term))):
            log.add((command, log.last_index + 1, log.term))
        log.needs_rewrite = True
        await self._journal.write()
        await self._journal.seal()
