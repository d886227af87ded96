import asyncio

from msgspec.structs import replace

from chaos.history.marks import DOWNLOAD_S, RELEASE
from fsm.records.base import SECOND
from fsm.records.job import Migrate, RestartPolicy
from tests.client.bench import group, simulated, task
from tests.client.leader import until


def downloading(seconds):
    plain = task(restart_policy=RestartPolicy(attempts=100, delay_ns=SECOND))
    return replace(plain, env=plain.env | {DOWNLOAD_S: str(seconds), RELEASE: "1"})


@simulated
async def test_a_slow_download_is_not_ill_health_and_is_seldom_reported(bench):
    bench.machine.hooks[0]._is_calm = lambda: True
    policy = Migrate(health_check="task_states", min_healthy_time_ns=SECOND, healthy_deadline_ns=5 * SECOND)
    alloc_id, reports = bench.leader.place(group(downloading(600), migrate=policy)), set()
    await until(lambda: bench.agent.allocs())
    while (observed := bench.agent.alloc(alloc_id).observed).health is None:
        reports.add(observed.download)
        await asyncio.sleep(0.5)
    assert observed.health.healthy and observed.download is None
    assert 10 < len(reports) < 20
