"""Rebalancing, on random clusters."""

import random

import pytest

from scheduler.planning.rebalance import plan_rebalance
from scheduler.steps import finish
from tests.support.workbench import Bench, make_job, node_info


def prove_new_copies(bench):
    while new := [alloc for alloc in bench.store.allocs.values() if alloc.live and alloc.healthy is None]:
        for alloc in new:
            bench.report(alloc, "healthy")
        bench.settle()
        yield sum(alloc.live and bool(alloc.healthy) for alloc in bench.store.allocs.values())


@pytest.mark.parametrize("seed", range(30))
def test_rebalancing_never_dips_below_the_count_and_comes_to_an_end(seed):
    rng, bench = random.Random(seed), Bench()
    count, rack = rng.randint(1, 9), {"LTarget": "${meta.rack}", "RTarget": "b", "Operand": "="}
    group = {
        "Count": count,
        "Update": {"MaxParallel": 0},
        "Migrate": {"MaxParallel": rng.randint(1, 3)},
        "Spreads": rng.choice(([], [{"Attribute": "${meta.rack}"}])),
        "Affinities": rng.choice(([], [rack | {"Weight": rng.choice((-50, 50))}])),
    }
    bench.join(node_info("first", meta={"rack": "a"}))
    bench.run(make_job("web", group))
    assert list(prove_new_copies(bench)) == [count]
    for number in range(rng.randint(1, 5)):
        bench.join(node_info(f"n{number}", slots=rng.randint(1, 9), meta={"rack": rng.choice("abc")}))

    for _ in range(3):
        current = bench.store.current("web")
        if not (planned := finish(plan_rebalance(bench.store, current, (), bench.now_ns))).moves:
            return
        bench.must(planned.command(current))
        bench.settle()
        assert set(prove_new_copies(bench)) == {count}
        bench.check()
    pytest.fail("copies keep moving")
