"""Faults of the library in leadership, dispatch and unbounded work. The numbers are those of docs/raft.md."""

import asyncio
import copy
import itertools
import socket
from unittest import mock

import msgspec
import pysyncobj.pickle
import pytest

from chaos.raft.cluster import RaftCluster, until
from fsm.raft import engine, frames, messages, progress, replica, snapshots, state
from fsm.raft import leader as leadership
from fsm.raft.api import NotLeaderError, OutcomeUnknownError
from fsm.raft.election import Election
from fsm.raft.leader import Leader
from fsm.raft.links import Links
from fsm.raft.log import KINDS
from fsm.raft.membership import Membership
from fsm.raft.messages import Accepted, Append, Echo, Rejected, SnapshotPart
from fsm.raft.replica import Replica
from tests.fsm.raft.stage import (
    among_puppets,
    begin,
    guarded_by,
    leading_puppets,
    on_disk,
    simulated,
    write_many,
)


def _answer_regardless(self, index, result):
    self._proposed.pop(index).set_result(result)


@guarded_by((Leader, "on_applied", _answer_regardless), failure="InvalidStateError")
async def test_6_a_proposer_that_gave_up_disturbs_nobody(network):
    cluster = RaftCluster(network, 1)
    server = await cluster.leader()
    server.host.disk.latency_s = 0.2
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(server.write(b"abandoned"), 0.01)
    assert await server.write(b"next") == 2
    assert cluster.witness.history == [b"abandoned", b"next"]


@guarded_by(
    (state.State, "_apply", lambda self, _, term, payload: self._machine.apply(term, payload)),
    failure="ZeroDivisionError",
)
async def test_6_a_state_machine_that_raises_stops_the_server_after_one_try(network):
    server = await RaftCluster(network, 1).leader()
    with mock.patch.object(server.ledger, "apply", side_effect=ZeroDivisionError) as apply:
        begin(server.write(b"w"))
        await until("the server to stop", lambda: server.fatal)
    assert apply.call_count == 1
    assert "entry 4 cannot be applied" in server.fatal


@guarded_by((Membership, "may_change", lambda _: True), failure="both sides")
async def test_8_a_cut_off_leader_cannot_shrink_the_cluster_to_itself(network):
    cluster = RaftCluster(network, 3)
    old = await cluster.settled()
    cluster.isolate(old)
    for other in cluster.others(old):
        begin(old.host.call(old.replica.remove_member(other.replica.me.id)))
    await asyncio.sleep(0.1)
    write = begin(old.write(b"alone"))
    new = await cluster.leader(cluster.others(old))
    await new.write(b"together")
    assert isinstance(await write, OutcomeUnknownError), "both sides acknowledged a write"


@guarded_by((Leader, "established", True), failure="before its no-op")
async def test_8_a_new_leader_commits_before_it_changes_the_roster(network):
    server, p2, p3 = await among_puppets(network)
    p2.ask(messages.Beat(1, 2, 0))
    p3.answer(messages.Hello(1, "p3", "renamed", "p3:4647", "cluster", 3, ()))
    p2.votes = True
    probe = await p2.next(Append)
    await asyncio.sleep(1)
    assert server.replica.members[2].name == "p3", "it changed the roster before its no-op committed"
    p2.answer(Accepted(probe.term, probe.stream, probe.previous_index))
    await until("the new name", lambda: server.replica.members[2].name == "renamed")


@guarded_by((Election, "_stand_if_backed", Election.stand), failure="forced elections")
async def test_9_a_half_cut_follower_forces_no_election(network):
    cluster = RaftCluster(network, 3)
    leader = await cluster.settled()
    term = leader.replica.term
    network.cut(leader.name, cluster.others(leader)[0].name)
    await asyncio.sleep(20)
    network.heal_all()
    await cluster.settled()
    assert leader.replica.term == term, "it forced elections"


@guarded_by((Leader, "has_quorum", lambda *_: True), failure="still waiting")
async def test_10_without_a_quorum_a_leader_steps_down_and_says_what_it_knows(network):
    cluster = RaftCluster(network, 3)
    old = await cluster.settled()
    cluster.isolate(old)
    write = begin(old.write(b"in doubt"))
    await asyncio.sleep(3)
    assert write.done(), "the writer is still waiting"
    assert isinstance(write.result(), OutcomeUnknownError)
    with pytest.raises(NotLeaderError):
        await old.write(b"refused")
    network.heal_all()
    await cluster.settled()
    assert cluster.witness.history == []


async def _trust_the_role(self):
    self._lead()


@guarded_by((Replica, "confirm", _trust_the_role), failure="stale read")
async def test_10_a_leader_that_was_replaced_unawares_serves_no_read(network):
    cluster = RaftCluster(network, 3)
    old = await cluster.settled()
    old.host.pause()
    cluster.isolate(old)
    await (await cluster.leader(cluster.others(old))).write(b"w")
    old.host.resume()
    outcome = await begin(old.read())
    assert not cluster.witness.violations
    assert isinstance(outcome, NotLeaderError)


@simulated
async def test_10_a_read_waits_for_a_round_that_began_after_it(network):
    server, p2, p3, _ = await leading_puppets(network)
    p2.votes = p3.votes = False
    await asyncio.sleep(0.4)
    earlier = p2.all(messages.Beat)[-1]
    read = begin(server.read())
    await asyncio.sleep(0.01)
    p2.answer(Echo(earlier.term, earlier.round))
    await asyncio.sleep(0.01)
    assert not read.done()
    p2.answer(Echo(earlier.term, p2.all(messages.Beat)[-1].round))
    assert await read == 0


@simulated
async def test_10_a_follower_forwards_nothing(network):
    cluster = RaftCluster(network, 3)
    leader = await cluster.settled()
    with pytest.raises(NotLeaderError):
        await cluster.others(leader)[0].write(b"w")
    assert await leader.write(b"next") == 1


@guarded_by((engine.syncobj, "pickle", pysyncobj.pickle), failure="pickle was used")
async def test_11_nothing_is_pickled(network):
    trap = mock.Mock(side_effect=AssertionError("pickle was used"))
    with mock.patch.multiple(pysyncobj.pickle, dumps=trap, loads=trap, dump=trap, load=trap):
        cluster = RaftCluster(network, 3, snapshot_threshold=5, trailing_logs=0)
        await write_many(cluster, await cluster.settled(), 20)
        cluster.add()
        await cluster.settled()
    assert not trap.called


@guarded_by((messages, "KINDS", (*KINDS, b"\x00")), failure="library's own")
async def test_11_a_link_that_sends_nonsense_is_dropped(network):
    server, p2, _ = await among_puppets(network)
    command = msgspec.msgpack.encode([6, 1, 1, 2, 1, 2, [[b"\x00\x00", 3, 1]]])
    for frame in (b"", b"\x80\x04K\x01.", b"\x92\x63\x01", command):
        channel = p2.calling
        channel.send(frame)
        await asyncio.sleep(0.2)
        assert on_disk(server).last_index == 2, "it took a command of the library's own"
        assert channel.closed and server.up


@guarded_by((replica, "DATA", b"\x00"), failure="KeyError\\(7\\)")
async def test_15_the_library_never_dispatches_an_entry_to_a_method(network):
    """A payload that the library would read as "call replicated method number 7"."""
    server = await RaftCluster(network, 1).leader()
    assert await server.write(b"\x07") == 1


def _count_turns():
    """A list whose only item grows by one with each turn of the loop, for a while."""
    turns, loop = [0], asyncio.get_running_loop()

    def count():
        turns[0] += 1
        if turns[0] < 10_000:
            loop.call_soon(count)

    count()
    return turns


def _most_in_one_turn(turn_of_each):
    return max(len(list(group)) for _, group in itertools.groupby(turn_of_each))


async def _add_without_yielding(self, chunk):
    self._buffer += frames.frame(chunk)


@guarded_by((snapshots.Draft, "add", _add_without_yielding), failure="in one turn")
async def test_a_snapshot_is_encoded_one_chunk_to_a_turn(network):
    cluster = RaftCluster(network, 1, snapshot_threshold=5)
    server = await cluster.leader()
    seen = []

    def chunks():
        turns = _count_turns()
        for _ in range(50):
            seen.append(turns[0])
            yield b"chunk"

    server.ledger.snapshot = chunks
    await write_many(cluster, server, 5)
    await until("a snapshot", lambda: snapshots.newest(server.host.disk))
    assert _most_in_one_turn(seen) == 1, "many chunks in one turn"


@guarded_by((state, "APPLY_BYTES", 1 << 40), failure="in one turn")
async def test_a_backlog_is_applied_over_many_turns(network):
    cluster = RaftCluster(network, 1)
    server = await cluster.leader()
    await write_many(cluster, server, 1000)
    server.start()
    seen, turns, apply = [], [], server.ledger.apply

    def note(term, payload):
        turns[:] = turns or [_count_turns()]
        seen.append(turns[0][0])
        return apply(term, payload)

    server.ledger.apply = note
    await cluster.settled()
    assert _most_in_one_turn(seen) <= 128, "the whole backlog in one turn"


@guarded_by((progress, "WINDOW_BYTES", 1 << 40), failure="flooded")
async def test_a_follower_that_does_not_acknowledge_is_sent_only_a_window(network):
    server, p2, _, _ = await leading_puppets(network)
    for number in range(300):
        begin(server.write(b"%d %s" % (number, bytes(10_000))))
    await asyncio.sleep(1)
    assert sum(len(append.entries) for append in p2.all(Append)) < 130, "the follower was flooded"


@guarded_by((leadership, "UNAPPLIED_BYTES", 1 << 40), failure="without bound")
async def test_a_leader_that_cannot_commit_stops_filling_its_log(network):
    server, p2, p3, _ = await leading_puppets(network)
    p2.votes = p3.votes = False
    writes = [begin(server.write(b"%d %s" % (number, bytes(1 << 20)))) for number in range(12)]
    outcomes = [type(outcome) for outcome in await asyncio.gather(*writes)]
    assert outcomes == [OutcomeUnknownError] * 4 + [NotLeaderError] * 8, "the log grew without bound"


@guarded_by((progress, "WINDOW_PARTS", 1 << 40), failure="flooded")
async def test_a_snapshot_is_sent_no_faster_than_it_is_taken_in(network):
    server, p2, p3, stream = await leading_puppets(network, snapshot_threshold=3, trailing_logs=0)
    probe = await p3.next(Append)
    write = begin(server.write(b"w"))
    p2.answer(Accepted(probe.term, stream, (await p2.next(Append)).entries[-1][1]))
    await write
    await asyncio.sleep(0.1)
    p3.answer(Rejected(probe.term, probe.stream, 2))
    await asyncio.sleep(1)
    assert [part.number for part in p3.all(SnapshotPart)] == [0, 1, 2, 3], "the follower was flooded"


@guarded_by((Leader, "wanted_index", lambda _: None), failure="waited 20 s")
async def test_compaction_waits_for_a_follower_that_is_being_sent_a_snapshot(network):
    cluster = RaftCluster(network, 1, snapshot_threshold=5, trailing_logs=0)
    leader = await cluster.leader()

    async def keep_writing():
        while True:
            await leader.write(cluster.payload())
            await asyncio.sleep(0.02)

    writer = asyncio.create_task(keep_writing())
    await asyncio.sleep(1)
    network.path("s1", "s2").latency_s = network.path("s2", "s1").latency_s = 0.2
    cluster.add()
    await until("the newcomer to vote", lambda: cluster.all_vote(leader), 20)
    writer.cancel()


@guarded_by((Links, "close_silent", lambda *_: None), failure="waited 10 s")
async def test_half_open_links_are_redialled(network):
    cluster = RaftCluster(network, 3)
    await cluster.settled()
    network.dead_share = 1.0
    for server in cluster.servers:
        cluster.isolate(server)
    network.heal_all()
    await asyncio.sleep(3)
    await (await cluster.settled(10)).write(b"w")


@guarded_by((Replica, "_allow_for_stall", lambda *_, **__: None), failure="cost an election")
async def test_servers_that_stall_together_keep_their_leader(network):
    cluster = RaftCluster(network, 3)
    term = (await cluster.settled()).replica.term
    for server in cluster.servers:
        server.host.pause()
    await asyncio.sleep(5)
    for server in cluster.servers:
        server.host.resume()
    await asyncio.sleep(5)
    assert (await cluster.settled()).replica.term == term, "the stall cost an election"


@guarded_by((Leader, "is_stuck", lambda *_: False), failure="waited 30 s")
async def test_a_leader_whose_disk_hangs_makes_way(network):
    cluster = RaftCluster(network, 3)
    old = await cluster.settled()
    old.host.disk.latency_s = 1e6
    write = begin(old.write(b"in doubt"))
    new = await cluster.leader(cluster.others(old))
    assert isinstance(await write, OutcomeUnknownError)
    await asyncio.sleep(10)
    assert await new.write(b"next") == 2


@guarded_by((Links, "_twin_of", lambda *_: None), failure="took the place")
async def test_a_copy_of_a_living_server_is_turned_away(network):
    cluster = RaftCluster(network, 3)
    original = cluster.others(leader := await cluster.settled())[0]
    members = leader.replica.members
    twin = cluster.add(start=False)
    twin.host.disk.files = copy.deepcopy(original.host.disk.files)
    twin.start()
    await asyncio.sleep(5)
    assert leader.replica.members == members, "the copy took the place of the original"
    assert twin.replica.leader is None


@guarded_by((Replica, "on_caller_gone", lambda *_: None), failure="waited 0.6 s")
async def test_a_killed_leader_is_replaced_without_waiting_out_its_silence(network):
    cluster = RaftCluster(network, 3)
    for _ in range(10):
        old = await cluster.settled()
        old.host.kill()
        await until("a new leader", cluster.latest_leader, 0.6)
        old.start()


def test_importing_the_library_leaves_the_socket_module_working():
    assert socket.inet_ntop(socket.AF_INET, bytes([127, 0, 0, 1])) == "127.0.0.1"
