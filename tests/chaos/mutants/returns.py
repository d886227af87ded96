"""Bugs in what becomes of a silent node's copies, and at its return."""

from msgspec.structs import replace

from client.link.sync import Sync
from fsm import rules
from fsm.apply import liveness, reports
from fsm.records.alloc import Reach
from fsm.records.observation import Ending
from scheduler import job_state
from scheduler.reconciler import group, reconnect, refill
from scheduler.reconciler.updates import Updates
from tests.chaos.mutants.registry import CUT_AND_RETURN, mutant, wrap


@mutant("I1", CUT_AND_RETURN)
def a_return_doubles_an_index(monkeypatch):
    """As a comment on Nomad's first fix for its issue 14925 tells."""

    @wrap(monkeypatch, reports, "_reconnect")
    def _(original, transaction, alloc):
        original(transaction, alloc)
        transaction.change_alloc(transaction.store.allocs[alloc.id], reach=Reach.REACHABLE)

    @wrap(monkeypatch, group.GroupReconciler, "_choose")
    def _(original, reconciler, key, claimants):
        return original(reconciler, key, [copy for copy in claimants if copy.live][:1])


@mutant(
    "I3",
    """
    cluster servers=1 nodes=2
    0s  ineligible n2
    1s  run web lost_after=12h canary=1 progress_deadline=10m
    7s  update web
    13s power-cut n1
    22s undrain n2
    50s heal
    """,
    needs="canary=",
)
def nothing_is_replaced_during_an_unpromoted_canary(monkeypatch):
    """Nomad's issue 16644."""

    @wrap(monkeypatch, group, "refill")
    def _(original, facts, decisions, rollout, key, **options):
        away = any(copy.reach is Reach.UNKNOWN for copy in facts.copies.get(key, {}).values())
        if not (away and rollout.awaits_promotion):
            return original(facts, decisions, rollout, key, **options)
        return None


@mutant("I5", CUT_AND_RETURN)
def the_strategy_is_turned_around(monkeypatch):
    @wrap(monkeypatch, reconnect, "_by_strategy")
    def _(original, *args):
        verdict = original(*args)
        return reconnect.Verdict(verdict.loser, verdict.winner, verdict.reason)


@mutant("I6", CUT_AND_RETURN)
def a_node_stops_its_tasks_when_the_link_drops(monkeypatch):
    @wrap(monkeypatch, Sync, "disconnected")
    def _(original, sync):
        original(sync)
        for local in sync._allocs.locals():
            local.end(Ending.STOPPED, abrupt=True)


@mutant(
    "I8",
    """
    cluster servers=1 nodes=2
    0s  run web replace=false
    4s  blackhole holder:web for=15s
    10s update web
    20s heal
    """,
    needs="replace=false",
)
def replace_false_is_ignored(monkeypatch):
    @wrap(monkeypatch, rules, "blocks_slot")
    def _(original, alloc):
        return original(replace(alloc, held=False))


@mutant(
    "I11",
    """
    cluster servers=1 nodes=2
    0s  run web lost_after=1h reconcile=keep_original max_parallel=0
    4s  blackhole holder:web for=12s
    25s update web
    30s heal
    """,
)
def a_returned_allocation_ignores_updates(monkeypatch):
    """Nomad's issue 14925."""

    @wrap(monkeypatch, Updates, "consider")
    def _(original, updates, alloc, **options):
        if not alloc.returned_ns:
            original(updates, alloc, **options)


@mutant(
    "I6",
    """
    cluster servers=1 nodes=1
    0s  run web
    4s  blackhole n1 for=12s
    20s heal
    """,
)
def a_silent_copy_is_given_up_at_once(monkeypatch):
    @wrap(monkeypatch, liveness, "_cut_off")
    def _(original, transaction, alloc, silence, default_window_ns):
        return original(transaction, alloc, silence, 0)


@mutant(
    "I8",
    """
    cluster servers=1 nodes=3
    0s  run web count=3
    6s  blackhole n1,n2 for=20s
    30s heal
    """,
)
def the_brake_holds_nothing(monkeypatch):
    monkeypatch.setattr(refill, "_wait_for_brake", lambda state, holder: None)


@mutant(
    "I8",
    """
    cluster servers=1 nodes=2
    0s   run web replace=false
    4s   blackhole holder:web for=15s
    4.5s update web
    20s  heal
    """,
    needs="replace=false",
)
def an_update_just_before_a_silence_overrides_replace_false(monkeypatch):
    @wrap(monkeypatch, rules, "blocks_slot")
    def _(original, alloc):
        return original(alloc) and bool(alloc.lease_ns or not alloc.stop)

    monkeypatch.setattr(job_state.JobState, "stop_holds_slot", lambda *_: False)
