"""Requests that cross a change of leader, of cluster or of generation."""

import asyncio
import contextlib
import random

import pytest

from fsm import commands, snapshot
from fsm.raft.api import MAX_PAYLOAD_BYTES, FatalError
from fsm.records.cluster import Refusal
from jobspec.config import AgentConfig, ServerConfig
from rpc.server.server import Server
from tests.rpc.server.harness import NAMES, simulated
from tests.support.workbench import make_job

WEB = commands.RegisterJob(make_job("web"))


@simulated
async def test_a_handover_to_anyone_happens_once_whichever_server_is_asked(cluster):
    await cluster.start()
    for name in random.Random(1).choices(NAMES, k=12):
        await asyncio.sleep(1)
        old, server = await cluster.leader(), cluster.servers[name]
        term = server.raft.term
        await cluster.hosts[name].call(server.transfer_leadership(None))
        await asyncio.sleep(1)
        assert await cluster.leader() != old
        assert server.raft.term == term + 1


@simulated
async def test_another_cluster_at_the_leaders_address_is_given_no_write(cluster):
    old = await cluster.start()
    await asyncio.sleep(1)
    follower, host = cluster.follower(old), cluster.hosts[old]
    host.power_off()
    host.disk.files.clear()

    async def found_alone(world):
        config = AgentConfig(old, "", rpc_advertise=host.address, server=ServerConfig(1))
        cluster.servers[old] = Server(config, world)
        with contextlib.suppress(FatalError):
            await cluster.servers[old].run()

    # It is back, and has founded its cluster, before the others miss their leader.
    host.start(found_alone)
    await asyncio.sleep(0.5)
    stranger, asked = cluster.servers[old], cluster.servers[follower]
    assert stranger.store.cluster.id not in ("", asked.store.cluster.id)
    assert asked.raft.leader.name == old

    await cluster.submit(follower, WEB)
    assert "web" in asked.store.jobs and not stranger.store.jobs


@simulated
async def test_a_request_that_cannot_be_stored_is_refused_alike_on_every_server(cluster):
    await cluster.start()
    for command in (
        commands.ScaleJob("web", "g", "many"),
        commands.ScaleJob("web", "g", 2**70),
        commands.StopJob("\udcff"),
        commands.RestorePart("id", 0, bytes(MAX_PAYLOAD_BYTES)),
    ):
        for name in NAMES:
            outcome = await cluster.submit(name, command)
            assert outcome.refusal is Refusal.INVALID and "cannot be stored" in outcome.message


@simulated
async def test_an_error_after_the_proposal_is_not_passed_off_as_a_refusal(cluster):
    server = cluster.servers[await cluster.start(["s1"])]
    propose = server.raft.propose

    async def propose_and_fail(payload):
        server.raft.propose = propose
        await propose(payload)
        raise ValueError("a bug")

    server.raft.propose = propose_and_fail
    with pytest.raises(ValueError, match="a bug"):
        await cluster.submit("s1", WEB)


@simulated
async def test_what_a_leader_decided_before_a_restore_does_not_touch_the_restored_state(cluster):
    leader = await cluster.start(["s1"])
    server, host = cluster.servers[leader], cluster.hosts[leader]
    await cluster.submit(leader, WEB)
    *chunks, last = snapshot.chunks(server.store)
    for number, chunk in enumerate(chunks):
        await cluster.submit(leader, commands.RestorePart("id", number, chunk))

    async def decide_during_the_restore():
        restore = server.submit(commands.RestorePart("id", len(chunks), last, last=True))
        decision = server._log.write(commands.StopJob("web", purge=True), server.raft.term)
        return await asyncio.gather(restore, decision)

    restored, decided = await host.call(decide_during_the_restore())
    assert (restored.refusal, decided.refusal) == (None, Refusal.STALE)
    assert "web" in server.store.jobs


@simulated
async def test_a_follower_that_lags_lists_no_server_whose_removal_was_acknowledged(cluster):
    leader = await cluster.start([f"s{number}" for number in range(1, 6)])
    await asyncio.sleep(1)
    lagging, removed, *_ = (name for name in cluster.servers if name != leader)
    server, gone = cluster.servers[lagging], cluster.servers[removed].raft.me
    server.raft._from_leader = lambda link, message: None
    cluster.hosts[removed].kill()
    await cluster.hosts[leader].call(cluster.servers[leader].remove_peer(gone.id))

    listed = await cluster.hosts[lagging].call(server.list_peers())
    assert gone in server.raft.members
    assert gone not in listed and len(listed) == 4
