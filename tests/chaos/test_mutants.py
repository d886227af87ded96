import pytest

from chaos.checkers.judge import INVARIANTS
from chaos.sim.batch import Experiment
from tests.chaos.mutants import MUTANTS


def test_every_invariant_has_a_mutant():
    assert {mutant.invariant for mutant in MUTANTS.values()} == set(INVARIANTS) - {"Up"}


@pytest.mark.parametrize("name", MUTANTS)
def test_random_simulation_finds(name, monkeypatch):
    mutant, experiment = MUTANTS[name], Experiment()
    mutant.patch(monkeypatch)
    seeds = sorted(range(mutant.seeds), key=lambda seed: seed != mutant.likely)
    assert any(mutant.invariant in experiment.run(seed).verdict.broken for seed in seeds)
