"""Bugs that random simulation found, each cut down to a scenario."""

import pytest

from chaos.schedule import parse
from chaos.sim.batch import Experiment

SCENARIOS = {
    "a fenced job is woken when the wait after a restore ends": """
        cluster servers=1 nodes=2
        0s  run web fence=10s linger=1s
        4s  save
        5s  update web
        12s restore
        70s heal
    """,
    "an update that adds a fence waits out a restore too": """
        cluster servers=1 nodes=2
        0s  run web count=2 distinct_hosts=true max_parallel=0
        0s  run other fence=90s
        4s  save
        5s  power-cut n2
        6s  restore
        7s  update web fence=5s
        80s heal
    """,
    "a drain's timer ends with the batch work that it waited for": """
        cluster servers=1 nodes=1
        0s  run report type=batch run=10s
        2s  drain n1 deadline=1h
        15s heal
    """,
}


@pytest.mark.parametrize("name", SCENARIOS)
def test_stays_fixed(name):
    assert Experiment(parse(SCENARIOS[name], name)).run(0).verdict.violations == []
