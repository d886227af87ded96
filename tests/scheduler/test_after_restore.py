"""The wait after a restore holds a rollout up, and neither fails nor completes it."""

import pytest

from fsm import commands
from fsm.records.base import SECOND
from tests.support.workbench import Bench, make_job, node_info

FENCE_NS = 60 * SECOND
UPDATE = {"MinHealthyTime": SECOND, "HealthyDeadline": 10 * SECOND, "ProgressDeadline": 20 * SECOND}


def turn_healthy(bench):
    for alloc in list(bench.store.allocs.values()):
        if alloc.wanted:
            bench.report(alloc, "healthy")
    bench.settle()


@pytest.mark.parametrize("kind", ["service", "system"])
@pytest.mark.parametrize("fenced_by", ["job", "node"])
@pytest.mark.parametrize("change", ["new job", "update", "canary"])
def test_a_rollout_outlasts_the_wait(kind, fenced_by, change):
    policy_ns, fence_ns = (FENCE_NS, 0) if fenced_by == "node" else (0, FENCE_NS)
    group = {
        "Disconnect": {"StopOnClientAfter": fence_ns},
        "Update": {**UPDATE, "MaxParallel": 1, "Canary": int(change == "canary")},
    }
    bench = Bench()
    bench.join(node_info("near", fence_ns=policy_ns))
    bench.run(make_job("other", {"Disconnect": {"StopOnClientAfter": FENCE_NS}}))
    if change != "new job":
        bench.run(make_job("web", group, Type=kind))
    turn_healthy(bench)
    saved = list(bench.machine.snapshot())
    bench.join(node_info("far", fence_ns=policy_ns))
    bench.cut.add("far")
    for number, chunk in enumerate(saved):
        bench.must(commands.RestorePart("id", number, chunk, last=chunk is saved[-1]))
    bench.join(node_info("near", fence_ns=policy_ns))
    turn_healthy(bench)

    bench.run(make_job("web", group, {"Config": {"command": "new"}}, Type=kind))
    bench.wait("30s")
    deployment = bench.store.latest_deployment("web")
    assert (deployment.status, deployment.groups["g"].placed) == ("running", 0)
    bench.must(commands.EndQuarantine(bench.store.cluster.generation))
    bench.settle()
    for alloc in bench.store.allocs_by_job.sorted("web"):
        if not alloc.wanted:
            bench.report(alloc, "stopped")
    bench.settle()
    assert bench.store.latest_deployment("web").groups["g"].placed == 1
