"""The leader's end of the node link."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial

from msgspec.structs import replace

from fsm.alarm import Alarm
from fsm.commands import NodeUpdate
from fsm.raft.api import NotLeaderError, OutcomeUnknownError
from fsm.records.base import SECOND
from fsm.records.cluster import Outcome
from fsm.records.node import NodeStatus
from fsm.records.timer import TimerRun
from fsm.store import Change, Store
from fsm.world import Channel, ChannelClosedError, Peer
from rpc.link import protocol
from rpc.link.digests import expand
from rpc.link.framing import Framer, lane_of
from rpc.link.protocol import (
    Ack,
    FailoverFrame,
    FetchJob,
    Heartbeat,
    Hello,
    LinkStats,
    Refused,
    SendFullReport,
    StreamFrame,
    Update,
    Watch,
    Welcome,
)
from rpc.link.streams import Stream, Streams
from rpc.server.log import Log
from rpc.server.nodes import after_restore, validation
from rpc.server.nodes.clones import Clones, is_clone
from rpc.server.nodes.desired import concerns_node
from rpc.server.nodes.disks import relay_disk
from rpc.server.nodes.heartbeats import HeartbeatMonitor
from rpc.server.nodes.identities import Identities
from rpc.server.nodes.jobs import JobSource
from rpc.server.nodes.keepalives import Keepalives
from rpc.server.nodes.report_queue import ReportQueue
from rpc.server.nodes.rosters import Rosters
from rpc.server.nodes.session import Session
from rpc.server.nodes.shared_entries import SharedEntries
from rpc.server.nodes.template_data import TemplateDataFeed
from rpc.server.nodes.variable_access import concerned_nodes
from rpc.server.nodes.voters import Voters

# Gets each stream that a node opens, and the node's id.
StreamServer = Callable[[Channel, str], Awaitable[None]]

# The longest silence before a report is whole.
HELLO_TIMEOUT_S = 120.0
# After a change of leader, the followers bring thousands at once.
_HELLOS_PER_TURN = 32
# Between quorum rounds, so that a large fleet's heartbeats share them.
_ACK_REST_PER_NODE_S, _LONGEST_ACK_REST_S = 10e-6, 0.1
_MAX_UNACKED_HEARTBEATS = 16
_LARGE_FRAME_BYTES = 64 * 1024
# A frame and the report that it brings back cost a slow leader about 1 ms. Planning needs the remainder.
_REST_PER_FRAME_S = 0.004
_LONGEST_REST_S = 4.0
_OVERTAKEN = (
    "a later report under this node's id is on record, so its data folder is a copy or an old backup; "
    "empty it to join as a new node"
)

_log = logging.getLogger("moorage.server")


class Sessions:
    def __init__(
        self,
        log: Log,
        term: int,
        entries: SharedEntries,
        heartbeats: HeartbeatMonitor,
        template_data: TemplateDataFeed,
        identities: Identities,
        serve_stream: StreamServer,
    ) -> None:
        self._identities, self._clones = identities, Clones(log, term)
        self._entries, self._template_data = entries, template_data
        self._log, self._term, self._heartbeats, self._serve_stream = log, term, heartbeats, serve_stream
        self._by_node: dict[str, Session] = {}
        self._ended_stats: dict[str, LinkStats] = {}
        self._jobs, self._rosters = JobSource(log.store), Rosters(log.store)
        self._channels: dict[Channel, None] = {}
        self._behind: dict[Session, None] = {}
        self._unacked: list[tuple[Session, int]] = []
        self._feed_alarm, self._ack_alarm = Alarm(), Alarm()
        self._closed = False
        self._reports = ReportQueue(log, entries, heartbeats.reporting)
        self._hello_turns = asyncio.Semaphore(_HELLOS_PER_TURN)
        self.voters = Voters(log, term)
        self.keepalives = Keepalives(log, heartbeats.interval_s)
        self._allowances = validation.Allowances(log.world.clock.monotonic)

    def open_stream(self, node_id: str, *, for_disk: bool = False) -> Channel:
        session = self._by_node.get(node_id)
        if session is None or session.streams is None:
            raise ChannelClosedError("it has no link to the servers")
        return session.streams.open(for_disk=for_disk)

    def link_stats(self, *node_ids: str) -> dict[str, LinkStats]:
        """Of these nodes, or else of all, as far as this leader has heard from them."""
        live, ended = self._by_node, self._ended_stats
        known = [id for id in node_ids or (*live, *ended) if id in live or id in ended]
        return {id: live[id].stats if id in live else ended[id] for id in known}

    def close(self) -> None:
        self._closed = True
        self._by_node.clear()
        for channel in list(self._channels):
            channel.close()

    def changed(self, changes: list[Change]) -> None:
        store = self._log.store
        for change in changes:
            table, key, old, new = change
            if table is store.allocs:
                if (session := self._by_node.get((new or old).node_id)) and concerns_node(old, new):
                    session.desired.touch(key)
                    self._behind[session] = None
                continue
            if table is store.stories or table is store.slots or table is store.evals:
                continue
            if table is store.identities and new and new.revoked_ns:
                self._identities.revocations_changed()
                self._behind.update(dict.fromkeys(self._by_node.values()))
            for node_id in (*concerned_nodes(store, change), *self._rosters.changed(change)):
                if session := self._by_node.get(node_id):
                    self._behind[session] = None
            if table is store.nodes and new is None:
                self._ended_stats.pop(key, None)
            if (table is store.nodes or table is store.identities) and (session := self._by_node.get(key)):
                if self._is_on_record(session):
                    self._behind[session] = None
                else:
                    # Only a full report makes a node ready again.
                    self._end(session)
        if self._behind:
            self._feed_alarm.ring()

    async def feed(self) -> None:
        while True:
            await self._feed_alarm.sleep()
            behind = list(self._behind)
            for count, session in enumerate(behind, 1):
                self._send_desired(session)
                if count % 100 == 0:
                    await asyncio.sleep(0)
            # A frame brings back a report, which is a log entry. In a rush, a node's changes share one.
            await asyncio.sleep(min(len(behind) * _REST_PER_FRAME_S, _LONGEST_REST_S))

    async def acknowledge(self) -> None:
        """One quorum round, begun after they all arrived, answers a whole batch of heartbeats."""
        while True:
            await self._ack_alarm.sleep()
            batch, self._unacked = self._unacked, []
            if not batch:
                continue
            await self._log.raft.confirm()
            # An ack must not renew a lease whose expiry has been proposed and not yet applied.
            async with self._heartbeats.expiring:
                if self._log.raft.term != self._term:
                    raise NotLeaderError
                for session, number in batch:
                    self._send_ack(session, number)
            if (rest_s := len(self._by_node) * _ACK_REST_PER_NODE_S) >= 0.001:
                await asyncio.sleep(min(rest_s, _LONGEST_ACK_REST_S))

    async def serve(self, channel: Channel, peer: Peer) -> None:
        """`peer` is the node, also where a follower relays for it."""
        self._channels[channel] = None
        framer = Framer(channel, self._log.world.clock, protocol.MAX_NODE_FRAME_BYTES)
        try:
            if session := await self._admit(framer, peer, *await self._read_report(framer, peer)):
                await self._converse(session, peer)
        except protocol.MalformedFrameError as error:
            _log.warning("a node at %s sent a malformed frame: %s", peer.address, error)
            channel.send(protocol.encode(Refused(f"malformed frame: {error}")))
        except (ChannelClosedError, TimeoutError, NotLeaderError, OutcomeUnknownError):
            pass
        finally:
            del self._channels[channel]
            self.keepalives.settle(channel)

    async def _read_report(self, framer: Framer, peer: Peer) -> tuple[Hello, int]:
        """The full one, and its size."""
        hello, size = await _next_frame(framer)
        self.keepalives.owe_welcome(framer.channel, hello.info.level if isinstance(hello, Hello) else 1)
        async with self._hello_turns:
            await asyncio.sleep(0)
        if isinstance(hello, Hello) and hello.omitted:
            store, node_id = self._log.store, peer.identity or hello.info.id
            if full := expand(hello, store.nodes.get(node_id), store.allocs_by_node[node_id]):
                return full, len(protocol.encode(full))
            self.keepalives.settle(framer.channel)
            framer.send(protocol.encode(SendFullReport()))
            hello, size = await _next_frame(framer)
            if isinstance(hello, Heartbeat):
                hello, size = await _next_frame(framer)
        if not isinstance(hello, Hello) or hello.omitted:
            raise protocol.MalformedFrameError("the first frame must be Hello")
        return hello, size

    async def _admit(self, framer: Framer, peer: Peer, hello: Hello, size: int) -> Session | None:
        channel = framer.channel
        cluster_id, on_record = self._log.store.cluster.id, self._log.store.nodes.get(hello.info.id)
        if hello.version > protocol.LINK_VERSION:
            refused = Refused(f"the servers speak link version {protocol.LINK_VERSION}: upgrade them first")
        elif hello.cluster_id not in ("", cluster_id):
            refused = Refused(
                f"this node belongs to cluster {hello.cluster_id}, and these are of {cluster_id}"
            )
        elif peer.identity not in ("", hello.info.id) or self._is_revoked(hello.info.id):
            refused = Refused("this node's identity has been revoked, or is another's")
        elif peer.identity and peer.identity not in self._log.store.identities:
            refused = Refused("a restore has undone this node's join", transient=True)
        elif problem := validation.problem_with(hello.info, hello.allocs, hello.local_drain):
            refused = Refused(problem)
        elif is_clone(self._log.store, hello.info):
            refused = await self._clones.refuse(hello.info, peer.address)
        elif on_record and hello.session <= on_record.session:
            # This must not count as hearing the node, or one that is never admitted would stay ready.
            refused = Refused(_OVERTAKEN)
        elif after_restore.must_describe(self._log.store, hello):
            # It is asked only once, and on a slow link a second dial outlasts the wait for the first.
            self._heartbeats.heard(hello.info.id)
            refused = Refused(
                "the state has been restored, and lacks some copies", transient=True, describe=True
            )
        elif objection := await self._identities.refusal(hello):
            refused = objection
        elif self._allowances.wait_s(hello.info.id):
            refused = Refused("this node has reported too much, too quickly", transient=True)
        else:
            self._allowances.spend(hello.info.id, size)
            self._heartbeats.heard(hello.info.id)
            outcome = await self._report(channel, hello, size)
            session = Session(framer, hello, min(hello.info.level, self._log.store.cluster.level), self._jobs)
            if hello.link is None and (before := self.link_stats(hello.info.id).get(hello.info.id)):
                # An agent at level 1 keeps no count of its own.
                session.earlier = replace(before, reconnects=before.reconnects + 1)
            if outcome.refusal is None and self._is_on_record(session) and not self._closed:
                self._begin(session)
                return session
            refused = Refused(outcome.message or "the report was overtaken", transient=True)
        _log.debug("turned away node %r at %s: %s", hello.info.name, peer.address, refused.reason)
        channel.send(protocol.encode(refused))
        return None

    async def _report(self, channel: Channel, hello: Hello, size: int) -> Outcome:
        self.keepalives.owe_welcome(channel, hello.info.level)
        outcome = await self._reports.commit(
            replace(hello, info=self._identities.with_fixed_meta(hello.info)), size, channel
        )
        self.keepalives.settle(channel)
        return outcome

    def _begin(self, session: Session) -> None:
        self._by_node[session.node_id] = session
        self._template_data.forget(session.node_id)
        session.heartbeat_s = self._heartbeats.heard(session.node_id)
        servers = tuple(member.address for member in self._log.raft.members)
        heartbeat_ns = int(session.heartbeat_s * SECOND)
        cluster_id, now_ns = self._log.store.cluster.id, self._log.now_ns()
        session.send(Welcome(protocol.LINK_VERSION, cluster_id, heartbeat_ns, servers, session.level, now_ns))
        self._send_desired(session)

    async def _converse(self, session: Session, peer: Peer) -> None:
        tasks: dict[asyncio.Task[None], None] = {}

        def spawn(work: Coroutine[None, None, None]) -> None:
            tasks[task := asyncio.create_task(work)] = None
            task.add_done_callback(tasks.pop)

        def accept(stream: Stream) -> None:
            if stream.for_disk:
                spawn(
                    relay_disk(self._log, stream, session.node_id, partial(self.open_stream, for_disk=True))
                )
            else:
                spawn(self._serve_and_close(stream, session.node_id))

        streams = session.streams = Streams(peer, session.send, accept, odd=False)
        try:
            while self._by_node.get(session.node_id) is session:
                if (data := await session.framer.receive()) is None:
                    continue
                frame = protocol.decode_from_node(data)
                if isinstance(frame, Heartbeat):
                    self._take_heartbeat(session, frame)
                elif isinstance(frame, Update) and not session.updating:
                    session.updating = True
                    self._allowances.spend(session.node_id, len(data))
                    spawn(self._record(session, frame, len(data)))
                elif isinstance(frame, StreamFrame):
                    if frame.closes:
                        session.framer.drop(lane_of(frame))
                    streams.take(frame)
                elif isinstance(frame, FailoverFrame):
                    if self._by_node.get(session.node_id) is session and session.level > 1:
                        self.voters.take(session.node_id, session.site, frame.body, session.send_failover)
                elif isinstance(frame, FetchJob):
                    session.send_job(self._log.store, frame)
                elif isinstance(frame, Watch):
                    if self._by_node.get(session.node_id) is session:
                        self._watch(session, frame)
                else:
                    raise protocol.MalformedFrameError(f"{type(frame).__name__} came out of turn")
                if len(data) > _LARGE_FRAME_BYTES and not isinstance(frame, Update):
                    # Compressed, it may have cost its sender next to nothing.
                    self._allowances.spend(session.node_id, len(data))
                    await asyncio.sleep(self._allowances.wait_s(session.node_id))
        except protocol.MalformedFrameError as error:
            # Once the session has ended, the node could no longer be told why.
            session.send(Refused(f"malformed frame: {error}"))
            raise
        finally:
            self._end(session)
            streams.close()
            # The two refer to each other, and full collections are rare.
            session.streams = None
            for task in list(tasks):
                task.cancel()

    def _watch(self, session: Session, watch: Watch) -> None:
        # A later list may follow the node's dropping of a value, so only the first one's digests count.
        session.held_values = dict(watch.held)
        session.service_lists.keep_only(watch.services)
        self._template_data.watch(session.node_id, watch, session.send_template_data)

    async def _serve_and_close(self, stream: Channel, node_id: str) -> None:
        with contextlib.closing(stream), contextlib.suppress(ChannelClosedError):
            await self._serve_stream(stream, node_id)

    async def _record(self, session: Session, update: Update, size: int) -> None:
        info = update.info and self._identities.with_fixed_meta(update.info)
        if problem := (
            validation.problem_with(info, update.allocs, update.local_drain)
            or (update.timer_run and validation.problem_with_run(update.timer_run))
            or (info and self._identities.false_claim(info))
        ):
            session.send(Refused(problem))
            self._end(session)
            return
        if wait_s := self._allowances.wait_s(session.node_id):
            await asyncio.sleep(wait_s)
        allocs = validation.trimmed(self._log.store, session.node_id, update.allocs, update.timer_run)
        command = NodeUpdate(
            session.node_id,
            session.number,
            allocs,
            info,
            update.local_drain,
            validation.dated(update.events, self._log.now_ns()),
            update.timer_run,
        )
        with contextlib.suppress(NotLeaderError, OutcomeUnknownError):
            if (await self._entries.write(command, size)).refusal is None:
                session.updating = False
                session.send(protocol.Recorded(_is_unwanted(self._log.store, update.timer_run)))
                return
        self._end(session)

    def _take_heartbeat(self, session: Session, heartbeat: Heartbeat) -> None:
        if self._by_node.get(session.node_id) is not session:
            return
        self._heartbeats.heard(session.node_id, session.heartbeat_s)
        session.round_trip_ms = heartbeat.round_trip_ms or session.round_trip_ms
        if session.unacked < _MAX_UNACKED_HEARTBEATS:
            session.unacked += 1
            self.keepalives.owe(session.channel)
            self._unacked.append((session, heartbeat.number))
            self._ack_alarm.ring()

    def _send_ack(self, session: Session, number: int) -> None:
        session.unacked -= 1
        if not session.unacked:
            self.keepalives.settle(session.channel)
        if session in self._behind or session.authorities != self._identities.authorities:
            self._send_desired(session)
        if self._by_node.get(session.node_id) is not session or session.desired.revision is None:
            return
        heartbeat_s = self._heartbeats.interval_s(session.node_id)
        # Each change costs bytes on every link, and the leader allows for the interval that a node was given.
        changed = abs(heartbeat_s - session.heartbeat_s) > 0.1 * heartbeat_s
        if changed:
            self._heartbeats.allow_for(session.node_id, heartbeat_s)
            session.heartbeat_s = heartbeat_s
        session.send(
            Ack(session.number, number, session.desired.revision, int(heartbeat_s * SECOND) * changed)
        )

    def _send_desired(self, session: Session) -> None:
        self._behind.pop(session, None)
        if self._by_node.get(session.node_id) is not session:
            return
        if session.site and session.level > 1:
            # First, so that no work comes before the siblings that it may need.
            roster, digest = self._rosters.of(session.site)
            if digest != session.roster_digest:
                session.roster_digest = digest
                session.send(roster)
        if frame := session.desired.next_frame(self._log.store, self._template_data.access(session.node_id)):
            session.send(frame)
        session.authorities = self._identities.authorities
        signed = self._identities.endorsement(session.node_id) if session.level > 1 else None
        if signed and signed.digest != session.endorsement_digest:
            session.endorsement_digest = signed.digest
            session.send(signed)

    def _is_on_record(self, session: Session) -> bool:
        node = self._log.store.nodes.get(session.node_id)
        is_ready = node is not None and node.status is NodeStatus.READY and node.session == session.number
        return is_ready and not self._is_revoked(session.node_id)

    def _is_revoked(self, node_id: str) -> bool:
        identity = self._log.store.identities.get(node_id)
        return identity is not None and identity.revoked_ns > 0

    def _end(self, session: Session) -> None:
        if self._by_node.get(session.node_id) is session:
            del self._by_node[session.node_id]
            if session.node_id in self._log.store.nodes:
                self._ended_stats[session.node_id] = session.stats
            self._template_data.forget(session.node_id)
            self.voters.forget(session.node_id)
        session.channel.close()


async def _next_frame(framer: Framer) -> tuple[protocol.FromNode, int]:
    while True:
        async with asyncio.timeout(HELLO_TIMEOUT_S):
            if (data := await framer.receive()) is not None:
                return protocol.decode_from_node(data), len(data)


def _is_unwanted(store: Store, run: TimerRun | None) -> bool:
    """Its timer was given up with its node. A run whose timer a restore may have lost is left to finish."""
    if run is None or run.alloc_id in store.allocs or run.alloc_id in store.stories:
        return False
    return run.timer_id in store.allocs or not store.cluster.generation
