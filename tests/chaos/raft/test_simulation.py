import os
import subprocess
import sys

import pytest
from click.testing import CliRunner

from chaos.raft.commands import raft_sim
from chaos.raft.simulation import simulate
from fsm.raft.links import Link
from fsm.raft.log import Log


@pytest.mark.parametrize("seed", range(1, 5))
def test_a_seeded_run_is_clean(seed):
    verdict = simulate(seed)
    assert verdict.violations == []
    assert verdict.counts["writes"] > 100
    assert verdict.counts["leaders"] > 1


def test_the_simulation_catches_servers_that_acknowledge_before_their_fsync(monkeypatch):
    monkeypatch.setattr(Link, "send_when_durable", Link.send)
    monkeypatch.setattr(Log, "settled_index", property(lambda log: log.commit_index))
    assert any("R2" in violation for seed in range(1, 20) for violation in simulate(seed).violations)


def test_a_seed_replays_under_any_hash_seed():
    program = "from chaos.raft.simulation import simulate; print(simulate(5))"
    runs = [
        subprocess.run(
            [sys.executable, "-c", program],
            env={**os.environ, "PYTHONHASHSEED": hash_seed},
            capture_output=True,
            check=True,
        ).stdout
        for hash_seed in ("1", "2")
    ]
    assert runs[0] == runs[1]
    assert b"violations=[]" in runs[0]


def test_the_command_replays_one_seed_with_its_log():
    result = CliRunner().invoke(raft_sim, ["-seed", "6", "-seconds", "0"])
    assert result.exit_code == 0
    assert "leads in term" in result.output
    assert result.output.endswith("PASS\n")
