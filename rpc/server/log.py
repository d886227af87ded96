"""This server's replica, as its other parts use it: the state, the time, and the way into the log."""

from collections import Counter

from fsm.commands import Command, Entry, RaiseLevel
from fsm.raft.api import MAX_PAYLOAD_BYTES, Raft
from fsm.records.cluster import Outcome, Refusal, Retention
from fsm.records.history import Event
from fsm.records.levels import downgrade, too_new
from fsm.release import VERSION
from fsm.state_machine import StateMachine
from fsm.store import Store
from fsm.world import World
from rpc.server.clock import ClusterClock


class Log:
    def __init__(
        self, world: World, machine: StateMachine, raft: Raft[Outcome], retention: Retention
    ) -> None:
        self.world, self.machine, self.raft = world, machine, raft
        # Events that only this process knows of, for metrics and for the simulator.
        self.counters: Counter[str] = Counter()
        self._retention = None if retention == Retention() else retention
        self.clock = ClusterClock(world.clock, raft.peer_clocks_ns)
        self.now_ns = self.clock.now_ns
        machine.watch(lambda _: self.clock.note_state_time(self.store.now_ns))
        # When this server last knew of a leader at work, before the present one.
        self.last_led_ns = 0
        self._led = False
        raft.watch(self._note_leader)

    @property
    def store(self) -> Store:
        return self.machine.store

    def supported_level(self) -> int:
        """The highest format level that every member is known to support."""
        builds = [self.raft.build_of(member.id) for member in self.raft.members]
        return min((build.level if build else 0 for build in builds), default=0)

    async def write(
        self, command: Command, term: int, request: tuple[str, int] | None = None, audit: Event | None = None
    ) -> Outcome:
        """On the leader of `term`. A request is its id and the index it was first asked at."""
        request_id, asked_at_index = request or (self.world.new_id(), None)
        generation = None if request else self.store.cluster.generation
        level = command.level if isinstance(command, RaiseLevel) else self.store.cluster.level
        entry = Entry(
            level,
            term,
            self.now_ns(),
            request_id,
            command,
            asked_at_index,
            generation,
            self._retention,
            audit,
        )
        if isinstance(payload := self._encode(entry), Outcome):
            return payload
        outcome = await self.raft.propose(payload)
        self.counters["apply_errors"] += outcome.refusal is Refusal.INTERNAL
        return outcome

    def refusal_to_store(self, command: Command) -> Outcome | None:
        """For a follower: the leader would hang up on a command that it cannot read, and on all beside it."""
        level = max(self.store.cluster.level, self.supported_level())
        payload = self._encode(Entry(level, 0, 0, "", command))
        return payload if isinstance(payload, Outcome) else None

    def _encode(self, entry: Entry) -> bytes | Outcome:
        """A refusal says that nothing was written, so it is made only before the proposal."""
        if too_new(entry, entry.format):
            return Outcome(self.store.index, Refusal.INVALID, self._why_level_is_low(entry.format))
        try:
            payload = self.machine.encode(downgrade(entry, entry.format))
        except ValueError as error:
            problem = str(error)
        else:
            if len(payload) <= MAX_PAYLOAD_BYTES:
                return payload
            problem = f"it takes {len(payload)} bytes, and the limit is {MAX_PAYLOAD_BYTES}"
        return Outcome(self.store.index, Refusal.INVALID, f"the request cannot be stored: {problem}")

    def _why_level_is_low(self, level: int) -> str:
        behind = [
            f"{member.name} ({f'runs {build.version}' if build else 'is out of reach'})"
            for member in sorted(self.raft.members, key=lambda member: member.name)
            if not (build := self.raft.build_of(member.id)) or build.level <= level
        ]
        remedy = f"Upgrade and start, or remove: {', '.join(behind)}" if behind else "Try again in a moment"
        return f"this request needs every server to run moorage {VERSION}, and nothing was changed. {remedy}"

    def _note_leader(self) -> None:
        if self._led:
            self.last_led_ns = self.now_ns()
        leader = self.raft.leader
        self._led = self.raft.leading or (leader is not None and leader.id != self.raft.me.id)
