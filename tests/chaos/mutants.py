"""Bugs to patch into the product from outside. Each names the invariant that must catch it."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

import pytest
from msgspec.structs import replace

from chaos.sim.loop import current_process
from client.allocs import alloc_runner, lifecycle
from client.allocs.disk_pressure import DiskPressure
from client.allocs.roles import is_sidecar
from client.link.leases import Leases
from client.link.sync import Sync
from fsm import rules
from fsm.apply import liveness, reports
from fsm.apply.transaction import Transaction
from fsm.records.alloc import Alloc, Reach
from fsm.records.evaluation import Trigger
from fsm.records.observation import Ending
from fsm.store import Store
from rpc.server.nodes import after_restore
from rpc.server.server import Server
from scheduler import gc
from scheduler.nodes.liveness import HeartbeatPolicy
from scheduler.planning.planner import JobPlanner
from scheduler.reconciler import group, reconnect, refill, reschedule, slots
from scheduler.reconciler.budget import Budget
from scheduler.reconciler.rollout import Rollout
from scheduler.reconciler.updates import Updates


@dataclass(frozen=True)
class Mutant:
    invariant: str
    # Random simulation finds it within this many seeds, counting from 0.
    seeds: int
    # One of them that found it, to be tried first.
    likely: int
    patch: Callable[[pytest.MonkeyPatch], None]


MUTANTS: dict[str, Mutant] = {}


def mutant(invariant, seeds, likely):
    def register(patch):
        MUTANTS[patch.__name__] = Mutant(invariant, seeds, likely, patch)

    return register


def wrap(monkeypatch, owner, name):
    """The decorated function takes the place of `owner.name`, and gets the original first."""
    original = getattr(owner, name)
    return lambda wrapper: monkeypatch.setattr(owner, name, lambda *a, **k: wrapper(original, *a, **k))


@mutant("R1", seeds=10, likely=6)
def followers_answer_reads_from_their_own_state(monkeypatch):
    monkeypatch.setattr(Server, "catch_up", lambda _: asyncio.sleep(0))


@mutant("R2", seeds=5, likely=0)
def apply_reads_the_replicas_own_clock(monkeypatch):
    @wrap(monkeypatch, Transaction, "__init__")
    def _(original, transaction, *args):
        original(transaction, *args)
        transaction.now_ns += int(current_process().name[1:])


@mutant("I1", seeds=20, likely=7)
def a_return_doubles_an_index(monkeypatch):
    """As a comment on Nomad's first fix for its issue 14925 tells."""

    @wrap(monkeypatch, reports, "_reconnect")
    def _(original, transaction, alloc):
        original(transaction, alloc)
        transaction.change_alloc(transaction.store.allocs[alloc.id], reach=Reach.REACHABLE)

    @wrap(monkeypatch, group.GroupReconciler, "_choose")
    def _(original, reconciler, key, claimants):
        return original(reconciler, key, [copy for copy in claimants if copy.live][:1])


@mutant("I2", seeds=50, likely=21)
def the_agent_keeps_the_fence_timer(monkeypatch):
    """Nomad's `stop_on_client_after`: a frozen or dead agent stops nothing."""
    timers = {}

    @wrap(monkeypatch, Leases, "_set")
    def _(original, self, leases, **options):
        for local, lease in leases.items():
            if timer := timers.pop(local, None):
                timer.cancel()
            if lease:
                left_s = lease.deadline_s - local.node.world.clock.monotonic()
                timers[local] = asyncio.get_running_loop().call_later(left_s, local.expire)
        endless = {local: lease and replace(lease, deadline_s=1e9) for local, lease in leases.items()}
        return original(self, endless, **options)


@mutant("I2", seeds=20, likely=3)
def a_fenced_slot_is_refilled_without_waiting(monkeypatch):
    @wrap(monkeypatch, rules, "blocks_slot")
    def _(original, alloc):
        return original(replace(alloc, lease_ns=0))


@mutant("I2", seeds=20, likely=0)
def a_port_is_reused_before_its_release(monkeypatch):
    monkeypatch.setattr(alloc_runner, "obstacle", lambda *_: None)


@mutant("I3", seeds=200, likely=71)
def nothing_is_replaced_during_an_unpromoted_canary(monkeypatch):
    """Nomad's issue 16644."""

    @wrap(monkeypatch, group, "refill")
    def _(original, facts, decisions, rollout, key, **options):
        away = any(copy.reach is Reach.UNKNOWN for copy in facts.copies.get(key, {}).values())
        if not (away and rollout.awaits_promotion):
            return original(facts, decisions, rollout, key, **options)
        return None


@mutant("I4", seeds=50, likely=19)
def a_failed_allocation_with_a_window_is_never_closed(monkeypatch):
    """Nomad's issue 19729."""

    @wrap(monkeypatch, JobPlanner, "first")
    def _(original, planner):
        store, plan = planner._store, (yield from original(planner))

        def spared(alloc):
            return alloc.client_status == "failed" and store.group_of(alloc).disconnect.lost_after_ns

        return replace(plan, stops=tuple(s for s in plan.stops if not spared(store.allocs[s.alloc_id])))


@mutant("I5", seeds=60, likely=6)
def the_strategy_is_turned_around(monkeypatch):
    @wrap(monkeypatch, reconnect, "_by_strategy")
    def _(original, *args):
        verdict = original(*args)
        return reconnect.Verdict(verdict.loser, verdict.winner, verdict.reason)


@mutant("I6", seeds=10, likely=0)
def a_node_stops_its_tasks_when_the_link_drops(monkeypatch):
    @wrap(monkeypatch, Sync, "disconnected")
    def _(original, sync):
        original(sync)
        for local in sync._allocs.locals():
            local.end(Ending.STOPPED, abrupt=True)


@mutant("I7", seeds=10, likely=0)
def finished_work_is_forgotten(monkeypatch):
    monkeypatch.setattr(Alloc, "finished", False)


@mutant("I8", seeds=50, likely=23)
def replace_false_is_ignored(monkeypatch):
    @wrap(monkeypatch, rules, "blocks_slot")
    def _(original, alloc):
        return original(replace(alloc, held=False))


@mutant("I8", seeds=30, likely=6)
def the_reschedule_delay_is_skipped(monkeypatch):
    @wrap(monkeypatch, reschedule, "next_delay_ns")
    def _(original, *args):
        return None if original(*args) is None else 1_000_000


@mutant("I8", seeds=30, likely=6)
def a_slot_refills_at_the_unpromoted_version(monkeypatch):
    monkeypatch.setattr(Rollout, "version_for", lambda rollout, *_: (rollout.current, rollout.group))


@mutant("I9", seeds=10, likely=0)
def a_silent_node_is_noticed_late(monkeypatch):
    @wrap(monkeypatch, HeartbeatPolicy, "allowance_s")
    def _(original, *args):
        return 5 * original(*args)


@mutant("I10", seeds=30, likely=6)
def a_failure_commits_without_its_evaluation(monkeypatch):
    @wrap(monkeypatch, Transaction, "evaluate")
    def _(original, transaction, job_id, trigger, *args):
        if trigger is not Trigger.ALLOC_FAILURE:
            original(transaction, job_id, trigger, *args)


@mutant("I11", seeds=150, likely=73)
def a_returned_allocation_ignores_updates(monkeypatch):
    """Nomad's issue 14925."""

    @wrap(monkeypatch, Updates, "consider")
    def _(original, updates, alloc, **options):
        if not alloc.returned_ns:
            original(updates, alloc, **options)


@mutant("I12", seeds=10, likely=0)
def summaries_leave_out_unknown_allocations(monkeypatch):
    @wrap(monkeypatch, Store, "summary")
    def _(original, *args):
        summary = original(*args)
        for counts in summary.values():
            del counts["unknown"]
        return summary


@mutant("I14", seeds=60, likely=14)
def a_restart_for_the_catalog_changes_the_catalog(monkeypatch):
    monkeypatch.setattr(lifecycle, "keeps_listing", lambda *_: False)


@mutant("Order", seeds=150, likely=6)
def a_reboot_skips_prestart_tasks(monkeypatch):
    monkeypatch.setattr(lifecycle, "_must_run_again", lambda *_: False)
    monkeypatch.setattr(lifecycle, "_lets_main_start", lambda task: task.dead or is_sidecar(task.task))


@mutant("I13", seeds=60, likely=6)
def each_new_version_gets_a_fresh_budget(monkeypatch):
    """Three bad versions in a row then take three copies down to none."""

    @wrap(monkeypatch, Budget, "count_copy")
    def _(original, budget, alloc):
        if alloc.version_index == budget._state.current.index:
            original(budget, alloc)

    monkeypatch.setattr(Budget, "count_gap", lambda *_: None)


@mutant("I13", seeds=200, likely=45)
def scaling_down_stops_the_highest_index(monkeypatch):
    monkeypatch.setattr(slots, "_worth", lambda *_: 0)


@mutant("I6", seeds=30, likely=2)
def a_silent_copy_is_given_up_at_once(monkeypatch):
    @wrap(monkeypatch, liveness, "_cut_off")
    def _(original, transaction, alloc, silence, default_window_ns):
        return original(transaction, alloc, silence, 0)


@mutant("I8", seeds=100, likely=9)
def the_brake_holds_nothing(monkeypatch):
    monkeypatch.setattr(refill, "_wait_for_brake", lambda state, holder: None)


@mutant("I6", seeds=200, likely=36)
def a_restore_stops_what_it_does_not_know(monkeypatch):
    monkeypatch.setattr(after_restore, "may_run_on", lambda *_: False)


@mutant("I13", seeds=100, likely=6)
def an_update_stops_the_old_copy_and_then_downloads(monkeypatch):
    monkeypatch.setattr(Updates, "_can_prepare", lambda *_: False)


@mutant("I15", seeds=100, likely=7)
def a_disk_is_looked_for_only_in_the_last_copy(monkeypatch):
    monkeypatch.setattr(Alloc, "took_disk", True)


@mutant("I15", seeds=100, likely=33)
def a_stopped_jobs_disks_are_collected(monkeypatch):
    monkeypatch.setattr(gc, "keeps_a_disk", lambda *_: False)


@mutant("Disk", seeds=200, likely=23)
def a_node_says_nothing_of_its_full_disk(monkeypatch):
    async def silent(self, changed):
        pass

    monkeypatch.setattr(DiskPressure, "run", silent)
