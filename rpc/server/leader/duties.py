"""All that only the leader does. It is built anew from the state for each term, and after a restore."""

from fsm.records.base import SECOND
from jobspec.config import AgentConfig
from rpc.server import state_checks
from rpc.server.keystore import KeyStore
from rpc.server.leader import gc, key_rotation
from rpc.server.leader.node_reviews import NodeReviews
from rpc.server.leader.periodic import PeriodicLauncher
from rpc.server.leader.runner import Duty, DutyRunner
from rpc.server.leader.scheduling import Scheduling
from rpc.server.log import Log
from rpc.server.nodes.heartbeats import HeartbeatMonitor
from rpc.server.nodes.identities import Identities
from rpc.server.nodes.sessions import Sessions, StreamServer
from rpc.server.nodes.shared_entries import SharedEntries
from rpc.server.nodes.silence import SilencePolicy
from rpc.server.nodes.template_data import TemplateDataFeed
from scheduler.nodes.liveness import HeartbeatPolicy


class Leader:
    def __init__(self, log: Log, agent: AgentConfig, keys: KeyStore, serve_stream: StreamServer) -> None:
        config = agent.server
        assert config
        self._log, self._store = log, log.store
        self.term = term = log.raft.term
        self._generation = log.store.cluster.generation
        policy = HeartbeatPolicy(
            config.min_heartbeat_ttl_ns / SECOND,
            config.heartbeat_grace_ns / SECOND,
            config.max_heartbeats_per_second,
            config.failover_heartbeat_ttl_ns / SECOND,
        )
        silence, entries = SilencePolicy(log, term, config), SharedEntries(log, term)
        self.heartbeats = heartbeats = HeartbeatMonitor(log, term, policy, silence, entries)
        template_data = TemplateDataFeed(log.store, keys.keyring, acls=agent.acl.enabled)
        self.sessions = sessions = Sessions(
            log, term, entries, heartbeats, template_data, Identities(log, term, keys), serve_stream
        )
        launcher = PeriodicLauncher(log, term)
        scheduling, reviews = Scheduling(log, term, heartbeats.reporting), NodeReviews(log, term)
        self.duties = DutyRunner(
            log,
            [
                Duty("heartbeats", heartbeats.run, heartbeats.changed),
                Duty("outage brake", lambda: silence.release_brake(heartbeats.contact)),
                Duty("dark sites", lambda: silence.end_dark_holds(heartbeats.contact)),
                Duty("desired sets", sessions.feed, sessions.changed),
                Duty("heartbeat acks", sessions.acknowledge),
                Duty("voter sets", sessions.voters.run, sessions.voters.changed),
                Duty("keepalives", sessions.keepalives.run),
                Duty("template data", template_data.run, template_data.changed),
                Duty("scheduling", scheduling.run, scheduling.changed),
                Duty("node reviews", reviews.run, reviews.changed),
                Duty("periodic jobs", launcher.run, launcher.changed),
                Duty("key rotation", lambda: key_rotation.rotate(log, term, keys)),
                Duty("state checks", lambda: state_checks.ask_periodically(log, term)),
                Duty("garbage collection", lambda: gc.collect_periodically(log, term, config)),
            ],
        )

    @property
    def leading(self) -> bool:
        raft, store = self._log.raft, self._log.store
        same_state = store is self._store and store.cluster.generation == self._generation
        return raft.leading and raft.term == self.term and same_state
