"""`apply`: deterministic, all or nothing, and it raises only where this machine has failed."""

import logging
from collections.abc import Callable
from typing import Any

from fsm import commands
from fsm.apply import (
    acl,
    allocs,
    clock,
    cluster,
    deployments,
    failover,
    gc,
    history,
    identities,
    jobs,
    launches,
    liveness,
    moves,
    nodes,
    plans,
    reports,
    scopes,
    sites,
    unclaimed,
    variables,
)
from fsm.apply.transaction import RefusedError, Transaction
from fsm.commands import Entry
from fsm.records.cluster import Outcome, Receipt, Refusal
from fsm.store import Store

# What a bug raises, alike on every replica. Anything else, such as a lack of memory, is this machine's own.
_BUGS = (ArithmeticError, AssertionError, AttributeError, LookupError, StopIteration, TypeError, ValueError)

_log = logging.getLogger("moorage.fsm")


def _each_in_turn(transaction: Transaction, batch: commands.NodeBatch) -> None:
    for command in batch.commands:
        _HANDLERS[type(command)](transaction, command)


_HANDLERS: dict[type, Callable[[Transaction, Any], None]] = {
    commands.RegisterJob: jobs.register,
    commands.StopJob: jobs.stop,
    commands.ScaleJob: jobs.scale,
    commands.RevertJob: jobs.revert,
    commands.MoveAllocs: moves.mark,
    commands.LaunchPeriodic: launches.launch,
    commands.DispatchJob: launches.dispatch,
    commands.PutNamespace: scopes.put_namespace,
    commands.DeleteNamespace: scopes.delete_namespace,
    commands.PutNodePool: scopes.put_pool,
    commands.DeleteNodePool: scopes.delete_pool,
    commands.ChangeSite: sites.change,
    commands.ConfigureScheduler: cluster.configure_scheduler,
    commands.SetAllocHealth: deployments.set_health,
    commands.MarkStable: jobs.mark_stable,
    commands.EvaluateJob: jobs.evaluate,
    commands.StopAlloc: allocs.stop_by_operator,
    commands.PromoteDeployment: deployments.promote,
    commands.FailDeployment: deployments.fail,
    commands.PauseDeployment: deployments.pause,
    commands.DrainNode: nodes.drain,
    commands.SetEligibility: nodes.set_eligibility,
    commands.AdvanceDrain: nodes.advance_drain,
    commands.PurgeNode: liveness.purge_node,
    commands.NodeSilent: liveness.node_silent,
    commands.EndDarkHold: liveness.end_dark_hold,
    commands.ReleaseBrake: liveness.release_brake,
    commands.GiveUp: liveness.give_up_unknown,
    commands.CloseWindows: liveness.close_windows,
    commands.ExpireLeases: liveness.expire_leases,
    commands.NodeReport: reports.report,
    commands.ResumeSession: reports.resume,
    commands.NodeBatch: _each_in_turn,
    commands.NodeUpdate: reports.update,
    commands.CommitPlan: plans.commit,
    commands.PutVariable: variables.put,
    commands.DeleteVariable: variables.delete,
    commands.PutDataKey: variables.put_key,
    commands.SeedSecrets: acl.seed,
    commands.BootstrapAcl: acl.bootstrap,
    commands.PutPolicy: acl.put_policy,
    commands.DeletePolicy: acl.delete_policy,
    commands.PutRole: acl.put_role,
    commands.DeleteRole: acl.delete_role,
    commands.RecordEvent: history.record,
    commands.CreateToken: acl.create_token,
    commands.UpdateToken: acl.update_token,
    commands.DeleteToken: acl.delete_token,
    commands.CreateJoinToken: acl.create_join_token,
    commands.DeleteJoinToken: acl.delete_join_token,
    commands.EnrolNode: identities.enrol,
    commands.FixClaims: identities.fix_claims,
    commands.MergeIdentities: identities.merge,
    commands.ResealVariables: variables.reseal,
    commands.RevokeNode: identities.revoke,
    commands.Collect: gc.collect,
    commands.FoundCluster: cluster.found,
    commands.RaiseLevel: cluster.raise_level,
    commands.StepClock: clock.step,
    commands.CheckState: cluster.begin_check,
    commands.ReportDigest: cluster.record_digest,
    commands.AdoptAllocs: unclaimed.adopt,
    commands.StopUnclaimed: unclaimed.stop,
    commands.NewGeneration: cluster.new_generation,
    commands.PutSeats: failover.put_seats,
    commands.ReleaseSlots: failover.release,
    commands.EndQuarantine: cluster.end_quarantine,
    commands.RestorePart: cluster.stage_restore,
}


def apply(store: Store, term: int, entry: Entry) -> Outcome:
    """Afterwards `store.changes` holds what the entry changed."""
    store.changes.clear()
    if entry.term != term:
        return Outcome(store.index, Refusal.STALE, f"decided in term {entry.term} but logged in term {term}")
    if entry.generation not in (None, store.cluster.generation):
        return Outcome(store.index, Refusal.STALE, "decided on a state that has since been replaced")
    transaction = Transaction(store, entry)
    kept_receipts = transaction.retention.receipts
    if entry.asked_at_index is not None and (
        earlier := _earlier_answer(store, entry.id, entry.asked_at_index, kept_receipts)
    ):
        return earlier

    try:
        _HANDLERS[type(entry.command)](transaction, entry.command)
        if entry.audit:
            history.add(transaction, entry.audit)
        outcome = transaction.outcome()
    except RefusedError as refused:
        outcome = transaction.roll_back(refused.refusal, str(refused))
    except _BUGS as error:
        # Every replica meets the same bug at the same entry, so raising would stop them all, for good.
        _log.exception("a bug in apply refused %s", type(entry.command).__name__)
        outcome = transaction.roll_back(Refusal.INTERNAL, f"internal error: {error!r}")

    if entry.asked_at_index is not None:
        store.receipts.put(Receipt(entry.id, outcome))
        if len(store.receipts) > kept_receipts:
            store.receipts.delete(next(iter(store.receipts)))
    store.index, store.now_ns = transaction.index, transaction.now_ns
    return outcome


def _earlier_answer(store: Store, request_id: str, asked_at_index: int, kept_receipts: int) -> Outcome | None:
    if receipt := store.receipts.get(request_id):
        return receipt.outcome
    oldest = next(iter(store.receipts.values()), None)
    if oldest and len(store.receipts) >= kept_receipts and asked_at_index + 1 < oldest.outcome.index:
        message = "the request was delayed for so long that it may have been applied already"
        return Outcome(store.index, Refusal.STALE, message)
    return None
