import pytest

from client.supervisor.shutdown import Shutdown


@pytest.mark.parametrize(
    ("agent_left_s", "ended_s", "explained"),
    [
        (50, 100.1, True),
        (50, 99.9, True),
        (50, 190, True),
        (100.5, 100.1, True),
        (50, 99, False),
        (50, 3600, False),
        (110, 111, False),
        (None, 100.1, False),
    ],
)
def test_which_exits_a_sigterm_at_100_s_explains(agent_left_s, ended_s, explained):
    shutdown = Shutdown()
    shutdown.agent_came()
    shutdown.signalled(100)
    if agent_left_s:
        shutdown.agent_left(agent_left_s)
    assert shutdown.explains(ended_s) is explained
    shutdown.agent_came()
    shutdown.agent_left(101)
    assert not shutdown.explains(ended_s)
