"""A wrong clock on a server does no lasting harm."""

import asyncio

import pytest

from fsm import commands
from fsm.records.acl import Token, expired
from fsm.records.base import HOUR, MINUTE, SECOND
from tests.rpc.server.harness import simulated, until
from tests.support.workbench import make_job

YEAR_S = 365 * 24 * 3600
WINDOW_S = 1200


def off_by_s(cluster, name):
    true_ns = cluster.hosts["true"].clock.wall_ns()
    return (cluster.servers[name].now_ns() - true_ns) / SECOND


async def start(cluster, *names):
    leader = await cluster.start(*names)
    await cluster.node("true", via=leader)
    return leader


async def create_token(cluster, name, accessor_id):
    now_ns = cluster.servers[name].now_ns()
    token = Token(accessor_id, accessor_id, management=True, create_ns=now_ns, expires_ns=now_ns + HOUR)
    assert not (await cluster.submit(name, commands.CreateToken(token))).refusal


async def open_a_window(cluster, name):
    job = make_job("web", {"Disconnect": {"LostAfter": WINDOW_S * SECOND, "Replace": False}})
    await cluster.submit(name, commands.RegisterJob(job))
    allocs = cluster.servers[name].store.allocs
    await until(lambda: [alloc.reach for alloc in allocs.values()] == ["unknown"])
    return cluster.loop.now, next(iter(allocs))


async def closes_on_time(cluster, name, opened_s, alloc_id):
    await until(lambda: cluster.servers[name].store.allocs[alloc_id].reach == "lost", 2 * WINDOW_S)
    assert cluster.loop.now - opened_s == pytest.approx(WINDOW_S, abs=10)


@simulated
async def test_a_leader_whose_clock_is_a_year_ahead_is_outvoted(cluster):
    leader = await start(cluster)
    cluster.hosts[leader].clock.step(YEAR_S)
    await cluster.submit(leader, commands.RegisterJob(make_job("web")))
    await asyncio.sleep(60)
    assert all(abs(off_by_s(cluster, name)) < 1 for name in cluster.servers)


@simulated
async def test_a_jump_and_its_correction_leave_every_wait_its_length(cluster):
    await start(cluster, ["s1"])
    window, server = await open_a_window(cluster, "s1"), cluster.servers["s1"]
    await create_token(cluster, "s1", "before")
    await cluster.submit("s1", commands.RegisterJob(make_job("ended", {"Count": 0})))
    await cluster.submit("s1", commands.StopJob("ended"))

    cluster.hosts["s1"].clock.step(YEAR_S)
    await asyncio.sleep(400)
    assert off_by_s(cluster, "s1") == pytest.approx(YEAR_S, abs=1)
    await create_token(cluster, "s1", "meanwhile")
    assert "ended" in server.store.jobs

    cluster.hosts["s1"].clock.step(-YEAR_S)
    await until(lambda: abs(off_by_s(cluster, "s1")) < 1)
    for token in (server.store.tokens["before"], server.store.tokens["meanwhile"]):
        assert not expired(token.expires_ns, server.now_ns())
        assert expired(token.expires_ns, server.now_ns() + HOUR)
    await closes_on_time(cluster, "s1", *window)


@simulated
async def test_a_server_that_booted_a_year_ahead_is_back_to_normal_once_it_is_set(cluster):
    await cluster.start(["s1"], job_gc_threshold_ns=10 * MINUTE)
    cluster.hosts["s1"].clock.step(YEAR_S)
    cluster.restart("s1")
    await asyncio.sleep(5)
    await cluster.node("true", via="s1")
    window = await open_a_window(cluster, "s1")
    await cluster.submit("s1", commands.RegisterJob(make_job("ended", {"Count": 0})))
    await cluster.submit("s1", commands.StopJob("ended"))

    cluster.hosts["s1"].clock.step(-YEAR_S)
    await until(lambda: abs(off_by_s(cluster, "s1")) < 1)
    assert cluster.servers["s1"].store.current("web").submit_ns < cluster.servers["s1"].now_ns()
    await closes_on_time(cluster, "s1", *window)
    assert "ended" not in cluster.servers["s1"].store.jobs


@simulated
async def test_a_clock_that_says_1970_is_not_followed(cluster):
    await start(cluster, ["s1"])
    window = await open_a_window(cluster, "s1")
    cluster.hosts["s1"].clock.step(-59 * YEAR_S)
    await asyncio.sleep(100)
    assert abs(off_by_s(cluster, "s1")) < 10
    cluster.hosts["s1"].clock.step(59 * YEAR_S)
    await closes_on_time(cluster, "s1", *window)
