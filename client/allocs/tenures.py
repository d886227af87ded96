"""An allocation with failover holds its slot only for a time. Before and after, it is a standby."""

import logging

from msgspec.structs import replace

from client.allocs.local_alloc import LocalAlloc
from client.state.records import TaskProgress
from fsm import words
from fsm.records.observation import MAX_TENURES, Ending, Phase, TaskState, Tenure

log = logging.getLogger(__name__)


def is_appointed(local: LocalAlloc) -> bool:
    """The servers have placed it in the main slot, and it has not held the slot since."""
    return not local.alloc.prepare_only and local.alloc.epoch > local.record.spent_epoch


def begin(local: LocalAlloc, epoch: int, reason: str, voters: tuple[str, ...], *, is_takeover: bool) -> None:
    tenure = Tenure(epoch, reason, local.node.now_ns(), voters, is_takeover)
    local.durable.change(spent_epoch=local.alloc.epoch, resumes=0)
    local.observe(tenures=(*local.observed.tenures, tenure)[-MAX_TENURES:])
    log.info("%s (%s) holds its slot with token %d: %s", local.id[:8], local.alloc.slot.name, epoch, reason)
    if is_takeover:
        local.emit_to_living("Took Over", f"It took over, since {words.grounds(tenure)}")
        local.note("takeover", f"took over, since {words.grounds(tenure)}")


def stand_by(local: LocalAlloc) -> None:
    """Once it has stepped down and its processes are gone. Its folder and its downloads stay."""
    record, (*earlier, last) = local.record, local.observed.tenures
    progress, tasks = {}, {}
    for name, state in record.observed.tasks.items():
        old = local.progress(name)
        progress[name] = TaskProgress(
            settled=old.settled,
            interval_start_ns=old.interval_start_ns,
            attempts=old.attempts,
            prepared=old.prepared or state.started_ns > 0,
        )
        tasks[name] = TaskState(restarts=state.restarts, events=state.events)
    observed = replace(
        record.observed,
        phase=Phase.PENDING,
        tasks=tasks,
        health=None,
        services=(),
        download=None,
        ready_standbys=(),
        prepared=all(each.prepared for each in progress.values()),
        tenures=(*earlier, replace(last, ended=record.steps_down)),
    )
    local.lease = None
    local.durable.change(
        observed=observed,
        progress=progress,
        resumes=0 if record.ending is Ending.STOPPED else last.epoch,
        admitted=False,
        ending=None,
        steps_down="",
        skip_delays=False,
        abrupt=False,
    )
    local.set_delay_over(False)
    local.emit_to_living("Standing By", "It is a standby again")
