import asyncio

import pytest

from chaos.history.events import ProcessStarted
from chaos.history.marks import DOWNLOAD_S, RELEASE
from chaos.runner.cluster import Power
from client.timers import backlog
from fsm.commands import ChangeSite, DrainNode, LaunchPeriodic, RegisterJob, StopJob
from fsm.records.base import SECOND
from fsm.records.node import DrainSpec
from jobspec.errors import SpecError
from tests.support.failover import cut, heal
from tests.support.sites import in_sites
from tests.support.slow_link import until
from tests.support.workbench import make_job

EVERY_S = 5


def close(kind="sysbatch", release="1", run_s=1, group=(), env=(), task=(), **periodic):
    group = {**({"CountPer": "site"} if kind == "batch" else {}), **dict(group)}
    task = {"Env": {RELEASE: release, "CHAOS_RUN_S": str(run_s), **dict(env)}, **dict(task)}
    periodic = {"Specs": [f"*/{EVERY_S} * * * * * *"], "Offline": True, **periodic}
    return make_job("close", group, task, Type=kind, Periodic=periodic)


def runs(rig):
    return [event for event in rig.cluster.history.events if isinstance(event, ProcessStarted)]


def periods(rig, node=None):
    names = (run.name for run in runs(rig) if node in (None, run.node))
    return [int(name.removeprefix("close/periodic-").partition(".")[0]) for name in names]


def assert_each_once(found, at_least):
    assert found == list(range(found[0], found[-1] + 1, EVERY_S)) and len(found) >= at_least


async def begin(rig, job):
    await rig.submit(RegisterJob(job))
    await until(lambda: runs(rig), 40)


async def stop_and_compare(rig):
    """The servers have each run, with its outcome."""
    await until(lambda: all(agent.connected for agent in rig.agents.values()), 60)
    await rig.submit(StopJob("close"))
    store = rig.leader.store
    await until(lambda: all(alloc.dead for alloc in store.allocs.values()), 60)
    recorded = [alloc for alloc in store.allocs.values() if alloc.timer_id]
    assert {alloc.id for alloc in recorded} == {run.alloc for run in runs(rig)}
    assert all(alloc.client_status == "complete" and alloc.finished for alloc in recorded)
    assert len(store.children("close")) == len(set(periods(rig)))


def history(rig):
    return " ".join(event.text for event in rig.leader.store.node_events.values())


@in_sites(nodes=2, sites=0)
async def test_each_node_runs_each_period_once_through_a_cut_a_restart_and_a_reboot(rig):
    await begin(rig, close())
    rig.cut_uplink()
    await asyncio.sleep(12)
    for node, power in (("n1", Power.KILLED), ("n2", Power.OFF)):
        await rig.power(power, node)
    await asyncio.sleep(11)
    await rig.power(Power.UP, "n1", "n2")
    await asyncio.sleep(20)
    heal(rig)
    await stop_and_compare(rig)
    assert_each_once(periods(rig, "n1"), 9)
    assert_each_once(periods(rig, "n2"), 9)


@in_sites(nodes=1)
async def test_a_run_that_a_power_cut_interrupts_starts_again_in_the_dark(rig):
    await begin(rig, close(run_s=3, Specs=["*/30 * * * * * *"]))
    await asyncio.sleep(1)
    rig.cut_uplink()
    await rig.power(Power.OFF, "n1")
    await rig.power(Power.UP, "n1")
    await asyncio.sleep(12)
    first, again = runs(rig)
    assert first.alloc == again.alloc
    heal(rig)
    await stop_and_compare(rig)


@in_sites(nodes=1)
async def test_steps_of_the_clock_neither_repeat_a_period_nor_silence_the_timer(rig):
    await begin(rig, close())
    rig.cut_uplink()
    year_s = 365 * 24 * 3600
    for step_s in (0, -8, year_s, -year_s):
        rig.cluster.hosts["n1"].clock.step(step_s)
        before = len(runs(rig))
        await asyncio.sleep(20)
        assert len(runs(rig)) > before
    found = periods(rig)
    assert_each_once([each for each in found if each < found[0] + 1000], 12)
    assert_each_once([each for each in found if each > found[0] + 1000], 3)
    heal(rig)
    await stop_and_compare(rig)
    assert "missed its periods" in history(rig)


@in_sites(nodes=3)
async def test_a_site_runs_each_period_once_and_a_sibling_stands_in_for_a_dead_node(rig):
    await begin(rig, close("batch"))
    rig.cut_uplink()
    await asyncio.sleep(12)
    [usual] = {run.node for run in runs(rig)}
    await rig.power(Power.OFF, usual)
    await asyncio.sleep(20)
    assert runs(rig)[-1].node != usual
    await rig.power(Power.UP, usual)
    await asyncio.sleep(15)
    await rig.power(Power.PAUSED, usual)
    await asyncio.sleep(12)
    await rig.power(Power.UP, usual)
    await asyncio.sleep(11)
    assert runs(rig)[-1].node == usual
    heal(rig)
    await stop_and_compare(rig)
    assert_each_once(periods(rig), 14)


@in_sites(nodes=2)
async def test_a_split_site_repeats_a_period_and_the_servers_say_so(rig):
    await begin(rig, close("batch"))
    cut(rig, "n1")
    await asyncio.sleep(15)
    heal(rig)
    await stop_and_compare(rig)
    assert len(periods(rig)) > len(set(periods(rig)))
    assert any(
        "It is a repeat" in each.text for s in rig.leader.store.stories.values() for each in s.decisions
    )


@in_sites(nodes=2)
async def test_prohibit_overlap_holds_for_the_whole_site(rig):
    await begin(rig, close("batch", run_s=12, ProhibitOverlap=True))
    await asyncio.sleep(32)
    first = periods(rig)[0]
    assert periods(rig) == [first, first + 15, first + 30] and "prohibit_overlap" in history(rig)


@in_sites(nodes=1, node_cpu=250)
async def test_runs_overlap_only_where_there_is_room_and_a_forced_one_has_the_timers(rig):
    await begin(rig, close(run_s=22))
    await asyncio.sleep(16)
    [node_id] = rig.leader.store.nodes
    assert len(runs(rig)) == 2 and rig.leader.store.usage(node_id).cpu == 200
    await rig.submit(StopJob("close"))
    await asyncio.sleep(2)
    assert len(rig.cluster.history.running) == 2 and rig.leader.store.usage(node_id).cpu == 200
    await rig.submit(RegisterJob(close(task={"Resources": {"CPU": 250}}, Specs=["0 0 1 6 *"])))
    await asyncio.sleep(15)
    assert rig.leader.store.usage(node_id).cpu == 250
    await rig.submit(LaunchPeriodic("close", rig.leader.store.current("close").index))
    await until(lambda: len(runs(rig)) == 3, 5)


@in_sites(nodes=1)
async def test_the_old_version_runs_until_the_new_one_is_on_the_node(rig):
    await begin(rig, close())
    artifact = {"Artifacts": [{"GetterSource": "http://downloads.invalid/2"}]}
    await rig.submit(RegisterJob(close(release="2", env={DOWNLOAD_S: "12"}, task=artifact)))
    await asyncio.sleep(30)
    releases = "".join(run.release for run in runs(rig))
    assert releases.startswith("111") and releases.endswith("22") and "21" not in releases
    await stop_and_compare(rig)
    assert_each_once(periods(rig), 6)


@in_sites(nodes=2)
async def test_a_drain_passes_the_periods_to_a_sibling(rig):
    await begin(rig, close("batch"))
    usual = runs(rig)[0].node
    node_id = rig.agents[usual].node_id
    await rig.submit(DrainNode(node_id, DrainSpec(60 * SECOND)))
    await asyncio.sleep(20)
    assert rig.leader.store.nodes[node_id].drain is None and [run.node for run in runs(rig)].count(usual) == 1
    await stop_and_compare(rig)
    assert_each_once(periods(rig), 4)


@in_sites(nodes=1)
async def test_a_fenced_run_waits_for_the_servers(rig):
    await begin(rig, close(group={"Disconnect": {"StopOnClientAfter": 10 * SECOND}}))
    await asyncio.sleep(2)
    rig.cut_uplink()
    await asyncio.sleep(20)
    assert len(runs(rig)) == 1
    heal(rig)
    await asyncio.sleep(15)
    await stop_and_compare(rig)
    assert_each_once(periods(rig), 7)


@in_sites(nodes=1)
async def test_a_long_cut_keeps_a_bounded_number_of_runs_and_says_what_it_dropped(rig, monkeypatch):
    monkeypatch.setattr(backlog, "MOST_RUNS", 4)
    await begin(rig, close())
    await asyncio.sleep(2)
    rig.cut_uplink()
    await asyncio.sleep(7 * EVERY_S)
    await rig.submit(StopJob("close"))
    assert len(rig.agents["n1"].allocs()) == 6
    heal(rig)
    await until(lambda: "While cut off it dropped" in history(rig), 30)
    await asyncio.sleep(3)
    dropped = len(runs(rig)) - len(rig.leader.store.children("close"))
    assert dropped >= 3 and f"dropped {dropped} runs (0 of them failed)" in history(rig)


@in_sites(nodes=2, sites=2)
async def test_each_site_can_go_by_its_own_time_zone(rig):
    await rig.submit(ChangeSite("site2", {}, "Europe/Oslo"))
    await begin(rig, close("batch", Specs=[f"*/{EVERY_S} * 1 * * * *"], TimeZone="${site.time_zone}"))
    await asyncio.sleep(2 * EVERY_S)
    assert {run.node for run in runs(rig)} == {"n2"}


def test_a_batch_job_that_is_not_per_site_is_refused_by_name():
    with pytest.raises(SpecError, match=r"periodic\.offline needs a sysbatch job"):
        close("batch", group={"CountPer": ""})
