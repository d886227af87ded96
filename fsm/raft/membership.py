"""A leader's changes to the roster: taking in, promoting, replacing and removing servers."""

import dataclasses
import logging
from typing import Any

from fsm.raft.api import Member, MembershipError
from fsm.raft.engine import Engine
from fsm.raft.leader import Leader
from fsm.raft.links import Links
from fsm.raft.log import Log
from fsm.raft.progress import Progress
from fsm.raft.roster import Roster
from fsm.raft.timing import Timing

logger = logging.getLogger(__name__)


class Membership:
    def __init__(
        self, me: Member, timing: Timing, log: Log, engine: Engine, links: Links, leader: Leader[Any]
    ) -> None:
        self._me, self._timing, self._log = me, timing, log
        self._engine, self._links, self._leader = engine, links, leader
        # For each non-voter, the index that it is chasing and since when.
        self._laps: dict[str, tuple[int, float]] = {}
        self._settled = False

    def may_change(self) -> bool:
        """One change at a time, and none before the term's first commit: only then do all quorums overlap."""
        return self._leader.established and self._log.roster_index <= self._log.settled_index

    def reconsider(self) -> None:
        self._settled = False

    def tend(self, now: float, level: int) -> bool:
        """Make the next change that the servers in reach call for. Returns whether there was one."""
        if self._settled or self._leader.paused or not self.may_change():
            return False
        if roster := self._corrected() or self._with_newcomer(level) or self._with_promotion(now):
            self._submit(roster, now)
        else:
            self._settled = all(member.voter for member in self._log.roster.members)
        return roster is not None

    def remove(self, member: Member, now: float) -> None:
        roster = self._log.roster.without(member.id)
        alive = [follower for follower in self._live_voters(now) if follower.member.id != member.id]
        if 1 + len(alive) < roster.quorum:
            raise MembershipError(
                f"removing {member.name} would leave {1 + len(alive)} of {len(roster.voters)} voters in "
                "reach, which is no quorum: remove the unreachable servers first"
            )
        logger.info("removing server %s", member.name)
        self._submit(roster, now)

    def successor(self, member_id: str | None, now: float) -> Progress:
        alive = self._live_voters(now)
        if member_id is None:
            if not alive:
                raise MembershipError("there is no other voter in reach to hand over to")
            return max(alive, key=lambda follower: (follower.match_index, follower.heard_at))
        follower = self._leader.followers.get(member_id)
        if follower is None:
            raise MembershipError(f"no server has the id {member_id}")
        if follower not in alive:
            problem = "out of reach" if follower.member.voter else "not yet a voter"
            raise MembershipError(f"server {follower.member.name} is {problem}")
        return follower

    def _live_voters(self, now: float) -> list[Progress]:
        return [
            follower
            for follower in self._leader.followers.values()
            if follower.member.voter and follower.link and self._leader.in_touch(follower, now)
        ]

    def _submit(self, roster: Roster, now: float) -> None:
        self._engine.submit_roster(roster)
        self._leader.track_members(now)
        self._settled = False

    def _corrected(self) -> Roster | None:
        """A member has come back under another name or address."""
        for member in self._log.roster.members:
            link = self._links.dialled.get(member.id)
            actual = link.peer.member(voter=member.voter) if link else member
            actual = self._me if member.id == self._me.id else actual
            if actual != member:
                logger.info("server %s is now %s at %s", member.name, actual.name, actual.address)
                return self._log.roster.with_member(actual)
        return None

    def _with_newcomer(self, level: int) -> Roster | None:
        """This leader has dialled the newcomer's address itself, so whoever had that address is gone."""
        roster = self._log.roster
        for link in self._links.dialled.values():
            peer = link.peer
            if roster.get(peer.id) or peer.id in roster.removed:
                continue
            if peer.level < level:
                self._links.complain(
                    f"server {peer.name} runs moorage {peer.release}, which lacks this cluster's format "
                    f"level {level}: upgrade it, so that it can join"
                )
                continue
            for member in roster.members:
                if member.address == peer.address and member.id not in self._links.dialled:
                    logger.info("removing server %s: a new server has its address", member.name)
                    return roster.without(member.id)
            logger.info("taking in server %s at %s", peer.name, peer.address)
            return roster.with_member(peer.member(voter=False))
        return None

    def _with_promotion(self, now: float) -> Roster | None:
        for follower in self._leader.followers.values():
            if not follower.member.voter and self._has_caught_up(follower, now):
                logger.info("server %s has caught up and now votes", follower.member.name)
                return self._log.roster.with_member(dataclasses.replace(follower.member, voter=True))
        return None

    def _has_caught_up(self, follower: Progress, now: float) -> bool:
        """It has reached, in a short time, what was the end of the log (Raft dissertation, section 4.2.1)."""
        goal, since = self._laps.setdefault(follower.member.id, (self._log.last_index, now))
        if follower.match_index < goal:
            return False
        del self._laps[follower.member.id]
        return now - since < self._timing.silence_s
