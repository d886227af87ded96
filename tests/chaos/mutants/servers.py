"""Bugs in the log, the store and the leader."""

import asyncio

from msgspec.structs import replace

from chaos.sim.loop import current_process
from fsm import epochs
from fsm.apply.transaction import Transaction
from fsm.records.cluster import GENERATION_SHIFT
from fsm.records.evaluation import Trigger
from fsm.records.levels import LEVEL
from fsm.store import Store
from jobspec import admit
from rpc.server.log import Log
from rpc.server.nodes import after_restore
from rpc.server.server import Server
from scheduler import job_changes
from scheduler.nodes.liveness import HeartbeatPolicy
from scheduler.planning.planner import JobPlanner
from tests.chaos.mutants.registry import CUT_AND_RETURN, mutant, wrap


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


@mutant("I12", CUT_AND_RETURN)
def summaries_leave_out_unknown_allocations(monkeypatch):
    @wrap(monkeypatch, Store, "summary")
    def _(original, *args):
        summary = original(*args)
        for counts in summary.values():
            del counts["unknown"]
        return summary


@mutant(
    "I6",
    """
    cluster servers=1 nodes=2
    1s  save
    3s  run web
    10s restore
    25s heal
    """,
    needs="restore",
)
def a_restore_stops_what_it_does_not_know(monkeypatch):
    monkeypatch.setattr(after_restore, "may_run_on", lambda *_: False)


FENCED_ACROSS_A_RESTORE = """
    cluster servers=1 nodes=2
    0s  run web fence=5s
    2s  save
    3s  update web
    7s  update web
    11s restore
    25s update web
    30s heal
"""


@mutant("I2", FENCED_ACROSS_A_RESTORE, needs="restore")
def a_restore_makes_tokens_too_wide_for_a_double(monkeypatch):
    @wrap(monkeypatch, epochs, "after_restore")
    def _(original, restored, replaced, generation, floor):
        return original(restored, replaced, generation, (floor // 10**6) << GENERATION_SHIFT)


@mutant("I2", FENCED_ACROSS_A_RESTORE, needs="restore")
def a_restore_takes_tokens_back(monkeypatch):
    @wrap(monkeypatch, epochs, "skip_past")
    def _(original, cluster, *args):
        return replace(original(cluster, *args), epoch_base=max(cluster.epoch, 1))


@mutant(
    "Up",
    """
    cluster servers=3 nodes=1 old_servers=1
    0s run web
    8s heal
    """,
    needs="old_servers=[1-9]",
)
def the_level_rises_before_every_server_has_it(monkeypatch):
    monkeypatch.setattr(Log, "supported_level", lambda _: LEVEL)


@mutant(
    "R1",
    """
    cluster servers=1 nodes=1
    0s run team::web
    4s heal
    """,
    needs="::",
)
def a_jobs_namespace_is_ignored(monkeypatch):
    monkeypatch.setattr(admit, "key_for", lambda namespace, name: name)


@mutant(
    "R1",
    """
    cluster servers=1 nodes=1
    0s  run web
    3s  stop web
    5s  resubmit web
    8s  revert web
    10s heal
    """,
    needs="revert ",
)
def a_revert_to_a_stopped_version_starts_the_job(monkeypatch):
    @wrap(monkeypatch, job_changes, "replace")
    def _(original, command, **changes):
        return original(command, **(changes | {"stopped": False} if "stopped" in changes else changes))
