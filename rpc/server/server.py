"""A server. It takes any request, and finds the leader for those that need one."""

import asyncio
import contextlib
import logging
from collections.abc import Callable

from msgspec.structs import replace

from fsm.commands import Command
from fsm.raft.api import (
    RAFT_ROUTE,
    Member,
    MembershipError,
    NotLeaderError,
    OutcomeUnknownError,
    RaftSettings,
)
from fsm.raft.replica import Replica
from fsm.records.base import SECOND
from fsm.records.cluster import Outcome, Refusal, Retention
from fsm.records.history import Event
from fsm.records.levels import downgrade
from fsm.state_machine import StateMachine, Watcher
from fsm.store import Store
from fsm.world import Channel, ChannelClosedError, Peer, World
from jobspec.config import AgentConfig
from rpc.link import peers
from rpc.link.peers import PEER_ROUTE, PEER_VERSION, RELAY_ROUTE, STREAM_ROUTE, TRUNK_ROUTE, Answer
from rpc.link.protocol import NODE_ROUTE, LinkStats, MalformedFrameError, Refused, encode
from rpc.link.streams import splice
from rpc.link.trunk import Trunk
from rpc.server.errors import NoPathError, UnavailableError, UncertainError
from rpc.server.forwarding import NOT_LEADER, UNCERTAIN, Forwarding
from rpc.server.keyring import KeyringError
from rpc.server.keystore import KeyStore
from rpc.server.leader.leadership import Leadership
from rpc.server.leader.runner import contained
from rpc.server.log import Log
from rpc.server.nodes.sessions import HELLO_TIMEOUT_S, StreamServer
from rpc.server.relaying import Relaying, restart
from rpc.server.state_checks import StateChecker

# How long a request looks for a leader, and how long one try may take.
REPLY_TIMEOUT_S = 5.0
_TRY_S = 3.0
_SLOW_TRY_S = 60.0
_RETRY_GAP_S = 0.05
_NODE_WAIT_S = 1.0
_NO_LEADER = "No cluster leader: this server cannot reach a majority of the servers"

_log = logging.getLogger("moorage.server")


async def _serve_no_streams(stream: Channel, node_id: str) -> None:
    """A server with no HTTP API, as in the simulator, closes them."""


class Server:
    def __init__(self, config: AgentConfig, world: World) -> None:
        """Opens the data folder, and raises FatalError if that is damaged."""
        if (settings := config.server) is None:
            raise ValueError("this agent is not configured as a server")
        self.config, self.world = config, world
        self.serve_node_stream: StreamServer = _serve_no_streams
        self._machine = StateMachine(world.level)
        self.raft = Replica(
            world,
            RaftSettings(
                config.name,
                config.rpc_advertise,
                settings.bootstrap_expect,
                settings.join,
                settings.join_interval_ns / SECOND,
                settings.raft_multiplier,
                settings.raft_snapshot_threshold,
                settings.raft_trailing_logs,
                world.level,
            ),
            self._machine,
        )
        self._log = Log(world, self._machine, self.raft, Retention(settings.job_tracked_versions))
        self.clock = self._log.clock
        self.keys = KeyStore(self._log, settings.variables_key)
        self.state_checker = StateChecker(self._log, self.submit)
        self.counters, self.now_ns = self._log.counters, self._log.now_ns
        self._timeout_s = REPLY_TIMEOUT_S * max(1.0, settings.raft_multiplier)
        self._leadership = Leadership(
            self._log, config, self.keys, lambda *opened: self.serve_node_stream(*opened), self._stir
        )
        self._forwarding = Forwarding(world.network)
        self._relaying = Relaying(world.network)
        self._trunks: dict[Trunk, None] = {}
        self._known_leader: tuple[str, int] | None = None
        self._waiters: dict[asyncio.Future[None], Callable[[], object]] = {}
        self.raft.watch(self._leader_changed)
        self._machine.watch(lambda _: self._stir())

    @property
    def store(self) -> Store:
        return self._machine.store

    def watch(self, watcher: Watcher) -> Callable[[], object]:
        return self._machine.watch(watcher)

    async def run(self) -> None:
        """Until cancelled. Raises FatalError."""
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self.world.network.serve(self._accept))
                tasks.create_task(self.raft.run())
                tasks.create_task(self._leadership.run())
                tasks.create_task(self.keys.run())
                tasks.create_task(self.state_checker.run())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from errors.exceptions[0].__cause__
        finally:
            self._forwarding.hang_up()
            self._relaying.hang_up()

    async def hand_over(self) -> None:
        """Before a clean shutdown, so that the others need not wait to notice it."""
        with contextlib.suppress(NotLeaderError, OutcomeUnknownError, MembershipError, TimeoutError):
            async with asyncio.timeout(_TRY_S):
                if self.raft.leading:
                    await self.raft.transfer_leadership(None)

    async def submit(self, command: Command, audit: Event | None = None) -> Outcome:
        """Applied at most once, however many leaders it is offered to."""
        if not self._leadership.leader and (refusal := self._log.refusal_to_store(command)):
            return refusal
        outcome = (
            await self._ask(peers.Submit(self.world.new_id(), self.store.index, command, audit))
        ).outcome
        if outcome.refusal is Refusal.STALE:
            raise UncertainError(f"The outcome of this request is unknown: {outcome.message}")
        await self._until(lambda: self.store.index >= outcome.index, _TRY_S)
        return outcome

    async def catch_up(self) -> None:
        """Afterwards `store` has every write that was acknowledged before the call."""
        index = (await self._ask(peers.ReadIndex())).outcome.index
        if not await self._until(lambda: self.store.index >= index, self._timeout_s):
            raise UnavailableError("This server is far behind the leader: ask another, or read with ?stale")

    async def collect_garbage(self) -> None:
        await self._ask(peers.CollectGarbage(), _SLOW_TRY_S)

    async def last_contacts(self) -> dict[str, int]:
        return (await self._ask(peers.LastContacts())).contacts

    async def link_of(self, node_id: str) -> tuple[int, LinkStats | None]:
        """Its last contact, or 0, and its link's figures."""
        answer = await self._ask(peers.LastContacts(node_id))
        return answer.contacts.get(node_id, 0), answer.links.get(node_id)

    def link_stats(self) -> dict[str, LinkStats]:
        """Empty unless this server leads."""
        return self._leadership.leader.sessions.link_stats() if self._leadership.leader else {}

    async def list_peers(self) -> tuple[Member, ...]:
        """From the leader: the roster is no part of `store`, so `catch_up` does not wait for it."""
        return (await self._ask(peers.ListPeers())).members

    async def remove_peer(self, member_id: str) -> None:
        await self._ask(peers.RemovePeer(member_id), _SLOW_TRY_S)

    async def transfer_leadership(self, member_id: str | None) -> None:
        await self._until(self._leader_is_known, self._timeout_s)
        if (leader := self.raft.leader) is None:
            raise UnavailableError(_NO_LEADER)
        await self._ask(peers.TransferLeadership(member_id, leader.id), _SLOW_TRY_S)

    async def open_node_stream(self, node_id: str) -> Channel:
        channel = None
        try:
            async with asyncio.timeout(_TRY_S):
                await self._until(self._leader_is_known, _TRY_S)
                if self._leadership.leader:
                    return self._leadership.leader.sessions.open_stream(node_id)
                channel = await self._dial_leader(STREAM_ROUTE, peers.Reach(PEER_VERSION, node_id))
                if (answer := peers.decode(await channel.receive(), Answer)).failure:
                    raise ChannelClosedError(answer.message)
                stream, channel = channel, None
                return stream
        except (OSError, MalformedFrameError) as error:
            raise NoPathError(f"No path to node: {str(error) or 'the leader did not answer'}") from None
        finally:
            if channel:
                channel.close()

    async def _ask(self, request: peers.Request, try_s: float = _TRY_S) -> Answer:
        clock, uncertain = self.world.clock, False
        give_up_s = clock.monotonic() + self._timeout_s
        while await self._until(self._leader_is_known, give_up_s - clock.monotonic()):
            answer = await self._ask_once(request, try_s)
            if answer.failure == "refused":
                raise MembershipError(answer.message)
            if not answer.failure:
                return answer
            uncertain |= answer.failure == UNCERTAIN.failure
            if clock.monotonic() >= give_up_s:
                break
            await asyncio.sleep(_RETRY_GAP_S)
        if uncertain and not isinstance(request, peers.ReadIndex | peers.LastContacts | peers.ListPeers):
            raise UncertainError(
                f"The outcome of this request is unknown, and it may yet take effect. {_NO_LEADER}"
            )
        raise UnavailableError(_NO_LEADER)

    async def _ask_once(self, request: peers.Request, try_s: float) -> Answer:
        if self._leadership.leader:
            return await self._leadership.answer(request)
        if (leader := self.raft.leader) is None:
            return NOT_LEADER
        build = self.raft.build_of(leader.id)
        request = downgrade(request, build.level if build else self.store.cluster.level)
        return await self._forwarding.ask(leader.address, self.raft.cluster_id, request, try_s)

    def _leader_is_known(self) -> bool:
        leader = self.raft.leader
        return self._leadership.leader is not None or (leader is not None and leader.id != self.raft.me.id)

    async def _until(self, condition: Callable[[], object], timeout_s: float) -> bool:
        if condition():
            return True
        waiter = asyncio.get_running_loop().create_future()
        self._waiters[waiter] = condition
        try:
            async with asyncio.timeout(timeout_s):
                await waiter
        except TimeoutError:
            return False
        finally:
            del self._waiters[waiter]
        return True

    def _stir(self) -> None:
        for waiter, condition in self._waiters.items():
            if not waiter.done() and condition():
                waiter.set_result(None)

    def _leader_changed(self) -> None:
        leader = self.raft.leader
        if (known := (leader.id, self.raft.term) if leader else None) != self._known_leader:
            self._known_leader = known
            self._forwarding.hang_up()
            self._relaying.hang_up()
            # Before the ends of their sessions are passed on, so that the followers keep their nodes.
            for trunk in self._trunks:
                trunk.close()
        self._stir()

    async def _dial_leader(self, route: str, opening: peers.Opening) -> Channel:
        if (leader := self.raft.leader) is None:
            raise ChannelClosedError("the servers have no leader")
        channel = await self.world.network.dial(leader.address, route)
        channel.send(encode(opening))
        return channel

    async def _accept(self, route: str, channel: Channel) -> None:
        routes = {
            RAFT_ROUTE: self.raft.accept,
            NODE_ROUTE: self._accept_node,
            PEER_ROUTE: self._accept_questions,
            RELAY_ROUTE: self._accept_relay,
            TRUNK_ROUTE: self._accept_trunk,
            STREAM_ROUTE: self._accept_stream,
        }
        try:
            if route in routes:
                await routes[route](channel)
        except MalformedFrameError as error:
            _log.warning("%s sent a malformed frame: %s", channel.peer.address, error)
        except (ChannelClosedError, TimeoutError):
            pass

    async def _accept_node(self, channel: Channel) -> None:
        while True:
            await self._until(self._leader_is_known, _NODE_WAIT_S)
            if self._leadership.leader:
                return await self._leadership.leader.sessions.serve(channel, channel.peer)
            try:
                if not await self._relay(channel):
                    return None
                async with asyncio.timeout(HELLO_TIMEOUT_S):
                    await restart(channel)
            except OSError:
                return channel.send(encode(Refused("this server cannot reach a leader", transient=True)))

    async def _relay(self, channel: Channel) -> bool:
        """One session. Returns whether the connection can carry another."""
        # A node's dials overlap, and it speaks on only one of them.
        async with asyncio.timeout(HELLO_TIMEOUT_S):
            hello = await channel.receive()
        if (leader := self.raft.leader) is None:
            raise ChannelClosedError("the servers have no leader")
        if self.store.cluster.level > 1:
            return await self._relaying.carry(channel, hello, leader.address)
        await self._relaying.carry_singly(channel, hello, leader.address)
        return False

    async def _accept_relay(self, channel: Channel) -> None:
        async with asyncio.timeout(self._timeout_s):
            relay = peers.decode(await channel.receive(), peers.Relay)
        # A follower knows of a new leader a moment before that leader has taken up its duties.
        await self._until(self._leader_is_known, _NODE_WAIT_S)
        if self._leadership.leader:
            await self._leadership.leader.sessions.serve(channel, Peer(relay.address, relay.identity))

    async def _accept_trunk(self, channel: Channel) -> None:
        async def serve(link: Channel) -> None:
            # A failure here would end the links of all the follower's other nodes too.
            with contextlib.closing(link), contained(self._log, "a relayed link"):
                await self._accept(RELAY_ROUTE, link)

        def spawn(link: Channel) -> None:
            links.create_task(serve(link))

        self._trunks[trunk := Trunk(channel, spawn)] = None
        try:
            async with asyncio.TaskGroup() as links:
                await trunk.run()
        finally:
            del self._trunks[trunk]

    async def _accept_stream(self, channel: Channel) -> None:
        async with asyncio.timeout(self._timeout_s):
            reach = peers.decode(await channel.receive(), peers.Reach)
        try:
            if self._leadership.leader is None:
                raise ChannelClosedError("the leader has just changed")
            stream = self._leadership.leader.sessions.open_stream(reach.node_id)
        except ChannelClosedError as error:
            channel.send(encode(Answer(failure="refused", message=str(error))))
        else:
            channel.send(encode(Answer()))
            await splice(channel, stream)

    async def _answer(self, request: peers.Request) -> Answer:
        if not isinstance(request, peers.ExchangeKeys):
            return await self._leadership.answer(request)
        try:
            return Answer(keys=await self.keys.answer(request))
        except KeyringError as error:
            return Answer(failure="refused", message=str(error))

    async def _accept_questions(self, channel: Channel) -> None:
        async def answer(question: peers.Question) -> None:
            await self._until(self._leader_is_known, _NODE_WAIT_S)
            foreign = question.cluster_id not in ("", self.raft.cluster_id)
            reply = NOT_LEADER if foreign else await self._answer(question.request)
            channel.send(encode(replace(reply, number=question.number)))

        async with asyncio.TaskGroup() as answers:
            with contextlib.suppress(ChannelClosedError, MalformedFrameError):
                while True:
                    answers.create_task(answer(peers.decode(await channel.receive(), peers.Question)))
