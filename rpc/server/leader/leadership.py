"""Taking up the leader's duties when Raft says so, and answering for them."""

import asyncio
import logging
from collections.abc import Callable

from fsm import words
from fsm.alarm import Alarm
from fsm.apply.acl import history
from fsm.commands import Command, FoundCluster, RaiseLevel, SeedSecrets, StepClock
from fsm.raft.api import MembershipError, NotLeaderError, OutcomeUnknownError
from fsm.records.acl import Claims
from fsm.records.cluster import Outcome
from fsm.store import Change
from jobspec.config import AgentConfig
from rpc.link import peers
from rpc.link.peers import Answer
from rpc.server.forwarding import NOT_LEADER, UNCERTAIN
from rpc.server.keystore import KeyStore
from rpc.server.leader import gc
from rpc.server.leader.duties import Leader
from rpc.server.log import Log
from rpc.server.nodes.sessions import StreamServer
from scheduler.gc import Thresholds

_REVIEW_EVERY_S = 1.0

_log = logging.getLogger("moorage.server")


class Leadership:
    def __init__(
        self,
        log: Log,
        agent: AgentConfig,
        keys: KeyStore,
        serve_stream: StreamServer,
        taken: Callable[[], None],
    ) -> None:
        assert agent.server
        self._keys, self._agent = keys, agent
        self._log, self._config, self._serve_stream, self._taken = log, agent.server, serve_stream, taken
        self.leader: Leader | None = None
        self._duties: asyncio.Task[None] | None = None
        self._alarm = Alarm()
        log.raft.watch(self._check)
        log.machine.watch(self._changed)

    async def run(self) -> None:
        raft = self._log.raft
        while True:
            try:
                if not raft.leading:
                    self._log.clock.release()
                    await self._alarm.sleep()
                elif command := self._prerequisite():
                    await self._write_alone(command)
                else:
                    await self._serve_term()
            except* (NotLeaderError, OutcomeUnknownError):
                # Raft may take a moment to say so itself.
                await self._alarm.sleep(0.05)

    async def answer(self, request: peers.Request) -> Answer:
        if (leader := self.leader) is None:
            return NOT_LEADER
        try:
            return await self._answer(leader, request)
        except NotLeaderError:
            return NOT_LEADER
        except OutcomeUnknownError:
            return UNCERTAIN
        except MembershipError as error:
            return Answer(failure="refused", message=str(error))

    async def _answer(self, leader: Leader, request: peers.Request) -> Answer:
        log = self._log
        match request:
            case peers.Submit(request_id, asked_at_index, command, audit):
                outcome = await log.write(command, leader.term, (request_id, asked_at_index), audit)
                return Answer(outcome=outcome)
            case peers.LastContacts(link_of):
                links = leader.sessions.link_stats(link_of) if link_of else {}
                return Answer(contacts=leader.heartbeats.last_contacts(link_of), links=links)
            case peers.ReadIndex():
                await log.raft.confirm()
            case peers.ListPeers():
                await log.raft.confirm()
                return Answer(members=log.raft.committed_members)
            case peers.CollectGarbage():
                await log.raft.confirm()
                await gc.collect(log, leader.term, Thresholds())
            case peers.RemovePeer(member_id):
                await log.raft.remove_member(member_id)
            case peers.TransferLeadership(member_id, away_from):
                if member_id is not None or away_from == log.raft.me.id:
                    await log.raft.transfer_leadership(member_id)
        return Answer(outcome=Outcome(log.store.index))

    def _prerequisite(self) -> Command | None:
        """What must be committed while no duty runs, because every duty builds on it."""
        log, cluster = self._log, self._log.store.cluster
        if (level := log.supported_level()) > cluster.level:
            return RaiseLevel(level)
        if not cluster.id:
            return FoundCluster(log.world.new_id())
        if cluster.level > 1 and (to_ns := log.clock.step_due()):
            return StepClock(to_ns)
        return self._unseeded()

    async def _write_alone(self, command: Command) -> None:
        log = self._log
        if isinstance(command, RaiseLevel):
            _log.info("every server supports format level %d: raising the cluster to it", command.level)
        elif isinstance(command, StepClock):
            moments = words.moment(log.now_ns()), words.moment(command.to_ns)
            _log.warning("the servers' clocks have been set: moving cluster time from %s to %s", *moments)
        await log.write(command, log.raft.term)
        log.clock.release()

    def _unseeded(self) -> SeedSecrets | None:
        """Before any request is served, so that no stranger can be the first to bootstrap."""
        hashes = (self._config.initial_token_sha256, self._config.initial_join_token_sha256)
        seeded = history(self._log.store).seeded
        if all(not each or each in seeded for each in hashes):
            return None
        config = self._config
        claims = Claims(
            pool=config.initial_join_token_pool,
            datacenter=config.initial_join_token_datacenter,
            site=config.initial_join_token_site,
        )
        return SeedSecrets(*hashes, claims, config.initial_join_token_uses)

    async def _serve_term(self) -> None:
        if self._log.store.cluster.level > 1:
            self._log.clock.hold()
        leader = self.leader = Leader(self._log, self._agent, self._keys, self._serve_stream)
        _log.info("leading the cluster, in term %d", leader.term)
        self._taken()
        try:
            async with asyncio.TaskGroup() as term:
                duties = self._duties = term.create_task(leader.duties.run())
                while self.leader is leader and not self._prerequisite():
                    await asyncio.wait([duties], timeout=_REVIEW_EVERY_S)
                self._leave()
        finally:
            self._leave()

    def _changed(self, changes: list[Change] | None) -> None:
        if self.leader:
            self._check()
        if self.leader and changes:
            self.leader.duties.changed(changes)

    def _check(self) -> None:
        self._alarm.ring()
        if self.leader and not self.leader.leading:
            self._leave()

    def _leave(self) -> None:
        if self.leader:
            self.leader.sessions.close()
        if self._duties:
            self._duties.cancel()
        self.leader = self._duties = None
