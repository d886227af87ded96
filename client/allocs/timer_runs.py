"""The allocations that the node's own timers launch, and their way into the servers' records.

They are sent one at a time and in order, each once the last is known on disk to be recorded. So of the
unreported ones only the first can be on record, and a full report can leave the others out.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from client.allocs.local_alloc import LocalAlloc, new_record
from client.state.records import AllocRecord, TaskProgress
from fsm import words
from fsm.records.observation import TaskEvent, TaskState
from fsm.records.timer import TimerRun, alloc_of_run, periodic_child


def new_run(
    timer: LocalAlloc, period_ns: int, others: Iterable[LocalAlloc], *, in_timers_room: bool
) -> AllocRecord:
    node, version, now_ns = timer.node, timer.record.version, timer.node.now_ns()
    run = TimerRun(node.world.new_id(), timer.id, period_ns, now_ns, in_timers_room)
    child = periodic_child(version.job, period_ns)
    record = new_record(
        node,
        alloc_of_run(run, timer.alloc, child, node.info.site),
        replace(version, job=child, submit_ns=now_ns),
    )
    launched = TaskEvent("Received", now_ns, f"Launched by the node's timer for {words.moment(period_ns)}")
    names, is_prepared = record.observed.tasks, timer.observed.prepared
    return replace(
        record,
        observed=replace(record.observed, tasks=dict.fromkeys(names, TaskState(events=(launched,)))),
        progress=dict.fromkeys(names, TaskProgress(prepared=is_prepared)),
        downloads_from=timer.id if is_prepared and any(task.artifacts for task in timer.group.tasks) else "",
        timer_run=run,
        unreported=last_place(others) + 1,
    )


def last_place(locals_: Iterable[LocalAlloc]) -> int:
    return max((local.record.unreported for local in locals_), default=0)


def unreported(locals_: Iterable[LocalAlloc]) -> list[LocalAlloc]:
    """In the order in which they are sent."""
    return sorted(
        (local for local in locals_ if local.record.unreported), key=lambda each: each.record.unreported
    )


def next_to_report(locals_: Iterable[LocalAlloc]) -> LocalAlloc | None:
    waiting = {
        saved.unreported: each for each in locals_ if (saved := each.durable.saved) and saved.unreported
    }
    first = waiting[min(waiting)] if waiting else None
    return first if first and first.record.unreported else None
