"""What a node decides alone: which allocations return after a power cut, and a local drain."""

import logging

from client.allocs.local_alloc import LocalAlloc
from client.allocs.manager import Allocs
from client.context import NodeContext
from fsm.records.base import SECOND
from fsm.records.job import Group, JobType
from fsm.records.observation import Ending

log = logging.getLogger(__name__)

TRY_SERVERS_S = 5.0


def returns_offline(job_type: JobType, group: Group, last_contact_ns: int, now_ns: int) -> bool | None:
    """Whether an unfenced allocation starts again with no server in reach. None if it waits for them."""
    if job_type.finishes:
        return None
    # The servers hold a dark site's slots with no time limit.
    if job_type is JobType.SYSTEM or group.per_site:
        return True
    if not (window_ns := group.disconnect.lost_after_ns):
        # With `replace = false` alone the servers hold its slot with no time limit.
        return not group.disconnect.replace
    # A clock that reads earlier than the last contact, as on a board with no battery, is inside.
    return now_ns - last_contact_ns < window_ns


def resume_without_servers(node: NodeContext, allocs: Allocs) -> None:
    for local in allocs.locals():
        record = local.record
        if not record.awaits_servers or record.ending:
            continue
        verdict = bool(record.timer_run) or returns_offline(
            record.version.job.type, local.group, node.record.now.last_contact_ns, node.now_ns()
        )
        if verdict:
            log.info("no server in reach: starting %s (%s) again", local.id[:8], local.alloc.slot.name)
            local.durable.change(awaits_servers=False)
        elif verdict is None or allocs.runners[local.id].alive:
            local.emit_to_living("Waiting", "Waiting for the servers to confirm it after a power cut")
        else:
            reason = "No server is in reach after a power cut, and no lost_after window is open"
            local.emit_to_living("Not Restarting", reason)
            local.end(Ending.VANISHED, abrupt=True)


def stop_locally(local: LocalAlloc, reason: str, *, skip_delays: bool = False) -> None:
    if not local.record.ending or local.record.starts_again:
        local.emit_to_living("Stopped Locally", reason)
    local.end(Ending.STOPPED_LOCALLY, skip_delays=skip_delays)


def why_not_startable(local: LocalAlloc, *, connected: bool) -> str:
    """Or "", for one that was stopped on the spot and can be started again."""
    drain = local.node.record.now.drain
    if local.record.ending is None or local.record.starts_again:
        return "it has not been stopped"
    if local.record.ending is not Ending.STOPPED_LOCALLY or local.observed.ending is Ending.EXITED:
        return "it was not stopped on this node"
    if local.alloc.stop or not local.may_run_again or (connected and local.observed.dead):
        return "the servers know that it has stopped, and see to its slot"
    return "the node is being drained: `node drain -self -disable` ends that" if drain and drain.spec else ""


def advance_drain(node: NodeContext, allocs: Allocs) -> float | None:
    """Stop what a drain that the servers do not yet know of calls for. Returns the seconds to its deadline.

    Services stop at once, as nothing can be moved from here. Batch work has until the deadline, and
    system jobs go last.
    """
    record = node.record.now
    if record.drain is None or (spec := record.drain.spec) is None:
        return None
    left_ns = min(record.drain_started_ns + spec.deadline_ns - node.now_ns(), spec.deadline_ns)
    forced = spec.deadline_ns != 0 and left_ns <= 0
    # A timer launches nothing meanwhile.
    living = [local for local in allocs.living() if not local.alloc.slot.timer]
    others_left = any(not local.record.version.job.type.per_node for local in living)
    for local in living:
        job_type = local.record.version.job.type
        if job_type.per_node:
            goes = not spec.ignore_system_jobs and (forced or not others_left)
        else:
            goes = forced or not job_type.finishes or not local.record.admitted
        if goes:
            if local.record.ending is None or local.record.starts_again or local.record.steps_down:
                local.durable.change(stopped_by_drain=True)
            stop_locally(local, "The node is being drained")
    return left_ns / SECOND + 0.001 if left_ns > 0 else None


async def enforce_drain(node: NodeContext, allocs: Allocs) -> None:
    def inputs() -> object:
        drain = node.record.now.drain
        return drain and (drain, [local.id for local in allocs.living()])

    while True:
        await node.changed.until_changed(inputs, advance_drain(node, allocs))
