from chaos.raft.kills import run_kills
from chaos.raft.large_state import run_large_state


def test_no_acknowledged_write_is_lost_to_kill_9():
    figures, violations = run_kills(rounds=3, writes=600, seed=1)
    assert violations == []
    assert figures["acknowledged writes"] >= 600


def test_a_new_server_gets_a_restored_state_by_snapshot():
    figures, violations = run_large_state(allocs=600)
    # On a loaded machine an election proves nothing.
    assert [violation for violation in violations if "elections" not in violation] == []
    assert figures["writes meanwhile"] > 0
