import asyncio
import dataclasses

import msgspec
import pytest

from chaos.raft.cluster import RaftCluster, until
from fsm.raft import messages
from fsm.raft.api import FatalError, MembershipError, NotLeaderError
from fsm.raft.recovery import Recovery
from tests.fsm.raft.stage import among_puppets, begin, on_disk, play, simulated, write_many


def reconfigure(server, **settings):
    server.settings = dataclasses.replace(server.settings, **settings)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(
    ("size", "expect", "join"),
    [
        (3, 3, ("s1:4647",)),
        (5, 3, ("s1:4647", "s2:4647")),
        (3, 1, ("s1:4647",)),
        (3, 3, ("s2:1", "gone:4647")),
    ],
)
def test_servers_that_start_together_form_one_cluster(seed, size, expect, join):
    async def scene(network):
        cluster = RaftCluster(network, size, bootstrap_expect=expect, join=join)
        await (await cluster.settled()).write(b"w")
        await cluster.settled()
        assert len({on_disk(server).cluster_id for server in cluster.servers}) == 1

    play(scene, seed)


@simulated
async def test_nothing_is_served_until_bootstrap_expect_servers_have_met(network):
    cluster = RaftCluster(network, 2, bootstrap_expect=3)
    await asyncio.sleep(10)
    assert [server.replica.leader for server in cluster.servers] == [None, None]
    cluster.add()
    assert len((await cluster.leader()).replica.members) == 3


@simulated
async def test_a_lone_server_may_list_itself_under_an_alias(network):
    cluster = RaftCluster(network, 1, join=("s1:4647", "s1:9999"))
    assert await (await cluster.settled()).write(b"w") == 1


@simulated
async def test_a_cluster_grows_from_one_to_five_and_back_without_an_election(network):
    cluster = RaftCluster(network, 1, snapshot_threshold=10, trailing_logs=2)
    first = await cluster.leader()
    term = first.replica.term
    for _ in range(2):
        await write_many(cluster, first, 30)
        cluster.add(), cluster.add()
        await cluster.settled()
    for server in cluster.others(first):
        await first.host.call(first.replica.remove_member(server.replica.me.id))
        await until("it to stop", lambda server=server: server.fatal)
        assert "was removed from the cluster" in server.fatal
    assert await first.write(b"last") == 61
    assert (first.replica.term, len(first.replica.members)) == (term, 1)


@pytest.mark.parametrize("size", [1, 3])
def test_a_change_of_the_roster_waits_for_no_heartbeat(size):
    async def scene(network):
        cluster = RaftCluster(network, size, multiplier=10)
        leader = (await cluster.settled(100)).replica
        cluster.add()
        await until("it to be taken in", lambda: len(leader.members) > size)
        await until("it to vote", lambda: sum(m.voter for m in leader.committed_members) > size, timeout_s=1)

    play(scene)


@simulated
async def test_a_newcomer_does_not_count_until_it_has_caught_up(network):
    cluster = RaftCluster(network, 1)
    first = await cluster.leader()
    newcomer = cluster.add()
    await until("it to be taken in", lambda: len(first.replica.members) == 2)
    await cluster.settled()
    await first.host.call(first.replica.remove_member(newcomer.replica.me.id))
    await write_many(cluster, first, 100, padding=10_000)
    network.path("s1", "s3").bytes_per_s = 200_000
    slow = cluster.add(join=("s1:4647",))
    await until("it to be taken in", lambda: len(first.replica.members) == 2)
    slow.host.power_off()
    await asyncio.sleep(5)
    assert [member.voter for member in first.replica.members] == [True, False]
    assert await first.write(b"still writable") == 101


@pytest.mark.parametrize("victim", ["leader", "follower"])
def test_an_emptied_server_returns_as_a_new_member(victim):
    async def scene(network):
        cluster = RaftCluster(network, 3)
        leader = await cluster.settled()
        await leader.write(b"w")
        server = leader if victim == "leader" else cluster.others(leader)[0]
        old_id = server.replica.me.id
        server.wipe()
        server.start()
        leader = await cluster.settled()
        assert old_id not in [member.id for member in leader.replica.members]
        assert server.ledger.position == 1

    play(scene)


@simulated
async def test_an_emptied_server_does_not_vote_as_its_old_self(network):
    cluster = RaftCluster(network, 3)
    leader = await cluster.settled()
    behind, holder = cluster.others(leader)
    behind.host.kill()
    await leader.write(b"on two of three")
    leader.host.kill()
    holder.wipe()
    holder.start()
    behind.start()
    await asyncio.sleep(20)
    assert cluster.latest_leader() is None
    leader.start()
    await cluster.settled()
    assert behind.ledger.position == holder.ledger.position == 1


@pytest.mark.parametrize("join", [(), ("s2:4647", "s3:4647")])
def test_an_emptied_founder_founds_no_second_cluster(join):
    async def scene(network):
        cluster = RaftCluster(network, 1)
        first = await cluster.leader()
        await first.write(b"w")
        cluster.add(), cluster.add()
        await cluster.settled()
        first.wipe()
        await cluster.leader()
        reconfigure(first, join=join)
        if join:
            cluster.isolate(first)
        first.start()
        await asyncio.sleep(10)
        network.heal_all()
        await cluster.settled()
        assert first.ledger.position == 1

    play(scene)


@simulated
async def test_an_emptied_founder_that_was_cut_off_and_knew_nobody_stops_when_it_is_found(network):
    cluster = RaftCluster(network, 1)
    first = await cluster.leader()
    cluster.add(), cluster.add()
    await cluster.settled()
    first.wipe()
    cluster.isolate(first)
    first.start()
    await asyncio.sleep(5)
    network.heal_all()
    assert "has a member at its address" in await until("it to stop", lambda: first.fatal)


@simulated
async def test_a_server_of_another_cluster_is_turned_away(network):
    cluster = RaftCluster(network, 3)
    leader = await cluster.settled()
    stranger = cluster.add(bootstrap_expect=1, join=())
    await until("its own cluster", lambda: stranger.leading)
    for server in cluster.servers:
        reconfigure(server, join=tuple(other.host.address for other in cluster.servers))
        server.start()
    await asyncio.sleep(10)
    leader = await cluster.leader(cluster.others(stranger))
    assert (len(leader.replica.members), len(stranger.replica.members)) == (3, 1)
    assert stranger.leading


@pytest.mark.parametrize(
    ("change", "complaint"),
    [({"version": 2}, "speaks version 2"), ({"cluster_id": "other"}, "belongs to cluster other")],
)
def test_the_log_says_once_why_a_server_is_turned_away(change, complaint, caplog):
    async def scene(network):
        server, p2, _ = await among_puppets(network)
        p2.hello = msgspec.structs.replace(p2.hello, **change)
        network.reset("s1", "p2")
        for _ in range(100):
            await asyncio.sleep(0.011)
            p2.ask(messages.Beat(9, 0, 1))
        assert server.replica.term == 1

    play(scene)
    assert caplog.text.count(complaint) == 1


@simulated
async def test_a_member_may_come_back_at_another_address(network):
    cluster = RaftCluster(network, 3)
    moved = cluster.others(await cluster.settled())[0]
    reconfigure(moved, address=f"{moved.name}:5000", name="renamed")
    moved.start()
    leader = await cluster.settled()
    await until("the roster to follow", lambda: moved.replica.me in leader.replica.members)


@simulated
async def test_a_removal_that_would_cost_the_quorum_is_refused(network):
    cluster = RaftCluster(network, 3)
    leader = await cluster.settled()
    dead, alive = cluster.others(leader)
    dead.host.kill()
    await asyncio.sleep(0.1)
    for member_id, reason in ((alive.replica.me.id, "no quorum"), ("nobody", "no server has the id")):
        with pytest.raises(MembershipError, match=reason):
            await leader.host.call(leader.replica.remove_member(member_id))
    for _attempt in ("first", "retry"):
        await leader.host.call(leader.replica.remove_member(dead.replica.me.id))
    dead.start()
    assert "was removed" in await until("it to be told", lambda: dead.fatal)


@simulated
async def test_a_leader_hands_over_to_be_removed(network):
    cluster = RaftCluster(network, 3)
    old = await cluster.settled()
    with pytest.raises(NotLeaderError):
        await old.host.call(old.replica.remove_member(old.replica.me.id))
    new = await cluster.leader(cluster.others(old))
    await new.host.call(new.replica.remove_member(old.replica.me.id))
    assert len(new.replica.members) == 2


@simulated
async def test_a_handover_under_load_leaves_no_write_in_doubt(network):
    cluster = RaftCluster(network, 3)
    old = await cluster.settled()
    heir, term = cluster.others(old)[1], old.replica.term
    writes = []
    for step in range(60):
        writes.append(begin(old.write(cluster.payload())))
        if step == 10:
            handover = begin(old.host.call(old.replica.transfer_leadership(heir.replica.me.id)))
        await asyncio.sleep(0.001)
    assert await handover is None
    assert {type(outcome) for outcome in await asyncio.gather(*writes)} == {int, NotLeaderError}
    assert (await cluster.settled(), heir.replica.term) == (heir, term + 1)


@simulated
async def test_a_failed_handover_leaves_the_leader_serving(network):
    cluster = RaftCluster(network, 3)
    leader = await cluster.settled()
    heir = cluster.others(leader)[0]
    heir.host.power_off()
    for reason in ("did not take over", "out of reach"):
        with pytest.raises(MembershipError, match=reason):
            await leader.host.call(leader.replica.transfer_leadership(heir.replica.me.id))
    assert await leader.write(b"w") == 1


@simulated
async def test_a_stall_of_a_second_costs_no_election(network):
    cluster = RaftCluster(network, 3)
    term = (await cluster.settled()).replica.term
    for server in cluster.servers * 10:
        server.host.pause()
        await asyncio.sleep(1.0)
        server.host.resume()
        await asyncio.sleep(0.37)
    assert (await cluster.settled()).replica.term == term


@simulated
async def test_one_survivor_becomes_the_cluster_and_those_left_behind_stop(network):
    cluster = RaftCluster(network, 3, snapshot_threshold=10, trailing_logs=2)
    leader = await cluster.settled()
    await write_many(cluster, leader, 25)
    await cluster.settled()
    survivor, lost = cluster.others(leader)
    for server in cluster.servers:
        server.host.power_off()
    recovery = Recovery(survivor.host.disk, lambda: "fork")
    assert len(recovery.survivor.others) == 2
    await recovery.carry_out(lambda term: [b"generation-in-%d" % term])
    survivor.start()
    await until("it to lead", lambda: survivor.leading)
    assert cluster.witness.history[25:] == [b"generation-in-%d" % (survivor.replica.term - 1)]

    lost.start()
    assert "recovered without this server" in await until("it to stop", lambda: lost.fatal)
    for server in (leader, lost):
        server.wipe()
        server.start()
    await cluster.settled()
    assert lost.ledger.position == 26
    assert not cluster.witness.violations


@simulated
async def test_a_server_that_never_joined_cannot_be_recovered(network):
    server = RaftCluster(network, 1, bootstrap_expect=3).servers[0]
    await asyncio.sleep(1)
    with pytest.raises(FatalError, match="not the journal of a member"):
        Recovery(server.host.disk, lambda: "fork")


@pytest.mark.parametrize(("join", "warnings"), [((), 1), (("s1:4647",), 1), (("s1:4647", "s2:4647"), 0)])
def test_a_founder_that_would_found_again_is_warned_once_its_cluster_has_grown(join, warnings, caplog):
    async def scene(network):
        cluster = RaftCluster(network, 1, join=())
        first = await cluster.leader()
        await asyncio.sleep(1)
        assert "second cluster" not in caplog.text
        reconfigure(first, join=join)
        first.start()
        cluster.add(), cluster.add()
        await cluster.settled()

    play(scene)
    assert caplog.text.count("second cluster") == warnings
