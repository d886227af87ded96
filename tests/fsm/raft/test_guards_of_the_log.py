"""Faults of the library that lose or corrupt entries. The numbers are those of docs/raft.md."""

import asyncio
import zlib

import msgspec

from chaos.raft.cluster import RaftCluster, until
from chaos.sim.disk import SimDisk
from fsm.raft import engine, follower, journal, snapshots, state
from fsm.raft.engine import Engine
from fsm.raft.leader import Leader
from fsm.raft.links import Link
from fsm.raft.log import Log
from fsm.raft.messages import Accepted, Append, Rejected, SnapshotHead, SnapshotPart, Vote, VoteRequest
from fsm.raft.progress import Progress
from tests.fsm.raft.stage import (
    ROSTER,
    among_puppets,
    begin,
    entries,
    guarded_by,
    leading_puppets,
    on_disk,
    write_many,
)

SENT_AT_ONCE = (Link, "send_when_durable", Link.send)
COMMITTED_IS_ENOUGH = (Log, "settled_index", property(lambda log: log.commit_index))


@guarded_by(SENT_AT_ONCE, failure="acknowledged before")
async def test_1_a_follower_acknowledges_only_what_is_on_its_disk(network):
    server, p2, _ = await among_puppets(network)
    server.host.disk.latency_s = 0.2
    p2.ask(Append(1, 1, 2, 1, 2, entries(3, 1, 2)))
    accepted = await p2.next(Accepted)
    assert on_disk(server).last_index == accepted.index == 4, "acknowledged before the fsync"


@guarded_by(SENT_AT_ONCE, failure="voted before")
async def test_1_a_vote_is_on_the_disk_before_it_is_given(network):
    server, p2, _ = await among_puppets(network)
    server.host.disk.latency_s = 0.2
    p2.ask(VoteRequest(5, 1, 2))
    assert (await p2.next(Vote)).granted
    assert (on_disk(server).term, on_disk(server).vote) == (5, "p2"), "voted before the fsync"


@guarded_by(COMMITTED_IS_ENOUGH, failure="one durable copy")
async def test_1_a_leader_counts_its_own_copy_only_once_it_is_durable(network):
    server, p2, _, stream = await leading_puppets(network)
    server.host.disk.latency_s = 0.2
    write = begin(server.write(b"w"))
    append = await p2.next(Append)
    p2.answer(Accepted(append.term, stream, append.entries[-1][1]))
    assert await write == 1
    assert on_disk(server).last_index == append.entries[-1][1], "acknowledged with one durable copy of three"


@guarded_by(COMMITTED_IS_ENOUGH, failure="lost")
async def test_1_a_lone_server_acknowledges_after_its_fsync(network):
    cluster = RaftCluster(network, 1)
    server = await cluster.leader()
    server.host.disk.latency_s = 0.2
    await server.write(b"w")
    assert on_disk(server).entries[-1][0].endswith(b"w"), "a power cut would have lost it"


@guarded_by((Leader, "_term_is_durable", lambda _: True), failure="could be led twice")
async def test_1_a_lone_voter_sends_nothing_in_a_term_that_it_could_forget(network):
    cluster = RaftCluster(network, 1)
    server = await cluster.leader()
    newcomer = cluster.add(bootstrap_expect=0)
    newcomer.host.disk.latency_s = 0.5
    await until("a non-voter", lambda: len(server.replica.members) == 2)
    await server.write(b"w")
    term = server.replica.term
    server.host.disk.latency_s = 1.0
    server.start()
    await until("the next term to be heard of", lambda: newcomer.replica.term > term)
    assert on_disk(server).term == newcomer.replica.term, "the term could be led twice"


@guarded_by((follower, "only_news", lambda _, append: append), failure="cut the log")
async def test_2_a_repeated_append_cuts_nothing(network):
    server, p2, _ = await among_puppets(network)
    p2.ask(Append(1, 1, 2, 1, 2, entries(3, 1, 6)))
    assert (await p2.next(Accepted)).index == 8
    p2.ask(Append(1, 1, 2, 1, 2, entries(3, 1, 2)))
    await p2.next(Accepted)
    assert on_disk(server).last_index == 8, "the repeat cut the log"


def _tell_all_but_the_cursor(self, sender, message, tell=Engine._tell):
    return {} if message.get("reset") else tell(self, sender, message)


@guarded_by((Engine, "_tell", _tell_all_but_the_cursor), failure="sent twice")
async def test_2_an_acknowledgement_causes_no_resend(network):
    server, p2, _, stream = await leading_puppets(network)
    for name in (b"a", b"b", b"c"):
        begin(server.write(name))
        await asyncio.sleep(0.01)
    p2.answer(Accepted(server.replica.term, stream, 4))
    await asyncio.sleep(0.01)
    begin(server.write(b"d"))
    await asyncio.sleep(0.01)
    sent = [index for append in p2.all(Append) for _, index, _ in append.entries]
    assert sent == [4, 5, 6, 7], "entries were sent twice"


@guarded_by((Leader, "_is_current", lambda *_: True), failure="only copy")
async def test_3_an_acknowledgement_from_an_earlier_term_commits_nothing(network):
    server, p2, _, stream = await leading_puppets(network)
    write = begin(server.write(b"w"))
    append = await p2.next(Append)
    p2.answer(Accepted(append.term - 1, stream, append.entries[-1][1]))
    await asyncio.sleep(1)
    assert not write.done(), "committed while the leader has the only copy"
    p2.answer(Accepted(append.term, stream, append.entries[-1][1]))
    assert await write == 1


def _with_chunking(*arguments, configuration=engine._configuration):
    stock = configuration(*arguments)
    stock.appendEntriesBatchSizeBytes = 1 << 16
    return stock


@guarded_by((engine, "_configuration", _with_chunking), failure="KeyError\\('entries'\\)")
async def test_4_large_entries_replicate(network):
    cluster = RaftCluster(network, 3)
    leader = await cluster.settled()
    for size in ((1 << 16) - 8, 1 << 16, 100_000, 5 << 20):
        await leader.write(cluster.payload(size))
    await cluster.settled()
    assert len(cluster.witness.history) == 4
    assert not cluster.witness.violations


@guarded_by((engine, "FRAME_BYTES", 1 << 40), failure="one huge frame")
async def test_4_a_long_tail_goes_in_frames_of_whole_entries(network):
    server, p2, _, _ = await leading_puppets(network)
    for number in range(80):
        begin(server.write(b"%d %s" % (number, bytes(10_000))))
    await asyncio.sleep(0.1)
    sizes = [sum(len(command) for command, _, _ in append.entries) for append in p2.all(Append)]
    assert sum(sizes) > 800_000
    assert max(sizes) <= 128 * 1024, "one huge frame"


async def _clear_then_write(disk, name, chunks, replace=SimDisk.replace):
    if name == journal.JOURNAL:
        await replace(disk, name, [])
    await replace(disk, name, chunks)


@guarded_by((SimDisk, "replace", _clear_then_write), failure="is damaged")
async def test_5_a_power_cut_at_any_moment_of_compaction_loses_nothing(network):
    cluster = RaftCluster(network, 1, snapshot_threshold=4, trailing_logs=0)
    server = await cluster.leader()
    for delay_ms in range(40):
        await write_many(cluster, server, 5)
        await asyncio.sleep(delay_ms / 2000)
        server.host.power_off()
        server.start()
        await until("a restart", lambda: server.leading or server.fatal)
        assert server.fatal is None
        assert server.ledger.position == cluster.witness.acknowledged


def _parts(head, position=0, digest=b""):
    chunks = [*(msgspec.msgpack.encode((number, position, digest)) for number in range(7)), b""]
    return [SnapshotPart(head.term, 1, head, n, chunk, zlib.crc32(chunk)) for n, chunk in enumerate(chunks)]


@guarded_by((state, "align", lambda disk, _: snapshots.newest(disk)), failure="older than its state")
async def test_5_a_crash_between_a_snapshot_and_the_journal_is_mended_at_the_start(network):
    server, p2, _ = await among_puppets(network)
    server.host.kill()
    draft = snapshots.Draft(server.host.disk, SnapshotHead(50, 2, ROSTER))
    for part in _parts(draft.head):
        await draft.add(part.chunk)
    await draft.finish()
    server.start()
    await asyncio.sleep(0.2)
    p2.ask(VoteRequest(3, 1, 2))
    assert not (await p2.next(Vote)).granted, "it votes by a log that is older than its state"


@guarded_by((Progress, "_commit_index", lambda self: self._log.settled_index), failure="R2")
async def test_7_a_deposed_leader_that_needs_a_snapshot_applies_none_of_its_own_tail(network):
    cluster = RaftCluster(network, 3, snapshot_threshold=5, trailing_logs=0)
    old = await cluster.settled()
    for other in cluster.others(old):
        network.refuse(old.name, other.name)
    for name in (b"ghost1", b"ghost2"):
        begin(old.write(name))
    new = await cluster.leader(cluster.others(old))
    await write_many(cluster, new, 20)
    await asyncio.sleep(1)
    # Slow enough for heartbeats to arrive while the snapshot is being installed.
    old.host.disk.latency_s = 0.4
    network.heal_all()
    await asyncio.sleep(10)
    assert not cluster.witness.violations
    assert old.ledger.position == 20


@guarded_by((state.State, "_is_covered", lambda *_: False), failure="dropped acknowledged")
async def test_12_a_snapshot_older_than_the_log_is_not_installed(network):
    server, p2, _ = await among_puppets(network)
    p2.ask(Append(1, 1, 2, 1, 2, entries(3, 1, 6)))
    await p2.next(Accepted)
    for part in _parts(SnapshotHead(4, 1, ROSTER)):
        p2.ask(part)
    assert (await p2.next(Accepted)).index == 4
    assert on_disk(server).last_index == 8, "it dropped acknowledged entries"


@guarded_by((snapshots.Arrival, "continues_with", lambda *_: True), failure="took a broken")
async def test_12_a_snapshot_with_a_gap_or_a_bad_checksum_is_refused(network):
    server, p2, _ = await among_puppets(network)
    parts = _parts(SnapshotHead(50, 1, ROSTER))
    flipped = msgspec.structs.replace(parts[3], chunk=parts[4].chunk)
    for transfer in (parts[:3] + parts[4:], [*parts[:3], flipped, *parts[4:]]):
        for part in transfer:
            p2.ask(part)
        await asyncio.sleep(0.1)
        assert p2.all(Rejected) and not p2.all(Accepted), "it took a broken transfer"
    for part in parts:
        p2.ask(part)
    assert (await p2.next(Accepted)).index == 50
    assert snapshots.newest(server.host.disk).index == on_disk(server).last_index == 50


@guarded_by((journal.Journal, "_read_seal", lambda _: None), failure="voted twice")
async def test_13_a_server_whose_journal_lost_its_vote_does_not_start(network):
    server, p2, p3 = await among_puppets(network)
    size = len(server.host.disk.files[journal.JOURNAL])
    p2.ask(VoteRequest(5, 1, 2))
    assert (await p2.next(Vote)).granted
    await asyncio.sleep(1)
    server.host.kill()
    del server.host.disk.files[journal.JOURNAL][size:]
    server.start()
    await asyncio.sleep(0.2)
    p3.ask(VoteRequest(5, 1, 2))
    await asyncio.sleep(0.2)
    assert not p3.all(Vote), "it voted twice in one term"
    assert "s1:raft-journal is damaged" in server.fatal


@guarded_by((Progress, "_is_outdated", lambda *_: False), failure="each rejection")
async def test_14_only_the_first_rejection_moves_the_cursor(network):
    server, _, p3, _ = await leading_puppets(network)
    probe = await p3.next(Append)
    for _ in range(3):
        p3.answer(Rejected(server.replica.term, probe.stream, 2))
        await asyncio.sleep(0.01)
    assert [append.previous_index for append in p3.all(Append)[1:]] == [1], "each rejection began anew"


@guarded_by((follower, "_where_to_resume", lambda log, at: min(at, log.last_index + 1)), failure="waited 3 s")
async def test_14_a_follower_with_a_long_conflicting_tail_catches_up_quickly(network):
    network.latency_s = 0.02
    cluster = RaftCluster(network, 3)
    old = await cluster.settled()
    for other in cluster.others(old):
        network.refuse(old.name, other.name)
    for _ in range(300):
        begin(old.write(cluster.payload()))
    new = await cluster.leader(cluster.others(old))
    await write_many(cluster, new, 400, padding=1000)
    network.heal_all()
    await cluster.settled(3)
    assert not cluster.witness.violations


@guarded_by((state.State, "_new_base", lambda _, index: index), failure="needed a snapshot")
async def test_16_a_follower_a_few_entries_behind_needs_no_snapshot(network):
    cluster = RaftCluster(network, 3, snapshot_threshold=20, trailing_logs=10)
    leader = await cluster.settled()
    await write_many(cluster, leader, 21 - leader.replica.applied_index - 2)
    await cluster.settled()
    network.refuse(leader.name, cluster.others(leader)[0].name)
    await write_many(cluster, leader, 3)
    await until("a snapshot", lambda: snapshots.newest(leader.host.disk))
    await asyncio.sleep(0.1)
    network.heal_all()
    await cluster.settled()
    assert cluster.witness.installs == 0, "it needed a snapshot"
