"""Bugs in finished, periodic and dispatched work, and in preemption."""

from msgspec.structs import replace

from fsm.records.alloc import Alloc
from fsm.store import Store
from rpc.server.leader import periodic
from scheduler.planning import preemption
from tests.chaos.mutants.registry import mutant, wrap


@mutant(
    "I7",
    """
    cluster servers=1 nodes=2
    0s  run report type=batch run=1s
    6s  evaluate report
    10s heal
    """,
)
def finished_work_is_forgotten(monkeypatch):
    monkeypatch.setattr(Alloc, "finished", False)


@mutant(
    "I17",
    """
    cluster servers=1 nodes=1
    0s  run tick type=batch every=5s run=1s
    6s  kill s1 for=12s
    20s heal
    """,
    needs="every=",
)
def periods_that_pass_with_no_leader_are_dropped(monkeypatch):
    @wrap(monkeypatch, periodic, "next_period")
    def _(original, schedule, launched_ns, now_ns):
        return original(schedule, max(launched_ns, now_ns - 10**9), now_ns)


@mutant(
    "I17",
    """
    cluster servers=1 nodes=1
    0s  run tick type=batch every=10s run=1s
    15s gc
    16s kill s1 for=1s
    20s heal
    """,
    needs="every=",
)
def a_new_leader_launches_the_last_period_again(monkeypatch):
    @wrap(monkeypatch, periodic.PeriodicLauncher, "__init__")
    def _(original, launcher, log, term):
        for head in list(log.store.jobs.values()):
            if head.launched_ns:
                log.store.jobs.put(replace(head, launched_ns=head.launched_ns - 1))
        original(launcher, log, term)


@mutant(
    "I18",
    """
    cluster servers=1 nodes=1
    0s  run web cpu=800
    4s  run urgent type=system cpu=800 priority=59
    8s  heal
    """,
    needs="priority=59",
)
def any_higher_priority_preempts(monkeypatch):
    monkeypatch.setattr(preemption, "PRIORITY_GAP", 1)


@mutant(
    "I18",
    """
    cluster servers=1 nodes=1
    0s  run web cpu=800 disk=sticky
    4s  run urgent type=system cpu=800 priority=90
    8s  heal
    """,
    needs="(?s)disk=.*priority=|priority=.*disk=",
)
def a_sticky_copy_is_preempted(monkeypatch):
    monkeypatch.setattr(preemption.Preemptor, "_may_go", lambda self, alloc, want, ceiling: alloc.live)


@mutant(
    "I17",
    """
    cluster servers=1 nodes=1
    0s run task type=batch parameterized=true run=1s
    1s dispatch task token=a
    2s dispatch task token=a
    5s heal
    """,
    needs="token=",
)
def an_idempotency_token_is_ignored(monkeypatch):
    monkeypatch.setattr(Store, "children", lambda *_: [])
