"""Writes a node's `client` folder with release 0.1.0's agent, on a simulated machine.

Run it with `python - FOLDER < make_fixture.py` from a checkout of that release.
"""

import asyncio
import sys
from pathlib import Path

from fsm.records.base import SECOND
from fsm.records.job import JobType, RestartPolicy
from tests.client.bench import group, simulated, task


@simulated
async def write(bench):
    """Two copies of one service, finished work, a task that waits to restart, and a local stop."""
    service = await bench.run(group(task(), task("init", hook="prestart", run_s=1), lost_after_s=3600))
    await bench.run(group(), version_index=bench.leader.allocs[service].version_index)
    await bench.run(group(task(run_s=20)), JobType.BATCH)
    await bench.run(
        group(task(fail_s=5, restart_policy=RestartPolicy(delay_ns=600 * SECOND))), JobType.SYSTEM
    )
    stopping = await bench.run(group(shutdown_delay_ns=600 * SECOND))
    await bench.host.call(bench.agent.set_meta({"rack": "r7"}))
    await asyncio.sleep(10)
    bench.cut()
    await bench.host.call(bench.agent.stop_alloc(stopping))
    await asyncio.sleep(20)
    for name, content in bench.host.disk.files.items():
        Path(sys.argv[1], name).write_bytes(content)


if __name__ == "__main__":
    write()
