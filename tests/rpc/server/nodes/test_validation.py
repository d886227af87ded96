import pytest

from rpc.server.nodes.validation import LOG_BURST_BYTES, LOG_BYTES_PER_S, Allowances


def test_a_node_that_overspends_waits_and_no_other_does():
    now_s = [1000.0]
    allowances = Allowances(lambda: now_s[0])
    allowances.spend("greedy", LOG_BURST_BYTES // 2)
    assert allowances.wait_s("greedy") == 0
    allowances.spend("greedy", LOG_BURST_BYTES // 2 + 3 * LOG_BYTES_PER_S)
    assert allowances.wait_s("greedy") == pytest.approx(3, abs=0.1)
    assert allowances.wait_s("other") == 0
    now_s[0] += 4
    assert allowances.wait_s("greedy") == 0


def test_a_long_silence_saves_up_no_more_than_one_burst():
    now_s = [0.0]
    allowances = Allowances(lambda: now_s[0])
    allowances.spend("node", 0)
    now_s[0] += 10**6
    allowances.spend("node", 2 * LOG_BURST_BYTES)
    assert allowances.wait_s("node") > 0
