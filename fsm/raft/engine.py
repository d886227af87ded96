"""pysyncobj, behind typed calls. Nothing else in the project imports it.

The library keeps terms, grants and counts votes, builds and matches appends, cuts conflicting
tails, and decides what is committed. It has no socket, file, thread or timer: every one of its
timeouts is either always due or never due, so it acts exactly when it is ticked. A tick makes a
leader commit and send, and makes anyone else stand for election.
"""

import _socket
import math
import socket
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
from pysyncobj import SyncObj, SyncObjConf, syncobj
from pysyncobj.node import Node
from pysyncobj.transport import Transport

from fsm.raft.log import Entry, Log, roster_command
from fsm.raft.messages import Append, VoteRequest
from fsm.raft.roster import Roster

FRAME_BYTES = 128 * 1024
_LIBRARY_MEMBERSHIP = b"\x02"


class _TickClock:
    """Shared by all engines in the process, which is harmless: only "later than before" matters."""

    now = 0.0

    @classmethod
    def read(cls) -> float:
        return cls.now


class _NoPickle:
    """All that the library still serialises is its note to itself of which voter to add or drop."""

    @staticmethod
    def dumps(request: Sequence[object]) -> bytes:
        return msgspec.msgpack.encode(request[:2])

    loads = staticmethod(msgspec.msgpack.decode)


class _NoPoller:
    def poll(self, timeout: float) -> None:
        pass


# The only names of the library that are replaced.
syncobj.monotonicTime = _TickClock.read
syncobj.pickle = _NoPickle
syncobj.createJournal = lambda journal: journal
syncobj.createPoller = lambda kind: _NoPoller()
# Importing the library puts a Windows-only function in this one's place, on every system.
socket.inet_ntop = _socket.inet_ntop


class _Server(Node):  # type: ignore[misc]
    # There is one object for each id, and the library hashes them all the time.
    __hash__ = object.__hash__
    __eq__ = object.__eq__


class _LibraryJournal:
    """The `Log`, as the library expects a journal to look."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self.next_roster = log.roster

    def __len__(self) -> int:
        return len(self._log.entries)

    def __getitem__(self, key: int | slice) -> Entry | list[Entry]:
        if isinstance(key, slice) and key.stop is None:
            # The library asks for the whole tail, to send it or to see whether more than one entry is there.
            return self._log.batch(self._log.base_index + key.start, FRAME_BYTES, at_least=2)
        return self._log.entries[key]

    def add(self, command: bytes, index: int, term: int) -> None:
        if command.startswith(_LIBRARY_MEMBERSHIP):
            # Stored as a whole roster. The library would replay its own entries over later changes.
            command = roster_command(self.next_roster)
        if index > self._log.last_index:
            self._log.add((command, index, term))

    def clear(self) -> None:
        """Loading a dump clears the journal and adds old entries again. Both are ignored."""

    def deleteEntriesFrom(self, position: int) -> None:
        self._log.cut_from(self._log.base_index + position)

    def getRaftCommitIndex(self) -> int:
        return self._log.commit_index

    def setRaftCommitIndex(self, index: int) -> None:
        self._log.commit_index = index

    def getCurrentTerm(self) -> int:
        return self._log.term

    def getVotedForNodeId(self) -> str | None:
        return self._log.vote

    def setCurrentTerm(self, term: int, vote: str | None) -> None:
        self._log.set_term(term, vote)

    def onOneSecondTimer(self) -> None:
        pass


class _Outbox(Transport):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(None, None, None)
        self.last: dict[str, Any] = {}

    def send(self, node: _Server, message: dict[str, Any]) -> bool:
        self.last = message
        if message["type"] == "append_entries":
            # Ends the library's send loop, which would otherwise go on to the end of the log.
            self._onNodeDisconnected(node)
        return True


def _configuration(journal: _LibraryJournal, load_dump: Callable[[str], object]) -> Any:
    return SyncObjConf(
        autoTick=False,
        journalFile=journal,
        dynamicMembershipChange=True,
        commandsWaitLeader=False,
        commandsQueueSize=0,
        # Always due: a tick moves the clock by 1.
        appendEntriesPeriod=0.1,
        raftMinTimeout=0.4,
        raftMaxTimeout=0.5,
        # Never due.
        leaderFallbackTimeout=math.inf,
        logCompactionMinEntries=math.inf,
        logCompactionMinTime=math.inf,
        # Its chunking of large entries misjudges the last chunk, so no entry may count as large.
        appendEntriesBatchSizeBytes=1 << 62,
        # It calls `load_dump` on its first tick if this file exists. It never opens the file.
        fullDumpFile=__file__,
        deserializer=load_dump,
        serializer=NotImplemented,
    )


class Engine:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._journal = _LibraryJournal(log)
        self._servers: dict[str, _Server] = {}
        self.restart()

    def restart(self) -> None:
        """Become a follower that knows only what the log says, as after a crash that lost nothing."""
        self._outbox = _Outbox()
        # The library's last append, with the log's first and last index that it was asked for.
        self._built: tuple[tuple[int, int], dict[str, Any]] | None = None
        me = self._server(self._log.server_id)
        configuration = _configuration(self._journal, self._dump)
        self._library = SyncObj(me, [], configuration, nodeClass=self._server, transport=self._outbox)
        # It stands for election only while it believes that it is connected to somebody.
        self._outbox._onNodeConnected(me)
        self._note_role()

    def adopt_term(self, term: int) -> None:
        """The library's answers carry no term, so it never learns from one that it is behind."""
        self._log.set_term(term, None)
        self.restart()

    def campaign(self) -> VoteRequest:
        """Stand in the next term, before the voters of the latest roster."""
        last_term, last_index = self._log.last_term, self._log.last_index
        self.restart()
        self._tick()
        # The library swallows a failure in `_dump`, and would then count itself a quorum.
        assert len(self._library.otherNodes) + 1 == len(self._log.roster.voters)
        return VoteRequest(self._log.term, last_term, last_index)

    def vote(self, candidate: str, request: VoteRequest) -> bool:
        message = {
            "type": "request_vote",
            "term": request.term,
            "last_log_term": request.last_term,
            "last_log_index": request.last_index,
        }
        return bool(self._tell(candidate, message))

    def count_vote(self, voter: str, term: int) -> None:
        self._tell(voter, {"type": "response_vote", "term": term})

    def follow(self, leader: str, term: int, commit_index: int) -> None:
        """Take a leader's term and commit index, and leave the entries alone."""
        if leader != self.leader_id or term != self._log.term or commit_index > self._log.commit_index:
            self._tell(leader, {"type": "append_entries", "term": term, "commit_index": commit_index})

    def append(self, leader: str, append: Append) -> bool:
        """If the previous entry matches, the library drops all that follows it, conflicting or not."""
        message = {
            "type": "append_entries",
            "term": append.term,
            "commit_index": append.commit_index,
            "prevLogIdx": append.previous_index,
            "prevLogTerm": append.previous_term,
            "entries": append.entries,
        }
        return bool(self._tell(leader, message)["success"])

    # The rest is for leaders only.

    def submit(self, commands: list[bytes]) -> None:
        for command in commands:
            self._library._applyCommand(command, None)
        self.advance()

    def submit_roster(self, roster: Roster) -> None:
        """The voters may differ from the present ones by one at most."""
        before, after = self._log.roster.voters, roster.voters
        self._journal.next_roster = roster
        if added := [voter for voter in after if voter not in before]:
            self._library.addNodeToCluster(*added)
        elif dropped := [voter for voter in before if voter not in after]:
            self._library.removeNodeFromCluster(*dropped)
        else:
            self._library._applyCommand(roster_command(roster), None)
        self.advance()

    def count_copy(self, voter: str, index: int) -> None:
        self._tell(
            voter, {"type": "next_node_idx", "next_node_idx": index + 1, "reset": False, "success": True}
        )

    def advance(self) -> None:
        """Commit what a quorum holds, then add what was submitted."""
        assert self.is_leader
        self._tick()

    def next_append(self, member: str, *, voter: bool, next_index: int, stream: int) -> Append:
        """One frame of entries, from an index above the log's base. Followers that are level share it."""
        span = (next_index, self._log.last_index)
        if self._built is None or self._built[0] != span:
            self._built = span, self._build_append(self._server(member), voter, next_index)
        sent, commit_index = self._built[1], self._log.settled_index
        return Append(
            sent["term"], stream, sent["prevLogIdx"], sent["prevLogTerm"], commit_index, sent["entries"]
        )

    def _build_append(self, server: _Server, voter: bool, next_index: int) -> dict[str, Any]:
        (self._outbox._onNodeConnected if voter else self._outbox._onReadonlyNodeConnected)(server)
        # Said anew each time, since every acknowledgement winds the library's own cursor back.
        self._tell(
            server.id, {"type": "next_node_idx", "next_node_idx": next_index, "reset": True, "success": False}
        )
        self.advance()
        if not voter:
            self._outbox._onReadonlyNodeDisconnected(server)
        return self._outbox.last

    def _tell(self, sender: str, message: dict[str, Any]) -> dict[str, Any]:
        """Returns the library's answer, which is empty if it gave none."""
        self._outbox.last = {}
        self._outbox._onMessageReceived(self._server(sender), message)
        self._note_role()
        return self._outbox.last

    def _tick(self) -> None:
        _TickClock.now += 1
        self._library.doTick(0)
        self._note_role()

    def _note_role(self) -> None:
        leader = self._library._getLeader()
        self.leader_id: str | None = None if leader is None else leader.id
        self.is_leader: bool = self._library._isLeader()

    def _server(self, server_id: str) -> _Server:
        if server_id not in self._servers:
            self._servers[server_id] = _Server(server_id)
        return self._servers[server_id]

    def _dump(self, _path: str) -> tuple[Entry, Entry, list[_Server]]:
        """Tells a new candidate who the voters are, and that it need not replay what is committed."""
        committed = self._log.entries[self._log.commit_index - self._log.base_index]
        return committed, committed, [self._server(voter) for voter in self._log.roster.voters]
