"""A fault in one duty, or in one key of a duty, costs the others nothing."""

import asyncio
from collections import Counter
from types import SimpleNamespace

import pytest

from fsm.commands import EvaluateJob
from fsm.raft.api import NotLeaderError
from fsm.records.base import SECOND
from fsm.records.cluster import Outcome, Refusal
from rpc.server.leader.runner import Duty, DutyRunner
from rpc.server.leader.work_queue import WorkQueue
from tests.rpc.server.harness import simulated


def fake_log(loop=None, write=None):
    return SimpleNamespace(counters=Counter(), now_ns=lambda: int(loop.time() * SECOND), write=write)


def test_a_row_that_one_duty_cannot_take_is_all_that_is_lost(caplog):
    log, picky, later = fake_log(), set(), []

    def take(changes):
        for change in changes:
            picky.add(1 / change)

    duties = [Duty("picky", asyncio.Future, take), Duty("later", asyncio.Future, later.extend)]
    DutyRunner(log, duties).changed([1, 0, 2])

    assert (picky, later) == ({1, 0.5}, [1, 0, 2])
    assert log.counters["duty_errors"]
    assert "in picky" in caplog.text


@simulated
async def test_a_duty_that_crashes_starts_again_and_the_others_go_on(servers):
    log, starts = fake_log(), Counter()

    async def crash():
        starts["crash"] += 1
        raise KeyError

    async def steady():
        starts["steady"] += 1
        await asyncio.Future()

    running = asyncio.create_task(DutyRunner(log, [Duty("crash", crash), Duty("steady", steady)]).run())
    await asyncio.sleep(10)

    assert not running.done()
    assert starts["steady"] == 1
    assert 10 <= starts["crash"] == log.counters["duty_errors"] <= 15
    running.cancel()


@simulated
async def test_losing_the_lead_ends_every_duty(servers):
    async def write():
        raise NotLeaderError

    async def deposed():
        async with asyncio.TaskGroup() as writes:
            writes.create_task(write())

    log = fake_log()
    with pytest.raises(ExceptionGroup) as ended:
        await DutyRunner(log, [Duty("deposed", deposed), Duty("idle", asyncio.Future)]).run()
    assert ended.group_contains(NotLeaderError)
    assert not log.counters


@simulated
async def test_keys_that_crash_or_are_refused_back_off_alone(servers):
    steps = Counter()

    def step(key):
        steps[key] += 1
        if key == "crashes":
            raise KeyError
        return EvaluateJob(key) if key == "refused" else 0

    async def write(command, term):
        return Outcome(1, Refusal.INVALID)

    queue = WorkQueue(log := fake_log(servers.loop, write), 1, "job", step)
    running = asyncio.create_task(queue.run())
    for _ in range(600):
        for key in ("crashes", "refused", "fine"):
            queue.add(key)
        await asyncio.sleep(0.1)

    assert steps == {"crashes": 11, "refused": 11, "fine": 600}
    assert log.counters == {"duty_errors": 11, "writes_refused": 11}
    running.cancel()
