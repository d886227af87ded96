"""Bugs that random simulation found, each cut down to a scenario: a `=== title` in `found_bugs/`."""

import re
from pathlib import Path

import pytest

from chaos.checkers.timeline import Timeline
from chaos.history.events import DiskOpened, ProcessStarted, Stage
from chaos.schedules.schedule import parse
from chaos.sim.batch import Experiment

SCENARIOS = [
    pytest.param(steps, id=f"{path.stem}: {title}")
    for path in sorted(Path(__file__).parent.glob("found_bugs/*.txt"))
    for title, steps in (each.split("\n", 1) for each in path.read_text().split("\n=== ")[1:])
]


@pytest.mark.parametrize("steps", SCENARIOS)
def test_stays_fixed(steps):
    """One that needs a certain timing names its seed."""
    seed = int(named[1]) if (named := re.match(r"# seed (\d+)", steps)) else 0
    assert Experiment(parse(steps, "test")).run(seed).verdict.violations == []


def test_a_fenced_holder_keeps_its_voters_through_an_update_that_its_dark_site_never_hears_of():
    scenario = """
        cluster servers=1 nodes=2 sites=2 heartbeat=4s grace=10s
        0s  run web per_site=true failover=fenced failover_after=3s auto_revert=true progress_deadline=15s
        10s blackhole n1 for=37s
        11s update web fail=0.2s
        60s heal
    """
    trial = Experiment(parse(scenario, "test")).run(0)
    assert trial.verdict.violations == []
    assert sum(isinstance(event, ProcessStarted) and event.node == "n1" for event in trial.events) == 1


def test_all_the_copies_of_a_returning_site_take_the_version_that_passed_before_one_that_failed():
    scenario = """
        cluster servers=1 nodes=2 sites=2 heartbeat=2s
        0s  run till count=2 per_site=true pilot=true
        8s  dark site2 for=32s
        18s update till
        30s update till fail=0.2s
        34s fail till
        50s heal
    """
    trial = Experiment(parse(scenario, "test")).run(0)
    assert trial.verdict.violations == []
    starts = [event for event in trial.events if isinstance(event, ProcessStarted) and event.node == "n2"]
    assert {start.name: start.release for start in starts} == {"till.g1[0]": "2", "till.g1[1]": "2"}


@pytest.mark.parametrize(
    ("steps", "period", "node"),
    [
        # The run that it would have overlapped is over, and could be collected.
        (
            """0s run tick type=batch every=30s prohibit_overlap=true run=28s per_site=true
            2s ineligible n1
            40s undrain n1
            75s gc
            76s stop tick""",
            "060",
            "n1",
        ),
        # A dark site keeps an old launch from being collected with the later ones.
        (
            """0s run tick type=batch every=30s run=5s per_site=true
            2s ineligible n2
            31s dark n1
            112s gc
            113s undrain n2""",
            "030",
            "n2",
        ),
    ],
)
def test_a_collection_brings_back_no_period_that_a_site_has_left_out(steps, period, node):
    trial = Experiment(parse(f"cluster servers=1 nodes=2 sites=2\n{steps}\n118s heal", "test")).run(0)
    starts = [event for event in trial.events if isinstance(event, ProcessStarted)]
    ran_on = {start.node for start in starts if f"{period}.g1" in start.name}
    assert ran_on == {"n1", "n2"} - {node}
    assert trial.verdict.violations == []


@pytest.mark.parametrize("trouble", ["source=forbidden", "missing=true"])
def test_a_successor_that_cannot_be_prepared_fails_its_deployment_at_once(trouble):
    scenario = f"""
        cluster servers=1 nodes=1
        0s run web download=1s progress_deadline=600s
        5s update web {trouble}
        10s heal
    """
    trial = Experiment(parse(scenario, "test")).run(0)
    assert trial.verdict.violations == []
    _, view = Timeline(trial.events).stages[Stage.CALM]
    assert view.deployment_of(view.current("web")).status == "failed"
    assert sum(isinstance(event, ProcessStarted) for event in trial.events) == 1


def test_a_site_runs_a_forced_launch_although_it_overlaps():
    scenario = """
        cluster servers=1 nodes=1 sites=1
        25s run tick type=batch every=30s prohibit_overlap=true run=10s per_site=true
        33s launch tick
        35s heal
    """
    trial = Experiment(parse(scenario, "test")).run(0)
    assert trial.verdict.violations == []
    assert sum(isinstance(event, ProcessStarted) and event.t < 40 for event in trial.events) == 2


def test_a_restore_that_undoes_a_successors_start_does_not_cost_it_its_disk():
    # The restored leader waits for n3, and meanwhile the successor asks for the disk again.
    scenario = """
        cluster servers=1 nodes=3
        0s  ineligible n3
        1s  run db disk=migrate download=4s kill_timeout=20s linger=18s
        8s  drain holder:db
        9s  save
        15s blackhole n3 for=20s
        16s restore
        50s heal
    """
    trial = Experiment(parse(scenario, "test")).run(0)
    assert trial.verdict.violations == []
    original, successor = (event for event in trial.events if isinstance(event, DiskOpened))
    assert successor.found == (original.alloc,)


def test_a_copy_that_waits_for_a_lost_disk_tells_of_asking_for_it_once():
    scenario = """
        cluster servers=1 nodes=2
        0s  run db disk=migrate waits_for_disk=true
        5s  damage holder:db
        10s drain n1 deadline=0s
        15s heal
    """
    lines = []
    Experiment(parse(scenario, "test")).run(0, lambda _t, _host, line: lines.append(line))
    asked = [line for line in lines if "Fetching the disk" in line]
    assert asked and len(asked) == len(set(asked))
