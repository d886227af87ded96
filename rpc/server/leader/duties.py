"""All that only the leader does. It is built anew from the state for each term, and after a restore."""

import asyncio

from fsm.records.base import SECOND
from fsm.store import Change
from jobspec.config import ServerConfig
from rpc.server.keyring import Keyring
from rpc.server.leader import gc, node_reviews
from rpc.server.leader.scheduling import Scheduling
from rpc.server.log import Log
from rpc.server.nodes.heartbeats import HeartbeatMonitor
from rpc.server.nodes.sessions import Sessions, StreamServer
from rpc.server.nodes.template_data import TemplateDataFeed
from scheduler.nodes.liveness import HeartbeatPolicy


class Leader:
    def __init__(self, log: Log, config: ServerConfig, serve_stream: StreamServer) -> None:
        self._log, self._config = log, config
        self.term, self._store = log.raft.term, log.store
        self._generation = log.store.cluster.generation
        policy = HeartbeatPolicy(
            config.min_heartbeat_ttl_ns / SECOND,
            config.heartbeat_grace_ns / SECOND,
            config.max_heartbeats_per_second,
            config.failover_heartbeat_ttl_ns / SECOND,
        )
        self.heartbeats = HeartbeatMonitor(log, self.term, policy)
        self._keyring = Keyring(config.variables_key)
        self._facts = TemplateDataFeed(log.store, self._keyring)
        self.sessions = Sessions(log, self.term, self.heartbeats, self._facts, serve_stream)
        self._scheduling = Scheduling(log, self.term)
        self._reviews = node_reviews.NodeReviews(log, self.term)

    @property
    def leading(self) -> bool:
        raft, store = self._log.raft, self._log.store
        same_state = store is self._store and store.cluster.generation == self._generation
        return raft.leading and raft.term == self.term and same_state

    def changed(self, changes: list[Change]) -> None:
        for duty in (self.heartbeats, self.sessions, self._facts, self._scheduling, self._reviews):
            duty.changed(changes)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as duties:
            duties.create_task(self._scheduling.run())
            duties.create_task(self.heartbeats.run())
            duties.create_task(self.sessions.feed())
            duties.create_task(self.sessions.acknowledge())
            duties.create_task(self.sessions.keepalives.run())
            duties.create_task(self._reviews.run())
            duties.create_task(self._facts.run())
            duties.create_task(self._keyring.rewrap(self._store, lambda put: self._log.write(put, self.term)))
            duties.create_task(gc.collect_periodically(self._log, self.term, self._config))
