import asyncio
import copy
import errno

import pytest

from chaos.raft.cluster import RaftCluster, until
from fsm.raft import frames
from fsm.raft.journal import JOURNAL, SEAL
from fsm.raft.log import DATA
from tests.fsm.raft.stage import begin, on_disk, play, simulated, write_many


async def stopped_server(network):
    """It has a snapshot, a tail of entries after it, and a seal."""
    cluster = RaftCluster(network, 1, snapshot_threshold=8, trailing_logs=2)
    server = await cluster.leader()
    for _ in range(9):
        await server.write(cluster.payload())
    await asyncio.sleep(1)
    server.host.kill()
    assert len(server.host.disk.names()) == 3
    return cluster, server


async def refusal(server, files):
    """Start on these files, and return why it would not, having checked that it changed none."""
    server.host.disk.files = copy.deepcopy(files)
    server.start()
    await asyncio.sleep(0.001)
    assert server.fatal, "it started"
    assert server.host.disk.files == files
    return server.fatal


@pytest.mark.parametrize("damage", ["flip", "truncate"])
def test_damage_at_any_byte_of_any_file_is_named(damage):
    async def scene(network):
        _, server = await stopped_server(network)
        good = copy.deepcopy(server.host.disk.files)
        for name, data in good.items():
            for at in range(len(data)):
                rest = bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :] if damage == "flip" else b""
                reason = await refusal(server, {**good, name: data[:at] + rest})
                assert f"s1:{name} is damaged" in reason
                assert "move this server's data folder aside" in reason

    play(scene)


@pytest.mark.parametrize("name", [JOURNAL, "raft-snapshot-"])
def test_a_missing_file_is_named(name):
    async def scene(network):
        _, server = await stopped_server(network)
        files = {other: data for other, data in server.host.disk.files.items() if not other.startswith(name)}
        reason = await refusal(server, files)
        assert name in reason and "missing" in reason

    play(scene)


@simulated
async def test_a_newer_format_is_refused_untouched(network):
    _, server = await stopped_server(network)
    good = copy.deepcopy(server.host.disk.files)
    for name, data in good.items():
        newer = frames.preamble(bytes(data[:16]), frames.VERSION + 1) + data[frames.FIRST_FRAME :]
        assert f"s1:{name} has format version 2" in await refusal(server, {**good, name: newer})


@simulated
async def test_an_unfinished_last_write_is_not_damage(network):
    cluster, server = await stopped_server(network)
    good = copy.deepcopy(server.host.disk.files)
    unfinished = frames.frame(b"a batch that was never acknowledged")
    for tail in (
        *(unfinished[:at] for at in range(1, len(unfinished))),
        bytes(4096),
        unfinished[:20] + bytes(600),
    ):
        server.host.kill()
        server.host.disk.files = copy.deepcopy(good)
        server.host.disk.files[JOURNAL] += tail
        for _ in range(2):
            server.start()
            await cluster.settled()


@simulated
async def test_a_flipped_bit_in_a_write_not_yet_sealed_is_damage(network):
    cluster = RaftCluster(network, 1)
    server = await cluster.leader()
    await server.write(b"acknowledged")
    server.host.kill()
    files = server.host.disk.files
    assert SEAL not in files
    files[JOURNAL][-3] ^= 1
    assert "is damaged" in await refusal(server, files)


@pytest.mark.parametrize("size", [1, 3])
def test_a_full_disk_stops_the_server_before_it_acknowledges(size):
    async def scene(network):
        cluster = RaftCluster(network, size)
        leader = await cluster.settled()
        await asyncio.sleep(1)
        leader.host.disk.full = True
        assert isinstance(await begin(leader.write(b"w")), Exception)
        assert "cannot write" in await until("it to stop", lambda: leader.fatal)
        assert f"{leader.name}:{JOURNAL}: No space left on device" in leader.fatal
        leader.host.disk.full = False
        leader.start()
        await (await cluster.settled()).write(b"next")

    play(scene)


@simulated
async def test_compaction_bounds_the_disk(network):
    cluster = RaftCluster(network, 3, snapshot_threshold=50, trailing_logs=10)
    leader = await cluster.settled()
    for _ in range(40):
        await write_many(cluster, leader, 25, padding=1000)
    await asyncio.sleep(1)
    for server in cluster.servers:
        assert len(server.host.disk.names()) == 3
        assert sum(map(len, server.host.disk.files.values())) < 100_000


@simulated
async def test_writes_that_arrive_together_share_an_fsync_and_keep_their_order(network):
    cluster = RaftCluster(network, 1)
    server = await cluster.leader()
    server.host.disk.latency_s = 0.01
    payloads = [cluster.payload() for _ in range(500)]
    async with asyncio.timeout(0.2):
        await asyncio.gather(*map(server.write, payloads))
    assert [command for command, _, _ in on_disk(server).entries[-500:]] == [DATA + one for one in payloads]


@simulated
async def test_a_restarted_server_without_a_quorum_still_has_its_state(network):
    cluster = RaftCluster(network, 3)
    await write_many(cluster, await cluster.settled(), 10)
    await asyncio.sleep(1)
    for server in cluster.servers:
        server.host.power_off()
    cluster.servers[0].start()
    await until("its state", lambda: cluster.servers[0].ledger.position == 10)


@simulated
async def test_a_write_whose_fsync_failed_is_written_again_before_anything_rests_on_it(network):
    """Linux goes on showing such pages from its cache, calls them clean, and never writes them."""
    cluster = RaftCluster(network, 1)
    server = await cluster.leader()
    await asyncio.sleep(1)
    disk = server.host.disk
    cached, append = disk.files[JOURNAL], disk.append
    start = len(cached)

    async def fail_to_sync(name, data):
        disk.append = append
        await append(name, data)
        raise OSError(errno.EIO, "Input/output error")

    disk.append = fail_to_sync
    begin(server.write(b"in the cache only"))
    assert "Input/output error" in await until("it to stop", lambda: server.fatal)
    end = len(cached)
    server.start()
    position = await (await cluster.leader()).write(b"acknowledged")

    server.host.power_off()
    cached[start:end] = bytes(end - start)
    server.start()
    await until("it to lead or stop", lambda: server.leading or server.fatal)
    assert (server.fatal, server.ledger.position) == (None, position)
