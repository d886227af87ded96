"""S5 from the processes' own environments, which is all that a live run has."""

from chaos.checkers.judge import judge
from chaos.history.events import ProcessStarted, VariableSent
from chaos.schedules.schedule import parse
from chaos.sim.simulate import simulate
from rpc.auth.workloads import Reader

SCENARIO = """
    cluster servers=1 nodes=2 sites=2
    0s put var/sites/site1/pin
    1s run pin type=sysbatch secret_of=site1 run=1s
    4s heal
"""


def as_seen_live():
    events = simulate(parse(SCENARIO, "secret"), 1).events
    return [event for event in events if not isinstance(event, VariableSent)]


def test_a_sites_variable_reaches_the_processes_of_that_site_alone():
    events = as_seen_live()

    assert [(e.node, e.variable) for e in events if isinstance(e, ProcessStarted)] == [
        ("n1", "sites/site1/pin")
    ]
    assert not judge(events).broken


def test_a_process_with_another_sites_variable_breaks_s5(monkeypatch):
    monkeypatch.setattr(Reader, "may_read", lambda reader, key, access: access.whole_site)

    assert [each.text for each in judge(as_seen_live()).violations] == ["n2 was sent sites/site1/pin"]
