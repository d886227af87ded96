"""Bugs in what a site does with no server: failover, timers and rollbacks."""

from client.allocs import rollback
from client.site.failover import service, slot
from client.site.failover.lookout import Lookout
from client.timers.launcher import Launcher
from client.timers.siblings import SiblingTimers
from fsm.apply import failover
from fsm.lease.messages import Length
from tests.chaos.mutants.registry import mutant, wrap

HOLDER_IS_CUT_OFF = """
    cluster servers=1 nodes=3 sites=1
    0s  run till per_site=true failover=%s failover_after=3s linger=1h
    4s  dark site1
    5s  %s holder:till
    20s heal
"""


@mutant("S2", HOLDER_IS_CUT_OFF % ("tolerant", "power-cut"), needs="failover=")
def standbys_wait_four_times_as_long(monkeypatch):
    @wrap(monkeypatch, Lookout, "turn")
    def _(original, lookout, own, members, now_ns, window_ns, fenced):
        return original(lookout, own, members, now_ns, 4 * window_ns, fenced=fenced)


@mutant("S3", HOLDER_IS_CUT_OFF % ("fenced", "blackhole"), needs="failover=fenced")
def voters_do_not_wait_for_the_kill(monkeypatch):
    def length_of(group):
        return Length(lease_ns := group.disconnect.stop_on_client_after_ns, lease_ns)

    monkeypatch.setattr(slot, "length_of", length_of)
    monkeypatch.setattr(service, "length_of", length_of)


@mutant("S4", HOLDER_IS_CUT_OFF % ("tolerant", "power-cut"), needs="failover=")
def the_servers_do_not_follow_a_takeover(monkeypatch):
    monkeypatch.setattr(failover, "follow_holder", lambda transaction, key: None)


TIMER_IN_THE_DARK = """
    cluster servers=1 nodes=2 sites=1
    0s  run close type=batch per_site=true offline=true every=5s run=1s attempts=0
    6s  dark site1
    28s heal
"""


@mutant("S7", TIMER_IN_THE_DARK, needs="offline=")
def siblings_do_not_tell_which_periods_they_have_launched(monkeypatch):
    monkeypatch.setattr(SiblingTimers, "used", lambda self, key: iter(()))


@mutant("S7", TIMER_IN_THE_DARK, needs="offline=")
def timers_wait_for_the_servers(monkeypatch):
    monkeypatch.setattr(Launcher, "_is_ready", lambda self, timer: self._connected())


@mutant(
    "S8",
    """
    cluster servers=1 nodes=1 sites=1
    0s   run till per_site=true auto_revert=true restarts=50 progress_deadline=9s
    4s   update till fail=0.5s
    4.3s dark site1
    32s  heal
    """,
    needs="auto_revert=.*restarts=|restarts=.*auto_revert=",
)
def nodes_leave_a_bad_version_to_the_servers(monkeypatch):
    monkeypatch.setattr(rollback, "begin_if_on_trial", lambda local, reason: None)
