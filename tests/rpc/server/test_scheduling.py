"""The leader's scheduling loop, on the workbench's state and under virtual time."""

import asyncio
from collections import Counter
from types import SimpleNamespace

from fsm.commands import RegisterJob
from rpc.server.scheduling import Scheduling
from tests.rpc.server.harness import simulated, until
from tests.support.workbench import Bench, make_job, node_info


@simulated
async def test_many_blocked_jobs_are_not_retried_for_every_node_that_joins(servers):
    bench, jobs = Bench(), 50

    async def write(command, term):
        return bench.apply(command)

    world = SimpleNamespace(random=bench.rng, clock=SimpleNamespace(monotonic=servers.loop.time))
    log = SimpleNamespace(
        store=bench.store, write=write, now_ns=lambda: bench.now_ns, counters=Counter(), world=world
    )
    for number in range(200):
        bench.join(node_info(f"small{number}", slots=1))
    for number in range(jobs):
        bench.must(RegisterJob(make_job(f"job{number}", task={"Resources": {"CPU": 200, "MemoryMB": 200}})))
    scheduling = Scheduling(log, 1)
    bench.machine.watch(scheduling.changed)
    running = asyncio.create_task(scheduling.run())

    for number in range(20):
        await asyncio.sleep(0.1)
        bench.join(node_info(f"late{number}", slots=1))
    assert log.counters["plans_committed"] <= 7 * jobs

    bench.join(node_info("large", slots=2 * jobs))
    await until(lambda: len(bench.store.allocs) == jobs, within_s=1)
    running.cancel()
