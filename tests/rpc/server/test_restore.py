"""After a restore, fenced work waits for every node that may run a copy which the state does not show."""

import asyncio

from fsm import commands, snapshot
from fsm.records.base import SECOND
from scheduler.explain import explain_job
from scheduler.steps import finish
from tests.rpc.server.harness import simulated, until
from tests.support.workbench import make_job

LEASE_S = 60
FENCED = commands.RegisterJob(make_job("web", {"Disconnect": {"StopOnClientAfter": LEASE_S * SECOND}}))


def save(cluster):
    return list(snapshot.chunks(cluster.servers["s1"].store))


async def restore(cluster, chunks):
    for number, chunk in enumerate(chunks):
        outcome = await cluster.submit("s1", commands.RestorePart("id", number, chunk, chunk is chunks[-1]))
        assert outcome.refusal is None


def placed_on(cluster):
    return [alloc.node_id for alloc in cluster.servers["s1"].store.allocs.values() if alloc.wanted]


async def lose_track_of_a_copy(cluster):
    """Returns a saved state from before node "far" joined and was given the fenced job."""
    await cluster.start(["s1"])
    await cluster.submit("s1", FENCED)
    saved = save(cluster)
    far = await cluster.node("far", via="s1")
    await until(lambda: placed_on(cluster) == ["far"])
    return saved, far


async def waits_out_the_lease(cluster):
    near = await cluster.node("near", via="s1")
    await near.beat(for_s=LEASE_S - 10)
    assert not placed_on(cluster)
    await near.beat(for_s=30)
    assert placed_on(cluster) == ["near"]


@simulated
async def test_a_node_that_joined_after_the_snapshot_is_waited_for(cluster):
    saved, _ = await lose_track_of_a_copy(cluster)
    await restore(cluster, saved)
    await waits_out_the_lease(cluster)


@simulated
async def test_a_second_restore_waits_for_whom_the_first_did(cluster):
    saved, _ = await lose_track_of_a_copy(cluster)
    await restore(cluster, saved)
    await restore(cluster, saved)
    await waits_out_the_lease(cluster)


@simulated
async def test_a_node_purged_before_the_restore_is_waited_for_while_its_lease_runs(cluster):
    saved, _ = await lose_track_of_a_copy(cluster)
    await cluster.submit("s1", commands.PurgeNode("far"))
    await restore(cluster, saved)
    await waits_out_the_lease(cluster)


@simulated
async def test_collecting_a_node_that_has_not_reported_does_not_end_the_wait(cluster):
    await cluster.start(["s1"])
    server = cluster.servers["s1"]
    far = await cluster.node("far", via="s1")
    await until(lambda: server.store.nodes["far"].status == "down")
    await cluster.submit("s1", FENCED)
    saved = save(cluster)
    await far.connect("s1", session=2)
    await until(lambda: placed_on(cluster) == ["far"])

    await restore(cluster, saved)
    await asyncio.sleep(1)
    await cluster.hosts["s1"].call(server.collect_garbage())
    assert not server.store.nodes
    await waits_out_the_lease(cluster)


@simulated
async def test_the_wait_ends_once_the_last_node_has_reported(cluster):
    saved, far = await lose_track_of_a_copy(cluster)
    await restore(cluster, saved)
    await asyncio.sleep(1)
    await far.connect("s1", session=2)
    await far.beat(for_s=2)
    assert placed_on(cluster) == ["far"]
    assert not cluster.servers["s1"].store.cluster.quarantine


@simulated
async def test_the_wait_names_its_nodes_and_its_end(cluster):
    saved, _ = await lose_track_of_a_copy(cluster)
    await restore(cluster, saved)
    server = cluster.servers["s1"]
    (wait,) = finish(explain_job(server.store, "web", server.now_ns())).waits
    assert wait.reason.endswith("(waiting for far)")
    assert round((wait.until_ns - server.now_ns()) / SECOND) == round((LEASE_S + 5) * 1.05 + 1)
