import asyncio

import pytest

from chaos.history.events import Request
from chaos.runner.cluster import Power
from client.errors import NodeError
from fsm.apply.failover import await_reports
from fsm.commands import DrainNode, PurgeNode, RegisterJob, ReleaseSlots, StopJob
from fsm.quarantine import assess
from fsm.records.base import SECOND
from fsm.records.node import DrainSpec
from rpc.server.nodes.voters import Voters
from tests.support.failover import (
    FENCED,
    FENCED_WAIT_S,
    KEY,
    check_fenced,
    cut,
    heal,
    holders,
    others,
    run,
    shown,
    starts,
    status,
    stays,
    story,
    takes_s,
    till,
    voters,
)
from tests.support.sites import in_sites
from tests.support.slow_link import until


@in_sites(nodes=3)
async def test_three_machines_survive_the_dark_and_an_isolated_holder(rig):
    first = await run(rig, FENCED)
    assert voters(rig) == ["n1", "n2", "n3"] and not status(rig).unprotected
    rig.cut_uplink()
    await stays(rig, 6)
    (seen,) = rig.agents[first].failover_statuses()
    assert (len(seen.ready_standbys), seen.unprotected) == (2, "")
    cut(rig, first)
    assert await takes_s(rig, lambda: holders(rig) not in ([], [first])) < FENCED_WAIT_S + 0.5
    (second,) = holders(rig)
    assert "no majority" in rig.agents[second].failover_statuses()[0].unprotected
    heal(rig)
    await until(lambda: shown(rig) == second and "no majority renewed" in story(rig), 30)
    await stays(rig, 6)
    assert f"on the votes of {', '.join(others(rig, first))}" in story(rig)
    check_fenced(rig)


@in_sites(nodes=2)
async def test_with_two_machines_the_servers_break_the_tie_and_are_otherwise_left_alone(rig, monkeypatch):
    first = await run(rig, FENCED)
    saved, heard = [agent._node.record.saved for agent in rig.agents.values()], []
    with monkeypatch.context() as idle:
        idle.setattr(Voters, "take", lambda *arguments: heard.append(arguments))
        await stays(rig, 8)
    assert heard == [] and saved == [agent._node.record.saved for agent in rig.agents.values()]
    await rig.power(Power.OFF, first)
    assert await takes_s(rig, lambda: holders(rig)) < FENCED_WAIT_S + 0.5
    await stays(rig, 8)
    assert ", the servers" in story(rig)
    check_fenced(rig)


@in_sites(nodes=2)
async def test_a_dark_site_comes_back_from_a_power_cut_and_rides_out_a_restart_of_its_agents(rig):
    first = await run(rig, FENCED)
    rig.cut_uplink()
    await rig.power(Power.OFF, "n1", "n2")
    await rig.power(Power.UP, "n1", "n2")
    await until(lambda: holders(rig) == [first], FENCED_WAIT_S + 1)
    await asyncio.sleep(1)
    await rig.power(Power.KILLED, "n1", "n2")
    await rig.power(Power.UP, "n1", "n2")
    await stays(rig, 6)
    check_fenced(rig)


@in_sites(nodes=2)
async def test_a_person_takes_over_where_no_majority_is_left(rig):
    first = await run(rig, FENCED)
    (second,) = others(rig, first)

    def take_over():
        return rig.cluster.hosts[second].call(rig.agents[second].take_over("till", ""))

    with pytest.raises(NodeError, match="no takeover is needed"):
        await take_over()
    rig.cut_uplink()
    await rig.power(Power.OFF, first)
    await stays(rig, 9)
    assert await take_over() == [KEY]
    await until(lambda: holders(rig) == [second], 1)
    await rig.power(Power.UP, first)
    heal(rig)
    await until(lambda: "site takeover" in story(rig), 30)
    await stays(rig, 8)
    assert voters(rig) == ["n1", "n2", "the servers"] and not status(rig).unprotected
    check_fenced(rig)


@in_sites(nodes=3)
async def test_voters_follow_drains_and_updates_without_costing_the_lease(rig):
    first = await run(rig, FENCED)
    leaving, staying = others(rig, first)
    await rig.submit(DrainNode(node_id := rig.agents[leaving].node_id, DrainSpec()))
    await stays(rig, 8)
    assert voters(rig) == sorted([first, staying, "the servers"])
    assert rig.agents[leaving].failover_statuses() == []
    await rig.submit(DrainNode(node_id, None, mark_eligible=True))
    await stays(rig, 8)
    assert voters(rig) == ["n1", "n2", "n3"]
    await rig.submit(RegisterJob(till(FENCED, "2")))
    assert await takes_s(rig, lambda: starts(rig)[-1].release == "2") < 1.5
    await rig.submit(StopJob("till", purge=True))
    await until(
        lambda: not rig.leader.store.seats and not any(a.failover_statuses() for a in rig.agents.values()), 5
    )
    check_fenced(rig)


@in_sites(nodes=2)
async def test_a_purge_frees_no_slot_until_a_person_releases_it(rig):
    await rig.submit(DrainNode(second := rig.agents["n2"].node_id, DrainSpec()))
    assert await run(rig, FENCED) == "n1" and voters(rig) == ["n1"]
    assert "needs to be released" in (await rig.submit(ReleaseSlots("site1"))).message
    cut(rig, "n1")
    await rig.submit(PurgeNode(rig.agents["n1"].node_id))
    await rig.submit(DrainNode(second, None, mark_eligible=True))
    await stays(rig, 10)
    await rig.submit(RegisterJob(till({}, "2")))
    await stays(rig, 3)
    await rig.power(Power.OFF, "n1")
    assert not (await rig.submit(ReleaseSlots("site1"))).refusal
    await until(lambda: holders(rig) == ["n2"], 3)
    check_fenced(rig)


@pytest.mark.parametrize("saved", ["before the job", "with the job"])
@in_sites(nodes=2)
async def test_after_a_restore_the_servers_wait_for_every_node_of_the_site(rig, saved):
    async def ask(verb):
        await rig.cluster.request(rig.cluster.leader(), Request(verb), None)

    await ask("save") if saved == "before the job" else None
    first = await run(rig, FENCED)
    await ask("save") if saved == "with the job" else None
    cut(rig, first)
    await ask("restore")
    await until(lambda: rig.cluster.leader() and rig.leader.store.cluster.generation, 10)
    await rig.submit(RegisterJob(till(FENCED)))
    await asyncio.sleep(12)
    assert holders(rig) == [] and f"until these report: {first}" in status(rig).unprotected
    heal(rig)
    await until(lambda: holders(rig) and not status(rig).unprotected, 40)
    check_fenced(rig)


@pytest.mark.parametrize("servers", ["the same", "new"])
@in_sites(nodes=3)
async def test_a_restored_version_without_failover_does_not_start_beside_a_fenced_copy(
    rig, servers, monkeypatch
):
    async def ask(verb):
        await rig.cluster.request(rig.cluster.leader(), Request(verb), None)

    if servers == "new":
        monkeypatch.setattr("fsm.apply.cluster.await_reports", lambda store, _: await_reports(store, store))
        monkeypatch.setattr("fsm.apply.cluster.assess", lambda store, _, now_ns: assess(store, store, now_ns))
    await run(rig, {})
    await ask("save")
    await rig.submit(RegisterJob(till(FENCED, "2")))
    await until(lambda: voters(rig) == ["n1", "n2", "n3"] and not status(rig).unprotected, 30)
    await until(lambda: len(holders(rig)) == 1, 5)
    (holder,) = holders(rig)
    partner, lit = others(rig, holder)
    for node in (holder, partner):
        cut(rig, node, "s1", lit)
    await ask("restore")
    await stays(rig, 25)
    heal(rig)
    await until(lambda: starts(rig)[-1].release == "1", 30)
    assert len(holders(rig)) == 1


@in_sites(nodes=2)
async def test_a_drain_never_leaves_the_vote_to_a_dead_machine_alone(rig):
    first = await run(rig, FENCED)
    node_id = rig.agents[first].node_id
    await rig.power(Power.OFF, *others(rig, first))
    await rig.submit(DrainNode(node_id, DrainSpec(10 * SECOND)))
    await until(lambda: not holders(rig), 15)
    await asyncio.sleep(15)
    await rig.submit(DrainNode(node_id, None, mark_eligible=True))
    await until(lambda: holders(rig) == [first], 20)
    check_fenced(rig)
