import asyncio

import pytest

from chaos.history.marks import RELEASE
from chaos.runner.cluster import Power
from fsm.commands import DrainNode, RegisterJob, StopJob
from fsm.failover import family
from fsm.records.base import SECOND
from fsm.records.node import DrainSpec
from tests.support.failover import (
    FENCED,
    KEY,
    TOLERANT,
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
)
from tests.support.sites import in_sites
from tests.support.slow_link import until
from tests.support.workbench import make_job


@in_sites(nodes=3)
async def test_the_best_standby_takes_over_in_the_dark_and_the_servers_keep_it(rig):
    first = await run(rig, TOLERANT)
    best = next(a.node_name for a in rig.leader.store.allocs.values() if a.slot.standby == 1)
    assert not status(rig).unprotected and rig.leader.store.summary("till")["g"] == {"running": 1}
    rig.cut_uplink()
    await stays(rig, 6)
    await rig.power(Power.OFF, first)
    assert 3 <= await takes_s(rig, lambda: holders(rig)) < 4.2
    assert holders(rig) == [best] and starts(rig)[1].token > starts(rig)[0].token
    await rig.power(Power.UP, first)
    heal(rig)
    await until(lambda: shown(rig) == best and not status(rig).unprotected, 30)
    await stays(rig, 6)
    assert len(starts(rig)) == 2 and len(rig.leader.store.allocs) == 3
    assert f"Took over on {best} at" in story(
        rig
    ) and f"nothing was heard of the copy on {first} for 4" in story(rig)


@pytest.mark.parametrize("strategy", ["keep_original", "keep_replacement", "longest_running"])
@in_sites(nodes=2)
async def test_two_copies_that_meet_leave_one_with_no_server(rig, strategy):
    first = await run(rig, TOLERANT | {"Reconcile": strategy})
    (second,) = others(rig, first)
    rig.cut_uplink()
    cut(rig, first)
    await until(lambda: len(holders(rig)) == 2, 6)
    rig.cluster.step_clock(second, -3600 * (strategy != "longest_running"))
    rig.network.heal(first, second)
    await until(lambda: len(holders(rig)) == 1, 10)
    assert holders(rig) == [second if strategy == "keep_replacement" else first]
    heal(rig)
    await until(lambda: "was kept instead" in story(rig), 30)
    await stays(rig, 5)
    assert [shown(rig)] == holders(rig) and len(starts(rig)) == 2


@pytest.mark.parametrize("way", ["a sibling", "the servers"])
@in_sites(nodes=3)
async def test_a_holder_that_is_heard_of_by_another_way_keeps_its_slot(rig, way):
    first = await run(rig, TOLERANT)
    if way == "a sibling":
        rig.cut_uplink()
    cut(rig, first, *others(rig, first)[: 1 if way == "a sibling" else 2])
    await stays(rig, 10)


@in_sites(nodes=2)
async def test_a_standby_takes_over_at_once_from_a_copy_that_has_failed(rig):
    first = await run(rig, TOLERANT, group={"ReschedulePolicy": {"Delay": 5 * SECOND}})
    await rig.cluster.kill_task(*rig.running("till"))
    assert await takes_s(rig, lambda: holders(rig) == others(rig, first)) < 0.5
    await asyncio.sleep(3)
    assert f"the copy on {first} failed" in story(rig) and status(rig).unprotected
    await until(lambda: not status(rig).unprotected, 5)


@in_sites(nodes=2)
async def test_a_standby_follows_a_good_version_and_is_the_way_back_from_a_bad_one(rig):
    def releases():
        store = rig.leader.store
        return sorted(store.group_of(a).tasks[0].env[RELEASE] for a in store.allocs.values() if a.wanted)

    first = await run(rig, TOLERANT)
    await rig.submit(RegisterJob(till(TOLERANT, "2")))
    await until(lambda: releases() == ["1", "2"], 5)
    await until(lambda: releases() == ["2", "2"] and not status(rig).unprotected, 10)
    assert holders(rig) == [first]
    await rig.submit(RegisterJob(till(TOLERANT, "3", env={"CHAOS_FAIL_S": "0.3"})))
    await until(lambda: rig.leader.store.latest_deployment("till").status == "failed", 10)
    await stays(rig, 5)
    assert [each.release for each in starts(rig)] == ["1", "2", "3", "2"]


@in_sites(nodes=2)
async def test_a_drain_moves_the_copy_to_its_standby(rig):
    first = await run(rig, TOLERANT)
    node_id, standby = (
        rig.agents[first].node_id,
        next(a for a in rig.leader.store.allocs.values() if a.slot.standby),
    )
    await rig.submit(DrainNode(node_id, DrainSpec()))
    await until(lambda: holders(rig) == others(rig, first), 3)
    assert starts(rig)[-1].alloc == standby.id and "no other node" in status(rig).unprotected
    await rig.submit(DrainNode(node_id, None, mark_eligible=True))
    await until(lambda: not status(rig).unprotected, 5)
    await stays(rig, 5)


@pytest.mark.parametrize("disconnect", [TOLERANT, FENCED])
@in_sites(nodes=2)
async def test_a_drain_stops_no_copy_for_a_standby_that_has_died_unnoticed(rig, disconnect):
    first = await run(rig, disconnect)
    await rig.power(Power.OFF, *others(rig, first))
    await rig.submit(DrainNode(rig.agents[first].node_id, DrainSpec(3600 * SECOND)))
    await stays(rig, 20)
    await rig.power(Power.UP, *others(rig, first))
    await until(lambda: holders(rig) == others(rig, first), 15)


@in_sites(nodes=3)
async def test_a_drain_passes_over_a_standby_that_has_died_unnoticed(rig):
    first = await run(rig, TOLERANT)
    dead, living = (a.node_name for a in family(rig.leader.store, KEY)[1:])
    await rig.power(Power.OFF, dead)
    await rig.submit(DrainNode(rig.agents[first].node_id, DrainSpec(3600 * SECOND)))
    await until(lambda: holders(rig) == [living], 3)


@in_sites(nodes=2, policy_nodes=1, policy_s=6.0)
async def test_a_node_that_shuts_down_orphaned_tasks_hands_over_in_the_dark(rig):
    affinity = {"LTarget": "${node.unique.name}", "RTarget": "n1", "Operand": "="}
    assert await run(rig, TOLERANT, Affinities=[affinity]) == "n1"
    rig.cut_uplink()
    assert await takes_s(rig, lambda: "n1" not in holders(rig)) < 7.1
    await until(lambda: holders(rig) == ["n2"], 6)
    heal(rig)
    await until(lambda: "shutdown_orphaned_tasks_timeout" in story(rig) and not status(rig).unprotected, 30)
    assert holders(rig) == ["n2"]


@in_sites(nodes=2)
async def test_a_slot_becomes_fenced_only_once_no_tolerant_standby_can_start(rig):
    first = await run(rig, TOLERANT)
    await rig.power(Power.OFF, *others(rig, first))
    await asyncio.sleep(8)
    await rig.submit(RegisterJob(till(FENCED, "2")))
    await stays(rig, 5)
    await rig.power(Power.UP, *others(rig, first))
    await until(lambda: starts(rig)[-1].release == "2" and not status(rig).unprotected, 15)


@in_sites(nodes=2)
async def test_a_slot_gets_its_standby_when_another_job_frees_the_room(rig):
    there = [{"LTarget": "${node.unique.name}", "RTarget": "n2", "Operand": "="}]
    whole = {"Resources": {"CPU": rig.setup.node_cpu, "MemoryMB": 10}}
    await rig.submit(RegisterJob(make_job("hog", task=whole, Constraints=there)))
    await until(lambda: rig.running("hog"), 10)
    assert await run(rig, TOLERANT) == "n1" and status(rig).unprotected
    await rig.submit(StopJob("hog"))
    await until(lambda: not status(rig).unprotected, 2)


@pytest.mark.parametrize("disconnect", [TOLERANT, {}])
@in_sites(nodes=2)
async def test_the_last_copy_of_a_dark_site_never_runs_out_of_attempts(rig, disconnect):
    async def crash():
        await rig.cluster.kill_task(next(iter(rig.running("till"))))
        return await takes_s(rig, lambda: holders(rig))

    reschedule = {"Unlimited": True, "Delay": 5 * SECOND, "DelayFunction": "constant"}
    first = await run(rig, disconnect, group={"ReschedulePolicy": reschedule})
    rig.cut_uplink()
    await asyncio.sleep(5)
    if disconnect:
        assert await crash() < 1 and holders(rig) == others(rig, first)
    assert [round(await crash()) for _ in range(2)] == [5, 5]
    heal(rig)
    await stays(rig, 10)


@in_sites(nodes=2)
async def test_a_slow_upgrade_of_the_holders_agent_causes_no_takeover(rig):
    first = await run(rig, TOLERANT)
    await rig.stop_agent(first)
    await stays(rig, 15)
    await rig.power(Power.UP, first)
    await stays(rig, 5)
    assert len(starts(rig)) == 1
    await rig.stop_agent(first)
    assert 30 < await takes_s(rig, lambda: len(holders(rig)) == 2) < 35
