import asyncio

import pytest

from chaos.history.events import Downloaded
from chaos.history.marks import DOWNLOAD_S, RELEASE
from chaos.runner.cluster import Power
from client.errors import NodeError
from fsm.commands import FailDeployment, RegisterJob, SetEligibility, StopAlloc
from fsm.records.base import SECOND
from fsm.records.deployment import DeploymentStatus
from fsm.records.node import DrainSpec
from scheduler.health.sites import site_problems
from tests.support.failover import FENCED, TOLERANT, heal, starts, stays, story
from tests.support.sites import in_sites
from tests.support.slow_link import until
from tests.support.workbench import make_job

CRASHES = {"CHAOS_FAIL_S": "1.5"}
PER_SITE = {"CountPer": "site"}


def till(release, group=PER_SITE, env=(), task=(), auto_revert=True, restarts=100, **job):
    update = {"MinHealthyTime": 2 * SECOND, "HealthyDeadline": 10 * SECOND, "AutoRevert": auto_revert}
    restart = {"Attempts": restarts, "Delay": SECOND, "Interval": 600 * SECOND, "Mode": "fail"}
    task = {"KillTimeout": SECOND, "Env": {RELEASE: release, **dict(env)}, **dict(task)}
    return RegisterJob(make_job("till", {"Update": update, "RestartPolicy": restart, **group}, task, **job))


def releases(rig):
    return sorted(process.release for process in rig.cluster.history.running.values())


async def settle(rig, command):
    await rig.submit(command)
    await until(lambda: rig.leader.store.current("till").stable, 60)
    await asyncio.sleep(1)


async def release_and_cut(rig, command):
    await rig.submit(command)
    await until(lambda: "2" in releases(rig), 60)
    rig.cut_uplink()


async def return_and_keep(rig):
    before = rig.running("till")
    heal(rig)
    await until(lambda: (current := rig.leader.store.current("till")).version == 2 and current.stable, 60)
    assert rig.running("till") == before
    [failed] = [
        each for each in rig.leader.store.deployments.values() if each.status is DeploymentStatus.FAILED
    ]
    assert "rolled it back, since" in failed.description and "took it back from job version 1 to 0" in story(
        rig
    )


async def on_node(rig, verb, *arguments, node="n1"):
    return await rig.cluster.hosts[node].call(getattr(rig.agents[node], verb)(*arguments))


def the_copy(rig):
    return next(iter(rig.cluster.history.running.values()))


@pytest.mark.parametrize("restarts", [0, 100])
@pytest.mark.parametrize(
    ("group", "kind"),
    [(PER_SITE, "service"), ({}, "system"), ({"Disconnect": {"Replace": False}}, "service")],
)
@in_sites(nodes=1)
async def test_a_version_that_fails_in_the_dark_gives_way_to_the_last_stable_one(rig, group, kind, restarts):
    await settle(rig, till("1", group, Type=kind))
    await release_and_cut(rig, till("2", group, CRASHES, restarts=restarts, Type=kind))
    await until(lambda: releases(rig) == ["1"], 12)
    await stays(rig, 20)
    await return_and_keep(rig)


@in_sites(nodes=1, sites=0)
async def test_a_node_with_no_site_goes_back_too_and_a_lit_failure_is_left_to_the_servers(rig):
    await settle(rig, till("1", {}))
    await rig.submit(till("2", {}, CRASHES, restarts=0))
    await until(lambda: any(a.client_status == "failed" for a in rig.leader.store.allocs.values()), 10)
    await until(lambda: releases(rig) == ["2"], 60)
    rig.cut_uplink()
    await until(lambda: releases(rig) == ["1"], 12)
    await return_and_keep(rig)


@in_sites(nodes=1)
async def test_a_version_that_keeps_rebooting_its_machine_still_reaches_its_deadline(rig):
    await settle(rig, till("1"))
    await release_and_cut(rig, till("2"))
    for _ in range(12):
        if releases(rig) == ["2"]:
            await asyncio.sleep(0.5)
            await rig.power(Power.OFF, "n1")
            await rig.power(Power.UP, "n1")
            await until(lambda: releases(rig), 10)
    await asyncio.sleep(3)
    assert releases(rig) == ["1"]
    await return_and_keep(rig)


@in_sites(nodes=2)
async def test_a_copy_that_the_update_moves_has_the_old_artifact_before_it_starts(rig):
    def fetching(release, env=()):
        artifact = {"Artifacts": [{"GetterSource": f"http://downloads.invalid/{release}"}]}
        ports = {"Networks": [{"DynamicPorts": [{"Label": f"port{release}"}]}]}
        return till(release, PER_SITE | ports, {DOWNLOAD_S: "2", **dict(env)}, artifact)

    await settle(rig, fetching("1"))
    first = the_copy(rig).node
    await rig.submit(SetEligibility(rig.agents[first].node_id, eligible=False))
    await release_and_cut(rig, fetching("2", CRASHES))
    second, events = the_copy(rig).node, rig.cluster.history.events
    assert second != first and any(
        isinstance(e, Downloaded) and (e.node, e.release) == (second, "1") for e in events
    )
    await rig.power(Power.OFF, first)
    await until(lambda: releases(rig) == ["1"], 12)
    assert the_copy(rig).ports
    await return_and_keep(rig)


@pytest.mark.parametrize("disconnect", [TOLERANT, FENCED])
@in_sites(nodes=3)
async def test_a_holder_that_never_proves_healthy_gives_way_in_a_dark_site(rig, disconnect):
    group = PER_SITE | {"Disconnect": disconnect}
    await settle(rig, till("1", group))
    await release_and_cut(rig, till("2", group, CRASHES))
    await until(lambda: releases(rig) == ["1"], 12)
    await stays(rig, 10)
    await return_and_keep(rig)
    assert starts(rig)[-1].token > starts(rig)[-2].token


@pytest.mark.parametrize(
    ("group", "auto_revert", "downloads"),
    [
        (PER_SITE, True, False),
        (PER_SITE, False, True),
        (PER_SITE | {"Disconnect": {"Replace": False}}, True, False),
        (PER_SITE | {"Disconnect": FENCED}, True, True),
    ],
)
@in_sites(nodes=2)
async def test_a_site_cut_just_as_a_failed_update_was_sent_keeps_its_process(
    rig, group, auto_revert, downloads
):
    await settle(rig, till("1", group, auto_revert=auto_revert))
    store, old = rig.leader.store, the_copy(rig)
    # In the very entry that stops it, so after any download.
    rig.leader._machine.watch(lambda _: store.allocs[old.alloc].made_way_unheard and rig.cut_uplink())
    task = {"Artifacts": [{"GetterSource": "http://downloads.invalid/2"}]} if downloads else {}
    await rig.submit(till("2", group, task=task, auto_revert=auto_revert))
    await until(lambda: store.site_is_dark("site1"), 60)
    await rig.submit(FailDeployment(store.latest_deployment("till").id))
    # Until the nodes have dropped the connections in which the stop is still on its way.
    await asyncio.sleep(60)
    heal(rig)
    await until(lambda: store.allocs[old.alloc].live, 40)
    await asyncio.sleep(10)
    assert list(rig.running("till")) == [old.pid] and len(starts(rig)) == 1


@in_sites(nodes=1)
async def test_a_version_that_was_withdrawn_unheard_keeps_the_process_that_it_went_back_to(rig):
    await settle(rig, till("1"))
    store, agent = rig.leader.store, rig.agents["n1"]
    await rig.submit(till("2", env=CRASHES))
    await agent._node.changed.until(lambda: len(agent.allocs()) == 2)
    rig.cut_uplink()
    await until(lambda: store.site_is_dark("site1") and len(starts(rig)) > 2 and releases(rig) == ["1"], 60)
    await rig.submit(FailDeployment(store.latest_deployment("till").id))
    await until(lambda: any(alloc.stop and alloc.stop.withdrawn for alloc in store.allocs.values()), 5)
    heal(rig)
    await stays(rig, 40)
    assert [alloc.id for alloc in store.allocs.values() if alloc.live] == [the_copy(rig).alloc]


@in_sites(nodes=1)
async def test_a_fenced_copy_that_goes_back_starts_only_with_a_lease(rig):
    group = PER_SITE | {"Disconnect": {"StopOnClientAfter": 60 * SECOND}}
    await settle(rig, till("1", group))
    await release_and_cut(rig, till("2", group, CRASHES))
    await asyncio.sleep(20)
    assert not releases(rig) and starts(rig)[-1].release == "2"
    heal(rig)
    await until(lambda: releases(rig) == ["1"], 30)


@in_sites(nodes=1)
async def test_a_healthy_version_stays_until_a_person_rolls_it_back(rig):
    await settle(rig, till("1", auto_revert=False))
    with pytest.raises(NodeError, match="did not replace a stable version"):
        await on_node(rig, "roll_back", the_copy(rig).alloc)
    await settle(rig, till("2", auto_revert=False))
    rig.cut_uplink()
    await stays(rig, 15)
    assert await on_node(rig, "roll_back", the_copy(rig).alloc) == 0
    await until(lambda: releases(rig) == ["1"], 3)
    heal(rig)
    await stays(rig, 30)
    [problem] = site_problems(rig.leader.store, "site1")
    assert "was rolled back to job version 0" in problem.text
    await rig.submit(StopAlloc(the_copy(rig).alloc))
    await until(lambda: releases(rig) == ["2"], 5)
    await asyncio.sleep(1)
    assert len(list(rig.agents["n1"]._allocs.fallbacks)) == 1


@in_sites(nodes=2)
async def test_a_standby_that_has_taken_over_can_be_rolled_back_too(rig):
    for release in "12":
        await settle(rig, till(release, PER_SITE | {"Disconnect": TOLERANT}))
    rig.cut_uplink()
    first = the_copy(rig).node
    await rig.power(Power.OFF, first)
    await until(lambda: releases(rig), 10)
    await on_node(rig, "roll_back", the_copy(rig).alloc, node=the_copy(rig).node)
    await until(lambda: releases(rig) == ["1"], 10)
    await rig.power(Power.UP, first)
    heal(rig)
    await stays(rig, 30)


@pytest.mark.parametrize(
    "group", [PER_SITE, PER_SITE | {"Disconnect": TOLERANT}, PER_SITE | {"Disconnect": FENCED}]
)
@in_sites(nodes=1)
async def test_what_was_stopped_on_the_spot_starts_again_with_no_server(rig, group):
    await settle(rig, till("1", group))
    alloc_id = the_copy(rig).alloc
    rig.cut_uplink()
    await asyncio.sleep(5)
    await on_node(rig, "drain", DrainSpec(60 * SECOND))
    await until(lambda: not releases(rig), 3)
    await rig.power(Power.OFF, "n1")
    await rig.power(Power.UP, "n1")
    await asyncio.sleep(10)
    with pytest.raises(NodeError, match="being drained"):
        await on_node(rig, "start_alloc", alloc_id)
    await on_node(rig, "drain", None)
    await until(lambda: releases(rig), 10)
    for wait_s in (0, 2):
        await on_node(rig, "stop_alloc", alloc_id)
        await asyncio.sleep(wait_s)
        before = len(starts(rig))
        await on_node(rig, "start_alloc", alloc_id)
        await until(lambda: len(starts(rig)) > before, 10)  # noqa: B023
    heal(rig)
    await stays(rig, 30)
    assert [alloc.id for alloc in rig.leader.store.allocs.values() if alloc.live] == [alloc_id]
