"""One server's part in the cluster: the tasks, and the turn in which all decisions are made."""

import asyncio
import logging
import math
from collections.abc import Callable
from typing import Generic, TypeVar

from fsm.alarm import Alarm
from fsm.raft import discovery, follower
from fsm.raft.api import (
    MAX_PAYLOAD_BYTES,
    Build,
    Member,
    MembershipError,
    NotLeaderError,
    OutcomeUnknownError,
    RaftSettings,
    StateMachine,
)
from fsm.raft.election import Election
from fsm.raft.engine import Engine
from fsm.raft.journal import Journal
from fsm.raft.leader import Leader
from fsm.raft.links import Link, Links
from fsm.raft.log import DATA, roster_command
from fsm.raft.membership import Membership
from fsm.raft.messages import (
    Append,
    Beat,
    Echo,
    FromLeader,
    PreVote,
    PreVoteRequest,
    SnapshotPart,
    TakeOver,
    Traffic,
    Vote,
    VoteRequest,
)
from fsm.raft.roster import Roster
from fsm.raft.state import State
from fsm.raft.timing import Timing
from fsm.records.base import SECOND
from fsm.release import VERSION
from fsm.world import Channel, World

logger = logging.getLogger(__name__)
Result = TypeVar("Result")


class Replica(Generic[Result]):
    """Implements `fsm.raft.api.Raft`. The constructor reads the disk, and raises FatalError."""

    def __init__(self, world: World, settings: RaftSettings, machine: StateMachine[Result]) -> None:
        self._world, self._settings, self._now = world, settings, world.clock.monotonic
        self._machine = machine
        self._timing = timing = Timing().scaled(settings.multiplier)
        self._journal = Journal(world.disk, world.new_id)
        self._log = log = self._journal.log
        self._state = State(world.disk, settings, log, machine)
        self._state.wanted_index = lambda: self._leader.wanted_index() if self._leader else None
        self._engine = Engine(log)
        self._links = Links(world, timing, log, discovery.greeting(settings, log, []), self)
        self._election = Election(world, timing, log, self._engine, self._links)
        self._leader: Leader[Result] | None = None
        self._membership: Membership | None = None
        self.me = Member(log.server_id, settings.name, settings.address)

        self._alarm = Alarm()
        self._running = False
        self._failure: Exception | None = None
        self._watchers: list[Callable[[], None]] = []
        self._conditions: list[tuple[Callable[[], bool], asyncio.Future[None]]] = []
        self._published: tuple[Member | None, int, bool] = (None, log.term, False)
        self._links_changed = True
        self._surveyed: object = None
        self._waiting_because: str | None = None
        self._must_warn = discovery.founds_unasked(settings)
        # Until then this server has not listened for long enough to conclude anything from silence.
        self._judge_after = 0.0
        self._judged_at = -math.inf

    @property
    def cluster_id(self) -> str:
        return self._log.cluster_id

    @property
    def members(self) -> tuple[Member, ...]:
        return self._log.roster.members

    @property
    def committed_members(self) -> tuple[Member, ...]:
        return self._log.roster_at(self.applied_index).members

    @property
    def leader(self) -> Member | None:
        roster = self._log.roster
        if roster.awaited_voters or (self._leader is None and self._election.doubts_leader):
            return None
        return roster.get(self._engine.leader_id)

    @property
    def term(self) -> int:
        return self._log.term

    @property
    def leading(self) -> bool:
        if self._leader is None or not self._leader.established:
            return False
        return not self._log.roster_at(self._state.applied_index).awaited_voters

    @property
    def commit_index(self) -> int:
        return self._log.settled_index

    @property
    def applied_index(self) -> int:
        return self._state.applied_index

    def build_of(self, member_id: str) -> Build | None:
        if member_id == self.me.id:
            return Build(VERSION, self._settings.level)
        link = self._links.dialled.get(member_id)
        return Build(link.peer.release, link.peer.level) if link and not link.closed else None

    def peer_clocks_ns(self) -> list[int]:
        links, now = self._links.dialled, self._now()
        readings = (links[member.id].clock_reading for member in self.members if member.id in links)
        return [wall_ns + int((now - read_at) * SECOND) for wall_ns, read_at in filter(None, readings)]

    def compact(self) -> None:
        self._state.compact()

    def watch(self, changed: Callable[[], None]) -> None:
        self._watchers.append(changed)

    async def run(self) -> None:
        try:
            # The id must be durable before anyone hears of it.
            await self._journal.write()
            self._running = True
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._journal.keep_writing(self._on_durable))
                tasks.create_task(self._journal.keep_sealing())
                tasks.create_task(self._state.keep_snapshots(self._engine, self._alarm.ring))
                await self._take_turns(tasks)
        except ExceptionGroup as group:
            error = group.exceptions[0]
            raise error from error.__cause__
        except asyncio.CancelledError:
            self._stop()
            await self._journal.seal_on_leaving()
            raise
        finally:
            self._stop()

    async def accept(self, channel: Channel) -> None:
        try:
            if self._running:
                await self._links.accept(channel)
        except Exception as error:
            self._failure = error
            self._alarm.ring()

    async def propose(self, payload: bytes) -> Result:
        if len(payload) > MAX_PAYLOAD_BYTES:
            raise ValueError(f"an entry of {len(payload)} bytes is over the limit of {MAX_PAYLOAD_BYTES}")
        return await self._lead()[0].propose(DATA + payload)

    async def confirm(self) -> None:
        await self._lead()[0].confirm()

    async def remove_member(self, member_id: str) -> None:
        leader, membership = self._lead()
        if member_id == self.me.id:
            await self.transfer_leadership(None)
            raise NotLeaderError("this server has handed over, so that the new leader can remove it")
        while self._leader is leader and not membership.may_change():
            await self._until(lambda: self._leader is not leader or membership.may_change())
        if self._leader is not leader:
            raise NotLeaderError("leadership was lost")
        if member_id in self._log.roster.removed:
            return
        if (member := self._log.roster.get(member_id)) is None:
            raise MembershipError(f"no server has the id {member_id}")
        membership.remove(member, self._now())
        index = self._log.last_index
        await self._until(lambda: self._leader is not leader or self.applied_index >= index)
        if self._leader is not leader:
            raise OutcomeUnknownError("leadership was lost before the removal committed")

    async def transfer_leadership(self, member_id: str | None) -> None:
        leader, membership = self._lead()
        if member_id == self.me.id:
            return
        if leader.paused:
            raise MembershipError("a handover is already under way")
        heir = membership.successor(member_id, self._now())
        leader.paused = True
        try:
            async with asyncio.timeout(self._timing.peer_timeout_s):
                await self._until(
                    lambda: (
                        self._leader is not leader
                        or heir.match_index == self.applied_index == self._log.last_index
                    )
                )
                if self._leader is leader and heir.link:
                    heir.link.send(TakeOver(leader.term))
                await self._until(lambda: self._leader is not leader and self.leader is not None)
        except TimeoutError:
            raise MembershipError(f"server {heir.member.name} did not take over in time") from None
        finally:
            leader.paused = False
            self._alarm.ring()
        if member_id is not None and (winner := self.leader) and winner.id != member_id:
            raise MembershipError(f"server {winner.name} won the election, not {heir.member.name}")

    # What the links report.

    def on_message(self, link: Link, message: Traffic) -> None:
        """Most messages are heartbeats, or entries that wait for the disk, and those cost no turn."""
        if type(message) is Echo and self._leader and message.term <= self._leader.term:
            self._leader.on_answer(link, message, self._now())
            self._leader.answer_reads()
            return
        before = self._standing()
        if isinstance(message, FromLeader):
            self._from_leader(link, message)
        elif isinstance(message, PreVoteRequest):
            self._election.on_pre_vote_request(link, message)
        elif isinstance(message, VoteRequest):
            self._election.on_vote_request(link, message)
        elif message.term > self._log.term:
            self._engine.adopt_term(message.term)
        elif isinstance(message, PreVote):
            self._election.on_pre_vote(link, message)
        elif isinstance(message, Vote):
            self._election.on_vote(link, message)
        elif self._leader is not None:
            self._leader.on_answer(link, message, self._now())
        if type(message) not in (Append, Beat) or self._standing() != before:
            self._follow_role()
            self._alarm.ring()

    def _standing(self) -> tuple[object, ...]:
        """All that a follower's turn acts on, but for time."""
        log = self._log
        return log.term, log.settled_index, log.roster, self._engine.leader_id, self._election.doubts_leader

    def on_links_changed(self) -> None:
        self._links_changed = True
        self._alarm.ring()

    def on_caller_gone(self, server_id: str) -> None:
        if self._leader is None and server_id == self._engine.leader_id:
            self._election.lost_leader()

    def redial_delay_s(self) -> float:
        if self._leader:
            return self._timing.redial_s
        interval_s = self._settings.join_interval_s
        return min(interval_s, self._timing.silence_s) if self._log.cluster_id else interval_s

    def _from_leader(self, link: Link, message: FromLeader) -> None:
        log, sender = self._log, link.peer.id
        if message.term < log.term:
            link.send(Echo(log.term, 0))
            return
        if not log.cluster_id:
            log.bind(link.peer.cluster_id)
            self._survey_soon()
        self._election.heard_leader()
        if isinstance(message, Append):
            link.send_when_durable(follower.take_append(log, self._engine, sender, message))
            return
        self._engine.follow(sender, message.term, message.commit_index if isinstance(message, Beat) else 0)
        if isinstance(message, Beat):
            if message.round:
                link.send(Echo(log.term, message.round))
        elif isinstance(message, SnapshotPart):
            self._state.receive(link, message)
        elif self.me.id in log.roster.voters:
            self._election.stand()

    def _survey_soon(self) -> None:
        """Now that this server belongs to a cluster, no frame from another may get through."""
        self._links.announce(discovery.greeting(self._settings, self._log, []))
        self.on_links_changed()

    # The turn.

    async def _take_turns(self, tasks: asyncio.TaskGroup) -> None:
        due_at = self._now()
        if not self._log.cluster_id:
            self._judge_after = due_at + self._timing.listen_s
        while self._failure is None:
            now = self._now()
            self._allow_for_stall(now, late_s=now - due_at)
            self._survey(tasks, now)
            if self._is_time_to_judge(now):
                self._judge(now)
            self._work(now)
            self._publish()
            due_at = (
                self._leader.beat_due_at if self._leader else max(self._election.due_at, self._judge_after)
            )
            await self._alarm.sleep(due_at - self._now())
        raise self._failure

    def _allow_for_stall(self, now: float, late_s: float) -> None:
        """Not twice in a row, or a machine that always runs late would never judge."""
        if late_s > self._timing.stall_s and now - self._judge_after > self._timing.silence_s:
            self._judge_after = now + 2 * self._timing.heartbeat_s

    def _survey(self, tasks: asyncio.TaskGroup, now: float) -> None:
        """Bring the links into line with the roster."""
        log, has_leader = self._log, self.leader is not None
        facts = (log.roster, log.roster_index <= log.settled_index, log.term, has_leader)
        if not self._links_changed and facts == self._surveyed:
            return
        self._links_changed, self._surveyed = False, facts
        peers = [link.peer for link in self._links.all()]
        self._links.announce(discovery.greeting(self._settings, log, peers, has_leader=has_leader))
        addresses = discovery.addresses_to_dial(self._settings, log, peers, has_leader=has_leader)
        self._links.keep_dialling(addresses, tasks)
        if self._must_warn and len(log.roster.members) > 1:
            self._must_warn = False
            logger.warning(
                "take bootstrap_expect = 1 out of this server's config, and name the other servers in "
                "retry_join: with an emptied data folder it would found a second cluster"
            )
        if self._leader and self._membership:
            self._leader.track_members(now)
            self._membership.reconsider()

    def _is_time_to_judge(self, now: float) -> bool:
        """A working cluster has many turns to a heartbeat, and no silence grows much between them."""
        is_working = self._leader is not None or (self._log.cluster_id and now < self._election.due_at)
        is_recent = now - self._judged_at < self._timing.heartbeat_s / 2
        return now >= self._judge_after and not (is_working and is_recent)

    def _judge(self, now: float) -> None:
        """Draw conclusions from silence."""
        self._judged_at = now
        self._links.close_silent(now)
        self._links.read_clocks(now)
        if not self._log.cluster_id:
            self._consider_founding()
        if self._leader is None:
            if now >= self._election.due_at:
                self._election.canvass()
                self._alarm.ring()
        elif not self._leader.has_quorum(now):
            logger.warning("stepping down: no answer from a quorum in %.1f s", self._timing.peer_timeout_s)
            self._engine.restart()
        elif self._leader.is_stuck(now):
            logger.warning("stepping down: nothing committed in %.0f s", self._timing.stuck_s)
            self._engine.restart()
        else:
            self._leader.log_absences(now)
        self._follow_role()

    def _consider_founding(self) -> None:
        log = self._log
        reason = discovery.reason_not_to_found(self._settings, log, self._links)
        if reason is None:
            roster = Roster(awaited_voters=self._settings.bootstrap_expect).with_member(self.me)
            log.bind(self._world.new_id())
            log.set_term(log.term + 1, None)
            log.add((roster_command(roster), log.last_index + 1, log.term))
            logger.info("founding cluster %s", log.cluster_id)
            self._election.stand()
            self._survey_soon()
        elif reason != self._waiting_because:
            logger.info("%s", reason)
        self._waiting_because = reason

    def _work(self, now: float) -> None:
        leader = self._leader
        if leader:
            leader.advance()
        if self._state.is_behind:
            for index, result in self._state.apply_some():
                if leader:
                    leader.on_applied(index, result)
        if leader and self._membership:
            # After applying, so that a writer has its answer before the followers hear of the commit.
            leader.replicate(now)
            leader.answer_reads()
            if self._membership.tend(now, self._machine.level):
                self._alarm.ring()
        if self._state.is_behind or (leader and leader.can_submit):
            self._alarm.ring()

    def _follow_role(self) -> None:
        """Begin or end a term of leadership, if the library has."""
        if self._leader and not (self._engine.is_leader and self._leader.term == self._log.term):
            self._leader.end()
            self._leader = self._membership = None
            if self._engine.leader_id is None:
                self._election.lost_leader()
        if self._leader is None and self._engine.is_leader:
            parts = (self._timing, self._log, self._engine, self._links)
            self._leader = Leader(*parts, self._state, self._now())
            self._membership = Membership(self.me, *parts, self._leader)
            self._links.hurry()

    def _publish(self) -> None:
        for holds, future in self._conditions:
            if not future.done() and holds():
                future.set_result(None)
        current = (self.leader, self.term, self.leading)
        if current == self._published:
            return
        if current[0] and current[:2] != self._published[:2]:
            logger.info("server %s leads in term %d", current[0].name, self.term)
        elif self._published[0] and not current[0]:
            logger.warning("no leader is in reach")
        self._published = current
        for changed in self._watchers:
            changed()

    def _on_durable(self) -> None:
        self._links.release()
        # A new leader waits for its term to be durable. Otherwise the disk holds up only what is committed.
        if self._state.is_behind or (self._leader and not self._leader.established):
            self._alarm.ring()

    def _stop(self) -> None:
        if self._running:
            self._running = False
            self._links.close()
            self._engine.restart()
            self._follow_role()
            for _, future in self._conditions:
                if not future.done():
                    future.set_exception(OutcomeUnknownError("the server is stopping"))

    def _lead(self) -> tuple[Leader[Result], Membership]:
        """The library would forward a follower's proposal, to commit who knows when."""
        if self._leader is None or self._membership is None or not self.leading:
            raise NotLeaderError("this server is not the leader")
        self._alarm.ring()
        return self._leader, self._membership

    async def _until(self, holds: Callable[[], bool]) -> None:
        condition = (holds, asyncio.get_running_loop().create_future())
        self._conditions.append(condition)
        self._alarm.ring()
        try:
            await condition[1]
        finally:
            self._conditions.remove(condition)
