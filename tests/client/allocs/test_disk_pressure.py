"""A node whose disk takes no write."""

import asyncio

from fsm.records.base import SECOND
from fsm.records.job import RestartPolicy
from tests.client.bench import group, simulated, task
from tests.client.leader import until


@simulated
async def test_a_crashed_task_waits_for_the_disk_and_spends_one_attempt(bench):
    policy = RestartPolicy(attempts=1, interval_ns=3600 * SECOND, delay_ns=SECOND, mode="fail")
    alloc_id = await bench.run(group(task(restart_policy=policy)))
    bench.host.disk.full = True
    bench.machine.supervisor.kill(1)
    await asyncio.sleep(300)
    assert bench.agent.info.disk_pressure == "the disk is full"
    assert not bench.alive(alloc_id)
    bench.host.disk.full = False
    await until(lambda: bench.alive(alloc_id) and not bench.agent.info.disk_pressure)
    assert bench.agent.alloc(alloc_id).observed.tasks["t"].restarts == 1
