"""Bugs in updates, scaling, drains and rescheduling."""

from scheduler.reconciler import reschedule, slots
from scheduler.reconciler.budget import Budget
from scheduler.reconciler.history import History
from scheduler.reconciler.rollout import Rollout
from scheduler.reconciler.updates import Updates
from tests.chaos.mutants.registry import mutant, wrap


@mutant(
    "I8",
    """
    cluster servers=1 nodes=2
    0s  run web delay=15s fail=1s max_parallel=0
    30s heal
    """,
)
def the_reschedule_delay_is_skipped(monkeypatch):
    @wrap(monkeypatch, reschedule, "next_delay_ns")
    def _(original, *args):
        delay_ns = original(*args)
        return delay_ns and delay_ns // 4


@mutant(
    "I8",
    """
    cluster servers=1 nodes=2
    0s  run web count=2 canary=1 progress_deadline=10m
    5s  update web
    10s alloc-stop web pick=0
    12s alloc-stop web pick=1
    20s heal
    """,
    needs="canary=",
)
def a_slot_refills_at_the_unpromoted_version(monkeypatch):
    monkeypatch.setattr(Rollout, "version_for", lambda rollout, *_: (rollout.current, rollout.group))


@mutant(
    "I13",
    """
    cluster servers=1 nodes=2
    0s  run web count=3 restarts=3
    12s update web fail=0.2s
    16s update web
    20s update web
    25s heal
    """,
)
def each_new_version_gets_a_fresh_budget(monkeypatch):
    """Three bad versions in a row then take three copies down to none."""

    @wrap(monkeypatch, Budget, "count_copy")
    def _(original, budget, alloc):
        if alloc.version_index == budget._state.current.index:
            original(budget, alloc)

    monkeypatch.setattr(Budget, "count_gap", lambda *_: None)


@mutant(
    "I13",
    """
    cluster servers=1 nodes=2
    0s  run web count=2 delay=60s
    12s kill-task web pick=0
    16s scale web count=1
    20s heal
    """,
    needs=" scale ",
)
def scaling_down_stops_the_highest_index(monkeypatch):
    monkeypatch.setattr(slots, "_worth", lambda *_: 0)


@mutant(
    "I13",
    """
    cluster servers=1 nodes=2
    0s  run web download=1s
    12s update web download=4s
    20s heal
    """,
    needs="download=",
)
def an_update_stops_the_old_copy_and_then_downloads(monkeypatch):
    monkeypatch.setattr(Updates, "_can_prepare", lambda *_: False)


@mutant(
    "I13",
    """
    cluster servers=1 nodes=3
    0s   run web count=2 distinct_hosts=true min_healthy=3s lost_after=1h
    8s   update web
    9.5s blackhole n1 for=15s
    25s  heal
    """,
)
def a_version_that_silences_its_node_rolls_on(monkeypatch):
    monkeypatch.setattr(Rollout, "fell_silent", lambda *_: False)


@mutant(
    "I13",
    """
    cluster servers=1 nodes=2
    0s  run web count=2
    8s  update web fail=0.2s
    11s fail web
    13s scale web count=3
    18s heal
    """,
    needs=" scale ",
)
def scaling_up_spreads_a_failed_version(monkeypatch):
    monkeypatch.setattr(History, "still_failed", lambda *_: False)


@mutant(
    "I3",
    """
    cluster servers=1 nodes=2
    0s  run web count=2 canary=1 auto_revert=true
    6s  update web
    9s  promote web
    9.5s fail web
    18s heal
    """,
    needs="canary=",
)
def an_automatic_revert_waits_for_promotion(monkeypatch):
    monkeypatch.setattr(History, "is_revert", False)


@mutant(
    "I13",
    """
    cluster servers=1 nodes=2
    0s  run web
    8s  drain holder:web deadline=1h
    15s heal
    """,
    needs=" drain ",
)
def a_drain_stops_the_last_working_copy(monkeypatch):
    monkeypatch.setattr(Budget, "is_last", lambda *_: False)


@mutant(
    "I13",
    """
    cluster servers=1 nodes=3
    0s  run logs type=system
    6s  blackhole n1,n2 for=20s
    14s update logs
    30s heal
    """,
    needs="type=system",
)
def late_nodes_take_a_missed_version_all_at_once(monkeypatch):
    @wrap(monkeypatch, Budget, "allows")
    def _(original, budget, alloc, max_parallel):
        is_late = alloc.slot.node_id and alloc.returned_ns > budget._state.current.submit_ns
        return bool(is_late) or original(budget, alloc, max_parallel)


@mutant(
    "I6",
    """
    cluster servers=1 nodes=1
    0s run web
    4s update web in_place=true lost_after=1h
    8s heal
    """,
    needs="in_place=| scale ",
)
def an_edit_that_changes_no_task_restarts_copies(monkeypatch):
    monkeypatch.setattr(Updates, "_update_in_place", lambda *_: False)
