"""What a server must remember, as it stands in memory. `journal` makes it durable."""

import bisect
from collections.abc import Callable
from operator import itemgetter

import msgspec

from fsm.raft.roster import Roster

# The library's shape: command, index, term. A command's first byte is its kind.
Entry = tuple[bytes, int, int]

NO_OP = b"\x01"
# The library skips kinds that it does not know, so it never decodes, dispatches or applies these.
DATA = b"\x10"
ROSTER = b"\x11"
KINDS = (NO_OP, DATA, ROSTER)

# A recovery forks the log. The new branch's id is the old one, this mark, and something random.
RECOVERY_MARK = "+"

# What an entry costs beyond its command, so that a bound in bytes is also a bound in entries.
_OVERHEAD_BYTES = 256


def weight(entry: Entry) -> int:
    return len(entry[0]) + _OVERHEAD_BYTES


def roster_command(roster: Roster) -> bytes:
    return ROSTER + msgspec.msgpack.encode(roster)


class Log:
    """`entries[0]` is the base: a committed entry of which only the index and term still matter."""

    def __init__(self, server_id: str) -> None:
        self.server_id = server_id
        # Empty until this server founds a cluster or a leader claims it.
        self.cluster_id = ""
        self.term = 0
        self.vote: str | None = None
        self.commit_index = 1
        self.entries: list[Entry] = [(NO_OP, 1, 0)]
        # The running total of the entries' weights.
        self._totals = [0]
        self._rosters = [(1, Roster())]

        # Every change that must reach the disk raises `version`.
        self.version = 0
        self.durable_version = 0
        self.durable_index = 1
        self.durable_term = 0
        # Entries up to here have been handed to the disk, and are still the ones in the log.
        self.written_index = 1
        self.needs_rewrite = False
        self.on_change: Callable[[], None] = lambda: None

    @property
    def base_index(self) -> int:
        return self.entries[0][1]

    @property
    def last_index(self) -> int:
        return self.entries[-1][1]

    @property
    def last_term(self) -> int:
        return self.entries[-1][2]

    @property
    def settled_index(self) -> int:
        """Committed and on this disk. The library counts a leader's own copy, fsynced or not."""
        return self.commit_index if self.commit_index < self.durable_index else self.durable_index

    @property
    def roster(self) -> Roster:
        return self._rosters[-1][1]

    @property
    def roster_index(self) -> int:
        return self._rosters[-1][0]

    def roster_at(self, index: int) -> Roster:
        return self._rosters[bisect.bisect_right(self._rosters, index, key=itemgetter(0)) - 1][1]

    def term_at(self, index: int) -> int | None:
        position = index - self.base_index
        return self.entries[position][2] if 0 <= position < len(self.entries) else None

    def holds(self, index: int, term: int) -> bool:
        """Whatever lies before the base is committed, so it matches every leader's log."""
        return index < self.base_index or self.term_at(index) == term

    def first_index_of(self, term: int) -> int:
        return self.base_index + bisect.bisect_left(self.entries, term, key=lambda entry: entry[2])

    def bytes_after(self, index: int) -> int:
        return self._totals[-1] - self._totals[max(0, index - self.base_index)]

    def index_leaving(self, size_bytes: int) -> int:
        """The lowest index after which the log weighs no more than this."""
        return self.base_index + bisect.bisect_left(self._totals, self._totals[-1] - size_bytes)

    def batch(self, first_index: int, size_bytes: int, at_least: int = 1) -> list[Entry]:
        start = first_index - self.base_index
        if start >= len(self.entries):
            return []
        end = bisect.bisect_right(self._totals, self._totals[max(0, start - 1)] + size_bytes, start)
        return self.entries[start : max(end, start + at_least)]

    def set_term(self, term: int, vote: str | None) -> None:
        self.term, self.vote = term, vote
        self.touch()

    def bind(self, cluster_id: str) -> None:
        self.cluster_id = cluster_id
        self.touch()

    def add(self, entry: Entry) -> None:
        command, index, _ = entry
        if command.startswith(ROSTER):
            self._rosters.append((index, msgspec.msgpack.decode(command[1:], type=Roster)))
        self.entries.append(entry)
        self._totals.append(self._totals[-1] + weight(entry))
        self.touch()

    def cut_from(self, index: int) -> None:
        position = index - self.base_index
        del self.entries[position:], self._totals[position:]
        while self.roster_index >= index:
            self._rosters.pop()
        self.written_index = min(self.written_index, index - 1)
        self.durable_index = min(self.durable_index, index - 1)
        self.touch()

    def trim_to(self, index: int) -> None:
        """Make a committed entry the base."""
        position = index - self.base_index
        if position <= 0:
            return
        self._rosters = [(index, self.roster_at(index)), *(pair for pair in self._rosters if pair[0] > index)]
        del self.entries[:position], self._totals[:position]
        self.entries[0] = (NO_OP, index, self.entries[0][2])
        self.needs_rewrite = True
        self.touch()

    def reset_to(self, index: int, term: int, roster: Roster) -> None:
        """Drop every entry, in favour of a snapshot that is already on the disk."""
        self.entries, self._totals, self._rosters = [(NO_OP, index, term)], [0], [(index, roster)]
        self.commit_index = self.durable_index = self.written_index = index
        if term > self.term:
            self.term, self.vote = term, None
        self.needs_rewrite = True
        self.touch()

    def touch(self) -> None:
        self.version += 1
        self.on_change()
