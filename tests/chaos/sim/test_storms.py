"""A run ends when restarts feed on each other with no pause."""

from chaos.history.events import ProcessStarted
from chaos.schedules.schedule import parse
from chaos.sim.batch import Experiment
from tests.chaos.mutants import MUTANTS

SCENARIO = """
    cluster servers=1 nodes=4 sites=1
    0s  run web type=system service=true peers=true
    30s heal
"""


def test_a_storm_of_restarts_ends_the_run_and_breaks_i14(monkeypatch):
    MUTANTS["a_restart_for_the_catalog_changes_the_catalog"].patch(monkeypatch)

    trial = Experiment(parse(SCENARIO, "storm")).run(1)

    assert trial.verdict.broken == ["I14"]
    assert sum(isinstance(event, ProcessStarted) for event in trial.events) < 300
