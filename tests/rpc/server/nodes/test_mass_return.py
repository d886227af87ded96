"""What the leader leaves undone, or does later, while many nodes wait to be taken back."""

import asyncio
from types import SimpleNamespace

import pytest

from fsm.records.base import SECOND
from fsm.records.evaluation import EvalStatus, Trigger
from rpc.link.protocol import LINK_VERSION, Hello
from rpc.server.nodes.report_queue import ReportQueue
from tests.support.slow_link import simulated, until
from tests.support.workbench import Bench, node_info


@pytest.mark.parametrize("hung_up", [False, True])
def test_a_node_that_has_hung_up_is_not_made_ready(hung_up):
    bench = Bench()

    async def write(command, size_bytes):
        return bench.apply(command)

    log = SimpleNamespace(store=bench.store, now_ns=lambda: bench.store.now_ns)
    queue = ReportQueue(log, SimpleNamespace(write=write), {})
    asyncio.run(
        queue.commit(Hello(LINK_VERSION, "", 1, node_info("A")), 0, SimpleNamespace(is_closed=hung_up))
    )
    assert ("A" in bench.store.nodes) != hung_up


@pytest.mark.parametrize("drains", [True, False])
@simulated
async def test_a_returned_copy_is_reconciled_when_the_queue_drains_or_after_a_while(rig, drains):
    def pending():
        evaluations = rig.leader.store.evals.values()
        return any(e.trigger is Trigger.RECONNECT and e.status is EvalStatus.PENDING for e in evaluations)

    await rig.start()
    pids = await rig.run("web", group={"Disconnect": {"LostAfter": 3600 * SECOND, "Replace": False}})
    await asyncio.sleep(30)
    rig.cut()
    await until(lambda: rig.disconnects, 60)
    reporting = rig.leader._leadership.leader.heartbeats.reporting
    reporting.update({f"other{number}": 1 for number in range(100)})
    rig.network.heal_all()
    await until(pending, 30)
    await asyncio.sleep(5)
    assert pending()
    if drains:
        reporting.clear()
    await until(lambda: not pending(), 1 if drains else 16)
    assert rig.pids("web") == pids
    assert not rig.leader.counters["sweep_found"]
