"""This server's replica, as its other parts use it: the state, the time, and the way into the log."""

from collections import Counter

from fsm.commands import ENTRY_FORMAT, Command, Entry
from fsm.raft.api import MAX_PAYLOAD_BYTES, Raft
from fsm.records.base import SECOND
from fsm.records.cluster import Outcome, Refusal
from fsm.state_machine import StateMachine, encode_entry
from fsm.store import Change, Store
from fsm.world import World

# While the state's time is ahead of this server's clock it runs a little slow, so that the clock catches up.
# This must outweigh the 5% that timers may run fast by, or the state's time would pull away for good.
_RATE_WHILE_AHEAD = 0.95


class Log:
    def __init__(self, world: World, machine: StateMachine, raft: Raft[Outcome]) -> None:
        self.world, self.machine, self.raft = world, machine, raft
        # Events that only this process knows of, for metrics and for the simulator.
        self.counters: Counter[str] = Counter()
        self._state_time = (0, world.clock.monotonic())
        machine.watch(self._note_state_time)
        # When this server last knew of a leader at work, before the present one.
        self.last_led_ns = 0
        self._led = False
        raft.watch(self._note_leader)

    @property
    def store(self) -> Store:
        return self.machine.store

    def now_ns(self) -> int:
        """Cluster time: the wall clock, except that it neither runs backward nor stands still."""
        clock, (state_ns, seen_s) = self.world.clock, self._state_time
        return max(clock.wall_ns(), state_ns + int((clock.monotonic() - seen_s) * _RATE_WHILE_AHEAD * SECOND))

    async def write(self, command: Command, term: int, request: tuple[str, int] | None = None) -> Outcome:
        """On the leader of `term`. A request is its id and the index it was first asked at."""
        request_id, asked_at_index = request or (self.world.new_id(), None)
        generation = None if request else self.store.cluster.generation
        entry = Entry(ENTRY_FORMAT, term, self.now_ns(), request_id, command, asked_at_index, generation)
        if isinstance(payload := self._encode(entry), Outcome):
            return payload
        outcome = await self.raft.propose(payload)
        self.counters["apply_errors"] += outcome.refusal is Refusal.INTERNAL
        return outcome

    def refusal_to_store(self, command: Command) -> Outcome | None:
        """For a follower: the leader would hang up on a command that it cannot read, and on all beside it."""
        payload = self._encode(Entry(ENTRY_FORMAT, 0, 0, "", command))
        return payload if isinstance(payload, Outcome) else None

    def _encode(self, entry: Entry) -> bytes | Outcome:
        """A refusal says that nothing was written, so it is made only before the proposal."""
        try:
            payload = encode_entry(entry)
        except ValueError as error:
            problem = str(error)
        else:
            if len(payload) <= MAX_PAYLOAD_BYTES:
                return payload
            problem = f"it takes {len(payload)} bytes, and the limit is {MAX_PAYLOAD_BYTES}"
        return Outcome(self.store.index, Refusal.INVALID, f"the request cannot be stored: {problem}")

    def _note_leader(self) -> None:
        if self._led:
            self.last_led_ns = self.now_ns()
        leader = self.raft.leader
        self._led = self.raft.leading or (leader is not None and leader.id != self.raft.me.id)

    def _note_state_time(self, _: list[Change] | None) -> None:
        if self.store.now_ns != self._state_time[0]:
            self._state_time = (self.store.now_ns, self.world.clock.monotonic())
