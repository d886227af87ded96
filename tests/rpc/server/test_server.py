import asyncio
import itertools
import logging
from unittest import TestCase

import pytest

from chaos.sim.host import SimHost
from fsm import commands
from fsm.records.base import SECOND
from fsm.records.node import NodeStatus
from fsm.records.observation import Ending, Observation, Phase
from rpc.link import protocol
from rpc.link.protocol import Ack, Desired, Refused, Update
from rpc.server.errors import UnavailableError, UncertainError
from tests.rpc.server.harness import ScriptedNode, simulated, until
from tests.support.workbench import make_job

DISTINCT = {"Operand": "distinct_hosts", "RTarget": "true"}
WEB = commands.RegisterJob(make_job("web"))
FENCED = commands.RegisterJob(make_job("web", {"Disconnect": {"StopOnClientAfter": 10 * SECOND}}))


@simulated
async def test_a_write_whose_answer_is_lost_is_retried_and_applied_once(cluster):
    leader = await cluster.start()
    follower = cluster.follower(leader)
    await cluster.submit(follower, commands.StopJob("opens the line"))
    cluster.network.cut(leader, follower, one_way=True)
    write = asyncio.ensure_future(cluster.submit(follower, WEB))
    await until(lambda: cluster.servers[leader].store.jobs)
    cluster.hosts[leader].kill()

    outcome, store = await write, cluster.servers[follower].store
    assert [e.id for e in store.evals.values() if e.trigger == "job-register"] == list(outcome.eval_ids)


@simulated
async def test_without_a_quorum_a_write_is_first_uncertain_and_then_plainly_refused(cluster):
    leader = await cluster.start()
    cluster.isolate(leader)
    for error in (UncertainError, UnavailableError):
        with pytest.raises(error, match="No cluster leader"):
            async with asyncio.timeout(6):
                await cluster.submit(leader, WEB)


@simulated
async def test_a_paused_and_deposed_leader_serves_no_stale_read(cluster):
    old = await cluster.start()
    cluster.hosts[old].pause()
    await cluster.submit(await cluster.leader(apart_from=old), WEB)
    read = asyncio.ensure_future(cluster.hosts[old].call(cluster.servers[old].catch_up()))
    cluster.hosts[old].resume()
    await read
    assert "web" in cluster.servers[old].store.jobs


@simulated
async def test_a_node_behind_a_follower_gets_its_whole_set_and_then_differences(cluster):
    leader = await cluster.start()
    node = await cluster.node("n1", via=cluster.follower(leader))
    await cluster.submit(leader, WEB)
    await node.beat(for_s=1)
    first, placed = node.got(Desired)
    assert first.whole and not placed.whole and placed.revision > first.revision
    assert [version.index for version in placed.versions] == [placed.allocs[0].version_index]

    alloc_id = placed.allocs[0].id
    node.send(Update({alloc_id: Observation(Phase.RUNNING)}))
    await node.beat(for_s=1)
    assert len(node.got(Desired)) == 2, "a node is not told what it said itself"
    assert node.got(Ack)[-1].revision == placed.revision

    await cluster.submit(leader, commands.StopJob("web"))
    await node.beat(for_s=1)
    node.send(Update({alloc_id: Observation(Phase.COMPLETE, Ending.STOPPED)}))
    await node.beat(for_s=1)
    await cluster.hosts[leader].call(cluster.servers[leader].collect_garbage())
    await node.beat(for_s=1)
    stopped, retired, removed = node.got(Desired)[2:]
    assert not stopped.allocs[0].wanted and not stopped.versions
    assert retired.retired == removed.removed == (alloc_id,)


@simulated
async def test_a_node_of_another_cluster_or_a_newer_release_is_turned_away(cluster):
    leader = await cluster.start(["s1"])
    for hello, why in (({"cluster_id": "other"}, "belongs to cluster other"), ({"version": 99}, "upgrade")):
        (refused,) = (await cluster.node("n1", via=leader, **hello)).frames
        assert isinstance(refused, Refused) and why in refused.reason and not refused.transient
    assert not cluster.servers[leader].store.nodes


@simulated
async def test_a_silent_node_is_ready_again_only_through_a_full_report(cluster):
    leader = await cluster.start(["s1"])
    node, store = await cluster.node("n1", via=leader), cluster.servers[leader].store
    await node.beat(for_s=5)
    await asyncio.sleep(2.5)
    assert store.nodes["n1"].status == "ready", "a cut within the grace period changes nothing"
    await until(lambda: store.nodes["n1"].status == "down" and node.closed, within_s=1)
    await node.connect(leader, session=2)
    assert store.nodes["n1"].status == "ready"


@simulated
async def test_a_node_put_back_from_an_old_backup_is_told_so_and_loses_its_work(cluster):
    leader = await cluster.start()
    node, store = await cluster.node("n1", via=leader, session=5 << 32), cluster.servers[leader].store
    await cluster.submit(leader, FENCED)
    for attempt in range(20):
        await node.connect(leader, session=4 << 32 | attempt)
        await asyncio.sleep(1)
    assert store.nodes["n1"].status == "down"
    assert [alloc.lease_expired for alloc in store.allocs.values()] == [True]
    assert "empty it to join as a new node" in node.got(Refused)[0].reason


@simulated
async def test_a_leader_that_stood_still_does_not_blame_the_nodes(cluster):
    leader = await cluster.start(["s1"])
    await cluster.node("n1", via=leader)
    cluster.hosts[leader].pause()
    await asyncio.sleep(60)
    cluster.hosts[leader].resume()
    await asyncio.sleep(2)
    assert cluster.servers[leader].store.nodes["n1"].status == "ready"


@simulated
async def test_a_leader_without_a_quorum_renews_no_lease(cluster):
    leader = await cluster.start()
    node = await cluster.node("n1", via=leader)
    await node.beat(for_s=2)
    cluster.isolate(leader)
    await node.beat(for_s=2)
    assert [ack.number for ack in node.got(Ack)] == [1, 2]


@simulated
async def test_a_new_leader_waits_out_a_lease_from_its_own_start_however_its_clock_steps(cluster):
    old = await cluster.start()
    node = await cluster.node("n1", via=old)
    await cluster.submit(old, FENCED)
    await node.beat(for_s=2)
    await asyncio.sleep(10)
    cluster.hosts[old].kill()
    new = await cluster.leader(apart_from=old)
    elected_s = cluster.loop.now
    cluster.hosts[new].clock.step(3600)

    store = cluster.servers[new].store
    await until(lambda: any(alloc.lease_expired for alloc in store.allocs.values()))
    assert 15 < cluster.loop.now - elected_s < 18


@simulated
async def test_a_node_that_goes_with_the_leader_was_last_heard_about_then(cluster):
    old = await cluster.start()
    node = await cluster.node("n1", via=old)
    await node.beat(for_s=120)
    went_ns = cluster.servers[old].now_ns()
    cluster.hosts[old].kill()
    store = cluster.servers[await cluster.leader(apart_from=old)].store

    await until(lambda: store.nodes["n1"].status == "down")
    assert abs(store.nodes["n1"].last_heard_ns - went_ns) < 5 * SECOND


@simulated
async def test_cluster_time_does_not_run_away_from_the_wall_clock_on_fast_timers(cluster):
    leader = await cluster.start()
    server, clock = cluster.servers[leader], cluster.hosts[leader].clock
    await cluster.submit(leader, FENCED)
    clock.rate = 1.05
    await asyncio.sleep(300)
    assert server.now_ns() == clock.wall_ns()


@simulated
async def test_a_window_ends_on_time_across_a_change_of_leader(cluster):
    old = await cluster.start()
    await cluster.node("n1", via=old)
    await cluster.submit(
        old, commands.RegisterJob(make_job("web", {"Disconnect": {"LostAfter": 60 * SECOND}}))
    )
    await asyncio.sleep(30)
    cluster.hosts[old].kill()
    store = cluster.servers[await cluster.leader(apart_from=old)].store

    (unknown,) = store.allocs.values()
    await until(lambda: store.nodes["n1"].status == "down")
    assert 0 <= store.allocs[unknown.id].ended_ns - unknown.lost_at_ns < SECOND
    assert any(e.trigger == "max-disconnect-timeout" for e in store.evals.values())


@simulated
async def test_a_frame_out_of_turn_ends_the_session(cluster):
    node = await cluster.node("n1", via=await cluster.start(["s1"]))
    node.send(protocol.Welcome(1, "", 1))
    await until(lambda: node.closed, within_s=1)


@simulated
async def test_in_a_rush_a_node_gets_many_allocations_in_one_frame(cluster):
    leader = await cluster.start()
    nodes = [await cluster.node(f"n{number}", via=leader) for number in range(20)]
    jobs = [make_job(f"job{number}", {"Count": 20, "Constraints": [DISTINCT]}) for number in range(8)]
    await asyncio.gather(*(cluster.submit(leader, commands.RegisterJob(job)) for job in jobs))
    await until(lambda: all(sum(len(d.allocs) for d in node.got(Desired)) == len(jobs) for node in nodes), 1)
    assert max(sum(bool(frame.allocs) for frame in node.got(Desired)) for node in nodes) <= len(jobs) // 2


@simulated
async def test_a_crowd_of_returning_nodes_waits_outside_the_log_and_hears_that_the_leader_lives(cluster):
    leader = await cluster.start()
    raft = cluster.servers[leader].raft
    for host in cluster.hosts.values():
        host.disk.latency_s = 0.2
    nodes = [ScriptedNode(SimHost(cluster.network, f"n{number}")) for number in range(100)]
    await asyncio.gather(*(node.connect(leader) for node in nodes))
    assert raft.commit_index < len(nodes), "each had a first frame before most reports were committed"
    await until(lambda: all(node.got(protocol.Welcome) for node in nodes))
    assert sum(bool(node.got(protocol.Busy)) for node in nodes) > len(nodes) / 2
    assert not any(node.closed for node in nodes)


@simulated
async def test_a_leader_that_commits_nothing_holds_no_node_back(cluster):
    leader = await cluster.start()
    node = await cluster.node("n1", via=leader)
    await node.beat(for_s=1)
    cluster.isolate(leader)
    await node.beat(for_s=4)
    assert node.closed and not node.got(protocol.Busy)


@simulated
async def test_the_leader_logs_a_followers_absence_and_return_once_each(cluster):
    leader = await cluster.start()
    follower = cluster.follower(leader)
    with TestCase().assertLogs("fsm.raft.leader", logging.INFO) as logs:
        cluster.hosts[follower].pause()
        await asyncio.sleep(30)
        cluster.hosts[follower].resume()
        await asyncio.sleep(30)
    said = [record.getMessage() for record in logs.records]
    assert said == [f"server {follower} does not answer", f"server {follower} answers again"]


@simulated
async def test_a_silent_node_is_noticed_though_the_servers_are_far_apart(cluster):
    leader = await cluster.start()
    await cluster.node("n1", via=leader)
    for one, other in itertools.permutations(cluster.servers, 2):
        cluster.network.path(one, other).latency_s = 0.4
    await until(lambda: cluster.servers[leader].store.nodes["n1"].status is NodeStatus.DOWN, within_s=15)


@simulated
async def test_a_leader_that_was_briefly_cut_off_gives_its_nodes_more_time(cluster):
    leader = await cluster.start()
    server, node = cluster.servers[leader], await cluster.node("n1", via=leader)
    await node.beat(for_s=1)
    await asyncio.sleep(2.9)
    # A connection that came back late would make the cut long enough for an election.
    cluster.network.dead_share = cluster.network.late_share = 0
    cluster.isolate(leader)
    await asyncio.sleep(1)
    cluster.network.heal_all()
    await until(lambda: server.counters["stalls"], within_s=3)
    await node.beat(for_s=5)
    assert server.store.nodes["n1"].status is NodeStatus.READY


@simulated
async def test_two_equal_stalls_of_the_leader_do_not_pass_for_distance(cluster):
    leader = await cluster.start()
    server, host, node = cluster.servers[leader], cluster.hosts[leader], await cluster.node("n1", via=leader)
    for one, other in itertools.permutations(cluster.servers, 2):
        cluster.network.path(one, other).latency_s = 0.02
    await node.beat(for_s=10)
    await asyncio.sleep(2.8)
    confirm, rounds = server.raft.confirm, itertools.count()

    async def stall_in_the_first_two_rounds():
        if next(rounds) < 2:
            cluster.loop.after(0.001, host.pause)
            cluster.loop.after(1.0, host.resume)
        return await confirm()

    server.raft.confirm = stall_in_the_first_two_rounds
    await asyncio.sleep(3.5)
    assert server.counters["stalls"] == 1
    assert server.store.nodes["n1"].status is NodeStatus.READY


@simulated
async def test_a_briefly_cut_off_leader_gives_all_more_time_though_the_first_is_back_at_once(cluster):
    leader = await cluster.start()
    first, second = await cluster.node("n1", via=leader), await cluster.node("n2", via=leader)
    await first.beat(for_s=1)
    await asyncio.sleep(0.5)
    await second.beat(for_s=1)
    await asyncio.sleep(1.3)
    cluster.isolate(leader)
    await asyncio.sleep(1)
    cluster.network.heal_all()
    await first.beat(for_s=1)
    await asyncio.gather(first.beat(for_s=1), second.beat(for_s=1))
    assert not cluster.servers[leader].counters["disconnects"]
