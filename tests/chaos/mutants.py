"""Bugs to patch into the product from outside. Each names the invariant that must catch it."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

import pytest
from msgspec.structs import replace

from chaos.sim.loop import current_process
from client.allocs import alloc_runner, lifecycle, rollback
from client.allocs.addresses import AddressFollower
from client.allocs.disk_pressure import DiskPressure
from client.allocs.roles import is_sidecar
from client.allocs.task_handle import LocalTask
from client.link.leases import Leases
from client.link.sync import Sync
from client.site import catalog
from client.site.failover import service, slot
from client.site.failover.lookout import Lookout
from client.site.relay import SiblingRelays
from client.timers.launcher import Launcher
from client.timers.siblings import SiblingTimers
from fsm import rules
from fsm.apply import failover, liveness, reports
from fsm.apply.transaction import Transaction
from fsm.lease.messages import Length
from fsm.records.alloc import Alloc, Reach
from fsm.records.evaluation import Trigger
from fsm.records.observation import Ending
from fsm.store import Store
from rpc.auth.workloads import Reader
from rpc.server.leader import periodic
from rpc.server.nodes import after_restore, silence
from rpc.server.server import Server
from scheduler import gc
from scheduler.nodes.liveness import HeartbeatPolicy
from scheduler.planning import preemption
from scheduler.planning.planner import JobPlanner
from scheduler.reconciler import group, reconnect, refill, reschedule, slots
from scheduler.reconciler.budget import Budget
from scheduler.reconciler.rollout import Rollout
from scheduler.reconciler.updates import Updates
from scheduler.sites import progress
from scheduler.sites.targets import Targets
from scheduler.sites.waves import WaveMap


@dataclass(frozen=True)
class Mutant:
    invariant: str
    # It shows the bug. A seed would do so only until the generator of random schedules next changed.
    scenario: str
    patch: Callable[[pytest.MonkeyPatch], None]


MUTANTS: dict[str, Mutant] = {}

CUT_AND_RETURN = """
    cluster servers=1 nodes=2
    0s  run web lost_after=1h reconcile=keep_original
    4s  blackhole holder:web for=15s
    25s heal
"""


def mutant(invariant, scenario):
    def register(patch):
        MUTANTS[patch.__name__] = Mutant(invariant, scenario, patch)

    return register


def wrap(monkeypatch, owner, name):
    """The decorated function takes the place of `owner.name`, and gets the original first."""
    original = getattr(owner, name)
    return lambda wrapper: monkeypatch.setattr(owner, name, lambda *a, **k: wrapper(original, *a, **k))


@mutant(
    "R1",
    """
    cluster servers=3 nodes=1
    0s  run web
    2s  blackhole follower from=servers for=8s
    3s  update web
    4s  scale web count=2
    5s  update web
    12s heal
    """,
)
def followers_answer_reads_from_their_own_state(monkeypatch):
    monkeypatch.setattr(Server, "catch_up", lambda _: asyncio.sleep(0))


@mutant(
    "R2",
    """
    cluster servers=3 nodes=1
    0s run web
    2s heal
    """,
)
def apply_reads_the_replicas_own_clock(monkeypatch):
    @wrap(monkeypatch, Transaction, "__init__")
    def _(original, transaction, *args):
        original(transaction, *args)
        transaction.now_ns += int(current_process().name[1:])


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
    "I2",
    """
    cluster servers=1 nodes=2
    0s  run web fence=5s
    4s  freeze holder:web for=20s
    25s heal
    """,
)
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


@mutant(
    "I2",
    """
    cluster servers=1 nodes=2
    0s  run web fence=20s
    4s  blackhole holder:web for=30s
    35s heal
    """,
)
def a_fenced_slot_is_refilled_without_waiting(monkeypatch):
    @wrap(monkeypatch, rules, "blocks_slot")
    def _(original, alloc):
        return original(replace(alloc, lease_ns=0))


@mutant(
    "I2",
    """
    cluster servers=1 nodes=1
    0s  run web port=7700 linger=1h
    4s  update web
    10s heal
    """,
)
def a_port_is_reused_before_its_release(monkeypatch):
    monkeypatch.setattr(alloc_runner, "obstacle", lambda *_: None)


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
)
def nothing_is_replaced_during_an_unpromoted_canary(monkeypatch):
    """Nomad's issue 16644."""

    @wrap(monkeypatch, group, "refill")
    def _(original, facts, decisions, rollout, key, **options):
        away = any(copy.reach is Reach.UNKNOWN for copy in facts.copies.get(key, {}).values())
        if not (away and rollout.awaits_promotion):
            return original(facts, decisions, rollout, key, **options)
        return None


@mutant(
    "I4",
    """
    cluster servers=1 nodes=2
    0s  run web lost_after=24h
    5s  kill-task web
    20s heal
    """,
)
def a_failed_allocation_with_a_window_is_never_closed(monkeypatch):
    """Nomad's issue 19729."""

    @wrap(monkeypatch, JobPlanner, "first")
    def _(original, planner):
        store, plan = planner._store, (yield from original(planner))

        def spared(alloc):
            return alloc.client_status == "failed" and store.group_of(alloc).disconnect.lost_after_ns

        return replace(plan, stops=tuple(s for s in plan.stops if not spared(store.allocs[s.alloc_id])))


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
    "I8",
    """
    cluster servers=1 nodes=2
    0s  run web replace=false
    4s  blackhole holder:web for=15s
    10s update web
    20s heal
    """,
)
def replace_false_is_ignored(monkeypatch):
    @wrap(monkeypatch, rules, "blocks_slot")
    def _(original, alloc):
        return original(replace(alloc, held=False))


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
)
def a_slot_refills_at_the_unpromoted_version(monkeypatch):
    monkeypatch.setattr(Rollout, "version_for", lambda rollout, *_: (rollout.current, rollout.group))


@mutant(
    "I9",
    """
    cluster servers=1 nodes=2
    0s  run web
    4s  blackhole n1 for=30s
    35s heal
    """,
)
def a_silent_node_is_noticed_late(monkeypatch):
    @wrap(monkeypatch, HeartbeatPolicy, "allowance_s")
    def _(original, *args):
        return 5 * original(*args)


@mutant(
    "I10",
    """
    cluster servers=1 nodes=2
    0s  run web
    5s  kill-task web
    25s heal
    """,
)
def a_failure_commits_without_its_evaluation(monkeypatch):
    @wrap(monkeypatch, Transaction, "evaluate")
    def _(original, transaction, job_id, trigger, *args):
        if trigger is not Trigger.ALLOC_FAILURE:
            original(transaction, job_id, trigger, *args)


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


@mutant("I12", CUT_AND_RETURN)
def summaries_leave_out_unknown_allocations(monkeypatch):
    @wrap(monkeypatch, Store, "summary")
    def _(original, *args):
        summary = original(*args)
        for counts in summary.values():
            del counts["unknown"]
        return summary


@mutant(
    "I14",
    """
    cluster servers=1 nodes=2
    0s  run web count=2 service=true peers=true linger=2s
    5s  heal
    """,
)
def a_restart_for_the_catalog_changes_the_catalog(monkeypatch):
    monkeypatch.setattr(lifecycle, "keeps_listing", lambda *_: False)


@mutant(
    "Order",
    """
    cluster servers=1 nodes=2
    0s  run web helper=prestart lost_after=1h
    6s  reboot holder:web for=1s
    15s heal
    """,
)
def a_reboot_skips_prestart_tasks(monkeypatch):
    monkeypatch.setattr(lifecycle, "_must_run_again", lambda *_: False)
    monkeypatch.setattr(lifecycle, "_lets_main_start", lambda task: task.dead or is_sidecar(task.task))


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
)
def scaling_down_stops_the_highest_index(monkeypatch):
    monkeypatch.setattr(slots, "_worth", lambda *_: 0)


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
    "I6",
    """
    cluster servers=1 nodes=2
    1s  save
    3s  run web
    10s restore
    25s heal
    """,
)
def a_restore_stops_what_it_does_not_know(monkeypatch):
    monkeypatch.setattr(after_restore, "may_run_on", lambda *_: False)


@mutant(
    "I13",
    """
    cluster servers=1 nodes=2
    0s  run web download=1s
    12s update web download=4s
    20s heal
    """,
)
def an_update_stops_the_old_copy_and_then_downloads(monkeypatch):
    monkeypatch.setattr(Updates, "_can_prepare", lambda *_: False)


@mutant(
    "I15",
    """
    cluster servers=1 nodes=2
    0s   run web disk=sticky linger=1.5s
    6s   update web
    6.6s update web
    15s  heal
    """,
)
def a_disk_is_looked_for_only_in_the_last_copy(monkeypatch):
    monkeypatch.setattr(Alloc, "took_disk", True)


@mutant(
    "I15",
    """
    cluster servers=1 nodes=2
    0s  run web disk=sticky
    5s  scale web count=0
    9s  gc
    12s scale web count=1
    18s heal
    """,
)
def the_disks_of_stopped_copies_are_collected(monkeypatch):
    monkeypatch.setattr(gc, "keeps_a_disk", lambda *_: False)


@mutant(
    "Disk",
    """
    cluster servers=1 nodes=2
    0s  run web
    4s  full-disk holder:web for=40s
    50s heal
    """,
)
def a_node_says_nothing_of_its_full_disk(monkeypatch):
    async def silent(self, changed):
        pass

    monkeypatch.setattr(DiskPressure, "run", silent)


@mutant(
    "I16",
    """
    cluster servers=1 nodes=1
    0s  run web port=7700 service=true
    5s  readdress n1
    30s heal
    """,
)
def a_task_keeps_an_address_that_has_gone(monkeypatch):
    @wrap(monkeypatch, AddressFollower, "__init__")
    def _(original, follower, local, restart):
        original(follower, local, lambda reason: None)


@mutant(
    "I17",
    """
    cluster servers=1 nodes=1
    0s  run tick type=batch every=5s run=1s
    6s  kill s1 for=12s
    20s heal
    """,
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
)
def a_sticky_copy_is_preempted(monkeypatch):
    monkeypatch.setattr(preemption.Preemptor, "_may_go", lambda self, alloc, want, ceiling: alloc.live)


READERS_IN_THE_DARK = """
    cluster servers=1 nodes=3 sites=2
    0s  run web type=system service=true peers=true kill_timeout=500ms
    16s dark site1 for=30s
    30s power-cut n2 for=14s
    47s heal
"""


@mutant("Catalog", READERS_IN_THE_DARK)
def per_site_readers_get_the_whole_fleets_catalog(monkeypatch):
    monkeypatch.setattr(LocalTask, "is_per_site", False)


@mutant("Catalog", READERS_IN_THE_DARK)
def a_dead_siblings_instances_stay_listed(monkeypatch):
    monkeypatch.setattr(catalog, "GRACE_S", 3600.0)


@mutant("Catalog", READERS_IN_THE_DARK)
def a_dark_node_forgets_its_siblings_instances(monkeypatch):
    @wrap(monkeypatch, Sync, "disconnected")
    def _(original, sync):
        original(sync)
        sync._node.template_data.take_site([])


@mutant(
    "I9",
    """
    cluster servers=1 nodes=2 sites=1 grace=3s
    0s  run web
    6s  blackhole n1 from=servers for=10s
    17s heal
    """,
)
def no_sibling_carries_a_link(monkeypatch):
    monkeypatch.setattr(SiblingRelays, "_offers", lambda relays: {})


@mutant(
    "S4",
    """
    cluster servers=1 nodes=2 sites=1
    0s  run web lost_after=1h replace=false attempts=0
    4s  dark site1 for=10s
    10s kill-task web
    25s evaluate web
    26s heal
    """,
)
def a_return_reports_what_ran_before_the_cut(monkeypatch):
    told = {}

    @wrap(monkeypatch, Sync, "disconnected")
    def _(original, sync):
        original(sync)
        told[sync] = dict(sync._told)

    @wrap(monkeypatch, Sync, "hello")
    def _(original, sync):
        hello = original(sync)
        return replace(hello, allocs=hello.allocs | told.get(sync, {}))


@mutant(
    "S5",
    """
    cluster servers=1 nodes=2 sites=2
    0s run web type=system
    4s heal
    """,
)
def any_site_is_as_good_as_the_nodes_own(monkeypatch):
    monkeypatch.setattr(Reader, "may_read", lambda reader, key, access: access.whole_site)


@mutant(
    "S1",
    """
    cluster servers=1 nodes=2 sites=1
    0s  run till per_site=true lost_after=3s
    4s  dark site1 for=12s
    18s heal
    """,
)
def a_dark_sites_nodes_are_judged_one_by_one(monkeypatch):
    monkeypatch.setattr(silence, "is_silent_alone", lambda store, node, contact: True)


@mutant(
    "S6",
    """
    cluster servers=1 nodes=2 sites=2
    0s  run till per_site=true pilot=true bake=5s
    4s  update till
    8s  heal
    """,
)
def waves_do_not_bake(monkeypatch):
    @wrap(monkeypatch, progress, "_baked")
    def _(original, wave, spec, started_ns, now_ns):
        return original(wave, replace(spec, bake_ns=0), started_ns, now_ns)


@mutant(
    "S6",
    """
    cluster servers=1 nodes=2 sites=2
    0s  run till per_site=true pilot=true percent=30 bake=5s
    4s  update till
    8s  heal
    """,
)
def a_wave_by_percent_takes_every_site(monkeypatch):
    monkeypatch.setattr(WaveMap, "number", lambda self, site: 0)


@mutant(
    "S6",
    """
    cluster servers=1 nodes=1 sites=1
    0s  run till per_site=true window=3s
    4s  update till
    14s update till
    16s heal
    """,
)
def windows_are_always_open(monkeypatch):
    monkeypatch.setattr(Targets, "_window", lambda self, version, zone: (True, 0))


HOLDER_IS_CUT_OFF = """
    cluster servers=1 nodes=3 sites=1
    0s  run till per_site=true failover=%s failover_after=3s linger=1h
    4s  dark site1
    5s  %s holder:till
    20s heal
"""


@mutant("S2", HOLDER_IS_CUT_OFF % ("tolerant", "power-cut"))
def standbys_wait_four_times_as_long(monkeypatch):
    @wrap(monkeypatch, Lookout, "turn")
    def _(original, lookout, own, members, now_ns, window_ns, fenced):
        return original(lookout, own, members, now_ns, 4 * window_ns, fenced=fenced)


@mutant("S3", HOLDER_IS_CUT_OFF % ("fenced", "blackhole"))
def voters_do_not_wait_for_the_kill(monkeypatch):
    def length_of(group):
        return Length(lease_ns := group.disconnect.stop_on_client_after_ns, lease_ns)

    monkeypatch.setattr(slot, "length_of", length_of)
    monkeypatch.setattr(service, "length_of", length_of)


@mutant("S4", HOLDER_IS_CUT_OFF % ("tolerant", "power-cut"))
def the_servers_do_not_follow_a_takeover(monkeypatch):
    monkeypatch.setattr(failover, "follow_holder", lambda transaction, key: None)


TIMER_IN_THE_DARK = """
    cluster servers=1 nodes=2 sites=1
    0s  run close type=batch per_site=true offline=true every=5s run=1s attempts=0
    6s  dark site1
    28s heal
"""


@mutant("S7", TIMER_IN_THE_DARK)
def siblings_do_not_tell_which_periods_they_have_launched(monkeypatch):
    monkeypatch.setattr(SiblingTimers, "used", lambda self, key: iter(()))


@mutant("S7", TIMER_IN_THE_DARK)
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
)
def nodes_leave_a_bad_version_to_the_servers(monkeypatch):
    monkeypatch.setattr(rollback, "begin_if_on_trial", lambda local, reason: None)
