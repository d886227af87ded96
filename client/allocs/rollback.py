"""Going back to the last stable version with no server.

The servers name that version with the allocation. The node keeps it ready as a *fallback*: a second record
and folder, which fetch all that they need and start nothing, and which nobody else sees. A rollback stops the
tasks and starts the fallback's in the same allocation, which so keeps its slot, its logs and its sticky disk.
"""

import asyncio
import logging

from msgspec.structs import replace

from client.allocs.admission import holder_of_fallbacks_port
from client.allocs.local_alloc import LocalAlloc, new_record
from client.errors import NodeError
from client.state.records import AllocRecord, TaskProgress
from fsm.records.job import JobVersion
from fsm.records.observation import Ending, TaskState

log = logging.getLogger(__name__)

# How long a new version waits for a fallback that makes no progress.
_PATIENCE_S = 10.0
_POLL_S = 0.05
# Stands for a task's name in the download progress.
_FALLBACK = "(fallback)"
_ACK_WAIT_S = 5.0


def fallback_record(local: LocalAlloc, version: JobVersion) -> AllocRecord:
    alloc = local.alloc.at_fallback
    alloc = replace(alloc, id=f"{local.id}.{version.index}", slot=replace(alloc.slot, prepared=1))
    return replace(new_record(local.node, alloc, version), fallback_for=local.id)


def is_on_trial(local: LocalAlloc) -> bool:
    """It goes back by itself unless it proves healthy."""
    update, alloc = local.group.update, local.alloc
    may_revert = update and update.auto_revert and alloc.deployment_id and alloc.fallback
    return bool(may_revert and local.fallback and not local.record.proven)


async def await_fallback(local: LocalAlloc) -> None:
    """The new version may break the uplink, so the old one is fetched first, unless that cannot be done."""
    clock = local.node.world.clock
    give_up_s = clock.monotonic() + _PATIENCE_S
    try:
        while is_on_trial(local) and (fallback := local.fallback) and not _is_ready(fallback):
            download = fallback.observed.download
            if download and download.advancing:
                give_up_s = clock.monotonic() + _PATIENCE_S
                local.downloads.advance(_FALLBACK, "", download.done_bytes, download.total_bytes, 120.0)
            elif clock.monotonic() > give_up_s or (download and download.problem):
                why = download.problem if download and download.problem else "not all that it reads has come"
                version = fallback.alloc.job_version
                local.emit_to_living("Task Setup", f"Job version {version} is not ready to go back to: {why}")
                return
            await asyncio.sleep(_POLL_S)
    finally:
        local.downloads.finish(_FALLBACK)


def _is_ready(fallback: LocalAlloc) -> bool:
    readers = [task.name for task in fallback.group.tasks if task.templates]
    return fallback.observed.prepared and fallback.node.template_data.has_all(fallback.id, readers)


async def is_left_to_the_servers(local: LocalAlloc) -> bool:
    """A failed copy that is not tied to its node or site gets another try elsewhere, if they still answer."""
    node, slot = local.node, local.alloc.slot
    if slot.site or slot.node_id:
        return False
    asked_s = node.world.clock.monotonic()
    node.beat_now.set()
    while node.acknowledged_s < asked_s and node.world.clock.monotonic() < asked_s + _ACK_WAIT_S:
        await asyncio.sleep(_POLL_S)
    return node.acknowledged_s >= asked_s


def obstacle(local: LocalAlloc) -> str:
    """Why it cannot go back now, or ""."""
    fallback, record = local.fallback, local.record
    if local.observed.rolled_back or record.rolls_back:
        return "it has been rolled back already"
    if record.ending or local.observed.dead:
        return "it has been stopped, or has ended"
    if local.stands_by or local.alloc.slot.surge:
        return "it does not hold its slot"
    if fallback is None or local.alloc.fallback is None:
        if not (local.node.info.site or (local.group.update and local.group.update.auto_revert)):
            return "outside a site, a node keeps the last stable version only for a group with auto_revert"
        return "it did not replace a stable version that can run on this node"
    old, new = fallback.group.disconnect, local.group.disconnect
    if (old.failover_kind, bool(old.stop_on_client_after_ns)) != (
        new.failover_kind,
        bool(new.stop_on_client_after_ns),
    ):
        return f"job version {fallback.alloc.job_version} differs in its fencing or failover"
    if other := holder_of_fallbacks_port(local, fallback):
        return f"allocation {other.id[:8]} has a port that job version {fallback.alloc.job_version} needs"
    return ""


def begin(local: LocalAlloc, reason: str) -> None:
    """`reason` completes "it was rolled back, since". Raises NodeError."""
    if why := obstacle(local):
        raise NodeError(f"allocation {local.id[:8]} cannot be rolled back: {why}")
    assert local.alloc.fallback
    text = f"goes back to job version {local.alloc.fallback.job_version}, since {reason}"
    log.warning("%s (%s) %s", local.id[:8], local.alloc.slot.name, text)
    local.emit_to_living("Rolling Back", f"It {text}")
    local.note("rollback", text)
    local.durable.change(ending=Ending.STOPPED, starts_again=True, rolls_back=reason)


def begin_if_on_trial(local: LocalAlloc, reason: str) -> None:
    if is_on_trial(local) and not obstacle(local):
        begin(local, reason)


def take_fallback(local: LocalAlloc) -> None:
    """Once its processes are gone, and it is about to start again."""
    record, fallback = local.record, local.fallback
    assert fallback
    earlier, is_prepared = record.observed.tasks, fallback.observed.prepared
    tasks = {
        t.name: TaskState(events=earlier[t.name].events if t.name in earlier else ())
        for t in fallback.group.tasks
    }
    progress = {name: TaskProgress(local.progress(name).settled, prepared=is_prepared) for name in tasks}
    has_artifacts = any(task.artifacts for task in fallback.group.tasks)
    local.group = fallback.group
    local.durable.change(
        alloc=record.alloc.at_fallback,
        version=fallback.record.version,
        observed=replace(
            record.observed, tasks=tasks, health=None, version_index=0, rolled_back=record.rolls_back
        ),
        progress=progress,
        downloads_from=fallback.id if is_prepared and has_artifacts else "",
        rolls_back="",
    )
    local.emit_to_living(
        "Rolled Back", f"Back at job version {local.alloc.job_version}, since {record.rolls_back}"
    )
