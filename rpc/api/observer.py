"""What the API learns by following its server from one moment to the next."""

from fsm.store import Change
from rpc.api.changes import ChangeIndex
from rpc.api.event_log import EventLog
from rpc.api.shared_reads import OpenReads
from rpc.server.server import Server


class Observer:
    def __init__(self, server: Server) -> None:
        self.server = server
        self.changes, self.events = ChangeIndex(server.store), EventLog(server.store)
        self.open_reads: OpenReads = {}
        self._leaderless_since: float | None = server.world.clock.monotonic()
        server.watch(self._state_changed)
        server.raft.watch(self._leader_changed)

    def leaderless_s(self) -> float:
        since = self._leaderless_since
        return (
            0.0 if since is None or self.server.raft.leader else self.server.world.clock.monotonic() - since
        )

    def _state_changed(self, changes: list[Change] | None) -> None:
        store = self.server.store
        if changes is None:
            self.changes.reset(store)
            self.events.reset(store)
        elif changes:
            self.events.note(store, changes, self.changes.note(store, changes))

    def _leader_changed(self) -> None:
        if self.server.raft.leader:
            self._leaderless_since = None
        elif self._leaderless_since is None:
            self._leaderless_since = self.server.world.clock.monotonic()
