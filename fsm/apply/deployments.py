"""Promoting, pausing, failing and finishing deployments."""

from typing import Any

from msgspec.structs import replace

from fsm import words
from fsm.apply import jobs
from fsm.apply.allocs import stop_alloc
from fsm.apply.transaction import RefusedError, Transaction
from fsm.commands import FailDeployment, PauseDeployment, PromoteDeployment, SetAllocHealth
from fsm.records.alloc import Alloc, SlotKey, Stop, StopCause
from fsm.records.cluster import Refusal
from fsm.records.deployment import Deployment, DeploymentStatus, WaveStatus
from fsm.records.evaluation import Trigger
from fsm.records.observation import Health


def record_progress(transaction: Transaction, deployment: Deployment) -> None:
    """Store a plan's view of a deployment, with all that follows from its status."""
    if not deployment.create_index:
        deployment = replace(deployment, create_index=transaction.index, create_ns=transaction.now_ns)
    if deployment.status is DeploymentStatus.FAILED:
        _fail(transaction, deployment, deployment.description)
    else:
        _save(transaction, deployment)
    if deployment.status is DeploymentStatus.SUCCESSFUL:
        jobs.set_stable(transaction, transaction.store.versions[deployment.version_index], True)
    if not deployment.active:
        transaction.evaluate(deployment.job_id, Trigger.DEPLOYMENT)


def fail(transaction: Transaction, command: FailDeployment) -> None:
    deployment = _active(transaction, command.deployment_id, "fail")
    _fail(transaction, deployment, "Deployment marked as failed")
    transaction.answer_with_eval(deployment.job_id, Trigger.DEPLOYMENT, deployment_id=deployment.id)


def set_health(transaction: Transaction, command: SetAllocHealth) -> None:
    deployment = _active(transaction, command.deployment_id, "set the health of allocations in a")
    for alloc_id, healthy in sorted(command.healthy.items()):
        alloc = transaction.store.allocs.get(alloc_id)
        if alloc is None or alloc.deployment_id != deployment.id:
            raise RefusedError(Refusal.INVALID, f"allocation {alloc_id} is not part of the deployment")
        if transaction.node(alloc.node_id).info.level < 2:
            raise RefusedError(Refusal.INVALID, f"node {alloc.node_name} needs a newer agent for this")
        transaction.change_alloc(alloc, health_by_hand=Health(deployment.id, healthy, transaction.now_ns))
        transaction.tell(alloc, "operator", f"An operator marked it {'healthy' if healthy else 'unhealthy'}.")
    if all(command.healthy.values()):
        _save(transaction, deployment)
    else:
        _fail(transaction, deployment, "Failed due to unhealthy allocations")
    transaction.answer_with_eval(deployment.job_id, Trigger.DEPLOYMENT, deployment_id=deployment.id)


def pause(transaction: Transaction, command: PauseDeployment) -> None:
    deployment = _active(transaction, command.deployment_id, "pause" if command.pause else "resume")
    deployment = replace(
        deployment, status=DeploymentStatus.PAUSED if command.pause else DeploymentStatus.RUNNING
    )
    _save(transaction, deployment, description=deployment.progress_description)
    transaction.answer_with_eval(deployment.job_id, Trigger.DEPLOYMENT, deployment_id=deployment.id)


def promote(transaction: Transaction, command: PromoteDeployment) -> None:
    deployment = _active(transaction, command.deployment_id, "promote")
    has_canaries = any(rollout.awaits_promotion for rollout in deployment.groups.values())
    if command.wave or (deployment.current_wave and not has_canaries):
        _promote_wave(transaction, deployment, command)
    else:
        promote_canaries(transaction, command)


def _promote_wave(transaction: Transaction, deployment: Deployment, command: PromoteDeployment) -> None:
    if (wave := deployment.current_wave) is None:
        raise RefusedError(Refusal.INVALID, "the deployment has no wave to promote")
    if command.groups:
        raise RefusedError(Refusal.INVALID, "a wave is promoted for all groups at once: name no group")
    if command.wave not in ("", wave.name):
        raise RefusedError(Refusal.INVALID, f'the deployment is at wave "{wave.name}", not "{command.wave}"')
    if wave.status is WaveStatus.HELD and not command.wave:
        raise RefusedError(
            Refusal.INVALID, f'wave "{wave.name}" has not proved the version: name the wave to pass it anyway'
        )
    if wave.status not in (WaveStatus.HELD, WaveStatus.AWAITS_PROMOTION):
        raise RefusedError(Refusal.INVALID, f'wave "{wave.name}" is still {wave.status}')
    deployment = deployment.with_wave_passed(transaction.now_ns)
    _save(transaction, deployment, description=deployment.progress_description)
    transaction.answer_with_eval(deployment.job_id, Trigger.DEPLOYMENT, deployment_id=deployment.id)


def promote_canaries(transaction: Transaction, command: PromoteDeployment) -> None:
    deployment = _active(transaction, command.deployment_id, "promote")
    if unknown := sorted(set(command.groups) - set(deployment.groups)):
        raise RefusedError(Refusal.INVALID, f'the deployment has no task group "{unknown[0]}"')
    groups = dict(deployment.groups)
    names = [name for name in dict.fromkeys(command.groups or groups) if groups[name].awaits_promotion]
    if not names:
        raise RefusedError(Refusal.INVALID, "no canaries to promote")
    allocs = transaction.store.allocs_by_job.sorted(deployment.job_id)
    for name in names:
        canaries = [
            a for a in allocs if a.canary and a.deployment_id == deployment.id and a.slot.group == name
        ]
        healthy, desired = sum(a.live and bool(a.healthy) for a in canaries), groups[name].desired_canaries
        if healthy < desired:
            raise RefusedError(
                Refusal.INVALID, f'Task group "{name}" has {healthy}/{desired} healthy allocations'
            )
        _promote_canaries(transaction, [alloc for alloc in canaries if not alloc.trial])
        groups[name] = replace(groups[name], promoted=True, require_progress_by_ns=0)
    deployment = replace(deployment, groups=groups)
    _save(transaction, deployment, description=deployment.progress_description)
    transaction.answer_with_eval(deployment.job_id, Trigger.DEPLOYMENT, deployment_id=deployment.id)


def _promote_canaries(transaction: Transaction, canaries: list[Alloc]) -> None:
    for key in sorted({alloc.slot for alloc in canaries if alloc.slot.canary}):
        _take_over_slot(transaction, key)
    for alloc in canaries:
        alloc = transaction.change_alloc(alloc, canary=False, slot=replace(alloc.slot, canary=False))
        transaction.tell(alloc, "promoted", f"Promoted: it is no longer a canary for {alloc.slot.name}.")


def _take_over_slot(transaction: Transaction, canary_key: SlotKey) -> None:
    """A canary's slot becomes the slot of its name, whose old copies stop in the same entry."""
    store, key = transaction.store, replace(canary_key, canary=False)
    slot = store.slots[canary_key]
    stop = Stop(StopCause.UPDATED, f"canary {words.short(slot.holder)} was promoted into its slot")
    for alloc in store.allocs_by_slot.sorted(key):
        stop_alloc(transaction, alloc, stop)
    store.slots.delete(canary_key)
    store.slots.put(replace(slot, key=key, modify_index=transaction.index))


def _fail(transaction: Transaction, deployment: Deployment, description: str) -> None:
    history = transaction.store.history(deployment.job_id)
    stable = next((version for version in history if version.stable), None)
    target = None
    if any(rollout.auto_revert for rollout in deployment.groups.values()):
        if stable is None:
            description += " - no stable job version to auto revert to"
        elif stable.job == history[0].job:
            description += f" - not rolling back to stable job version {stable.version}, which is the same"
        else:
            description += f" - rolling back to job version {stable.version}"
            target = stable
    _save(transaction, deployment, status=DeploymentStatus.FAILED, description=description)
    if target:
        jobs.submit(transaction, target.job, target.submission)


def _active(transaction: Transaction, deployment_id: str, verb: str) -> Deployment:
    deployment = transaction.store.deployments.get(deployment_id)
    if deployment is None:
        raise RefusedError(Refusal.NOT_FOUND, "deployment not found")
    if not deployment.active:
        raise RefusedError(Refusal.INVALID, f"can't {verb} terminal deployment")
    return deployment


def _save(transaction: Transaction, deployment: Deployment, **changes: Any) -> None:
    stamped = replace(deployment, modify_index=transaction.index, modify_ns=transaction.now_ns, **changes)
    transaction.store.deployments.put(stamped)
