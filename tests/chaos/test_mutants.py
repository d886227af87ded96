import pytest

from chaos.checkers.judge import INVARIANTS
from chaos.schedules.schedule import parse
from chaos.sim.batch import Experiment
from tests.chaos.mutants import MUTANTS

# A seed settles what a scenario leaves open, such as the node that a copy lands on.
SEEDS = 10


def test_every_invariant_has_a_mutant():
    assert {mutant.invariant for mutant in MUTANTS.values()} == set(INVARIANTS)


@pytest.mark.parametrize("name", MUTANTS)
def test_the_checkers_catch(name, monkeypatch):
    mutant = MUTANTS[name]
    experiment = Experiment(parse(mutant.scenario, name))
    assert experiment.run(0).verdict.violations == []
    mutant.patch(monkeypatch)
    assert any(mutant.invariant in experiment.run(seed).verdict.broken for seed in range(SEEDS))
